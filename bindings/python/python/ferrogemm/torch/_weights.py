"""Products of tensors and quantised weights. The weights are constants, so gradients pass to all else."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._libraries.torch import SHORT_CUT, TorchCall, dtype_name
from .._matmul import Extras, Options, multiply, product_shape, weights_of
from .._weights import HANDLES, Stored, Weights, operand_of
from . import _matmul
from ._autocast import autocast
from ._composed import compose
from ._dispatch import define, is_eager, needs_gradient


def matmul(a: Tensor, b: Weights, bias: Tensor | None, out: Tensor | None, options: Options, extras: Extras) -> Any:
    """`ferrogemm.matmul` on tensors and `Weights`."""
    if out is None and torch._C._is_any_autocast_enabled():
        a, bias, extras = autocast(a), autocast(bias), extras._replace(residual=autocast(extras.residual))
    if not needs_gradient(a, bias, extras.residual, out):
        return _run(a, b, bias, out, options, extras)
    if out is not None:
        raise RuntimeError(_matmul.NO_GRADIENTS_WITH_OUT)
    weights_of(b, extras)
    alpha, _, activation, precision = options
    bare = (alpha, 0.0, "identity", precision)
    result = compose(lambda a, b, groups: _Product.apply(a, b, groups, bare), a, b, bias, activation, extras)  # type: ignore[arg-type]
    return result.to(a.dtype)


def _run(a: Tensor, b: Weights, bias: Tensor | None, out: Tensor | None, options: Options, extras: Extras) -> Any:
    (stored, of_gate), residual, groups = weights_of(b, extras), extras.residual, extras.groups
    if is_eager(a, bias, residual, groups, out):
        if out is groups is None:
            result = SHORT_CUT.product_with_weights(
                a, stored.native, None if of_gate is None else of_gate.native, bias, residual, options
            )
            if result is not None:
                return result
        result = multiply(TorchCall(a), a, b, bias, out, options, extras)
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return result
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise TypeError("`Weights` have no rule for `torch.func` or forward-mode gradients; dequantise them first")
    if out is None:
        out = (a.new_empty if groups is None else a.new_zeros)(product_shape(a.shape, b.shape, extras))
    _MULTIPLY(a, stored.handle, None if of_gate is None else of_gate.handle, bias, residual, groups, out, *options)
    return out


class _Product(torch.autograd.Function):
    """The backward pass dequantises the weights again, so that no copy of them is kept for it."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Weights, groups: Tensor | None, options: Options) -> Any:
        ctx.save_for_backward(groups)
        ctx.weights, ctx.options = b, options
        return _run(a, b, None, None, options, Extras(groups=groups))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (groups,), stored = ctx.saved_tensors, operand_of("b", ctx.weights)
        return _GRADIENT(grads[0], stored.handle, stored.shape[-1], groups, ctx.options[0]), None, None, None


def _find(handle: int) -> Stored:
    if (stored := HANDLES.get(handle)) is None:
        raise RuntimeError("this graph uses `Weights` that have been freed, or that belong to another process")
    return stored


def _multiply(a: Tensor, b: int, gate: int | None, bias: Tensor | None, *others: Any) -> None:
    residual, groups, out = others[:3]
    extras = Extras(None if gate is None else Weights(_find(gate)).T, residual, groups)
    multiply(TorchCall(a), a, Weights(_find(b)).T, bias, out, others[3:], extras)


def _gradient(grad: Tensor, b: int, k: int, groups: Tensor | None, alpha: float) -> Any:
    stored, call = _find(b), TorchCall(grad)
    values, operand = call.new(stored.shape, dtype_name("grad", grad))
    stored.native.dequantize(call.stream, operand)
    call.finish()
    return multiply(TorchCall(grad), grad, values, None, None, (alpha, 0.0, "identity", "full"), Extras(groups=groups))


_MULTIPLY = define(
    "weights_matmul_into(Tensor a, SymInt b, SymInt? gate, Tensor? bias, Tensor? residual, Tensor? groups,"
    " Tensor(a!) target, float alpha, float beta, str activation, str precision) -> ()",
    _multiply,
    lambda *_: None,
)
_GRADIENT = define(
    "weights_input_gradient(Tensor grad, SymInt b, SymInt k, Tensor? groups, float alpha) -> Tensor",
    _gradient,
    lambda grad, _, k, *__: grad.new_empty(*grad.shape[:-1], k),
)
