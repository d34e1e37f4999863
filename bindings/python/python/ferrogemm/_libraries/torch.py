"""PyTorch tensors. They are read directly, as `__dlpack__` costs several times a whole call."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from .._native import Stream, Tensors
from .._operand import DTYPES, Operand, Shape, unknown_dtype
from .._streams import Allocator, borrow, own_stream
from .call import Call, other_device

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}

# `torch.cuda.current_stream` takes several microseconds to wrap this handle. A build without CUDA has no such function.
_current_handle: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_current_device: Any = getattr(torch._C, "_cuda_getDevice", None)


class _Allocator(Allocator):
    serves_graphs = True

    def __init__(self, device: int) -> None:
        super().__init__(device)
        self._place = torch.device("cuda", device)

    def allocate(self, size: int) -> tuple[object, int] | None:
        # Unlike a tensor, a storage is made without the dispatcher, so no mode sees it.
        try:
            storage = torch.UntypedStorage(size, device=self._place)  # type: ignore[no-untyped-call,unused-ignore]
        except torch.cuda.OutOfMemoryError:
            return None
        return storage, storage.data_ptr()

    def empty_cache(self) -> None:
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.empty_cache()


@cache
def borrowed_stream(device: int, handle: int) -> Stream:
    """One of PyTorch's streams, of which it has a few for each GPU and destroys none."""
    return borrow(_Allocator(device), handle, None)


SHORT_CUT = Tensors(
    PLAIN_TYPES,
    {TORCH_DTYPES[name]: name for name in ("float16", "bfloat16", "float32", "float64")},
    _current_handle,
    borrowed_stream,
    _current_device,
    # What the code from `torch.compile` allocates with.
    torch._C._dynamo.guards._empty_strided_cuda,  # type: ignore[attr-defined]
)


def dtype_name(name: str, tensor: torch.Tensor) -> str:
    dtype = _NAMES.get(tensor.dtype)
    if dtype is None:
        raise unknown_dtype(name, tensor.dtype)
    return dtype


class TorchCall(Call):
    def place(self, first: torch.Tensor) -> tuple[Stream, bool]:
        self.device = device = first.device
        if first.is_cuda:
            self.gpu = gpu = device.index
            return borrowed_stream(gpu, _current_handle(gpu)), False
        if first.is_cpu:
            return own_stream(None), True
        raise ValueError(f"the first array is on {device}; it must be on an NVIDIA GPU or the host")

    def describe(self, name: str, array: torch.Tensor, writing: bool) -> Operand:
        if not self.on_host and (fields := SHORT_CUT.describe(array, self.gpu)):
            self.held.append(array)
            return tuple.__new__(Operand, fields)
        if array.device != self.device:
            raise other_device(name, array.device, self.device)
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"`{name}` is sparse or nested; it must be a dense tensor")
        if writing and (array.is_neg() or array.is_conj()):
            raise ValueError(
                f"`{name}` is a {'negated' if array.is_neg() else 'conjugated'} view, which cannot be written"
            )
        if array.is_neg():
            array = array.resolve_neg()
        self.held.append(array)
        return Operand(array.data_ptr(), dtype_name(name, array), array.shape, array.stride())

    def is_conjugated(self, array: torch.Tensor) -> bool:
        return array.is_conj()

    def empty(self, shape: Shape, dtype: str) -> tuple[Any, Operand]:
        # PyTorch parses separate sizes faster than a tuple.
        array = torch.empty(*shape or [()], dtype=TORCH_DTYPES[dtype], device=self.device)
        return array, Operand(array.data_ptr(), dtype, shape, array.stride())
