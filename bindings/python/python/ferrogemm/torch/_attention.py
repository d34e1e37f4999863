"""Attention on tensors, as an operator with no gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._attention import attend, leading_shape
from ._dispatch import LIBRARY, autocast, define, is_eager, needs_gradient, register_autocast


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any) -> Tensor:
    """`ferrogemm.attention` on tensors."""
    arguments: tuple[Any, ...] = (query, key, value, mask, *options)
    _refuse_gradients(query, key, value, mask)
    run = _OPERATOR
    if is_eager(query, key, value, mask):
        run = attend
        if torch._C._is_any_autocast_enabled():
            arguments = _cast(*arguments)
    result: Tensor = run(*arguments)
    return result


def _refuse_gradients(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    if needs_gradient(query, key, value, mask):
        raise RuntimeError(
            "ferrogemm.attention has no backward pass, and an input requires gradients; call it under"
            " torch.no_grad(), or train with torch.nn.functional.scaled_dot_product_attention"
        )


def _without_autograd(*arguments: Any) -> Any:
    _refuse_gradients(*arguments[:4])
    with torch._C._AutoDispatchBelowAutograd():
        return _OPERATOR(*arguments)


def _fake(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    leading = leading_shape(query.shape, key.shape, value.shape, enable_gqa=options[-1])
    return query.new_empty((*leading, query.shape[-2], value.shape[-1]))


def _cast(*arguments: Any) -> tuple[Any, ...]:
    return tuple(map(autocast, arguments))


_OPERATOR = define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal,"
    " float? scale, bool enable_gqa) -> Tensor",
    attend,
    _fake,
    tags=(torch.Tag.nondeterministic_seeded,),
)
LIBRARY.impl(_OPERATOR, _without_autograd, "Autograd")
register_autocast(_OPERATOR, _cast)
