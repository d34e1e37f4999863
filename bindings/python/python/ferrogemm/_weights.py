"""A layer's weight in few bits."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from . import _native
from ._libraries import begin
from ._operand import Operand, Shape

_FLOATS = ("float16", "bfloat16", "float32")


@dataclass(frozen=True)
class Stored:
    """What `Weights` and their transpose share."""

    native: _native.Weights
    shape: Shape
    dtype: str
    # An empty array of the library and on the device that they came from.
    like: Any
    # Names them in a graph of PyTorch's, whose operators take only tensors and numbers.
    handle: int


HANDLES: WeakValueDictionary[int, Stored] = WeakValueDictionary()
_handles = itertools.count()


class Weights:
    """A layer's `[n, k]` weight in few bits, or `[experts, n, k]` of them. `matmul(x, weights.T)` multiplies by it.

    It is made from any arrays that `matmul` takes, and keeps none of them. It lies on their GPU or, if they are on the
    host, on the one that runs such calls. It never changes. A wrong type raises `TypeError`, and a wrong size, kind or
    index `ValueError`.

    >>> import numpy as np
    >>> from ferrogemm import matmul
    >>> weights = Weights.quantize(15 * np.eye(2, 32, dtype=np.float16), bits=4, group=32)
    >>> matmul(np.arange(32, dtype=np.float16), weights.T).tolist()
    [0.0, 15.0]
    """

    def __init__(self, stored: Stored, is_transposed: bool = False) -> None:
        if not isinstance(stored, Stored):
            raise TypeError("`Weights` come from `Weights.quantize` and from the methods named `from_...`")
        self._stored, self._is_transposed = stored, is_transposed

    @staticmethod
    def quantize(w: Any, *, bits: int = 4, group: int | None = 128, floating: bool = False) -> Weights:
        """Rounds each weight to the nearest code.

        Args:
            w: float16, bfloat16 or float32.
            bits: 4 or 8.
            group: How many neighbours along k share a scale: a multiple of 16, or None for a whole row.
            floating: Takes fp4 (e2m1) or fp8 (e4m3) codes, in place of integers with a zero point.
        """
        if bits not in (4, 8):
            raise ValueError(f"`bits` is {bits!r}; it must be 4 or 8")
        if group is not None and operator.index(group) <= 0:
            raise ValueError(f"`group` is {group}; it must be a positive multiple of 16, or None")
        code = f"{'fp' if floating else 'int'}{bits}"
        return _make(_native.Weights.quantize, {"w": w}, (code, min(group or sys.maxsize, sys.maxsize)), "w")

    @staticmethod
    def from_gptq(
        qweight: Any,
        qzeros: Any,
        scales: Any,
        g_idx: Any = None,
        *,
        checkpoint_format: Literal["gptq", "gptq_v2"] = "gptq",
    ) -> Weights:
        """From a GPTQ layer's tensors, in 4 or 8 bits. Without `g_idx`, the groups are runs of equal length.

        `checkpoint_format` is that of the model's `quantization_config`. The tensors cannot show it.
        """
        arrays = {"qweight": qweight, "qzeros": qzeros, "scales": scales}
        return _make(_native.Weights.from_gptq, arrays, (_integers("g_idx", g_idx), checkpoint_format), "scales")

    @staticmethod
    def from_awq(qweight: Any, qzeros: Any, scales: Any) -> Weights:
        """From an AWQ layer's tensors, in 4 bits and the layout `gemm`."""
        return _make(_native.Weights.from_awq, {"qweight": qweight, "qzeros": qzeros, "scales": scales}, (), "scales")

    @staticmethod
    def from_compressed_tensors(
        weight_packed: Any,
        weight_scale: Any,
        weight_shape: Any,
        weight_zero_point: Any = None,
        weight_g_idx: Any = None,
    ) -> Weights:
        """From a layer's tensors in compressed-tensors' format `pack-quantized`, in 4 or 8 bits."""
        arrays = {"weight_packed": weight_packed, "weight_scale": weight_scale, "weight_zero_point": weight_zero_point}
        options = (_integers("weight_shape", weight_shape), _integers("weight_g_idx", weight_g_idx))
        return _make(_native.Weights.from_compressed_tensors, arrays, options, "weight_scale")

    @staticmethod
    def from_mxfp4(blocks: Any, scales: Any) -> Weights:
        """From gpt-oss's `blocks`, `[..., n, k/32, 16]`, and `scales`, `[..., n, k/32]`, both in uint8."""
        dtype = "bfloat16" if _is_tensor(blocks) else "float32"
        return _make(_native.Weights.from_mxfp4, {"blocks": blocks, "scales": scales}, (), dtype)

    @staticmethod
    def from_gguf(data: Any, kind: Any) -> Weights:
        """From a tensor of a GGUF file.

        Args:
            data: `[..., n, bytes of a row]` in uint8, as the package `gguf` gives it.
            kind: "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K" or "Q6_K", or that package's constant for it.
        """
        return _make(_native.Weights.from_gguf, {"data": data}, (str(getattr(kind, "name", kind)),), "float32")

    def dequantize(self, dtype: Any = None) -> Any:
        """The values, as the kind of array that they came from, in `self.dtype` unless another is given."""
        name = self.dtype if dtype is None else _float_name(dtype)
        call = begin(self._stored.like)
        array, out = call.new(self.shape, name)
        self._stored.native.dequantize(call.stream, _transpose(out) if self._is_transposed else out)
        call.finish()
        return call.result(array)

    @property
    def T(self) -> Weights:
        """The same weights with their last two axes swapped, as `matmul` takes them."""
        return Weights(self._stored, not self._is_transposed)

    mT = T

    @property
    def shape(self) -> Shape:
        shape = self._stored.shape
        return _swap(shape) if self._is_transposed else shape

    @property
    def dtype(self) -> str:
        """The name of the type that they dequantise to. Products take float16 and bfloat16 alike."""
        return self._stored.dtype

    @property
    def nbytes(self) -> int:
        """The memory that they take on the GPU."""
        return self._stored.native.nbytes

    def __repr__(self) -> str:
        return f"Weights(shape={self._stored.shape}, nbytes={self.nbytes}){'.T' if self._is_transposed else ''}"

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("`Weights` are no array: they serve as `b` of `matmul`, and then as its gate; dequantise them")

    def __copy__(self) -> Weights:
        return self

    def __deepcopy__(self, memo: object) -> Weights:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("`Weights` have a private layout and cannot be saved; keep the arrays that they were made from")


