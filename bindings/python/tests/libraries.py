"""The kinds of array, behind one interface. Making one that cannot run here skips the test."""

import os

import ml_dtypes
import numpy as np
import pytest

import ferrogemm


def is_emulated():
    return os.environ.get("FERROGEMM_DEVICE") == "emulator"


def need_gpu():
    if is_emulated():
        pytest.skip("needs a GPU")


def torch_device():
    return "cuda" if not is_emulated() and pytest.importorskip("torch").cuda.is_available() else "cpu"


def need_torch_on_gpu():
    if torch_device() != "cuda":
        pytest.skip("needs PyTorch on a GPU")


def need_tensor_cores_for(dtype):
    try:
        ferrogemm.matmul(np.ones((1, 1), dtype), np.ones((1, 1), dtype))
    except RuntimeError as error:
        if "needs compute capability" not in str(error):
            raise
        pytest.skip(str(error))


def rounded(values, dtype):
    """The float64 values that an array of this type would hold."""
    return np.asarray(values).astype(dtype).astype(np.float64)


def assert_within(got, want, bound):
    """Passes only on a true comparison, so never on NaN."""
    assert got.shape == want.shape
    assert np.all(np.abs(got - want) <= bound), f"off by up to {np.max(np.abs(got - want))}"


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


class NumPy:
    def put(self, values, dtype="float32", view=lambda array: array):
        """An array with these values, or the view of it that `view` takes by indexing and `swapaxes`."""
        return view(np.array(values).astype(dtype))

    def get(self, array):
        """The values as float64. It insists that the array is of this kind."""
        assert isinstance(array, np.ndarray | np.generic)
        return np.asarray(array).astype(np.float64)

    def dtype(self, array):
        return str(array.dtype).removeprefix("torch.")


class Torch(NumPy):
    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device
        if device == "cuda":
            need_torch_on_gpu()

    def put(self, values, dtype="float32", view=lambda array: array):
        return view(self.torch.tensor(rounded(values, dtype)).to(getattr(self.torch, dtype)).to(self.device))

    def get(self, array):
        assert array.device.type == self.device
        return array.cpu().double().numpy()


class CuPy(NumPy):
    def __init__(self):
        need_gpu()
        self.cupy = pytest.importorskip("cupy")

    def put(self, values, dtype="float32", view=lambda array: array):
        if dtype.startswith("float8"):
            pytest.skip("CuPy has no fp8")
        return view(self.cupy.asarray(super().put(values, dtype)))

    def get(self, array):
        assert isinstance(array, self.cupy.ndarray)
        return super().get(array.get(order="A"))


class Foreign:
    """An array of a library that ferrogemm has never heard of."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __array_namespace__(self):
        return self

    def from_dlpack(self, array):
        package = np if isinstance(self.inner, np.ndarray) else pytest.importorskip("torch")
        return Foreign(package.from_dlpack(array))


class DLPack:
    def __init__(self, inner):
        self.inner = inner

    def put(self, values, dtype="float32", view=lambda array: array):
        if type(self.inner) is NumPy and hasattr(ml_dtypes, dtype):
            pytest.skip(f"NumPy cannot lend {dtype}")
        return Foreign(self.inner.put(values, dtype, view))

    def get(self, array):
        return self.inner.get(array.inner)

    def dtype(self, array):
        return self.inner.dtype(array.inner)


LIBRARIES = {
    "numpy": NumPy,
    "dlpack_host": lambda: DLPack(NumPy()),
    "torch_host": lambda: Torch("cpu"),
    "torch": lambda: Torch("cuda"),
    "cupy": CuPy,
    "dlpack": lambda: DLPack(Torch("cuda")),
}
