"""The attention benchmark: its check, its way of timing, and its output."""

import io
import itertools
import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from ferrogemm.bench import _race  # noqa: E402
from ferrogemm.bench._attention_case import Case, errors  # noqa: E402
from ferrogemm.bench._attention_draw import KINDS, drawn  # noqa: E402
from ferrogemm.bench._rows import summarise  # noqa: E402
from ferrogemm.bench.attention import cases  # noqa: E402


def bench(*arguments):
    command = [sys.executable, "-m", "ferrogemm.bench.attention", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("case", [Case(2, 4, 4, 100, 100, 32, True), Case(2, 8, 2, 1, 50, 32)], ids=lambda c: c.name)
def test_the_check_passes_a_rounded_result_and_no_other(case):
    torch.manual_seed(7)
    shapes = (case.heads, case.queries), (case.key_heads, case.keys), (case.key_heads, case.keys)
    inputs = tuple(torch.randn(case.batch, *shape, case.head_size).bfloat16() for shape in shapes)
    wide = (array.double() for array in inputs)
    true = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=case.causal, enable_gqa=True)
    rounded = true.bfloat16()

    error, _, correct = errors(case, inputs, rounded, rounded)
    assert correct
    assert 0 < error < 2**-8
    assert not errors(case, inputs, (true * 1.01).bfloat16(), rounded)[2]
    for wrong in torch.nan, 100:
        # The first sequence is not in the sample.
        spoilt = rounded.clone()
        spoilt[0, 1, -1, 3] = wrong
        assert not errors(case, inputs, spoilt, rounded)[2]


def test_a_step_of_the_clock_does_not_change_the_ratio():
    first, second = _race.paired_medians([[1, 2], [1, 2], [1, 2.2], [1.1, 2.2], [1.1, 2.2]])
    assert second / first == pytest.approx(2)


def test_every_contender_takes_every_place_equally_often():
    for turns in zip(*(_race.turn_order(number, 3) for number in range(6)), strict=True):
        assert sorted(turns) == [0, 0, 1, 1, 2, 2]


def test_rows_have_names_of_their_own():
    names = [case.name for _, case in cases((1, 3))]
    assert len(set(names)) == len(names)


def test_a_sweep_has_every_kind_and_follows_its_seed():
    first, again, other = (list(itertools.islice(drawn(seed), 4 * len(KINDS))) for seed in (1, 1, 2))
    assert first == again != other
    assert {kind for kind, _ in first} == set(KINDS)
    assert all(case.heads % case.key_heads == 0 and case.flops > 0 for _, case in first)


def test_the_summary_lists_the_worst_kind_and_its_worst_rows_first():
    ratios = [("a", 2), ("b", 4), ("b", 0.25), ("b", 1)]
    rows = [
        {"kind": kind, "name": f"{kind}{x}", "correct": True, "seconds": 1, "peer_seconds": x} for kind, x in ratios
    ]
    summarise(rows, table := io.StringIO())
    assert table.getvalue().splitlines()[:4] == [
        "b: geometric mean 1.000 of 3",
        "  0.250  b0.25",
        "  1.000  b1",
        "a: geometric mean 2.000 of 1",
    ]


def test_a_pattern_that_matches_nothing_is_bad_input():
    result = bench("--rows", "backward")
    assert result.returncode == 2
    assert "matches no row" in result.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="times need a GPU")
def test_json_is_all_that_is_on_stdout():
    result = bench("--json", "--rows", "x1024x64$|decode 1x.*8192")
    assert result.returncode == 0, result.stderr
    forward, decode = json.loads(result.stdout)["rows"]
    for row in forward, decode:
        assert row["correct"]
        assert row["seconds"] > 0
        assert row["peer_seconds"] > 0
    assert forward["tflops"] > 0
    assert 0 < decode["bandwidth_share"] < 1
