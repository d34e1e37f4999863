"""PyTorch's attention in terms of the library's, which takes four axes and aligns a causal mask to the last key."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._libraries import begin
from ._libraries.call import Call
from ._operand import Operand, Shape, broadcast_batches, itemsize, with_advice

# The operands of one call of the library, by name.
Part = dict[str, Operand]


class Inputs(NamedTuple):
    """The arrays that a call reads, or their operands."""

    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    sinks: Any = None
    key_lengths: Any = None
    pages: Any = None
    cu_seqlens_q: Any = None
    cu_seqlens_k: Any = None
    # Dropout's: one int64.
    seed: Any = None


class Settings(NamedTuple):
    """The library's other options. A query sees the keys from `before` its own to `after` it; None is no limit."""

    scale: float | None = None
    before: int | None = None
    after: int | None = None
    softcap: float | None = None
    dropout_p: float = 0.0


def leading_shape(query: Shape, key: Shape, value: Shape, enable_gqa: bool) -> Shape:
    """Checks the shapes, and gives the result's axes before its last two."""
    for name, shape in ("query", query), ("key", key), ("value", value):
        if len(shape) < 2:
            raise ValueError(f"`{name}` has the shape {tuple(shape)}; it needs axes for tokens and for features")
    if key[-1] != query[-1]:
        raise ValueError(f"`key` has {key[-1]} features and `query` {query[-1]}; they must be equal")
    if value[-2] != key[-2]:
        raise ValueError(f"`value` has {value[-2]} tokens and `key` {key[-2]}; they must be equal")
    leading = tuple(query[:-2])
    for name, shape in ("key", key), ("value", value):
        own = tuple(shape[:-2])
        if enable_gqa and own and len(query) > 2 and own[-1] != query[-3]:
            if own[-1] == 0 or query[-3] % own[-1]:
                raise ValueError(f"`{name}` has {own[-1]} heads, which does not divide the {query[-3]} of `query`")
            own = (*own[:-1], query[-3])
        if own != leading:
            leading = broadcast_batches(f"`query` and `{name}`", leading, own)
    return leading


def attend(inputs: Inputs, settings: Settings, from_first: bool, enable_gqa: bool, with_lse: bool) -> tuple[Any, Any]:
    """The result, and each query's log-sum-exp if asked. `from_first` is PyTorch's causal mask."""
    call = begin(*inputs)
    given = read(call, inputs)
    q, k, v, mask, sinks = given[:5]
    has_cache = bool(given.key_lengths or given.pages)
    if has_cache:
        check_cache(q.shape, k.shape, enable_gqa)
    leading = q.shape[:2] if has_cache else leading_shape(q.shape, k.shape, v.shape, enable_gqa)
    queries, keys = q.shape[-2], k.shape[-2]
    result, out = call.new((*leading, queries, v.shape[-1]), q.dtype)
    sums, lse = call.new((*leading, queries), "float32") if with_lse else (None, None)

    if has_cache:
        queue(call, _seeded(call, given, settings), settings, out, lse)
    else:
        mask = mask and mask.broadcast("attn_mask", (*leading, queries, keys))
        if from_first:
            # Once the keys that no query sees are cut off, the last query is level with the last key, or beyond it.
            settings = settings._replace(after=max(queries - keys, 0))
            if queries < keys:
                k, v, mask = k.narrow(-2, 0, queries), v.narrow(-2, 0, queries), mask and mask.narrow(-1, 0, queries)
        if sinks:
            check_sinks(sinks.shape, leading)
            sinks = sinks.unsqueeze().unsqueeze().broadcast("sinks", (*(leading or (1,)), 1, 1))
        whole = {"query": q, "key": k, "value": v, "mask": mask, "sinks": sinks, "out": out}
        for part in _with_four_axes(leading, {**whole, "lse": lse and lse.unsqueeze()}):
            own = Inputs(part["query"], part["key"], part["value"], part.get("mask"), sinks and part["sinks"].pick(1))
            queue(call, _seeded(call, own, settings), settings, part["out"], lse and part["lse"].pick(0, 1, 2))
    call.finish()
    return call.result(result), call.result(sums) if with_lse else None


def attend_packed(inputs: Inputs, settings: Settings, with_lse: bool) -> tuple[Any, Any]:
    """The same for sequences that follow each other in `[tokens, heads, size]`."""
    call = begin(*inputs)
    given = read(call, inputs)
    q, k, v = given[:3]
    check_packed(q.shape, k.shape, v.shape, given.pages is not None)
    result, out = call.new((*q.shape[:2], v.shape[-1]), q.dtype)
    sums, lse = call.new((q.shape[1], q.shape[0]), "float32") if with_lse else (None, None)
    q, k, v, out = (x.unsqueeze().pick(3, 1, 0, 2) if len(x.shape) == 3 else x for x in (q, k, v, out))
    given = _seeded(call, given._replace(query=q, key=k, value=v), settings)
    queue(call, given, settings, out, lse and lse.unsqueeze().pick(2, 0, 1))
    call.finish()
    return call.result(result), call.result(sums) if with_lse else None


