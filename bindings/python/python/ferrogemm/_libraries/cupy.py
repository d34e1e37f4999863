"""CuPy arrays."""

from __future__ import annotations

from typing import Any

import cupy

from .._native import Stream
from .._operand import Operand, Shape
from .._streams import borrowed_stream, gpu
from .call import Call, other_device
from .numpy import describe_strided

_PER_THREAD_STREAM = 2
_MOST_STREAMS = 16

# CuPy destroys a stream with its last reference, so each of ours holds one. The newest come last.
_streams: dict[int, tuple[Stream, Any]] = {}


class CuPyCall(Call):
    def place(self, first: Any) -> tuple[Stream, bool]:
        self.device = first.data.device_id
        current = cupy.cuda.get_current_stream(self.device)
        if current.ptr <= _PER_THREAD_STREAM:
            # The legacy default stream is in order with every thread's own.
            return borrowed_stream(self.device, 0), False
        if type(current) is not cupy.cuda.Stream:
            return borrowed_stream(self.device, current.ptr), False
        return _hold(self.device, current), False

    def describe(self, name: str, array: Any, writing: bool) -> Operand:
        if array.data.device_id != self.device:
            raise other_device(name, f"GPU {array.data.device_id}", f"GPU {self.device}")
        return describe_strided(name, array, array.data.ptr)

    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        with cupy.cuda.Device(self.device):
            array = cupy.empty(shape, dtype)
        return array, Operand.packed(array.data.ptr, dtype, shape)


def _hold(device: int, owner: Any) -> Stream:
    """Borrows a stream that CuPy owns. Only the newest few are kept, so that short-lived ones do not pile up."""
    if known := _streams.get(owner.ptr):
        return known[0]
    stream = gpu(device).borrow(owner.ptr, owner)
    held = list(_streams.items())
    if len(held) >= _MOST_STREAMS and not (owner.is_capturing() or any(old.is_capturing() for _, (_, old) in held)):
        _streams.pop(held[0][0], None)
    _streams[owner.ptr] = stream, owner
    return stream
