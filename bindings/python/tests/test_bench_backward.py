"""The check of the benchmark of attention's backward pass."""

import pytest

torch = pytest.importorskip("torch")

from ferrogemm.bench.backward import Case, cases, errors, exact  # noqa: E402


def test_the_check_passes_rounded_gradients_and_no_others():
    torch.manual_seed(7)
    case = Case(2, 4, 2, 50, 50, 32, True)
    *inputs, grad = (torch.randn(2, heads, 50, 32).bfloat16() for heads in (4, 2, 2, 4))
    wide = [array.double().requires_grad_() for array in inputs]
    out = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, enable_gqa=True)
    unrounded = torch.autograd.grad(out, wide, grad.double())
    true, rounded = exact(case, inputs, grad), [gradient.bfloat16() for gradient in unrounded]

    assert errors(case, true, rounded, rounded) == (1, True)
    for which in range(3):
        # The first sequence is not in the sample.
        spoilt = [rounded[which].index_fill(0, torch.tensor(0), wrong) for wrong in (torch.nan, 0)]
        for wrong in (unrounded[which] * 1.003).bfloat16(), *spoilt:
            assert not errors(case, true, [*rounded[:which], wrong, *rounded[which + 1 :]], rounded)[1]


def test_rows_have_names_of_their_own():
    names = [case.name for case in cases()]
    assert len(set(names)) == len(names) == 44
