"""Chooses the device, and runs each test that asks for `library` on every kind of array."""

import os

import numpy as np
import pytest
from libraries import LIBRARIES, torch_device

import ferrogemm


def pytest_configure():
    if not os.environ.get("FERROGEMM_DEVICE"):
        try:
            ferrogemm.matmul(np.ones((0, 0)), np.ones((0, 0)))
        except RuntimeError as error:
            if not str(error).startswith("no GPU"):
                raise
            os.environ["FERROGEMM_DEVICE"] = "emulator"


def pytest_report_header():
    return f"ferrogemm: {ferrogemm.__file__}, on device {os.environ.get('FERROGEMM_DEVICE') or 0}"


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]()


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def device():
    """Where PyTorch's tensors go: the GPU, or the host when the emulator multiplies."""
    pytest.importorskip("torch").manual_seed(7)
    return torch_device()


@pytest.fixture
def products(monkeypatch):
    """A list that grows by one for each product of tensors that ferrogemm itself makes."""
    import ferrogemm.torch._matmul as tensors

    made, run = [], tensors._run

    def counted(*arguments):
        result = run(*arguments)
        made.append(result.shape)
        return result

    monkeypatch.setattr(tensors, "_run", counted)
    return made
