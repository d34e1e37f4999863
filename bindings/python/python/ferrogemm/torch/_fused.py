"""Products of tensors with a gate, a residual, groups or scales."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._libraries.torch import TORCH_DTYPES, TorchCall, dtype_name
from .._matmul import Extras, Options, multiply, product_dtype, product_shape
from . import _fallback, _matmul
from ._autocast import autocast, register_autocast
from ._composed import compose
from ._dispatch import define, is_eager, is_recorded, needs_gradient, register_gradients
from ._gradients import gradients, save


def matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options, extras: Extras) -> Tensor:
    """`ferrogemm.matmul` on tensors."""
    tensors, (alpha, _, activation, precision) = (a, b, bias, *extras), options
    if out is not None and needs_gradient(*tensors, out):
        raise RuntimeError(_matmul.NO_GRADIENTS_WITH_OUT)
    eager = is_eager(*tensors, out)
    if not (eager or is_recorded(*tensors, out)):
        return _fallback.matmul(a, b, bias, out, options, extras)
    if out is not None:
        (_run_into if eager else _OPERATOR_INTO)(*tensors, out, *options)
        return out
    arguments = (*tensors, alpha, activation, precision)
    result: Tensor = (_run_eagerly if eager else _OPERATOR)(*arguments)
    return result


def _run_eagerly(*arguments: Any) -> Any:
    if torch._C._is_any_autocast_enabled():
        arguments = _cast(*arguments)
    with torch._C._DisableAutocast():
        return (_with_gradients if needs_gradient(*arguments[:9]) else _run)(*arguments)


def _unpack(arguments: tuple[Any, ...]) -> tuple[Tensor, Tensor, Tensor | None, Extras, Options]:
    """The operator's flat arguments, as the functions take them."""
    a, b, bias, *extras, alpha, activation, precision = arguments
    return a, b, bias, Extras(*extras), (alpha, 0.0, activation, precision)


def _run(*arguments: Any) -> Any:
    a, b, bias, extras, options = _unpack(arguments)
    return multiply(TorchCall(a), a, b, bias, None, options, extras)


def _run_into(a: Tensor, b: Tensor, bias: Tensor | None, *others: Any) -> None:
    *extras, out = others[:7]
    multiply(TorchCall(a), a, b, bias, out, others[7:], Extras(*extras))
    torch.autograd.graph.increment_version(out)


def _fake(*arguments: Any) -> Tensor:
    a, b, bias, extras, (alpha, _, activation, _) = _unpack(arguments)
    dtype = product_dtype(dtype_name("a", a), bias is not None, alpha, activation, extras)
    return a.new_empty(product_shape(a.shape, b.shape, extras), dtype=TORCH_DTYPES[dtype])


def _cast(*arguments: Any) -> tuple[Any, ...]:
    a, b, bias, *settings = _matmul.cast(*arguments[:3], *arguments[9:])
    return a, b, bias, *map(autocast, arguments[3:5]), *arguments[5:9], *settings


def _with_gradients(*arguments: Any) -> Any:
    a, b, bias, extras, options = _unpack(arguments)
    alpha, _, activation, precision = options
    # ReLU's gradient reads the result, which a residual would hide.
    if activation != "relu" and all(array is None for array in extras._replace(residual=None)):
        return _WithResidual.apply(a, b, bias, extras.residual, options)
    product_shape(a.shape, b.shape, extras)
    is_narrow = a.element_size() == 1

    def product(a: Tensor, b: Tensor, groups: Tensor | None) -> Any:
        bare = (alpha, 0.0, "identity", "full" if is_narrow else precision)
        if is_narrow:
            a, b = a.float(), b.float()
        return _matmul.matmul(a, b, None, None, bare) if groups is None else _ByGroup.apply(a, b, groups, bare)

    return compose(product, a, b, bias, activation, extras).to(torch.float32 if is_narrow else a.dtype)


def _forward(a: Tensor, b: Tensor, bias: Tensor | None, options: Options, extras: Extras) -> Tensor:
    """A call that is known to be ours. While the compiler works out shapes, some releases would fail `is_recorded`."""
    run = _run if is_eager(a, b, bias, *extras) else _OPERATOR
    result: Tensor = run(a, b, bias, *extras, options[0], *options[2:])
    return result


class _WithResidual(torch.autograd.Function):
    """A residual only passes the gradient on, so it stays in the product's kernel."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, residual: Tensor, options: Options) -> Tensor:
        output = _forward(a, b, bias, options, Extras(residual=residual))
        save(ctx, a, b, bias, options, output)
        ctx.residual_shape = residual.shape
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        of_residual = grads[0].sum_to_size(ctx.residual_shape) if ctx.needs_input_grad[3] else None
        return *gradients(ctx, grads[0], _matmul.matmul), of_residual, None


class _ByGroup(torch.autograd.Function):
    """A bare grouped product. Where groups cut the rows, they cut k in the gradient of `b`, and the other way round."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, groups: Tensor, options: Options) -> Tensor:
        wants_a, wants_b = ctx.needs_input_grad[:2]
        ctx.save_for_backward(a if wants_b else None, b if wants_a else None, groups)
        ctx.options, ctx.b_is_transposed = options, b.stride(-2) == 1 and b.stride(-1) != 1
        return _forward(a, b, None, options, Extras(groups=groups))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (a, b, groups), grad, grad_a, grad_b = ctx.saved_tensors, grads[0], None, None

        def product(left: Tensor, right: Tensor) -> Tensor:
            with torch._C._DisableAutocast():
                return matmul(left, right, None, None, ctx.options, Extras(groups=groups))

        cuts_k = grad.dim() == 3
        if b is not None:
            grad_a = product(b, grad.mT).mT if cuts_k else product(grad, b.mT)
        if a is not None:
            # A gradient that is laid out as its weight is accumulated with no copy.
            grad_b = product(grad.mT, a).mT if ctx.b_is_transposed and not cuts_k else product(a.mT, grad)
        return grad_a, grad_b, None, None


_TENSORS = (
    "Tensor a, Tensor b, Tensor? bias, Tensor? gate, Tensor? residual, Tensor? groups, Tensor? scale_a,"
    " Tensor? scale_b, Tensor? scale_gate"
)
_OPERATOR = define(f"fused_matmul({_TENSORS}, float alpha, str activation, str precision) -> Tensor", _run, _fake)
register_gradients(_OPERATOR, 9, _with_gradients)
register_autocast(_OPERATOR, _cast)

_OPERATOR_INTO = define(
    f"fused_matmul_into({_TENSORS}, Tensor(a!) target, float alpha, float beta, str activation, str precision) -> ()",
    _run_into,
    lambda *_: None,
)