def check_cache(query: Shape, key: Shape, enable_gqa: bool) -> None:
    if len(query) != 4 or len(key) != 4:
        raise ValueError(
            f"`query` has the shape {tuple(query)} and `key` {tuple(key)}; with `key_lengths` or `pages` each needs"
            " four axes"
        )
    if not enable_gqa and key[1] not in (1, query[1]):
        raise ValueError(f"`key` has {key[1]} heads and `query` {query[1]}; for groups of heads, set `enable_gqa`")


def check_packed(query: Shape, key: Shape, value: Shape, has_pages: bool) -> None:
    for name, shape in ("query", query), ("key", key), ("value", value):
        is_cache = has_pages and name != "query"
        if len(shape) != 3 + is_cache:
            axes = "[pages, heads, page size, features]" if is_cache else "[tokens, heads, features]"
            raise ValueError(f"`{name}` has the shape {tuple(shape)}; it needs the axes {axes}")


def check_sinks(sinks: Shape, leading: Shape) -> None:
    if tuple(sinks) != (heads := tuple(leading[-1:]) or (1,)):
        raise ValueError(f"`sinks` has the shape {tuple(sinks)}; it needs one for each head, {heads}")


def read(call: Call, inputs: Inputs) -> Inputs:
    *arrays, seed = inputs
    operands = (None if x is None else call.read(name, x) for name, x in zip(Inputs._fields, arrays, strict=False))
    return Inputs(*operands, None if seed is None else _read_seed(call, seed))  # type: ignore[call-arg]


def queue(call: Call, inputs: Inputs, settings: Settings, out: Operand, lse: Operand | None) -> None:
    try:
        _native.attention(call.stream, inputs, settings, out, lse)
    except TypeError as error:
        raise with_advice(error, "float32", query=inputs.query, key=inputs.key, value=inputs.value) from None


def _seeded(call: Call, inputs: Inputs, settings: Settings) -> Inputs:
    return inputs._replace(seed=_read_seed(call, draw_seed(call.first))) if settings.dropout_p else inputs


def draw_seed(like: Any) -> Any:
    """A seed from the global generator of the array's library, on the array's device."""
    span = -(2**63), 2**63 - 1
    if isinstance(like, np.ndarray):
        return np.random.randint(*span, 1, np.int64)
    if (torch := sys.modules.get("torch")) and isinstance(like, torch.Tensor):
        return torch.randint(*span, (1,), device=like.device)
    if (cupy := sys.modules.get("cupy")) and isinstance(like, cupy.ndarray):
        with like.device:
            return cupy.random.randint(0, 2**31 - 1, 2, np.int32)
    raise TypeError(f"dropout needs NumPy's, PyTorch's or CuPy's generator, and `query` is a {type(like).__name__}")


def _read_seed(call: Call, seed: Any) -> Operand:
    """As its two halves, since no other operand holds int64."""
    return call.read("seed", seed.view(sys.modules["torch"].int32 if hasattr(seed, "data_ptr") else np.int32))


def _with_four_axes(leading: Shape, operands: dict[str, Operand | None]) -> Iterator[Part]:
    """Cuts the operands into parts of [batch, heads, tokens, features]. Nearly always one part is the whole."""
    whole = {name: operand for name, operand in operands.items() if operand}
    query, key, value = whole["query"].shape[:-2], whole["key"].shape[:-2], whole["value"].shape[:-2]
    if len(query) == len(key) == 2 and query == leading and key == value and key[0] == query[0]:
        yield whole
        return

    *batches, heads = (1,) * (2 - len(leading)) + leading
    own_heads = {"key": key[-1] if key else 1, "value": value[-1] if value else 1}
    if 1 in own_heads.values():
        own_heads = dict.fromkeys(own_heads, math.prod(own_heads.values()))
    for name, operand in whole.items():
        whole[name] = operand.broadcast(name, (*batches, own_heads.get(name, heads), *operand.shape[-2:]))
    for part in _with_one_batch_axis(batches, whole):
        if own_heads["key"] == own_heads["value"]:
            yield part
        else:
            # The library needs as many key heads as value heads.
            for head in range(heads):
                yield {name: x.narrow(1, head * x.shape[1] // heads, 1) for name, x in part.items()}


def _with_one_batch_axis(batches: list[int], whole: Part) -> Iterator[Part]:
    """Merges batch axes from the last, for as long as every operand steps over them evenly. It loops over the rest."""
    batch, steps = 1, dict.fromkeys(whole, 0)
    while batches:
        outer = {name: operand.strides[len(batches) - 1] for name, operand in whole.items()}
        if batch == 1:
            steps = outer
        elif batches[-1] != 1 and any(outer[name] != steps[name] * batch for name in whole):
            break
        batch *= batches.pop()
    for index in itertools.product(*map(range, batches)):
        part = {}
        for name, (address, dtype, shape, strides) in whole.items():
            address += sum(at * stride for at, stride in zip(index, strides, strict=False)) * itemsize(dtype)
            part[name] = Operand(address, dtype, (batch, *shape[-3:]), (steps[name], *strides[-3:]))
        yield part
