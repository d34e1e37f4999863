"""The extension's own way with GPU tensors, on stand-ins, so that it is tested where there is no PyTorch or no GPU."""

import copy

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from ferrogemm import attention
from ferrogemm._native import Tensors
from ferrogemm._streams import own_stream

DOUBLED = (2.0, 0.0, "identity", "full")


class Tensor:
    """A copy on the device of a dense NumPy array, with as much of PyTorch's interface as the extension uses."""

    is_cuda, device = True, 0

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.memory = own_stream(None).upload(array.ctypes.data, array.nbytes)

    def numpy(self):
        own_stream(None).download(self.memory, self.array.ctypes.data)
        return self.array

    def is_neg(self):
        return False

    def get_device(self):
        return self.device

    def stride(self):
        return tuple(stride // self.array.itemsize for stride in self.array.strides)

    def data_ptr(self):
        return self.memory.address

    def new_empty_strided(self, shape, strides):
        return allocate(shape, strides, self.dtype)


def allocate(shape, strides, dtype):
    return Tensor(as_strided(np.full(shape, np.nan, dtype), shape, [4 * stride for stride in strides]))


def short_cut(current_device):
    streams = lambda device: 0, lambda device, handle: own_stream(None)
    return Tensors(
        [Tensor],
        {np.dtype("float32"): "float32"},
        *streams,
        lambda: current_device,
        None if current_device else allocate,
    )


SHORT_CUT = short_cut(0)


def test_a_result_is_made_on_its_operands_gpu_not_the_current_one():
    a = Tensor(np.arange(6, dtype=np.float32).reshape(2, 3))
    assert_array_equal(short_cut(1).product(a, a, None, DOUBLED, True).numpy(), 2 * a.array @ a.array.T)


def test_a_tensor_is_described_on_its_own_gpu_only():
    a = Tensor(np.ones((2, 3), np.float32).T)
    assert SHORT_CUT.describe(a, 0) == (a.data_ptr(), "float32", (3, 2), (1, 3))
    assert SHORT_CUT.describe(a, 1) is None


@pytest.mark.parametrize("tokens_first", [False, True])
def test_attention_is_laid_out_as_its_query(random, tokens_first):
    q, k = (random.normal(size=(2, 5, heads, 8)).astype(np.float32).swapaxes(1, 2) for heads in (4, 2))
    q = q if tokens_first else q.copy()
    inputs = Tensor(q), Tensor(k), Tensor(k)
    got = SHORT_CUT.attention(inputs, True, None, True).numpy()
    assert got.strides == q.strides
    np.testing.assert_allclose(got, attention(q, k, k, is_causal=True, enable_gqa=True), atol=1e-6, equal_nan=False)
    assert SHORT_CUT.attention(inputs, True, None, False) is None


@pytest.mark.parametrize("batch", [(), (5,), (2, 1, 5), (2, 0)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_a_layer_and_its_gradients(random, batch, order):
    shapes = (*batch, 7), (7, 3), (3,), (*batch, 3)
    a, b, bias, grad = (random.integers(-2, 3, shape).astype(np.float32) for shape in shapes)
    weight = Tensor(b.copy(order))
    assert_array_equal(SHORT_CUT.product(Tensor(a), weight, Tensor(bias), DOUBLED, False).numpy(), 2 * a @ b + bias)

    found = SHORT_CUT.gradients(Tensor(grad), Tensor(a), weight, order == "F", True, DOUBLED)
    rows = grad.reshape(-1, 3)
    for got, want in zip(found, [2 * grad @ b.T, 2 * a.reshape(-1, 7).T @ rows, rows.sum(0)], strict=True):
        assert_array_equal(got.numpy(), want, strict=True)
    assert found[1].stride() == weight.stride()
    assert SHORT_CUT.gradients(Tensor(grad), None, None, False, False, DOUBLED) == [None] * 3


@pytest.mark.parametrize(
    "change",
    [
        {"is_cuda": False},
        {"device": 1},
        {"dtype": np.dtype("int8")},
        {"is_neg": lambda: True},
        {"shape": (3, 4)},
        {"shape": (4,)},
        {"data_ptr": None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_is_unusual_is_declined(change):
    a, b = Tensor(np.ones((4, 4), np.float32)), Tensor(np.ones((4, 4), np.float32))
    vars(b).update(change)
    assert SHORT_CUT.product(a, b, None, DOUBLED, False) is None


@pytest.mark.parametrize(("first", "step", "written"), [(4, 1, True), (3, 1, False), (7, -1, True), (6, -1, False)])
def test_an_output_that_meets_an_input_is_declined(first, step, written):
    whole, identity = Tensor(np.arange(8, dtype=np.float32)), Tensor(np.eye(4, dtype=np.float32))
    a, out = copy.copy(whole), copy.copy(whole)
    a.shape = out.shape = (4,)
    out.data_ptr, out.stride = lambda: whole.data_ptr() + 4 * first, lambda: (step,)
    assert SHORT_CUT.product_into(a, identity, None, out, DOUBLED) == written
    assert whole.numpy()[4:][::step].tolist() == ([0, 2, 4, 6] if written else [4, 5, 6, 7][::step])


def test_rows_that_are_not_evenly_spaced_are_declined():
    even, uneven = Tensor(np.ones((3, 3, 3), np.float32)), Tensor(np.ones((3, 3, 3), np.float32).swapaxes(0, 1))
    assert SHORT_CUT.gradients(even, uneven, None, False, False, DOUBLED) is None
    assert SHORT_CUT.gradients(uneven, even, None, False, False, DOUBLED) is None
