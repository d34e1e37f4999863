"""SwiGLU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _steps
from ._operators import empty_like, is_our_backward, is_ours, operator, pull_back


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, computed in float32 and rounded once. Only the two inputs are kept for the backward pass."""
    if gate.dtype != up.dtype or gate.shape != up.shape:
        dtype = torch.promote_types(gate.dtype, up.dtype)
        gate, up = torch.broadcast_tensors(gate.to(dtype), up.to(dtype))
    result: Tensor = (_swiglu if is_ours(gate, up) else _reference)(gate, up)
    return result


def _reference(gate: Tensor, up: Tensor) -> Tensor:
    return (torch.nn.functional.silu(gate.to(torch.promote_types(gate.dtype, torch.float32))) * up).to(gate.dtype)


def _run(gate: Tensor, up: Tensor) -> Tensor:
    out = empty_like(gate)
    _steps.gate(gate, up, out)
    return out


def _run_backward(gate: Tensor, up: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    grad_gate, grad_up = empty_like(gate), empty_like(gate)
    _steps.gate_backward(gate, up, grad, grad_gate, grad_up, None)
    return grad_gate, grad_up


def _gradients(ctx: Any, grad: Tensor) -> Any:
    inputs = ctx.saved_tensors
    return _swiglu_backward(*inputs, grad) if is_our_backward(grad, *inputs) else pull_back(_reference, inputs, grad)


_swiglu = operator(
    "swiglu(Tensor gate, Tensor up) -> Tensor",
    _run,
    lambda gate, _: empty_like(gate),
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    _gradients,
)
_swiglu_backward = operator(
    "swiglu_backward(Tensor gate, Tensor up, Tensor grad) -> (Tensor, Tensor)",
    _run_backward,
    lambda gate, *_: (empty_like(gate), empty_like(gate)),
)
