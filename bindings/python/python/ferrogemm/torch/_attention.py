"""Attention on tensors: who runs a call, and the views that bring it to the library's four axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._api import PLAIN_ATTENTION
from .._attention import Inputs, Settings, attend, check_cache, check_packed, check_sinks, draw_seed, leading_shape
from .._libraries.torch import PLAIN_TYPES, SHORT_CUT
from . import _attention_fallback, _attention_passes
from ._autocast import autocast
from ._dispatch import LIBRARY, is_eager, is_recorded, needs_gradient

# One way to run a call with four axes.
Run = Callable[[Inputs, Settings], tuple[Tensor, Tensor]]


def attention(
    inputs: Inputs, settings: Settings, from_first: bool, enable_gqa: bool, with_lse: bool
) -> tuple[Any, Any]:
    """`ferrogemm.attention` on tensors."""
    run = _runner(inputs)
    if run is _eager:
        inputs = _cast(inputs)
        if inputs.query.dim() != 4 and not needs_gradient(*inputs):
            # This loops over axes that a view cannot merge, where a reshape would copy.
            return attend(inputs, settings, from_first, enable_gqa, with_lse)
        return _on_four_axes(inputs, settings, from_first, enable_gqa, run)
    scale, before, after, softcap, dropout_p = settings
    query, key, value, mask, *others = inputs
    if all(x is None for x in (*others, before, softcap)) and (from_first or after is None) and not with_lse:
        whole = _OPERATOR if run is _recorded else _attention_fallback.stock
        return whole(query, key, value, mask, dropout_p, from_first, scale, enable_gqa), None
    return _on_four_axes(_cast(inputs), settings, from_first, enable_gqa, run)


def _short_cut(query: Tensor, key: Any, value: Any, is_causal: bool, scale: float | None, enable_gqa: bool) -> Any:
    """The commonest call, with no Python in between, or None. The general way then serves it, or words its error."""
    if not is_eager(query, key, value) or torch._C._is_any_autocast_enabled() or needs_gradient(query, key, value):
        return None
    try:
        return SHORT_CUT.attention((query, key, value), is_causal, scale, enable_gqa)
    except (TypeError, ValueError):
        return None


def attention_packed(inputs: Inputs, settings: Settings, with_lse: bool) -> tuple[Tensor, Tensor | None]:
    """`ferrogemm.attention_varlen` on tensors."""
    run, inputs = _runner(inputs), _cast(inputs)
    check_packed(inputs.query.shape, inputs.key.shape, inputs.value.shape, inputs.pages is not None)
    query, key, value, *others = inputs
    query, key, value = (x.transpose(0, 1).unsqueeze(0) if x.dim() == 3 else x for x in (query, key, value))
    out, lse = run(Inputs(query, key, value, *others), settings)
    return out.squeeze(0).transpose(0, 1).contiguous(), lse.squeeze(0) if with_lse else None


def _cast(inputs: Inputs) -> Inputs:
    if not torch._C._is_any_autocast_enabled():
        return inputs
    query, key, value, mask, *others = inputs
    return Inputs(autocast(query), autocast(key), autocast(value), autocast(mask), *others)


def _on_four_axes(
    inputs: Inputs, settings: Settings, from_first: bool, enable_gqa: bool, run: Run
) -> tuple[Tensor, Tensor]:
    """Every step is one of PyTorch's, so autograd sums the gradients of whatever is broadcast."""
    query, key, value, mask, *others = inputs
    if inputs.key_lengths is not None or inputs.pages is not None:
        check_cache(query.shape, key.shape, enable_gqa)
        return run(inputs, settings)
    leading = leading_shape(query.shape, key.shape, value.shape, enable_gqa)
    queries, keys = query.shape[-2], key.shape[-2]
    if inputs.sinks is not None:
        check_sinks(inputs.sinks.shape, leading)
    if mask is not None:
        scores = (*leading, queries, keys)
        sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
        if mask.dim() > len(scores) or any(own != 1 and own != size for own, size in sizes):
            raise ValueError(f"`attn_mask` has the shape {tuple(mask.shape)}, which does not broadcast to {scores}")
    if from_first and queries != keys:
        if queries < keys:
            key, value = key[..., :queries, :], value[..., :queries, :]
            mask = mask[..., :queries] if mask is not None and mask.dim() else mask
        else:
            settings = Settings(settings.scale, None, queries - keys, settings.softcap, settings.dropout_p)

    *batches, heads = (1,) * (2 - len(leading)) + leading
    key_heads, value_heads = (x.shape[-3] if x.dim() > 2 else 1 for x in (key, value))
    if key_heads != value_heads:
        if key_heads != 1 and value_heads != 1:
            key, value = (
                key.repeat_interleave(heads // key_heads, -3),
                value.repeat_interleave(heads // value_heads, -3),
            )
            key_heads = value_heads = heads
        key_heads = max(key_heads, value_heads)

    def merged(x: Tensor, heads: int) -> Tensor:
        shape = (*batches, heads, *x.shape[-2:])
        x = x if x.shape == shape else x.expand(shape)
        return x if len(shape) == 4 else x.reshape(math.prod(batches), *shape[-3:])

    if mask is not None and len(batches) > 1 and mask.dim() > 3:
        mask = merged(mask, mask.shape[-3])
    four = Inputs(merged(query, heads), merged(key, key_heads), merged(value, key_heads), mask, *others)
    out, lse = run(four, settings)
    if len(leading) == 2:
        return out, lse
    return out.reshape((*leading, *out.shape[2:])), lse.reshape((*leading, queries))


def _runner(inputs: Inputs) -> Run:
    return _eager if is_eager(*inputs) else _recorded if is_recorded(*inputs) else _attention_fallback.attend


def _eager(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    return _attention_passes.eager(_seeded(inputs, settings), settings)


def _recorded(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    return _attention_passes.recorded(_seeded(inputs, settings), settings)


def _seeded(inputs: Inputs, settings: Settings) -> Inputs:
    *others, seed = inputs
    arrays = [*others, draw_seed(inputs.query) if settings.dropout_p else seed]
    return Inputs(*arrays)


def _lower(*arguments: Any) -> Tensor:
    """What the operator with PyTorch's own options becomes, once its shapes are known."""
    *tensors, dropout_p, is_causal, scale, enable_gqa = arguments
    settings = Settings(scale, None, 0 if is_causal else None, None, dropout_p)
    return _on_four_axes(_cast(Inputs(*tensors)), settings, is_causal, enable_gqa, _recorded)[0]


LIBRARY.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal,"
    " float? scale, bool enable_gqa) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.nondeterministic_seeded),
)
LIBRARY.impl("attention", _lower, "CompositeImplicitAutograd")
_OPERATOR: Any = torch.ops.ferrogemm.attention.default

PLAIN_ATTENTION.update(dict.fromkeys(PLAIN_TYPES, _short_cut))
