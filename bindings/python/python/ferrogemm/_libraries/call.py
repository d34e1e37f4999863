"""What one call needs from an array library, and the copies that host arrays need in all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import Memory, Stream
from .._operand import Operand, Shape, itemsize


class Call(ABC):
    """Turns one call's arrays into operands on its stream's device, and keeps alive what they point at."""

    def __init__(self, first: Any) -> None:
        self.first = first
        self.stream, self.on_host = self.place(first)
        self.held: list[object] = []
        self.downloads: list[tuple[Memory, NDArray[Any], NDArray[Any]]] = []

    @abstractmethod
    def place(self, first: Any) -> tuple[Stream, bool]:
        """The stream for a call on this array, and whether the array is in host memory."""

    @abstractmethod
    def describe(self, name: str, array: Any, writing: bool) -> Operand:
        """Where the array lies. It refuses one on another device than the first."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        """A new packed array on the first one's device, and where it lies."""

    def is_conjugated(self, array: Any) -> bool:
        """Whether the array's values are the conjugates of what its memory holds."""
        return False

    def result(self, array: Any) -> Any:
        """A finished array from `new`, as the caller gets it."""
        return array

    def finish(self) -> None:
        """Brings host outputs home, once the work is queued."""
        for memory, dense, elements in self.downloads:
            self.stream.download(memory, _start(dense))
            if dense is not elements:
                elements[...] = dense

    def read(self, name: str, array: Any) -> Operand:
        operand = self.describe(name, array, False)
        return self._upload(operand) if self.on_host else operand

    def write(self, name: str, array: Any, keep: bool) -> Operand:
        """With `keep`, the operand starts with the array's values."""
        operand = self.describe(name, array, True)
        return self._stand_in(name, operand, keep) if self.on_host else operand

    def new(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        array, operand = self.empty(shape, dtype)
        return array, self._stand_in("out", operand, False) if self.on_host else operand

    def temporary(self, shape: Shape, dtype: str) -> Operand:
        array, operand = self.new(shape, dtype)
        self.held.append(array)
        return operand

    def _upload(self, operand: Operand) -> Operand:
        """Copies a host operand to the device. An axis that repeats is copied once."""
        once = tuple(
            1 if size and not step else size for size, step in zip(operand.shape, operand.strides, strict=True)
        )
        dense = _dense(_as_numpy(operand._replace(shape=once)))
        memory = self.stream.upload(_start(dense), dense.nbytes)
        self.held.append(memory)
        return _on_device(memory, dense, operand.dtype).broadcast("", operand.shape)

    def _stand_in(self, name: str, operand: Operand, keep: bool) -> Operand:
        """Device memory that `finish` copies to a host operand."""
        elements = _as_numpy(operand)
        dense = _dense(elements)
        if dense is not elements and _repeats(operand):
            raise ValueError(f"`{name}` names some elements twice, which an output may not")
        memory = self.stream.upload(_start(dense), dense.nbytes) if keep else self.stream.zeros(dense.nbytes)
        self.downloads.append((memory, dense, elements))
        return _on_device(memory, dense, operand.dtype)


def _as_numpy(operand: Operand) -> NDArray[Any]:
    """A host operand's elements in any type of their size, since NumPy lacks some of the float types."""
    width = itemsize(operand.dtype)
    dtype = f"=u{width}" if width <= 8 else f"=c{width}"
    if 0 in operand.shape:
        return np.empty(operand.shape, dtype)
    interface = {
        "version": 3,
        "data": (operand.address, False),
        "typestr": dtype,
        "shape": tuple(operand.shape),
        "strides": tuple(stride * width for stride in operand.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _dense(array: NDArray[Any]) -> NDArray[Any]:
    """The array if it fills one run of memory, forwards, with its axes in any order. Otherwise a copy that does."""
    by_stride = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return array if array.transpose(by_stride).flags.c_contiguous else array.copy(order="K")


def _repeats(operand: Operand) -> bool:
    """Whether two indices name one element. Only axes that interleave need a count of their positions."""
    axes = sorted((abs(step), size) for size, step in zip(operand.shape, operand.strides, strict=True) if size > 1)
    reach = 0
    for step, size in axes:
        if step <= reach:
            positions = sum(np.ix_(*(np.arange(size) * step for step, size in axes)), np.int64(0))
            return bool(np.unique(positions).size < positions.size)
        reach += (size - 1) * step
    return False


def _start(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _on_device(memory: Memory, dense: NDArray[Any], dtype: str) -> Operand:
    return Operand(memory.address, dtype, dense.shape, tuple(stride // dense.itemsize for stride in dense.strides))


def other_device(name: str, device: object, first: object) -> ValueError:
    return ValueError(f"`{name}` is on {device} and the first array on {first}; all must be on one device")
