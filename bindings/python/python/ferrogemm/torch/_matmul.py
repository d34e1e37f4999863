"""The product of tensors, as an operator and as an eager function, and its gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from .._api import PLAIN_PRODUCT
from .._libraries.torch import SHORT_CUT, TORCH_DTYPES, TorchCall, dtype_name
from .._matmul import Options, multiply, product_dtype, product_shape
from . import _fallback
from ._autocast import autocast, register_autocast
from ._dispatch import PLAIN_TYPES, define, is_eager, is_recorded, needs_gradient
from ._gradients import gradients, gradients_of, save

NO_GRADIENTS_WITH_OUT = "a product with `out` has no gradients; leave `out` out, or call it under torch.no_grad()"
# The innermost hooks for saved tensors, or None. PyTorch has had this since 2.8; before, there may always be some.
saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: ())


def matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options) -> Tensor:
    """`ferrogemm.matmul` on tensors."""
    if out is not None:
        return _multiply_into(a, b, bias, out, options)
    if is_eager(a, b, bias):
        if torch._C._is_any_autocast_enabled():
            a, b, bias, alpha, activation, precision = cast(a, b, bias, options[0], *options[2:])
            options = (alpha, 0.0, activation, precision)
        return eager_product(a, b, bias, options)
    if is_recorded(a, b, bias) and _has_real_factors(options):
        return recorded_product(a, b, bias, options)
    return _fallback.matmul(a, b, bias, None, options)


def _of_plain_types(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options) -> Tensor:
    """The same where no tensor is a subclass. The short cut itself declines those that have no plain memory."""
    if out is None:
        return matmul(a, b, bias, None, options)
    if is_eager() and not needs_gradient(a, b, bias, out) and _short_cut_into(a, b, bias, out, options):
        return out
    return _multiply_into(a, b, bias, out, options)


def _has_real_factors(options: Options) -> bool:
    """The operators take no others."""
    return not (isinstance(options[0], complex) or isinstance(options[1], complex))


def eager_product(a: Tensor, b: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """For a call that `is_eager`, once autocast has been applied."""
    result: Tensor = (_run_with_gradients if needs_gradient(a, b, bias) else _run)(a, b, bias, options)
    return result


def eager_linear(x: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """The same for `x @ weight.T` with no activation. It spares the time of a view, and of its node in the graph."""
    if not needs_gradient(weight, x, bias):
        result: Tensor = _run(x, weight, bias, options, True)
    elif weight.dim() == 2 and saved_tensor_hooks(True) is None:
        result = _run_linear_with_gradients(x, weight, bias, options)
    else:
        result = _run_with_gradients(x, weight.t(), bias, options)
    return result


def recorded_product(a: Tensor, b: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """For a call that `is_recorded`."""
    result: Tensor = _OPERATOR(a, b, bias, options[0], *options[2:])
    return result


def _multiply_into(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, options: Options) -> Tensor:
    if needs_gradient(a, b, bias, out):
        raise RuntimeError(NO_GRADIENTS_WITH_OUT)
    if is_eager(a, b, bias, out):
        _run_into(a, b, bias, out, *options)
    elif is_recorded(a, b, bias, out) and _has_real_factors(options):
        _OPERATOR_INTO(a, b, bias, out, *options)
    else:
        _fallback.matmul(a, b, bias, out, options)
    return out


def _run(a: Tensor, b: Tensor, bias: Tensor | None, options: Options, transposed: bool = False) -> Any:
    try:
        result = SHORT_CUT.product(a, b, bias, options, transposed)
        if result is not None:
            return result
        return multiply(TorchCall(a), a, b.t() if transposed else b, bias, None, options)
    except MemoryError:
        # Scratch comes from the driver, and PyTorch's pool may be sitting on all that is free.
        torch.cuda.empty_cache()
    except TypeError:
        # The general way refuses it too, and gives advice.
        pass
    return multiply(TorchCall(a), a, b.t() if transposed else b, bias, None, options)


def _run_into(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, *options: Any) -> None:
    if not _short_cut_into(a, b, bias, out, options):
        multiply(TorchCall(a), a, b, bias, out, options)
        increment_version(out)


def _short_cut_into(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, options: Options) -> bool:
    try:
        is_done = SHORT_CUT.product_into(a, b, bias, out, options)
    except TypeError:
        return False
    if is_done:
        # Autograd must learn that what it may have saved has changed.
        increment_version(out)
    return is_done


def cast(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> tuple[Any, ...]:
    lowered = autocast(a)
    if lowered.dtype != a.dtype and precision in ("split", "tf32"):
        precision = "full"
    return lowered, autocast(b), autocast(bias), alpha, activation, precision


class _Product(torch.autograd.Function):
    """The operator's gradients, without the dispatcher."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, options: Options) -> Any:
        output = _run(a, b, bias, options)
        save(ctx, a, b, bias, options, output)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients(ctx, grads[0], matmul), None


class _Linear(torch.autograd.Function):
    """The same for a transposed matrix, where no checkpoint compares what is saved with what PyTorch would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Any:
        wants = ctx.needs_input_grad
        ctx.save_for_backward(x if wants[1] else None, weight if wants[0] else None)
        ctx.facts = options, None if bias is None else bias.shape, weight.stride()
        return _run(x, weight, bias, options, True)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (options, bias_shape, strides), (*rows, n) = ctx.saved_tensors, ctx.facts, grads[0].shape
        # Where neither is saved, only the bias gets a gradient.
        k = x.shape[-1] if x is not None else weight.shape[1] if weight is not None else 0
        saved, facts = (x, None if weight is None else weight.t(), None), (options, (*rows, k), (k, n), bias_shape)
        is_transposed = strides[1] == 1 and strides[0] != 1
        of_x, of_weight, of_bias = gradients_of(saved, (*facts, is_transposed), ctx.needs_input_grad, grads[0], matmul)
        # As in the backward pass of a view, a subclass goes no further.
        with torch._C.DisableTorchFunctionSubclass():
            return of_x, None if of_weight is None else of_weight.t(), of_bias, None


# `Function.apply` only adds some microseconds of preparation for `torch.func`, which `is_eager` rules out.
_run_with_gradients = super(torch.autograd.Function, _Product).apply  # type: ignore[attr-defined]
_run_linear_with_gradients = super(torch.autograd.Function, _Linear).apply  # type: ignore[attr-defined]


def _run_operator(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Any:
    return _run(a, b, bias, (alpha, 0.0, activation, precision))


def _fake(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Tensor:
    dtype = product_dtype(dtype_name("a", a), bias is not None, alpha, activation)
    return a.new_empty(product_shape(a.shape, b.shape), dtype=TORCH_DTYPES[dtype])


def _save_for_operator(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, alpha, activation, precision = inputs
    save(ctx, a, b, bias, (alpha, 0.0, activation, precision), output)


_OPERATOR = define(
    "matmul(Tensor a, Tensor b, Tensor? bias, float alpha, str activation, str precision) -> Tensor",
    _run_operator,
    _fake,
)
torch.library.register_autograd(
    _OPERATOR, lambda ctx, grad: (*gradients(ctx, grad, matmul), None, None, None), setup_context=_save_for_operator
)
register_autocast(_OPERATOR, cast)

_OPERATOR_INTO = define(
    "matmul_into(Tensor a, Tensor b, Tensor? bias, Tensor(a!) target, float alpha, float beta, str activation,"
    " str precision) -> ()",
    _run_into,
    lambda *_: None,
)

PLAIN_PRODUCT.update(dict.fromkeys(PLAIN_TYPES, _of_plain_types))
