"""The product of tensors, as an operator and as an eager function, and its gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.autograd.graph import increment_version

from .._api import PLAIN_PRODUCT
from .._libraries.torch import PLAIN_TYPES, SHORT_CUT, TORCH_DTYPES, TorchCall, dtype_name
from .._matmul import Options, multiply, product_dtype, product_shape
from . import _fallback
from ._autocast import autocast, register_autocast
from ._dispatch import define, has_saved_tensor_hooks, is_eager, is_recorded, needs_gradient
from ._gradients import gradients, save

NO_GRADIENTS_WITH_OUT = "a product with `out` has no gradients; leave `out` out, or call it under torch.no_grad()"


def matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options) -> Tensor:
    """`ferrogemm.matmul` on tensors."""
    if out is not None:
        return _multiply_into(a, b, bias, out, options)
    if is_eager(a, b, bias):
        if _is_any_autocast_enabled():
            a, b, bias, alpha, activation, precision = cast(a, b, bias, options[0], *options[2:])
            options = (alpha, 0.0, activation, precision)
        return eager_product(a, b, bias, options)
    if is_recorded(a, b, bias) and _has_real_factors(options):
        return recorded_product(a, b, bias, options)
    return _fallback.matmul(a, b, bias, None, options)


def _has_real_factors(options: Options) -> bool:
    """The operators take no others."""
    return not (isinstance(options[0], complex) or isinstance(options[1], complex))


def eager_product(a: Tensor, b: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """For a call that `is_eager`, once autocast has been applied."""
    result: Tensor = (_run_with_gradients if needs_gradient(a, b, bias) else _run)(a, b, bias, options, False)
    return result


def eager_linear(x: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """The same for `x @ weight.T` with no activation. It spares the time of a view, and of its node in the graph."""
    if not needs_gradient(weight, x, bias):
        result: Tensor = _run(x, weight, bias, options, True)
    elif weight.ndim == 2 and not has_saved_tensor_hooks(if_unknown=True):
        result = _run_with_gradients(x, weight, bias, options, True)
    else:
        # A checkpoint compares what is saved with what PyTorch would save.
        result = _run_with_gradients(x, weight.t(), bias, options, False)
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


def _run(a: Tensor, b: Tensor, bias: Tensor | None, options: Options, transposed: bool) -> Any:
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
    try:
        is_done = SHORT_CUT.product_into(a, b, bias, out, options)
    except TypeError:
        is_done = False
    if not is_done:
        multiply(TorchCall(a), a, b, bias, out, options)
    # Autograd must learn that what it may have saved has changed.
    increment_version(out)


def cast(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> tuple[Any, ...]:
    lowered = autocast(a)
    if lowered.dtype != a.dtype and precision in ("split", "tf32"):
        precision = "full"
    return lowered, autocast(b), autocast(bias), alpha, activation, precision


class _Product(torch.autograd.Function):
    """The operator's gradients, without the dispatcher. If `transposed`, the product is that with the matrix `b.T`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, options: Options, transposed: bool) -> Any:
        output = _run(a, b, bias, options, transposed)
        save(ctx, a, b, bias, options, output, transposed)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients(ctx, grads[0], matmul), None, None


# `Function.apply` only adds some microseconds of preparation for `torch.func`, which `is_eager` rules out.
_run_with_gradients = super(torch.autograd.Function, _Product).apply  # type: ignore[attr-defined]


def _run_operator(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Any:
    return _run(a, b, bias, (alpha, 0.0, activation, precision), False)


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

PLAIN_PRODUCT.update(dict.fromkeys(PLAIN_TYPES, matmul))
