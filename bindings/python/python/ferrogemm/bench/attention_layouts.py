"""What packed sequences and pages cost both passes of attention, against the same work in a plain batch.

The heads are those of a small language model: 32 over 8, causal, in `[tokens, heads, size]`. Where lengths differ, the
plain batch's time is scaled by the number of scores.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import attention, attention_varlen
from ._attention_case import Case, as_in_a_model, make_inputs
from ._race import Contender, race
from ._report import Row, parser, report

_PACKINGS = {
    "8 of 1024": [1024] * 8,
    "8 of 97 to 2011": [311, 1705, 902, 640, 1233, 97, 2011, 1293],
    "64 of 128": [128] * 64,
}


def _plain(*arrays: torch.Tensor, pages: torch.Tensor | None = None) -> Any:
    q, k, v = arrays
    return attention(q, k, v, enable_gqa=True, window=(None, 0), pages=pages)


def _agree(got: torch.Tensor, want: torch.Tensor, axes: tuple[int, ...] = (-1,)) -> bool:
    apart = (got.float() - want.float()).norm(dim=axes) / want.float().norm(dim=axes)
    return float(apart.max()) <= 4 * torch.finfo(got.dtype).eps


def _backward(attend: Callable[..., Any], *arrays: torch.Tensor) -> Callable[[], Sequence[torch.Tensor]]:
    """The backward pass, through autograd. The last array is the output's gradient."""
    leaves = [array.detach().requires_grad_() for array in arrays[:-1]]
    out = attend(*leaves)
    return lambda: torch.autograd.grad(out, leaves, arrays[-1], retain_graph=True)


def packed(name: str, lengths: list[int], size: int) -> Iterator[Row]:
    """A row for each pass."""
    tokens = sum(lengths) // len(lengths)
    work = sum(length**2 for length in lengths) / (len(lengths) * tokens**2)
    inputs = make_inputs(Case(len(lengths), 32, 8, tokens, tokens, size, by_token=True))
    grad = torch.randn_like(inputs[0][0])
    bounds = [0, *itertools.accumulate(lengths)]
    starts = torch.tensor(bounds, dtype=torch.int32, device="cuda")

    def flat(*arrays: torch.Tensor) -> list[torch.Tensor]:
        return [array.transpose(1, 2).flatten(0, 1) for array in arrays]

    def ours(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        return attention_varlen(q, k, v, starts, starts, is_causal=True)

    def joined(pieces: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(pieces), 2)[0].transpose(0, 1)

    def row(which: str, contenders: list[Contender], correct: bool) -> Row:
        contenders[1](0)
        seconds, plain = race(contenders, len(inputs), always_replayed=True)
        return Row(f"size {size}, {which}, packed: {name}", seconds, plain * work, correct)

    flats = [flat(*arrays) for arrays in inputs]
    alone = [[x[a:b].transpose(0, 1)[None] for x in flat(*inputs[0], grad)] for a, b in itertools.pairwise(bounds)]
    correct = _agree(ours(*flats[0]), joined([_plain(*arrays[:-1]) for arrays in alone]))
    yield row("forward", [as_in_a_model(flats, ours), as_in_a_model(inputs, _plain)], correct)

    passes = _backward(ours, *flats[0], *flat(grad)), _backward(_plain, *inputs[0], grad)
    wanted = map(joined, zip(*(_backward(_plain, *arrays)() for arrays in alone), strict=True))
    # One row of a gradient may be all rounding error, so whole heads are compared.
    results = zip(passes[0](), passes[0](), wanted, strict=True)
    correct = all(torch.equal(got, again) and _agree(got, want, (0, -1)) for got, again, want in results)
    yield row("backward", [as_in_a_model([()], one) for one in passes], correct)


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
        rows = [row for size in (64, 128) for packing in _PACKINGS.items() for row in packed(*packing, size)]
        rows += [paged(page, size) for size in (64, 128) for page in (16, 256)]
    report(torch.cuda.get_device_name(), "a plain batch", rows, options.json)


if __name__ == "__main__":
    main()
