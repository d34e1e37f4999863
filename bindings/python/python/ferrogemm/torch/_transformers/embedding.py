"""An embedding whose weight is also the head's."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class TiedEmbedding(torch.autograd.Function):
    """Gives the tokens' rows, and the weight for the head to use.

    Autograd would spread the rows' gradients over a matrix of zeros, and add that to the head's gradient. This adds to
    the head's gradient in place, and touches only the tokens' rows. So nothing but the head may use the second result.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, tokens: Tensor, padding: int | None) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(tokens)
        ctx.padding = padding
        return torch.nn.functional.embedding(tokens, weight), weight.view_as(weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (grad_rows, grad_weight), tokens = grads, ctx.saved_tensors[0].flatten().long()
        count = len(tokens)
        # Equal tokens are summed in the slot of the first of them. The padding token's slot stays zero.
        places = torch.arange(count, dtype=torch.int32, device=tokens.device)
        firsts = places.new_full(grad_weight.shape[:1], count).scatter_reduce_(0, tokens, places, "amin")
        if ctx.padding is not None:
            firsts[ctx.padding : ctx.padding + 1].fill_(count)
        slots = firsts[tokens]
        sums = torch.ops.aten.embedding_dense_backward(grad_rows.reshape(count, -1), slots, count + 1, count, False)
        # Equal tokens write equal rows, so their order does not matter.
        rows = grad_weight.index_select(0, tokens).add_(sums.index_select(0, slots))
        return grad_weight.index_copy_(0, tokens, rows), None, None
