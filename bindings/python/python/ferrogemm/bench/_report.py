"""The table that every benchmark prints, and its JSON form, which is that of `gemm-demo bench`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    seconds: float
    peer_seconds: float | None
    correct: bool


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--json", action="store_true", help="print JSON, and nothing else, on stdout")
    return options


def report(gpu: str, peer: str | None, rows: Sequence[Row], as_json: bool) -> None:
    """Prints the rows, and exits with the status 1 if a result was wrong."""
    if as_json:
        print(json.dumps({"gpu": gpu, "peer": peer, "rows": [row._asdict() for row in rows]}))
    else:
        print(f"{gpu}; a ratio is the time of {peer} over ours" if peer else gpu)
        width = max(len(row.name) for row in rows)
        for name, seconds, peer_seconds, correct in rows:
            beside = f" {_time(peer_seconds)}  {peer_seconds / seconds:5.2f}" if peer_seconds else ""
            print(f"{name:{width}} {_time(seconds)}{beside}{'' if correct else '  WRONG'}")
    if not all(row.correct for row in rows):
        sys.exit(1)


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:8.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:8.1f} µs"
