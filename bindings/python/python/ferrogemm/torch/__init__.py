"""ferrogemm in PyTorch models.

Importing this registers the operators `torch.ops.ferrogemm.matmul` and `torch.ops.ferrogemm.attention`. The functions
of the same names use them whenever PyTorch traces or transforms a call.
"""

from .._api import attention, matmul
from . import _attention  # noqa: F401
from ._layers import Linear, linear, switch_layers

__all__ = ["Linear", "attention", "linear", "matmul", "switch_layers"]
