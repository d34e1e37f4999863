"""Conversion to 8 bits, with scales."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _native
from ._libraries import begin
from ._operand import Shape

# How many rows, and how many columns, share a scale. None is all of them.
Block = tuple[int | None, int | None]

BLOCK_SIDE = 128
_DTYPES = ("float8_e4m3fn", "float8_e5m2", "int8")


def quantized_dtype(dtype: Any) -> str:
    """The name of a type that is given by name, or as NumPy or PyTorch has it."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise TypeError(f"`dtype` is {name}; it must be one of {list(_DTYPES)}")
    return name


def block_sides(block: Block | None) -> list[int]:
    """A block as an operator takes it: 0 stands for a whole side, and no sides for the whole array."""
    if block is not None and (len(block) != 2 or any(side not in (1, BLOCK_SIDE, None) for side in block)):
        raise ValueError(f"`block` is {block}; give rows and columns, each 1, {BLOCK_SIDE} or None for all")
    return [side or 0 for side in block or ()]


def scales_shape(shape: Shape, sides: list[int]) -> Shape:
    if not sides:
        return (1,) if shape else ()
    if len(shape) < 2:
        raise ValueError(f"`x` has the shape {tuple(shape)}; with a `block` it needs rows and columns")
    counts = ((size + side - 1) // side if side else 1 for size, side in zip(shape[-2:], sides, strict=True))
    return (*shape[:-2], *counts)


def convert(x: Any, dtype: str, sides: list[int]) -> tuple[Any, Any]:
    """The values and the scales."""
    call = begin(x)
    source = call.read("x", x)
    values, to = call.new(tuple(source.shape), dtype)
    scales, factors = call.new(scales_shape(source.shape, sides), "float32")
    _native.quantize(call.stream, source, to, factors)
    call.finish()
    if 0 in source.shape and hasattr(scales, "__setitem__"):
        # With nothing to measure, the library has left them unset.
        scales[...] = 1
    return call.result(values), call.result(scales)
