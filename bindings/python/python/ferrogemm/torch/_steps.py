"""The kernels between a transformer's products, on plain tensors and without autograd.

Each step writes into the tensors that it is given, which may have any strides. An output may be the very tensor of an
input, and must not otherwise overlap one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _native
from .._libraries.torch import TorchCall


def queue(function: Callable[..., None], inputs: dict[str, Any], outputs: dict[str, Any], *options: Any) -> None:
    """Calls a native function on the named tensors, of which all but the first may be None."""
    call = TorchCall(next(iter(inputs.values())))
    sources = tuple([None if tensor is None else call.read(name, tensor) for name, tensor in inputs.items()])
    targets = tuple([None if tensor is None else call.write(name, tensor, False) for name, tensor in outputs.items()])
    function(call.stream, sources, targets, *options)
    call.finish()


def norm(x: Tensor, residual: Tensor | None, weight: Tensor, eps: float, total: Tensor | None, out: Tensor) -> None:
    """RMSNorm of `x`, or of `total = x + residual`."""
    queue(_native.rms_norm, {"x": x, "residual": residual, "weight": weight}, {"total": total, "out": out}, eps)


def norm_backward(
    x: Tensor,
    weight: Tensor,
    eps: float,
    grad_out: Tensor,
    grad_total: Tensor | None,
    grad_x: Tensor,
    grad_weight: Tensor | None,
    out: Tensor | None,
) -> None:
    """`x` is what was normalised, and `grad_total` is added to its gradient. `out` gets the norm's result again."""
    inputs = {"x": x, "weight": weight, "grad_out": grad_out, "grad_total": grad_total}
    queue(_native.rms_norm_backward, inputs, {"grad_x": grad_x, "grad_weight": grad_weight, "out": out}, eps)


def turn(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, q_out: Tensor, k_out: Tensor, backward: bool) -> None:
    """Rotary embedding of `[batch, heads, tokens, size]`, or its transpose."""
    if cos.dtype != q.dtype:
        cos, sin = cos.to(q.dtype), sin.to(q.dtype)
    queue(_native.rotary, {"q": q, "k": k, "cos": cos, "sin": sin}, {"q_out": q_out, "k_out": k_out}, backward)


def gate(gate: Tensor, up: Tensor, out: Tensor) -> None:
    """SwiGLU."""
    queue(_native.swiglu, {"gate": gate, "up": up}, {"out": out})


def gate_backward(
    gate: Tensor, up: Tensor, grad_out: Tensor, grad_gate: Tensor, grad_up: Tensor, out: Tensor | None
) -> None:
    """`out` gets SwiGLU's result again."""
    outputs = {"grad_gate": grad_gate, "grad_up": grad_up, "out": out}
    queue(_native.swiglu_backward, {"gate": gate, "up": up, "grad_out": grad_out}, outputs)


def linear_gate(x: Tensor, gate_weight: Tensor, up_weight: Tensor, gate: Tensor, up: Tensor, out: Tensor) -> None:
    """Both projections of the matrix `x`, and their SwiGLU. No output may overlap an input."""
    inputs = {"x": x, "gate_weight": gate_weight, "up_weight": up_weight}
    queue(_native.linear_swiglu, inputs, {"gate": gate, "up": up, "out": out})


def gate_linear_backward(
    grad: Tensor, weight: Tensor, gate: Tensor, up: Tensor, grad_gate: Tensor, grad_up: Tensor, out: Tensor
) -> None:
    """`gate_backward` from the gradient `grad @ weight`. Only `gate` and `up` may be overwritten, by their own."""
    inputs = {"grad": grad, "weight": weight, "gate": gate, "up": up}
    queue(_native.swiglu_linear_backward, inputs, {"grad_gate": grad_gate, "grad_up": grad_up, "out": out})


def rescale(factor: Tensor, gradient: Tensor) -> None:
    """Multiplies in place by a float32 scalar, at no cost if that is 1."""
    call = TorchCall(gradient)
    _native.rescale(call.stream, call.read("factor", factor), call.write("gradient", gradient, True))
    call.finish()
