"""A mixture of gated experts as two grouped products. The routing stays on the GPU, and nothing is added atomically."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._api import matmul
from .._swiglu import swiglu


class _Route(torch.autograd.Function):
    """From tokens to the experts' rows, or `back`. Each way is the other's gradient, and both only gather.

    `owners` has each row's token, and `places` has `[tokens, choices]` rows.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, owners: Tensor, places: Tensor, back: bool) -> Tensor:
        ctx.save_for_backward(owners, places)
        ctx.back = back
        return _gather(x, owners, places, back)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        owners, places = ctx.saved_tensors
        return _gather(grad, owners, places, not ctx.back), None, None, None


def _gather(x: Tensor, owners: Tensor, places: Tensor, back: bool) -> Tensor:
    if not back:
        return x.index_select(0, owners)
    # Under autocast a sum would give float32.
    return x.index_select(0, places.flatten()).view(*places.shape, x.shape[1]).sum(1, dtype=x.dtype)


def mixture(x: Tensor, chosen: Tensor, shares: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """For `x` of `[tokens, features]`, the sum of the `chosen` experts' outputs, each times its share.

    `chosen` and `shares` are `[tokens, choices]`. An expert's weight in `gate_up` is its gate's rows, then its up's.
    """
    experts, order = chosen.flatten().sort(stable=True)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    routes = order // chosen.shape[1], places.view(chosen.shape)
    groups = torch.searchsorted(experts, torch.arange(len(down) + 1, device=x.device), out_int32=True).diff()

    activation = swiglu(*matmul(_Route.apply(x, *routes, False), gate_up.mT, groups=groups).chunk(2, -1))
    # The activation is narrower than the output, so the shares cost less here.
    shares = _Route.apply(shares.reshape(-1, 1), order, places[:, None], False).to(activation.dtype)
    output: Tensor = _Route.apply(matmul(activation * shares, down.mT, groups=groups), *routes, True)
    return output
