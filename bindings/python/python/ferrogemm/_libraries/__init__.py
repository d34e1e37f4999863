"""What ferrogemm knows of each array library. None but NumPy is imported until one of its arrays appears."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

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


def has_method(array: object, name: str) -> bool:
    """Up to PyTorch 2.7, `torch.compile` gives `hasattr` of a tensor's method as False."""
    return getattr(type(array), name, None) is not None


def as_int32(counts: Any) -> Any:
    """Sizes or indices as the kernels read them, if they are in the type that libraries give integers by default.

    What is out of range stays so, for the kernel to report.
    """
    if counts is None:
        return None
    if isinstance(counts, (list, tuple)):
        counts = np.asarray(counts, None if counts else np.int32)
    if not str(getattr(counts, "dtype", "")).endswith("int64") or not has_method(counts, "clip"):
        return counts
    counts = counts.clip(0 if "uint" in str(counts.dtype) else -(2**31), 2**31 - 1)
    return counts.int() if has_method(counts, "int") else counts.astype(np.int32)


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
