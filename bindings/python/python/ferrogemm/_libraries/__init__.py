"""What ferrogemm knows of each array library. None but NumPy is imported until one of its arrays appears."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .call import Call
from .dlpack import DLPackCall
from .numpy import NumPyCall


def begin(first: object, *others: object) -> Call:
    """Starts a call on these arrays, of which all but the first may be None. Several libraries meet in DLPack."""
    kind = _kind_of(type(first))
    for other in others:
        if other is not None and _kind_of(type(other)) is not kind:
            return DLPackCall(first)
    return kind(first)


def _find_kind(array: type) -> type[Call]:
    if issubclass(array, np.ndarray | np.generic):
        return NumPyCall
    if (torch := sys.modules.get("torch")) and issubclass(array, torch.Tensor):
        from .torch import TorchCall

        return TorchCall
    if (cupy := sys.modules.get("cupy")) and issubclass(array, cupy.ndarray):
        from .cupy import CuPyCall

        return CuPyCall
    return DLPackCall if hasattr(array, "__dlpack__") else NumPyCall


_kind_of: Callable[[type], type[Call]] = lru_cache(_find_kind)
