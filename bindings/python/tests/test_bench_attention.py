"""The attention benchmark: its check, its way of timing, and its output."""

import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from ferrogemm.bench import _race  # noqa: E402
from ferrogemm.bench.attention import Case, cases, errors  # noqa: E402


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
    names = [case.name for case in cases()]
    assert len(set(names)) == len(names)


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
