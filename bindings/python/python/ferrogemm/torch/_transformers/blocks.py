"""The products of a decoder layer, with gradients written out so that no pass over memory only adds or copies.

Left to autograd, an input that feeds several products gets a gradient from each, and then their sum. Here the outputs
are columns of one buffer, and so are their gradients: one product gives all the weights' gradients, and the input's is
summed on the tensor cores. All tensors are plain and of one type, and the calls eager.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ... import _native
from ..._api import matmul
from ..._libraries.torch import TorchCall
from .. import _steps
from .._matmul import eager_product


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Autocast has no say in it."""
    return eager_product(a, b, None, (1.0, 0.0, "identity", "full"))


def _copy(source: Tensor, target: Tensor) -> None:
    """PyTorch's copy between strided rows moves one element at a time."""
    call = TorchCall(source)
    _native.copy(call.stream, call.read("source", source), call.write("target", target, keep=False))
    call.finish()


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


def _heads(buffer: Tensor, widths: list[int], leading: torch.Size, size: int) -> list[Tensor]:
    """The buffer's columns as query, key and value, each `[batch, heads, tokens, size]`."""
    return [part.view(*leading, -1, size).transpose(1, 2) for part in buffer.split(widths, 1)]


class Projections(torch.autograd.Function):
    """Query, key and value from `x`, three weights and three biases or none. With `cos` and `sin` it rotates too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, cos: Tensor | None, sin: Tensor | None, *parameters: Tensor) -> Any:
        weights, biases = parameters[:3], parameters[3:] or (None,) * 3
        rows, widths = _rows(x), [len(weight) for weight in weights]
        buffer = rows.new_empty(len(rows), sum(widths))
        for weight, bias, out in zip(weights, biases, buffer.split(widths, 1), strict=True):
            matmul(rows, weight.T, bias=bias, out=out)
        query, key, value = _heads(buffer, widths, x.shape[:-1], size)
        if cos is not None and sin is not None:
            _steps.turn(query, key, cos, sin, query, key, False)
        ctx.save_for_backward(rows if any(ctx.needs_input_grad[4:7]) else None, cos, sin, *weights)
        return query, key, value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        rows, cos, sin, *weights = ctx.saved_tensors
        wants, widths = ctx.needs_input_grad, [len(weight) for weight in weights]
        batch, _, tokens, size = grads[0].shape
        buffer = grads[0].new_empty(batch * tokens, sum(widths))
        parts = _heads(buffer, widths, torch.Size((batch, tokens)), size)
        if cos is None:
            _copy(grads[0], parts[0])
            _copy(grads[1], parts[1])
        else:
            _steps.turn(grads[0], grads[1], cos, sin, parts[0], parts[1], True)
        _copy(grads[2], parts[2])

        grad_x = _product(buffer, torch.cat(weights)).view(batch, tokens, -1) if wants[0] else None
        grad_weights = (None,) * 3 if rows is None else _product(buffer.T, rows).split(widths)
        grad_biases = buffer.sum(0).split(widths) if any(wants[7:]) else (None,) * len(wants[7:])
        return grad_x, None, None, None, *grad_weights, *grad_biases


class GatedMLP(torch.autograd.Function):
    """`down(silu(gate(x)) * up(x)) + residual`.

    It does not keep the activation, which is a quarter of what a layer would keep: the kernel for its gradient has
    both factors in registers, and writes it again.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        rows = _rows(x)
        factors = rows.new_empty(len(rows), 2 * len(gate))
        gates, ups = factors.chunk(2, 1)
        activation = rows.new_empty(gates.shape)
        _steps.linear_gate(rows, gate, up, gates, ups, activation)
        ctx.save_for_backward(rows if any(ctx.needs_input_grad[2:4]) else None, factors, gate, up, down)
        out = x.new_empty(*x.shape[:-1], len(down))
        matmul(activation, down.T, residual=None if residual is None else _rows(residual), out=_rows(out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        rows, factors, gate, up, down = ctx.saved_tensors
        wants_x, wants_residual, _, _, wants_down = ctx.needs_input_grad
        grad = _rows(grads[0])
        grad_factors = torch.empty_like(factors)
        grad_gates, grad_ups = grad_factors.chunk(2, 1)
        (gates, ups), activation = factors.chunk(2, 1), grad.new_empty(grad_gates.shape)
        _steps.gate_linear_backward(grad, down, gates, ups, grad_gates, grad_ups, activation)
        grad_down = _product(grad.T, activation) if wants_down else None
        del activation

        grad_gate, grad_up = (None, None) if rows is None else _product(grad_factors.T, rows).chunk(2)
        grad_x = None
        if wants_x:
            grad_x = _product(grad_gates, gate)
            grad_x = matmul(grad_ups, up, out=grad_x, beta=1.0).view(*grads[0].shape[:-1], -1)
        return grad_x, grads[0] if wants_residual else None, grad_gate, grad_up, grad_down
