"""What packed sequences and pages cost attention, against the same work in a plain batch.

The heads are those of a small language model: 32 over 8, causal, in `[tokens, heads, size]`. Where lengths differ, the
plain batch's time is scaled by the number of scores.
"""

from __future__ import annotations

import itertools
import sys
from typing import Any

import torch

from .. import attention, attention_varlen
from ._attention_case import Case, as_in_a_model, make_inputs
from ._race import race
from ._report import Row, parser, report

_PACKINGS = {
    "8 of 1024": [1024] * 8,
    "8 of 97 to 2011": [311, 1705, 902, 640, 1233, 97, 2011, 1293],
    "64 of 128": [128] * 64,
}


def _plain(*arrays: torch.Tensor, pages: torch.Tensor | None = None) -> Any:
    q, k, v = arrays
    return attention(q, k, v, enable_gqa=True, window=(None, 0), pages=pages)


def _agree(got: torch.Tensor, want: torch.Tensor) -> bool:
    apart = (got.float() - want.float()).norm(dim=-1) / want.float().norm(dim=-1)
    return float(apart.max()) <= 4 * torch.finfo(got.dtype).eps


def packed(name: str, lengths: list[int], size: int) -> Row:
    tokens = sum(lengths) // len(lengths)
    inputs = make_inputs(Case(len(lengths), 32, 8, tokens, tokens, size, by_token=True))
    bounds = [0, *itertools.accumulate(lengths)]
    starts = torch.tensor(bounds, dtype=torch.int32, device="cuda")

    def flat(arrays: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        return [array.transpose(1, 2).flatten(0, 1) for array in arrays]

    def ours(*arrays: torch.Tensor) -> Any:
        q, k, v = flat(arrays)
        return attention_varlen(q, k, v, starts, starts, is_causal=True)

    alone = [_plain(*(x[a:b].transpose(0, 1)[None] for x in flat(inputs[0]))) for a, b in itertools.pairwise(bounds)]
    correct = _agree(ours(*inputs[0]), torch.cat(alone, 2)[0].transpose(0, 1))
    _plain(*inputs[0])
    seconds, plain = race(
        [as_in_a_model(inputs, ours), as_in_a_model(inputs, _plain)], len(inputs), always_replayed=True
    )
    work = sum(length**2 for length in lengths) / (len(lengths) * tokens**2)
    return Row(f"size {size}, packed: {name}", seconds, plain * work, correct)


def paged(page: int, size: int) -> Row:
    """The pages are in order, so that the same memory is also the plain batch."""
    case = Case(2, 32, 8, 2048, 4096, size, by_token=True)
    inputs = make_inputs(case)
    table = torch.arange(case.batch * case.keys // page, dtype=torch.int32, device="cuda").view(case.batch, -1)

    def ours(q: torch.Tensor, *caches: torch.Tensor) -> Any:
        k, v = (cache.transpose(1, 2).view(-1, page, case.key_heads, size).transpose(1, 2) for cache in caches)
        return _plain(q, k, v, pages=table)

    correct = _agree(ours(*inputs[0]), _plain(*inputs[0]))
    seconds, plain = race(
        [as_in_a_model(inputs, ours), as_in_a_model(inputs, _plain)], len(inputs), always_replayed=True
    )
    return Row(f"size {size}, pages of {page}", seconds, plain, correct)


def main() -> None:
    options = parser(__doc__).parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = [packed(name, lengths, size) for size in (64, 128) for name, lengths in _PACKINGS.items()]
        rows += [paged(page, size) for size in (64, 128) for page in (16, 256)]
    report(torch.cuda.get_device_name(), "a plain batch", rows, options.json)


if __name__ == "__main__":
    main()
