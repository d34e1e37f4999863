"""Attention's forward pass beside the fastest of PyTorch's back ends, with a kernel of PyTorch's between calls.

A row is right if its error against float64 is at most 1.5 times that of PyTorch's flash back end, or where that cannot
take it, of the next that can.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

import torch

from ._attention_case import Case, line, measure
from ._attention_draw import drawn
from ._rows import row_parser, run_kinds


def cases(deviations: tuple[float, ...] = (1,), dtype: torch.dtype = torch.bfloat16) -> Iterator[tuple[str, Case]]:
    """The forward rows are those of the FlashAttention papers: 16384 tokens in all, and heads that are 2048 wide."""
    lengths = 1024, 2048, 4096, 8192, 16384
    for deviation, size, causal, tokens in itertools.product(deviations, (64, 128, 256), (False, True), lengths):
        case = Case(16384 // tokens, 2048 // size, 2048 // size, tokens, tokens, size, causal, dtype=dtype)
        yield f"forward at deviation {deviation:g}", case._replace(deviation=deviation)
    for batch, keys in itertools.product((1, 4, 16, 32), (8192, 16384, 65536)):
        yield "decoding", Case(batch, 32, 8, 1, keys, 128, dtype=dtype)


def main() -> None:
    arguments = row_parser(__doc__)
    arguments.add_argument("--deviations", type=float, nargs="+", default=[1], help="of the scaled scores")
    arguments.add_argument("--sweep", type=int, metavar="COUNT", help="random problems in place of the fixed rows")
    arguments.add_argument("--seed", type=int, default=random.randrange(1 << 30), help="of the sweep; by default fresh")
    options, legend = arguments.parse_args(), "batch x heads x keys x head size"
    if options.sweep is None:
        fixed = list(cases(tuple(options.deviations), getattr(torch, options.dtype)))
        run_kinds(arguments, fixed, measure, line, f"{options.dtype}, {legend}")
    elif options.sweep < 1:
        arguments.error(f"--sweep is {options.sweep}; it must be at least 1")
    else:
        problems = list(itertools.islice(drawn(options.seed), options.sweep))
        run_kinds(arguments, problems, lambda case: measure(case, rounds=3), line, f"seed {options.seed}, {legend}")


if __name__ == "__main__":
    main()
