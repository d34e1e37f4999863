"""The host's time for one eager call, beside PyTorch's own. The products are too small to keep the GPU busy."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch

from .. import attention, matmul
from ..torch import linear
from ._report import Row, parser, report

_BURSTS, _CALLS = 15, 200

Work = Callable[[], torch.Tensor]


def _burst(work: Work) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_CALLS):
        work()
    return (time.perf_counter() - start) / _CALLS


def _measure(name: str, ours: Work, peer: Work) -> Row:
    # The inputs are small integers, so a product is exact and attention is within a few roundings.
    correct = torch.allclose(ours().clone(), peer(), rtol=2**-7, atol=2**-6)
    times = [(_burst(ours), _burst(peer)) for _ in range(_BURSTS)]
    seconds, peer_seconds = map(statistics.median, zip(*times, strict=True))
    return Row(name, seconds, peer_seconds, correct)


def main() -> None:
    options = parser(__doc__).parse_args()
    a, b, out = torch.randint(-1, 2, (3, 128, 128), device="cuda").bfloat16()
    weight, bias, heads = torch.nn.Parameter(b.clone()), torch.nn.Parameter(b[0].clone()), a.view(1, 4, 64, 64)
    functional = torch.nn.functional
    rows = [
        _measure("matmul", lambda: matmul(a, b), lambda: torch.mm(a, b)),
        _measure("matmul with out", lambda: matmul(a, b, out=out), lambda: torch.mm(a, b, out=out)),
        _measure("linear, for training", lambda: linear(a, weight, bias), lambda: functional.linear(a, weight, bias)),
        _measure(
            "attention",
            lambda: attention(heads, heads, heads),
            lambda: functional.scaled_dot_product_attention(heads, heads, heads),
        ),
    ]
    report(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", rows, options.json)


if __name__ == "__main__":
    main()
