"""ferrogemm in PyTorch models.

Importing this registers the operators `torch.ops.ferrogemm.matmul` and `torch.ops.ferrogemm.attention`. The functions
of the same names use them whenever PyTorch records a call in a graph.
"""

import torch

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 4):
    raise ImportError(f"ferrogemm needs PyTorch 2.4 or later, and this is {torch.__version__}")

from .._api import attention, attention_varlen, matmul
from . import _attention, _fused, _quantize, _transformers  # noqa: F401
from ._layers import Linear, linear
from ._loss import linear_cross_entropy
from ._norm import add_rms_norm, rms_norm
from ._rotary import rotary
from ._swiglu import swiglu
from ._switch import Report, restore, switch_layers, switch_model

__all__ = [
    "Linear",
    "Report",
    "add_rms_norm",
    "attention",
    "attention_varlen",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "restore",
    "rms_norm",
    "rotary",
    "swiglu",
    "switch_layers",
    "switch_model",
]

_transformers.register()
