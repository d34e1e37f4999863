"""Products with 4-bit weights in groups of 128, against PyTorch's `_weight_int4pack_mm`. The weights are cold."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterator, Sequence

import torch

from .. import Weights, matmul
from ._race import race
from ._report import Row, parser, report

_GROUP = 128
# As (n, k): the layers of Llama-3-8B, and two of Llama-3-70B.
_LAYERS = [(4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336), (8192, 8192), (28672, 8192)]


def _measure(n: int, k: int, counts: Sequence[int]) -> Iterator[Row]:
    """Both sides multiply by the same codes, scales and zero points."""
    codes = torch.randint(16, (n, k), device="cuda", dtype=torch.uint8)
    zeros = torch.randint(6, 10, (k // _GROUP, n), device="cuda", dtype=torch.uint8)
    scales = (2.0 ** torch.randint(-9, -6, zeros.shape, device="cuda")).bfloat16()
    exact = (codes.view(n, -1, _GROUP).float() - zeros.T[..., None]).mul_(scales.T[..., None]).view(n, k)

    def words(nibbles: torch.Tensor) -> torch.Tensor:
        return (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(torch.int32)

    gptq = words(codes).T, words(zeros), scales
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    factors = torch.stack([scales, (8 - zeros.bfloat16()) * scales], dim=2)
    # Each side goes round copies that together are thrice the size of L2.
    copies = -(-3 * torch.cuda.get_device_properties(codes.device).L2_cache_size // (n * k // 2))
    ours = [Weights.from_gptq(*gptq, checkpoint_format="gptq_v2").T for _ in range(copies)]
    theirs = [(packed.clone(), _GROUP, factors.clone()) for _ in range(copies)]

    def row(x: torch.Tensor) -> Row:
        contenders = (
            lambda call: matmul(x, ours[call % copies]),
            lambda call: torch._weight_int4pack_mm(x, *theirs[call % copies]),
        )
        # The weights are exact in bfloat16, which leaves the rounding of the result and the order of the sums.
        wanted = x.float() @ exact.T
        bound = 2**-8 * wanted.abs() + 2**-8 * wanted.std()
        results = [[contender(call) for call in range(copies)][-1] for contender in contenders]
        correct = bool(((results[0] - wanted).abs() <= bound).all())
        seconds, peer_seconds = race(contenders, cycle=copies, rounds=5)
        return Row(f"{len(x)}x{n}x{k}", seconds, peer_seconds, correct)

    return (row(torch.randn(m, k, device="cuda", dtype=torch.bfloat16)) for m in counts)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--tokens", type=int, nargs="+", default=[1, 4, 16, 64, 512], metavar="M")
    options = arguments.parse_args()
    if min(options.tokens) < 1:
        arguments.error("--tokens must be positive")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = [row for n, k in _LAYERS for row in _measure(n, k, options.tokens)]
    report(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", rows, options.json)
    if not options.json:
        for m in options.tokens:
            ratios = [(row.peer_seconds or 0) / row.seconds for row in rows if row.name.startswith(f"{m}x")]
            print(f"m = {m}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
