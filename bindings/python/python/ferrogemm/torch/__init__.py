"""ferrogemm in PyTorch models.

Importing this registers the operators `torch.ops.ferrogemm.matmul` and `torch.ops.ferrogemm.attention`. The functions
of the same names use them whenever PyTorch records a call in a graph.
"""

import torch

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 4):
    raise ImportError(f"ferrogemm needs PyTorch 2.4 or later, and this is {torch.__version__}")

from .._api import attention, matmul
from . import _attention, _fused, _quantize  # noqa: F401
from ._layers import Linear, linear
from ._switch import restore, switch_layers

__all__ = ["Linear", "attention", "linear", "matmul", "restore", "switch_layers"]
