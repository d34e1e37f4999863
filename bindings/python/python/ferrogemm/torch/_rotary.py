"""Rotary embedding."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _steps
from ._dispatch import needs_gradient
from ._operators import is_ours, operator


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Turns queries and keys of the shape `[batch, heads, tokens, size]`, as Llama does in `transformers`.

    `cos` and `sin` have the shape `[tokens, size]`, or that after a batch. They are rounded to the type of `q` and `k`,
    which the results keep. Those lie in memory as `[batch, tokens, heads, size]`.
    """
    if q.dim() != 4 or k.dim() != 4:
        raise ValueError(f"`q` has {q.dim()} axes and `k` {k.dim()}; they need [batch, heads, tokens, size]")
    if cos.shape[-2:] != q.shape[-2:]:
        raise ValueError(f"`cos` has the shape {tuple(cos.shape)}; it must end as that of `q`, {tuple(q.shape)}")
    dtype = torch.promote_types(q.dtype, k.dtype)
    q, k, cos, sin = [x if x.dtype == dtype else x.to(dtype) for x in (q, k, cos, sin)]
    return _turn(q, k, cos, sin, False)


def _turn(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
    if is_ours(q, k, cos, sin) and not needs_gradient(cos, sin):
        results: tuple[Tensor, Tensor] = _rotary(q, k, cos, sin, backward)
        return results
    return _reference(q, cos, sin, backward), _reference(k, cos, sin, backward)


def _reference(x: Tensor, cos: Tensor, sin: Tensor, backward: bool) -> Tensor:
    wide, cos, sin = x.to(torch.promote_types(x.dtype, torch.float32)), cos.unsqueeze(-3), sin.unsqueeze(-3)
    first, second = (wide * sin if backward else wide).chunk(2, -1)
    partners = torch.cat((second, -first), -1) if backward else torch.cat((-second, first), -1) * sin
    return (wide * cos + partners).to(x.dtype)


def _new_results(q: Tensor, k: Tensor, *_: Any) -> Any:
    return tuple([torch.empty_permuted(x.shape, (0, 2, 1, 3), dtype=x.dtype, device=x.device) for x in (q, k)])


def _run(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
    q_out, k_out = _new_results(q, k)
    _steps.turn(q, k, cos, sin, q_out, k_out, backward)
    return q_out, k_out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    _, _, cos, sin, ctx.is_transposed = inputs
    ctx.save_for_backward(cos, sin)


def _gradients(ctx: Any, grad_q: Tensor, grad_k: Tensor) -> tuple[Tensor | None, ...]:
    cos, sin = ctx.saved_tensors
    if ctx.needs_input_grad[2] or ctx.needs_input_grad[3]:
        raise RuntimeError("the operator has no gradients for `cos` and `sin`; call ferrogemm.torch.rotary, which has")
    return *_turn(grad_q, grad_k, cos, sin, not ctx.is_transposed), None, None, None


_rotary = operator(
    "rotary(Tensor q, Tensor k, Tensor cos, Tensor sin, bool backward) -> (Tensor, Tensor)",
    _run,
    _new_results,
    _save,
    _gradients,
)
