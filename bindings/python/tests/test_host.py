"""What only host arrays can be, DLPack's corners, threads, and the package itself."""

import ctypes
import doctest
import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from libraries import Foreign, is_emulated
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import ferrogemm
from ferrogemm import matmul

SQUARE = np.arange(16, dtype=np.float32).reshape(4, 4)


def misaligned(values):
    array = np.ndarray(values.shape, values.dtype, np.zeros(values.nbytes + 1, np.uint8), offset=1)
    array[...] = values
    return array


def field(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", np.uint8)])
    records["value"] = values
    return records["value"]


ODD_INPUTS = {
    "backwards": lambda x: x[::-1, ::-1],
    "repeated": lambda x: np.broadcast_to(x[1], (4, 4)),
    "windows": lambda x: as_strided(x, (4, 4), (4, 4)),
    "big_endian": lambda x: x.astype(">f4"),
    "misaligned": misaligned,
    "field": field,
}


@pytest.mark.parametrize("make", ODD_INPUTS.values(), ids=ODD_INPUTS)
def test_any_array_can_be_an_input(make):
    a = make(SQUARE)
    assert_array_equal(matmul(a, a), a @ a)


def test_a_repeated_axis_is_uploaded_once():
    huge = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    assert matmul(huge, np.ones((1 << 20, 0), np.float32)).shape == (1 << 20, 0)


def test_lists_are_arrays_and_two_vectors_give_a_scalar():
    product = matmul([1.0, 2.0], [3.0, 4.0])
    assert (type(product), product) == (np.float64, 11)


@pytest.mark.parametrize("strides", [(-16, -4), (8, 12)], ids=["backwards", "interleaved"])
def test_outputs_with_odd_strides(strides):
    out = as_strided(np.zeros(64, np.float32)[32:], (3, 2), strides)
    assert_array_equal(matmul(SQUARE[:3], SQUARE[:, :2], out=out), SQUARE[:3] @ SQUARE[:, :2])


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.broadcast_to(SQUARE, (4, 4)), ValueError, "writable"),
        (Foreign(np.broadcast_to(SQUARE, (4, 4))), ValueError, "writable"),
        (SQUARE.astype(">f4"), ValueError, "byte order"),
        (as_strided(SQUARE.copy(), (4, 4), (4, 4)), ValueError, "twice"),
        (SQUARE.tolist(), TypeError, "must be an array"),
        (np.ma.array(SQUARE), TypeError, "masked"),
    ],
)
def test_outputs_that_cannot_be_written(out, error, message):
    with pytest.raises(error, match=message):
        matmul(SQUARE, SQUARE, out=out)


@pytest.mark.parametrize("a", [None, "text", SQUARE.astype(complex)], ids=["none", "text", "complex"])
def test_what_is_no_real_array_is_refused(a):
    with pytest.raises(TypeError, match="`a` holds"):
        matmul(a, SQUARE)


class Bare:
    """It speaks the first version of DLPack, and has no library."""

    def __init__(self, device=(1, 0)):
        self.device = device

    def __dlpack__(self, stream=None):
        return SQUARE.__dlpack__()

    def __dlpack_device__(self):
        return self.device


def test_the_first_array_chooses_the_kind_of_the_result():
    assert_array_equal(matmul(Foreign(SQUARE), SQUARE).inner, SQUARE @ SQUARE)
    for a in SQUARE, Bare():
        product = matmul(a, Foreign(SQUARE))
        assert type(product) is np.ndarray
        assert_array_equal(product, SQUARE @ SQUARE)


@pytest.mark.parametrize(("device", "message"), [((2, 0), "one device"), ((10, 0), "device type 10")])
def test_arrays_on_other_devices_are_refused(device, message):
    with pytest.raises(ValueError, match=message):
        matmul(SQUARE, Bare(device))


@pytest.mark.parametrize("borrow", [np.from_dlpack, lambda result: result.__dlpack__()], ids=["consumed", "unused"])
def test_a_lent_result_lives_as_long_as_its_borrower(borrow):
    class Keeper(Foreign):
        def from_dlpack(self, array):
            return array

    result = matmul(Keeper(SQUARE), SQUARE)
    memory, borrower = weakref.ref(result._owner), borrow(result)
    del result
    gc.collect()
    assert memory() is not None
    del borrower
    assert memory() is None


def test_threads_share_the_device():
    with ThreadPoolExecutor(4) as pool:
        products = list(pool.map(lambda factor: matmul(SQUARE, SQUARE, alpha=factor), range(16)))
    assert_array_equal(products, [factor * SQUARE @ SQUARE for factor in range(16)])


def test_other_threads_run_during_a_call():
    ones = np.ones((192, 192) if is_emulated() else (4096, 4096))
    worker = threading.Thread(target=matmul, args=(ones, ones))
    ticks = [time.perf_counter()]
    worker.start()
    while worker.is_alive():
        ticks.append(time.perf_counter())
        time.sleep(1e-4)
    assert np.diff([*ticks, time.perf_counter()]).max() < (ticks[-1] - ticks[0]) / 2


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def test_without_a_gpu_a_call_raises_and_the_import_works():
    code = "import ferrogemm; print('imported'); ferrogemm.matmul([1.0], [1.0])"
    process = run_python(code, FERROGEMM_DEVICE="0", CUDA_VISIBLE_DEVICES="")
    assert process.stdout == "imported\n"
    assert "RuntimeError: no GPU" in process.stderr


def test_other_libraries_are_not_imported():
    code = "import sys, ferrogemm; ferrogemm.matmul([1.0], [1.0]); print({'torch', 'cupy'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"


def test_the_driver_is_not_replaced():
    extension = ctypes.CDLL(ferrogemm._native.__file__)
    assert hasattr(extension, "PyInit__native")
    assert not any(hasattr(extension, name) for name in ["cuInit", "cuLaunchKernel", "cuStreamCreateWithPriority"])


def test_the_package_is_typed():
    assert {"py.typed", "_native.pyi"} <= {path.name for path in Path(ferrogemm.__file__).parent.iterdir()}


def test_the_examples_in_docstrings():
    outcome = doctest.testmod(ferrogemm._api)
    assert outcome.attempted > 0
    assert outcome.failed == 0
