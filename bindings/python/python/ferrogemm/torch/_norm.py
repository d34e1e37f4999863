"""RMSNorm, with a residual."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _steps
from ._dispatch import is_eager, needs_gradient
from ._operators import empty_like, is_our_backward, is_ours, operator, pull_back, with_gradients


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """`x * weight / sqrt(mean(x**2) + eps)` along the last axis, computed in float32 and rounded once.

    `weight` has one value for each column. The result has the wider of the two types, under autocast too.
    """
    if x.dtype != weight.dtype:
        dtype = torch.promote_types(x.dtype, weight.dtype)
        x, weight = x.to(dtype), weight.to(dtype)
    result: Tensor = (_norm if is_ours(x, weight) else _reference)(x, weight, eps)
    return result


def add_rms_norm(x: Tensor, residual: Tensor | None, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The `rms_norm` of `x + residual`, and that sum. Each pass is one kernel, which also adds the sum's gradients.

    With no residual the sum is `x`. Use it in the place of `x` from then on, and the backward pass still adds them so.
    """
    if residual is None:
        is_fused = x.dtype == weight.dtype and needs_gradient(x) and is_eager(x, weight) and is_ours(x)
        return _fork(x, weight, eps) if is_fused else (rms_norm(x, weight, eps), x)
    dtype = torch.promote_types(x.dtype, residual.dtype)
    if dtype == weight.dtype and x.shape == residual.shape and is_ours(weight, x, residual):
        results: tuple[Tensor, Tensor] = _add_norm(x.to(dtype), residual.to(dtype), weight, eps)
        return results
    total = x + residual
    return rms_norm(total, weight, eps), total


def _reference(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def _run(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out = empty_like(x)
    _steps.norm(x, None, weight, eps, None, out)
    return out


def _run_with_residual(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    out, total = empty_like(x), empty_like(x)
    _steps.norm(x, residual, weight, eps, total, out)
    return out, total


def _new_gradients(x: Tensor, weight: Tensor, eps: float, wants_weight: bool, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_like(x), weight.new_empty(weight.shape if wants_weight else 0)


def _run_backward(x: Tensor, weight: Tensor, eps: float, wants_weight: bool, grad: Tensor, added: Tensor | None) -> Any:
    grad_x, grad_weight = _new_gradients(x, weight, eps, wants_weight)
    _steps.norm_backward(x, weight, eps, grad, added, grad_x, grad_weight if wants_weight else None, None)
    return grad_x, grad_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *terms, weight, ctx.eps = inputs
    ctx.terms = len(terms)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(terms[0] if len(terms) == 1 else output[1], weight)


def _gradients(ctx: Any, grad: Tensor | None, grad_total: Tensor | None = None) -> tuple[Tensor | None, ...]:
    (x, weight), wants_weight = ctx.saved_tensors, ctx.needs_input_grad[ctx.terms]
    if grad is None:
        grad_x, grad_weight = grad_total, None
    elif is_our_backward(x, weight, grad, grad_total):
        grad_x, grad_weight = _norm_backward(x, weight, ctx.eps, wants_weight, grad, grad_total)
    else:
        grad_x, grad_weight = pull_back(lambda x, weight: _reference(x, weight, ctx.eps), (x, weight), grad)
        grad_x = grad_x if grad_total is None else grad_x + grad_total
    return *[grad_x] * ctx.terms, grad_weight if wants_weight else None, None


_norm = operator(
    "rms_norm(Tensor x, Tensor weight, float eps) -> Tensor", _run, lambda x, *_: empty_like(x), _save, _gradients
)
_add_norm = operator(
    "add_rms_norm(Tensor x, Tensor residual, Tensor weight, float eps) -> (Tensor, Tensor)",
    _run_with_residual,
    lambda x, *_: (empty_like(x), empty_like(x)),
    _save,
    _gradients,
)
_norm_backward = operator(
    "rms_norm_backward(Tensor x, Tensor weight, float eps, bool wants_weight, Tensor grad, Tensor? added)"
    " -> (Tensor, Tensor)",
    _run_backward,
    _new_gradients,
)
# It returns its input, which an operator may not.
_fork = with_gradients(lambda x, weight, eps: (_run(x, weight, eps), x), _save, _gradients)
