"""The attention function of `attn_implementation="ferrogemm"`."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.integrations import sdpa_attention

from ... import _api
from ..._attention import Inputs, Settings
from .. import _attention_fallback
from .._autocast import cast_dtype
from .._layers import is_served
from .masks import MOST_FEATURES, LazyMask, Visible


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Visible | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """As "sdpa", with soft-capping and sinks. It takes heads before tokens, and gives tokens before heads."""
    if kwargs.get("output_attentions"):
        warnings.warn('ferrogemm never holds the attention weights; for them use "eager" attention', stacklevel=1)
    mask, queries = attention_mask, query.shape[2]
    is_ours = is_served(query, key, value) and max(query.shape[-1], value.shape[-1]) <= MOST_FEATURES
    if isinstance(mask, LazyMask):
        is_whole = mask.made is None and mask.shape == (query.shape[0], 1, queries, key.shape[2])
        mask = mask.visible if is_ours and is_whole and position_bias is None else mask.dense()
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    starts: Any = kwargs.get("cu_seq_lens_q"), kwargs.get("cu_seq_lens_k")
    if is_ours and starts[0] is not None and starts[1] is not None and position_bias is None:
        mask = _with_starts(mask, is_causal, starts)
    options: dict[str, Any] = {"dropout_p": dropout, "scale": scaling, "softcap": softcap, "sinks": s_aux}
    if isinstance(mask, Visible):
        return _by_lengths(query, key, value, mask, options), None

    if not is_ours and softcap is None and s_aux is None:
        arguments = module, query, key, value, mask, dropout, scaling, is_causal, position_bias
        return sdpa_attention.sdpa_attention_forward(*arguments)[0], None
    is_causal = bool(is_causal and mask is None and queries > 1)
    if is_causal:
        key, value = _without_room(queries, key, value)
    if position_bias is not None:
        position_bias = position_bias[..., : key.shape[2]]
        mask = sdpa_attention.create_position_bias_mask(position_bias, mask, False, query, key)
    if mask is not None and mask.dtype not in (torch.bool, torch.float32):
        mask = mask.to(cast_dtype(query))
    if is_ours:
        output = _api.attention(query, key, value, mask, is_causal=is_causal, enable_gqa=True, **options)
    else:
        settings = Settings(scaling, None, 0 if is_causal else None, softcap, dropout)
        output, _ = _attention_fallback.attend(Inputs(query, key, value, mask, s_aux), settings)
    return output.transpose(1, 2).contiguous(), None


def _with_starts(mask: Visible | Tensor | None, is_causal: bool, starts: tuple[Tensor, Tensor]) -> Visible | Tensor:
    """The starts that a collator made for FlashAttention. As there, they count only if the batch has no padding."""
    if mask is None:
        return Visible(is_causal, starts=starts)
    if isinstance(mask, Visible) and mask.starts is None and mask.key_lengths is None and mask.keys is None:
        return Visible(mask.is_causal, mask.window, starts)
    return mask


def _without_room(queries: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """When a prompt is read, a static cache has room after its last token."""
    return (key, value) if key.shape[2] <= queries else (key[:, :, :queries], value[:, :, :queries])


def _by_lengths(query: Tensor, key: Tensor, value: Tensor, visible: Visible, options: dict[str, Any]) -> Tensor:
    options |= {"is_causal": visible.is_causal, "window": None if visible.window is None else (visible.window - 1, 0)}
    if visible.starts is None:
        if visible.is_causal:
            key, value = _without_room(query.shape[2], key, value)
        output: Tensor = _api.attention(
            query, key, value, visible.keys, key_lengths=visible.key_lengths, enable_gqa=True, **options
        )
        return output.transpose(1, 2).contiguous()
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
    packed: Tensor = _api.attention_varlen(q, k, v, *visible.starts, **options)
    return packed.view(query.shape[0], query.shape[2], *packed.shape[1:])
