"""Random problems of attention, of each kind that users have."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._attention_case import Case

# The largest problem, in 16 bits: about half a millisecond of an H100's arithmetic, or of its memory.
_MOST_FLOPS = 3e11
_MOST_BYTES = 1 << 30


def _between(draw: random.Random, low: int, high: int) -> int:
    """Even on a logarithmic scale."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def _square(tokens: int) -> dict[str, Any]:
    return {"queries": tokens, "keys": tokens}


def _chunk(draw: random.Random, queries: int) -> dict[str, Any]:
    return {"batch": _between(draw, 1, 4), "queries": queries, "keys": queries + _between(draw, 512, 16384)}


def _decoding(draw: random.Random) -> dict[str, Any]:
    return {"batch": _between(draw, 1, 128), "queries": 1, "keys": _between(draw, 256, 65536), "causal": False}


# What each kind changes in a call on whole sequences.
KINDS: dict[str, Callable[[random.Random], dict[str, Any]]] = {
    "prefill": lambda draw: {},
    "spread scores": lambda draw: {"deviation": draw.randint(2, 8)},
    "float32": lambda draw: {"dtype": torch.float32},
    "dropout": lambda draw: {"dropout": 0.1},
    "bias": lambda draw: {"bias": True, "causal": False},
    "other head sizes": lambda draw: {"head_size": draw.choice([32, 40, 48, 72, 80, 96, 112, 160, 192])},
    "unaligned head sizes": lambda draw: {"head_size": 8 * draw.randint(2, 20) + draw.randint(1, 7)},
    "narrower values": lambda draw: {"head_size": 192, "value_size": 128},
    "short sequences": lambda draw: {
        "batch": _between(draw, 64, 4096),
        "head_size": draw.choice([32, 64, 64, 128]),
        **_square(_between(draw, 8, 256)),
    },
    "chunk of prefill": lambda draw: _chunk(draw, _between(draw, 32, 1024)),
    "few queries": lambda draw: _chunk(draw, _between(draw, 2, 32)),
    "cross attention": lambda draw: {"keys": _between(draw, 32, 512), "causal": False},
    "decoding": _decoding,
}


def _one(draw: random.Random, kind: str) -> Case:
    while True:
        heads = draw.choice([4, 8, 12, 16, 24, 32, 40, 64])
        case = Case(
            batch=_between(draw, 1, 32),
            heads=heads,
            key_heads=heads // draw.choice([group for group in (1, 1, 4, 8) if heads % group == 0]),
            head_size=draw.choice([64, 64, 128, 128, 128, 256]),
            causal=draw.random() < 0.5,
            dtype=draw.choice([torch.bfloat16] * 3 + [torch.float16]),
            by_token=draw.random() < 0.5,
            **_square(_between(draw, 256, 8192)),
        )._replace(**KINDS[kind](draw))
        if kind in ("float32", "narrower values"):
            # Only PyTorch's slowest back end would take these with shared keys.
            case = case._replace(key_heads=heads)
        query_bytes = case.batch * heads * case.queries * case.columns * case.dtype.itemsize
        flops = case.flops * (10 if case.dtype == torch.float32 else 1)
        if flops <= _MOST_FLOPS and case.key_bytes + query_bytes <= _MOST_BYTES:
            return case


def drawn(seed: int) -> Iterator[tuple[str, Case]]:
    """Problems without end, of each kind in turn."""
    draw = random.Random(seed)
    return ((kind, _one(draw, kind)) for kind in itertools.cycle(KINDS))
