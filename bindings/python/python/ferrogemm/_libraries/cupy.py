"""CuPy arrays."""

from __future__ import annotations

from functools import cache
from typing import Any

import cupy

from .._native import Stream
from .._operand import Operand, Shape
from .._streams import Allocator, borrow
from .call import Call, other_device
from .numpy import describe_strided

_PER_THREAD_STREAM = 2
_MOST_STREAMS = 16
_OUT_OF_MEMORY = 2

# CuPy destroys a stream with its last reference, so each of ours holds one. The newest come last.
_streams: dict[int, tuple[Stream, Any]] = {}


class _Allocator(Allocator):
    def allocate(self, size: int) -> tuple[object, int] | None:
        try:
            with cupy.cuda.Device(self.device):
                memory = cupy.cuda.alloc(size)
        except MemoryError:
            return None
        except cupy.cuda.runtime.CUDARuntimeError as error:
            # Without a pool, the runtime's own error comes through.
            if error.status != _OUT_OF_MEMORY:
                raise
            return None
        return memory, memory.ptr

    def empty_cache(self) -> None:
        with cupy.cuda.Device(self.device):
            if not cupy.cuda.get_current_stream().is_capturing():
                cupy.get_default_memory_pool().free_all_blocks()


class CuPyCall(Call):
    def place(self, first: Any) -> tuple[Stream, bool]:
        self.device = first.data.device_id
        current = cupy.cuda.get_current_stream(self.device)
        if current.ptr <= _PER_THREAD_STREAM:
            # The legacy default stream is in order with every thread's own.
            return _unowned(self.device, 0), False
        if type(current) is not cupy.cuda.Stream:
            return _unowned(self.device, current.ptr), False
        return _hold(self.device, current), False

    def describe(self, name: str, array: Any, writing: bool) -> Operand:
        if array.data.device_id != self.device:
            raise other_device(name, f"GPU {array.data.device_id}", f"GPU {self.device}")
        self.held.append(array)
        return describe_strided(name, array, array.data.ptr)

    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        with cupy.cuda.Device(self.device):
            array = cupy.empty(shape, dtype)
        return array, Operand.packed(array.data.ptr, dtype, shape)


@cache
def _unowned(device: int, handle: int) -> Stream:
    """Borrows a stream whose life CuPy does not decide."""
    return borrow(_Allocator(device), handle, None)


def _hold(device: int, owner: Any) -> Stream:
    """Borrows a stream that CuPy owns. Only the newest few are kept, so that short-lived ones do not pile up."""
    if known := _streams.get(owner.ptr):
        return known[0]
    stream = borrow(_Allocator(device), owner.ptr, owner)
    held = list(_streams.items())
    if len(held) >= _MOST_STREAMS and not (owner.is_capturing() or any(old.is_capturing() for _, (_, old) in held)):
        _streams.pop(held[0][0], None)
    _streams[owner.ptr] = stream, owner
    return stream
