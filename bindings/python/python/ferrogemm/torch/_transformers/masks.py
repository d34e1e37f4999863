"""Padding, packed sequences and windows as lengths, where `transformers` would make a mask of queries × keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only
from transformers import masking_utils
from transformers.utils import is_tracing

from .._layers import serves_device

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
"""The models whose code we know. They hand their masks to the attention function unread."""

MOST_FEATURES = 256
"""The largest head that our kernels take."""

# `transformers` describes a mask as a function of indices, which it composes from these and others.
_CAUSAL_PIECES = {
    "and_masks",
    "causal_mask_function",
    "sliding_window_overlay",
    "packed_sequence_mask_function",
    "remap_positions_for_packed_sequence",
}


class Visible(NamedTuple):
    """Which keys each query sees, in memory linear in the length."""

    is_causal: bool
    window: int | None = None
    """How many keys a query sees at most, counting its own."""
    starts: tuple[Tensor, Tensor] | None = None
    """Where each sequence starts among the queries and among the keys, with the batch's rows laid end to end."""
    key_lengths: Tensor | None = None
    keys: Tensor | None = None
    """`[batch, 1, 1, keys]`, false for padding."""

    @property
    def ndim(self) -> int:
        """`generate` makes masks ahead of the model, which takes one of two axes for padding that is yet to be read."""
        return 4


class Unpadded(NamedTuple):
    """An `attention_mask` that hides nothing. Given any, `transformers` does not look for packed sequences."""

    shape: tuple[int, ...]
    ndim: int = 4


class LazyMask(Tensor):
    """For models that may read their mask. It is the dense one to any operator, and is made only if one asks."""

    visible: Visible
    make: Callable[[], Tensor]
    made: Tensor | None = None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(visible: Visible, make: Callable[[], Tensor], shape: tuple[int, ...], device: Any) -> LazyMask:
        lazy: LazyMask = Tensor._make_wrapper_subclass(LazyMask, shape, dtype=torch.bool, device=device)
        lazy.visible, lazy.make = visible, make
        return lazy

    def dense(self) -> Tensor:
        if self.made is None:
            self.made = self.make().contiguous()
        return self.made

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(LazyMask, LazyMask.dense, (args, kwargs or {}))
        return operator(*args, **kwargs)


def mask(**request: Any) -> Visible | Tensor | None:
    """The mask function of `attn_implementation="ferrogemm"`. What lengths cannot say is as for "sdpa"."""
    given = request.get("attention_mask")
    if isinstance(given, Visible):
        return given
    if isinstance(given, Unpadded):
        request["attention_mask"] = None
    config = request.get("config")
    request["device"] = device = torch.device(request.get("device", "cpu"))
    # Only a `LazyMask` can still become dense, for calls that must go to PyTorch.
    is_known = (
        getattr(config, "model_type", None) in FAMILIES
        and request.get("dtype") != torch.float64
        and (getattr(config, "head_dim", None) or 0) <= MOST_FEATURES
    )
    visible = None
    # One query's mask is a single row already. The compiler cannot trace a `LazyMask`.
    if request["q_length"] > 1 and serves_device(device) and (is_known or not torch.compiler.is_compiling()):
        visible = _visible(**request)
    if visible is None:
        dense: Tensor | None = masking_utils.sdpa_mask(**request)
        return dense
    if is_known:
        return visible
    make = partial(
        masking_utils.sdpa_mask, **request | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    )
    return LazyMask.of(visible, make, (request["batch_size"], 1, request["q_length"], request["kv_length"]), device)


