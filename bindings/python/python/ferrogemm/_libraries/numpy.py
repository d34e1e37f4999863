"""NumPy arrays, with bfloat16 and fp8 as `ml_dtypes` defines them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from .._native import Stream
from .._operand import DTYPES, Operand, Shape, unknown_dtype
from .._streams import own_stream
from .call import Call


class NumPyCall(Call):
    def place(self, first: Any) -> tuple[Stream, bool]:
        return own_stream(None), True

    def describe(self, name: str, array: Any, writing: bool) -> Operand:
        return describe_host_array(name, array, writing, self.held)

    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        array = np.empty(shape, dtype)
        return array, Operand.packed(array.ctypes.data, dtype, shape)

    def result(self, array: Any) -> Any:
        return array if array.ndim else array[()]


def describe_host_array(name: str, array: Any, writing: bool, held: list[object]) -> Operand:
    """Describes anything that NumPy can make an array of. A copy, if one is needed, is added to `held`."""
    if writing and not isinstance(array, np.ndarray):
        raise TypeError(f"`{name}` is a {type(array).__name__}; it must be an array")
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"`{name}` is a masked array; fill it first")
    array = np.asarray(array)
    plain = array.dtype.isnative and array.flags.aligned
    if writing and not (plain and array.flags.writeable):
        raise ValueError(f"`{name}` must be writable, aligned and in the machine's byte order")
    if not plain:
        array = array.astype(array.dtype.newbyteorder("="))
    held.append(array)
    return describe_strided(name, array, array.ctypes.data)


def describe_strided(name: str, array: Any, address: int) -> Operand:
    """Describes an array that has NumPy's types and counts its strides in bytes."""
    dtype, width = _dtype_name(array.dtype), array.itemsize
    if dtype not in DTYPES:
        raise unknown_dtype(name, dtype)
    if any(stride % width and size > 1 for size, stride in zip(array.shape, array.strides, strict=True)):
        raise ValueError(f"`{name}` has the strides {array.strides}; each must be a multiple of {width} bytes")
    return Operand(address, dtype, array.shape, tuple([stride // width for stride in array.strides]))


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to work it out."""
    return dtype.name
