"""A mixture of gated experts as two grouped products. The routing stays on the GPU, and nothing is added atomically."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._api import matmul
from .._swiglu import swiglu


class _Permute(torch.autograd.Function):
    """Repeats each row `copies` times, and puts the copies in `order`. Its gradient gathers too, by the `inverse`."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse: Tensor, copies: int) -> Tensor:
        ctx.save_for_backward(inverse)
        ctx.copies = copies
        return rows.index_select(0, order // copies)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        grad = grad.index_select(0, ctx.saved_tensors[0])
        return grad if ctx.copies == 1 else grad.unflatten(0, (-1, ctx.copies)).sum(1), None, None, None


def mixture(x: Tensor, chosen: Tensor, shares: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """For `x` of `[tokens, features]`, the sum of the `chosen` experts' outputs, each times its share.

    `chosen` and `shares` are `[tokens, choices]`. An expert's weight in `gate_up` is its gate's rows, then its up's.
    """
    choices = chosen.shape[1]
    experts, order = chosen.flatten().sort(stable=True)
    inverse = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    groups = torch.searchsorted(experts, torch.arange(len(down) + 1, device=x.device), out_int32=True).diff()

    rows = _Permute.apply(x, order, inverse, choices)
    activation = swiglu(*matmul(rows, gate_up.mT, groups=groups).chunk(2, -1))
    # The activation is narrower than the output, so the shares cost less here.
    activation = activation * _Permute.apply(shares.flatten(), order, inverse, 1)[:, None].to(activation.dtype)
    outputs: Tensor = _Permute.apply(matmul(activation, down.mT, groups=groups), inverse, order, 1)
    return outputs.view(len(x), choices, down.shape[1]).sum(1).to(x.dtype)
