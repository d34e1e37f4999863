"""Arrays of any other library, and calls that mix libraries.

DLPack does not tell a library's current stream. So the work runs on a stream of ours, which each array's library makes
wait for its own, and the call returns when it has finished.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from .._native import Stream, describe_capsule, new_capsule
from .._operand import DTYPES, Operand, Shape, itemsize, unknown_dtype
from .._streams import own_stream
from .call import Call, other_device
from .numpy import describe_host_array

# DLPack's kinds of device.
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_HOST = (_CPU, 0)

_NAMES = {code: name for name, code in DTYPES.items()}


class Exported:
    """A finished result, which lends itself through DLPack."""

    def __init__(self, owner: object, operand: Operand, device: tuple[int, int]) -> None:
        self._owner, self._operand, self._device = owner, operand, device
        self.shape, self.dtype = operand.shape, operand.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self, *, stream: object = None, max_version: object = None, dl_device: object = None, copy: bool | None = None
    ) -> object:
        if copy or dl_device not in (None, self._device):
            raise BufferError("a result of ferrogemm lends its memory where it lies, and makes no copy")
        address, dtype, shape, strides = self._operand
        return new_capsule(self._owner, address, self._device, DTYPES[dtype], (*shape, *strides))


class DLPackCall(Call):
    def place(self, first: Any) -> tuple[Stream, bool]:
        self.device = _device_of("the first array", first)
        on_host = self.device == _HOST
        return own_stream(None if on_host else self.device[1]), on_host

    def describe(self, name: str, array: Any, writing: bool) -> Operand:
        device = _device_of(f"`{name}`", array)
        if device != self.device:
            raise other_device(name, _label(device), _label(self.device))
        if _is_numpy(array):
            return describe_host_array(name, array, writing, self.held)
        stream = None if self.on_host else self.stream.handle
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
        self.held.append(capsule)
        address, code, shape, strides, writable = describe_capsule(capsule)
        if code not in _NAMES:
            raise unknown_dtype(name, f"the DLPack type {code[0]} of {code[1]} bits")
        if writing and not writable:
            raise ValueError(f"`{name}` must be writable")
        if strides is None:
            return Operand.packed(address, _NAMES[code], tuple(shape))
        return Operand(address, _NAMES[code], tuple(shape), tuple(strides))

    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        if self.on_host and (_is_numpy(self.first) or not (_importer(self.first) or dtype == "bfloat16")):
            array = np.empty(shape, dtype)
            return array, Operand.packed(array.ctypes.data, dtype, shape)
        # Some libraries take no null pointer, even for an empty array.
        size = max(math.prod(shape), 1) * itemsize(dtype)
        owner = np.empty(size, np.uint8) if self.on_host else self.stream.zeros(size)
        operand = Operand.packed(owner.ctypes.data if isinstance(owner, np.ndarray) else owner.address, dtype, shape)
        return Exported(owner, operand, self.device), operand

    def finish(self) -> None:
        super().finish()
        self.stream.synchronize()

    def result(self, array: Any) -> Any:
        from_dlpack = _importer(self.first)
        return from_dlpack(array) if from_dlpack and isinstance(array, Exported) else array


def _is_numpy(array: Any) -> bool:
    return isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__")


def _importer(array: Any) -> Any:
    """The `from_dlpack` of the array's library, if it has one."""
    if hasattr(array, "__array_namespace__"):
        return getattr(array.__array_namespace__(), "from_dlpack", None)
    packages = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(array).__mro__)
    return next((package.from_dlpack for package in packages if package and hasattr(package, "from_dlpack")), None)


def _device_of(subject: str, array: Any) -> tuple[int, int]:
    kind, number = _HOST if _is_numpy(array) else array.__dlpack_device__()
    if kind in (_CPU, _PINNED):
        return _HOST
    if kind in (_CUDA, _MANAGED):
        return _CUDA, number
    raise ValueError(f"{subject} is on DLPack's device type {int(kind)}; it must be on an NVIDIA GPU or the host")


def _label(device: tuple[int, int]) -> str:
    return "the host" if device == _HOST else f"GPU {device[1]}"
