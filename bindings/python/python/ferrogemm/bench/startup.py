"""The time from a first call to its result, in a new process whose driver has compiled nothing before.

It covers opening the GPU, compiling the kernels, and moving NumPy arrays both ways.
"""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from .. import matmul
from .._streams import gpu
from ._report import Row, parser, report

_PRODUCTS = [("float32", 64), ("float32", 2048), ("float16", 512), ("float16", 2047), ("float16", 4096)]


def _first_product(dtype: str, size: int, cache: str) -> tuple[Row, str]:
    os.environ["CUDA_CACHE_PATH"] = cache
    ones = np.ones((size, size), dtype)
    start = time.perf_counter()
    product = matmul(ones, ones)
    seconds = time.perf_counter() - start
    return Row(f"{dtype} {size}×{size}×{size}", seconds, None, bool((product == size).all())), gpu(None).name


def main() -> None:
    options = parser(__doc__).parse_args()
    rows, fresh = [], multiprocessing.get_context("spawn")
    for dtype, size in _PRODUCTS:
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, fresh) as process:
            row, name = process.submit(_first_product, dtype, size, cache).result()
        rows.append(row)
    report(name, None, rows, options.json)


if __name__ == "__main__":
    main()
