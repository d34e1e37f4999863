"""The time of a first call, in a new process whose driver has compiled nothing before.

The first row opens the GPU. Each other row is the first product of its kind, with NumPy's arrays moved both ways.
"""

from __future__ import annotations

import os
import tempfile
import time

import numpy as np

from .. import matmul
from .._streams import gpu
from ._report import Row, parser, report

# m, n and k: large, unaligned, thin, short and tiny, which between them reach every family of kernels.
_SHAPES = [(2048, 2048, 2048), (999, 999, 999), (2240, 1064, 32), (3, 1000, 1000), (81, 158, 20001), (5, 7, 3)]


def _first_product(name: str, dtype: str, m: int, n: int, k: int) -> Row:
    a, b = np.zeros((m, k), dtype), np.ones((k, n), dtype)
    a[:, -1] = 3
    start = time.perf_counter()
    product = matmul(a, b)
    return Row(name, time.perf_counter() - start, None, bool((product == 3).all()))


def main() -> None:
    options = parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CUDA_CACHE_PATH"] = cache
        rows = [_first_product("opening the GPU", "float32", 0, 0, 1)]
        for dtype in "float16", "float32", "float64":
            rows += [_first_product(f"{dtype} {m}×{n}×{k}", dtype, m, n, k) for m, n, k in _SHAPES]
    report(gpu(None).name, None, rows, options.json)


if __name__ == "__main__":
    main()
