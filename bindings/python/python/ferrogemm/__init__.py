"""Matrix multiplication and attention for NVIDIA GPUs, with every kernel in Rust.

`matmul` and `attention` take NumPy, PyTorch and CuPy arrays, and any others that speak DLPack. `ferrogemm.torch` has
what a PyTorch model needs.
"""

from ._api import Activation, Precision, attention, attention_varlen, explain, matmul, quantize
from ._native import VERSION as _VERSION
from ._streams import trim
from ._weights import Weights

__all__ = [
    "Activation",
    "Precision",
    "Weights",
    "attention",
    "attention_varlen",
    "explain",
    "matmul",
    "quantize",
    "trim",
]
__version__ = _VERSION