def operand_of(name: str, weights: object) -> Stored:
    """Insists on what a product takes for `b`, and then for the gate."""
    if not isinstance(weights, Weights):
        raise TypeError(f"`{name}` is a {type(weights).__name__}; with `Weights`, both `b` and the gate must be such")
    if not weights._is_transposed:
        raise ValueError(f"`{name}` is `Weights` of [n, k], which multiply only as their transpose; pass `weights.T`")
    return weights._stored


def _make(
    make: Callable[..., _native.Weights], arrays: dict[str, Any], options: tuple[Any, ...], dtype: str
) -> Weights:
    """`dtype` is a type's name, or that of the array whose type is meant."""
    for name, array in arrays.items():
        if _is_tensor(array):
            from .torch._dispatch import are_plain

            if not are_plain((array,)):
                raise TypeError(f"`{name}` is a {type(array).__name__} that is not plain strided memory")
    call = begin(*arrays.values())
    operands = {name: None if array is None else call.read(name, array) for name, array in arrays.items()}
    try:
        native = make(call.stream, *operands.values(), *options)
    except MemoryError:
        # They come from the driver, and PyTorch's pool may be sitting on all that is free.
        if (torch := sys.modules.get("torch")) is None:
            raise
        torch.cuda.empty_cache()
        native = make(call.stream, *operands.values(), *options)
    dtype = typed.dtype if (typed := operands.get(dtype)) else dtype
    like = call.result(call.empty((0,), "float32")[0])
    stored = Stored(native, tuple(native.shape), dtype, like, next(_handles))
    HANDLES[stored.handle] = stored
    return Weights(stored)


def _is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _integers(name: str, array: Any) -> list[int] | None:
    """A few sizes or indices, on the host. They may be in any library's array, on any device, or in a list."""
    if array is None:
        return None
    if hasattr(array, "__dlpack__") and not hasattr(array, "tolist"):
        array = np.from_dlpack(array, device="cpu")
    values = np.asarray(array.tolist() if hasattr(array, "tolist") else array)
    if values.ndim != 1:
        raise ValueError(f"`{name}` has the shape {values.shape}; it must have one axis")
    if values.size and values.dtype.kind not in "iu":
        raise TypeError(f"`{name}` must hold integers")
    if (wrong := values[(values < 0) | (values >= 2**31)]).size:
        raise ValueError(f"`{name}` holds {wrong[0]}, which is out of range")
    return list(values.tolist())


def _float_name(dtype: Any) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in _FLOATS:
        raise TypeError(f"`dtype` is {name}; it must be {' or '.join(_FLOATS)}")
    return name


def _swap(axes: Shape) -> Shape:
    return (*axes[:-2], axes[-1], axes[-2])


def _transpose(operand: Operand) -> Operand:
    return operand._replace(shape=_swap(operand.shape), strides=_swap(operand.strides))
