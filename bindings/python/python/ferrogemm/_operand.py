"""Where an array's elements lie, whichever library owns them."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]

# For each type that some call takes: DLPack's code for its kind, and its bits.
DTYPES = {
    "bool": (6, 8),
    "int8": (0, 8),
    "uint8": (1, 8),
    "int32": (0, 32),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "float32": (2, 32),
    "float64": (2, 64),
    "complex64": (5, 64),
    "complex128": (5, 128),
}


def unknown_dtype(name: str, dtype: object) -> TypeError:
    """The error for a type that no call takes. Its advice never drops a part of the values."""
    label = str(dtype).removeprefix("torch.")
    if label.startswith(("complex", "the DLPack type 5 ")):
        advice = "products take complex64 and complex128"
    elif label.startswith(("int", "uint")):
        advice = "float64 holds integers exactly up to 2**53"
    else:
        advice = "it takes float16, bfloat16, float32 and float64, and for products also fp8, int8 and complex"
    return TypeError(f"`{name}` holds {label}, which ferrogemm does not take; {advice}")


def with_advice(error: TypeError, widest: str, **inputs: Operand | None) -> TypeError:
    """If the inputs' types differ, says how to make them agree with no loss, in a type no wider than `widest`."""
    dtypes = {name: operand.dtype for name, operand in inputs.items() if operand}
    kinds = set(dtypes.values())
    common = "float64" if kinds & {"float64", "int32"} else "float32"
    if len(halves := kinds & {"float16", "bfloat16"}) == 1 and not kinds & {"float32", "float64", "int32"}:
        common = halves.pop()
    if len(kinds) == 1 or itemsize(common) > itemsize(widest):
        return error
    if any(kind.startswith("complex") for kind in kinds):
        if widest != "float64":
            return error
        common = "complex128" if common == "float64" or "complex128" in kinds else "complex64"
    narrower = " and ".join(f"`{name}`" for name, dtype in dtypes.items() if dtype != common)
    held = ", ".join(f"`{name}` holds {dtype}" for name, dtype in dtypes.items())
    return TypeError(f"{held}, and types are not promoted; convert {narrower} to {common}, which loses nothing")


def itemsize(dtype: str) -> int:
    return DTYPES[dtype][1] // 8


class Operand(NamedTuple):
    """The address of the first element, the name of its type, the sizes, and the strides in elements."""

    address: int
    dtype: str
    shape: Shape
    strides: Shape

    @staticmethod
    def packed(address: int, dtype: str, shape: Shape) -> Operand:
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        return Operand(address, dtype, shape, tuple(strides))

    def narrow(self, axis: int, start: int, size: int) -> Operand:
        """Keeps `size` indices of an axis, from `start` on."""
        shape = list(self.shape)
        shape[axis] = size
        address = self.address + start * self.strides[axis] * itemsize(self.dtype)
        return Operand(address, self.dtype, tuple(shape), self.strides)

    def unsqueeze(self) -> Operand:
        """Adds a last axis, of size 1."""
        return Operand(self.address, self.dtype, (*self.shape, 1), (*self.strides, 0))

    def pick(self, *axes: int) -> Operand:
        """Keeps these axes, in this order, and the first index of each other."""
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return Operand(self.address, self.dtype, shape, strides)

    def broadcast(self, name: str, shape: Shape) -> Operand:
        """Repeats axes of size 1, and adds leading axes, to fill `shape`."""
        if self.shape == shape:
            return self
        added = len(shape) - len(self.shape)
        if added < 0 or any(own not in (1, size) for own, size in zip(self.shape, shape[added:], strict=True)):
            raise ValueError(f"`{name}` has the shape {tuple(self.shape)}, which does not broadcast to {shape}")
        strides = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return Operand(self.address, self.dtype, shape, (0,) * added + tuple(strides))


def broadcast_batches(names: str, first: Shape, second: Shape) -> Shape:
    """NumPy's rule, in a form that also works on the symbolic sizes of `torch.compile`."""
    rank = max(len(first), len(second))
    shape = []
    for left, right in zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True):
        if left != 1 and right != 1 and left != right:
            raise ValueError(f"the leading axes of {names}, {tuple(first)} and {tuple(second)}, do not broadcast")
        shape.append(right if left == 1 else left)
    return tuple(shape)
