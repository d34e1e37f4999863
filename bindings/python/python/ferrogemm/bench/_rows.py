"""The command line of the attention benchmarks: which rows to run, their table, and their JSON."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TextIO, TypeVar

import torch

from ._report import parser


class _Named(Protocol):
    @property
    def name(self) -> str:
        """Its first word is its kind."""


_Case = TypeVar("_Case", bound=_Named)
_Row = dict[str, Any]
_WORST_SHOWN = 2


def row_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = parser(description)
    arguments.add_argument("--rows", default="", metavar="REGEX", help="only rows whose names match, such as x128$")
    arguments.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    return arguments


def summarise(rows: list[_Row], table: TextIO) -> None:
    """Prints each kind's geometric mean and its worst rows, the worst kind first."""

    def ratio(row: _Row) -> float:
        return float(row["peer_seconds"] / row["seconds"])

    timed = sorted((row for row in rows if row["correct"]), key=ratio)
    for kind in dict.fromkeys(row["kind"] for row in timed):
        own = [row for row in timed if row["kind"] == kind]
        print(f"{kind}: geometric mean {statistics.geometric_mean(map(ratio, own)):.3f} of {len(own)}", file=table)
        for row in own[:_WORST_SHOWN]:
            print(f"  {ratio(row):.3f}  {row['name']}", file=table)


def run_rows(
    description: str | None,
    cases: Sequence[_Case],
    measure: Callable[[_Case, torch.dtype], _Row],
    line: Callable[[_Row], str],
    legend: str,
) -> None:
    """`run_kinds`, for cases that are the same in each type."""
    arguments = row_parser(description)
    dtype = arguments.parse_args().dtype
    kinds = [(case.name.split()[0], case) for case in cases]
    run_kinds(arguments, kinds, lambda case: measure(case, getattr(torch, dtype)), line, f"{dtype}, {legend}")


def run_kinds(
    arguments: argparse.ArgumentParser,
    cases: Sequence[tuple[str, _Case]],
    measure: Callable[[_Case], _Row],
    line: Callable[[_Row], str],
    legend: str,
) -> None:
    """Measures the chosen cases and sums up each kind. Exits with the status 1 if a result was wrong."""
    options = arguments.parse_args()
    try:
        chosen = [(kind, case) for kind, case in cases if re.search(options.rows, case.name)]
    except re.error as error:
        arguments.error(f"--rows {options.rows} is not a regular expression: {error}")
    if not chosen:
        arguments.error(f"--rows {options.rows} matches no row; they have names like {cases[0][1].name}")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")

    gpu, peer, rows = torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", []
    table = sys.stderr if options.json else sys.stdout
    print(f"{gpu}, {legend}; the time of {peer} over ours", file=table)
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for kind, case in chosen:
            rows.append(measure(case) | {"kind": kind})
            print(line(rows[-1]), file=table, flush=True)
    summarise(rows, table)
    if options.json:
        print(json.dumps({"gpu": gpu, "peer": peer, "rows": rows}))
    if not all(row["correct"] for row in rows):
        sys.exit(1)
