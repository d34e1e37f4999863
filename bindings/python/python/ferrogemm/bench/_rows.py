"""The command line of the attention benchmarks: which rows to run, their table, and their JSON."""

from __future__ import annotations

import json
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch

from ._report import parser


class _Named(Protocol):
    @property
    def name(self) -> str:
        """Its first word is its kind."""


_Case = TypeVar("_Case", bound=_Named)
_Row = dict[str, Any]


def run_rows(
    description: str | None,
    cases: Sequence[_Case],
    measure: Callable[[_Case, torch.dtype], _Row],
    line: Callable[[_Row], str],
    legend: str,
) -> None:
    """Measures the chosen cases and sums up each kind. Exits with the status 1 if a result was wrong."""
    arguments = parser(description)
    arguments.add_argument("--rows", default="", metavar="REGEX", help="only rows whose names match, such as x128$")
    arguments.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    options = arguments.parse_args()
    try:
        chosen = [case for case in cases if re.search(options.rows, case.name)]
    except re.error as error:
        arguments.error(f"--rows {options.rows} is not a regular expression: {error}")
    if not chosen:
        arguments.error(f"--rows {options.rows} matches no row; they have names like {cases[0].name}")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")

    gpu, peer, rows = torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", []
    table = sys.stderr if options.json else sys.stdout
    print(f"{gpu}, {options.dtype}, {legend}; the time of {peer} over ours", file=table)
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in chosen:
            rows.append(measure(case, getattr(torch, options.dtype)))
            print(line(rows[-1]), file=table, flush=True)
    for kind in dict.fromkeys(row["name"].split()[0] for row in rows):
        timed = [row for row in rows if row["correct"] and row["name"].startswith(kind)]
        if ratios := [row["peer_seconds"] / row["seconds"] for row in timed]:
            print(
                f"{kind}: geometric mean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}", file=table
            )
    if options.json:
        print(json.dumps({"gpu": gpu, "peer": peer, "rows": rows}))
    if not all(row["correct"] for row in rows):
        sys.exit(1)
