"""The GPUs and streams that calls run on. They are kept, as they hold the loaded kernels and the scratch memory."""

from __future__ import annotations

from functools import cache

from ._native import Gpu, Stream

gpu = cache(Gpu)


@cache
def own_stream(device: int | None) -> Stream:
    """A stream of ours on that GPU, or with None on what FERROGEMM_DEVICE names."""
    return gpu(device).stream()


@cache
def borrowed_stream(device: int, handle: int) -> Stream:
    """Another library's stream, for as long as the process lives."""
    return gpu(device).borrow(handle, None)
