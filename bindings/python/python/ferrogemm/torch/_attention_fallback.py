"""Attention in terms of PyTorch's own operators, for the calls that we cannot run."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional

from .._attention import Inputs, Settings


def stock(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """For a call with none but PyTorch's own options."""
    # PyTorch takes a mask or `is_causal`, not both.
    if is_causal and mask is not None:
        if type(mask) not in (Tensor, torch.nn.Parameter, FakeTensor):
            raise ValueError(
                f"`attn_mask` is a {type(mask).__name__}, which may not hold its values, so `is_causal` cannot be"
                " combined with it; leave `is_causal` out, or give a plain tensor"
            )
        visible = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=mask.device).tril()
        mask, is_causal = mask & visible if mask.dtype == torch.bool else mask.where(visible, -math.inf), False
    # PyTorch 2.4 lacks this option.
    grouping: dict[str, Any] = {"enable_gqa": True} if enable_gqa else {}
    return functional.scaled_dot_product_attention(
        query, key, value, mask, dropout_p, is_causal, scale=scale, **grouping
    )


def attend(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    """The library's call, on four axes, by its definition. It holds all scores, and waits for any lengths."""
    query, key, value, mask, sinks, lengths, pages, query_starts, key_starts, _ = inputs
    if pages is not None:
        # Entries past a sequence's length may be anything.
        is_page = ((pages >= 0) & (pages < len(key)))[:, None, :, None, None]
        table = pages.clamp(0, len(key) - 1)
        key, value = (cache[table].transpose(1, 2).where(is_page, 0).flatten(2, 3) for cache in (key, value))
    if query_starts is not None:
        rows = _spans("cu_seqlens_q", query_starts, query.shape[2])
        keys: list[tuple[slice, ...]]
        if pages is None:
            keys = [(slice(None), slice(None), span) for span in _spans("cu_seqlens_k", key_starts, key.shape[2])]
        else:
            keys = _prefixes("cu_seqlens_k", key_starts.diff(), key.shape[2])
        # What follows the last sequence sees nothing.
        rows.append(slice(rows[-1].stop if rows else 0, None))
        keys.append((slice(1), slice(None), slice(0)))
        parts = [
            _dense(query[:, :, own], key[seen], value[seen], None, sinks, settings)
            for own, seen in zip(rows, keys, strict=True)
        ]
        axis = 2
    elif lengths is not None and len(query):
        if mask is not None:
            mask = mask.expand(*query.shape[:3], key.shape[2])
        parts = [
            _dense(query[at[0]], key[at], value[at], None if mask is None else mask[at[0], ..., at[2]], sinks, settings)
            for _, at in zip(query, _prefixes("key_lengths", lengths, key.shape[2]), strict=True)
        ]
        axis = 0
    else:
        return _dense(query, key, value, mask, sinks, settings)
    out, lse = (torch.cat(results, axis) for results in zip(*parts, strict=True))
    return out, lse


def _spans(name: str, starts: Tensor, tokens: int) -> list[slice]:
    bounds = starts.tolist()
    if bounds[:1] != [0] or bounds != sorted(bounds) or bounds[-1] > tokens:
        raise ValueError(f"`{name}` holds {bounds}; it must rise from 0 to at most the {tokens} tokens")
    return [slice(*span) for span in itertools.pairwise(bounds)]


def _prefixes(name: str, lengths: Tensor, room: int) -> list[tuple[slice, ...]]:
    counts = lengths.tolist()
    if not all(0 <= count <= room for count in counts):
        raise ValueError(f"`{name}` gives the lengths {counts}; each must be from 0 to {room}")
    return [(slice(index, index + 1), slice(None), slice(count)) for index, count in enumerate(counts)]


def _dense(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, sinks: Tensor | None, settings: Settings
) -> tuple[Tensor, Tensor]:
    scale, before, after, softcap, dropout_p = settings
    wide, (_, heads, queries, size), keys = torch.promote_types(query.dtype, torch.float32), query.shape, key.shape[2]
    key, value = (x.to(wide).repeat_interleave(heads // max(x.shape[1], 1), 1) for x in (key, value))
    with torch._C._DisableAutocast():
        scores = query.to(wide) @ key.mT * (max(size, 1) ** -0.5 if scale is None else scale)
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        ahead = torch.arange(keys, device=key.device) - torch.arange(keys - queries, keys, device=key.device)[:, None]
        if before is not None:
            scores = scores.where(ahead >= -before, -math.inf)
        if after is not None:
            scores = scores.where(ahead <= after, -math.inf)
        # A sink is one more score. Where there is neither sink nor key, it is 0 and takes all the weight.
        sink = scores.new_full((), -math.inf) if sinks is None else sinks.to(wide)[:, None, None]
        is_empty = (scores == -math.inf).all(-1, keepdim=True) & (sink == -math.inf)
        scores = torch.cat([scores, sink.where(~is_empty, 0)], -1)
        out = functional.dropout(scores.softmax(-1)[..., :-1], dropout_p) @ value
    return out.to(query.dtype), scores.logsumexp(-1).where(~is_empty[..., 0], -math.inf)
