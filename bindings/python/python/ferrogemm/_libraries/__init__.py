"""What ferrogemm knows of each array library. None but NumPy is imported until one of its arrays appears."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .call import Call
from .dlpack import DLPackCall
from .numpy import NumPyCall


def begin(first: Any, *others: Any) -> Call:
    """Starts a call on these arrays, of which all but the first may be None. Several libraries meet in DLPack."""
    kind = _kind_of(first)
    if any(other is not None and _kind_of(other) is not kind for other in others):
        kind = DLPackCall
    return kind(first)


def _kind_of(array: Any) -> type[Call]:
    if isinstance(array, np.ndarray | np.generic):
        return NumPyCall
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        import ferrogemm._libraries.torch as tensors

        return tensors.TorchCall
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        import ferrogemm._libraries.cupy as arrays

        return arrays.CuPyCall
    return DLPackCall if hasattr(array, "__dlpack__") else NumPyCall