def _visible(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    device: torch.device,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    use_vmap: bool = False,
    **others: Any,
) -> Visible | None:
    """None if there is nothing to hide but what `is_causal` does, or if the pattern is not one that we know."""
    if use_vmap or (isinstance(q_offset, Tensor) and is_tracing(q_offset)):
        return None
    real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if real is not None:
        real = real[:, kv_offset : kv_offset + kv_length].bool()
    if mask_function is masking_utils.bidirectional_mask_function:
        return None if real is None else _bidirectional(real)
    if "allow_is_bidirectional_skip" in others or not (torch.compiler.is_compiling() or _is_causal(mask_function)):
        return None

    # A cache puts keys before the first query, and a static one has room after the last.
    past = (int(q_offset) if isinstance(q_offset, Tensor) else q_offset) - kv_offset
    if past < 0 or past + q_length > kv_length:
        return None
    window = local_size if local_size is not None and local_size < past + q_length else None
    if real is None and past == 0:
        if allow_is_causal_skip:
            return None if window is None else Visible(True, window)
        return _packed(mask_function, batch_size, q_length, window, device) if q_length == kv_length else None
    if real is None:
        real = torch.ones(batch_size, kv_length, dtype=torch.bool, device=device)
    return _padded(real, past, q_length, window)


def _is_causal(function: Any) -> bool:
    pieces = set(_pieces(function))
    return "causal_mask_function" in pieces and pieces <= _CAUSAL_PIECES


def _pieces(function: Any) -> Iterator[str]:
    """The names of the functions of `masking_utils` that made this one."""
    if getattr(function, "__module__", None) != masking_utils.__name__:
        yield "foreign"
        return
    yield function.__qualname__.partition(".")[0]
    for cell in function.__closure__ or ():
        held = cell.cell_contents
        for part in filter(callable, held if isinstance(held, tuple) else (held,)):
            yield from _pieces(part)


def _packed(sees: Any, rows: int, tokens: int, window: int | None, device: torch.device) -> Visible | None:
    """A sequence starts at each token that does not see the one before it."""
    if device.type == "cuda" and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing():
        # The number of sequences would be fixed in the graph.
        return None
    row, token = torch.arange(rows, device=device)[:, None], torch.arange(1, tokens, device=device)[None]
    goes_on = sees(row, torch.zeros_like(row), token, token - 1).expand(rows, -1)
    is_start = pad(pad(~goes_on, (1, 0), value=True).flatten(), (0, 1), value=True)
    starts = is_start.nonzero()[:, 0].int()
    return Visible(True, window, (starts, starts))


def _padded(real: Tensor, past: int, queries: int, window: int | None) -> Visible | None:
    """Each row's one run of real tokens is a sequence. Padding becomes sequences with no keys, or with no queries."""
    rows, keys = real.shape
    seen = real[:, : past + queries]
    has_runs = False
    if not is_tracing(real):
        runs = (seen & ~pad(seen[:, :-1], (1, 0))).sum(1)
        is_full, has_runs = torch.stack([seen.all(), (runs <= 1).all()]).tolist()
        if is_full and past == 0:
            return Visible(True, window)
    if not has_runs:
        return Visible(True, window, keys=seen[:, None, None]) if past == 0 else None

    first = seen.int().argmax(1)
    end, zero = first + seen.sum(1), torch.zeros_like(first)
    row = torch.arange(rows, device=real.device)[:, None]

    def starts(size: int, *in_row: Tensor) -> Tensor:
        return pad((torch.stack(in_row, 1) + row * size).flatten(), (0, 1), value=rows * size).int()

    # Five sequences to a row: keys before the run, queries before it, the run, queries after it, keys after it.
    query_starts = starts(queries, zero, zero, (first - past).relu(), (end - past).relu(), zero + queries)
    return Visible(True, window, (query_starts, starts(keys, zero, first, first, end, end)))


def _bidirectional(real: Tensor) -> Visible:
    if not is_tracing(real):
        is_full, ends_padded = torch.stack([real.all(), (real[:, 1:] <= real[:, :-1]).all()]).tolist()
        if ends_padded:
            return Visible(False, key_lengths=None if is_full else real.sum(1, dtype=torch.int32))
    return Visible(False, keys=real[:, None, None])
