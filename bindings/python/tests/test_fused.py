"""Gates, residuals, groups, scales, `quantize` and `explain`, on every kind of array."""

import numpy as np
import pytest
from libraries import assert_within, need_tensor_cores_for, rounded
from test_matmul import assert_holds, integers

from ferrogemm import explain, matmul, quantize


def by_group(a, b, sizes):
    """The product, with zeros after the last group."""
    result, start = np.zeros((len(a), b.shape[-1])), 0
    for size, matrix in zip(sizes, b, strict=True):
        result[start : start + size] = a[start : start + size] @ matrix
        start += size
    return result


def test_a_gate_and_a_residual(library, random):
    a, b, gate, bias, residual = arrays = integers(random, (2, 5, 7), (7, 3), (7, 3), (3,), (5, 1))
    x, w, g, c, r = map(library.put, arrays)
    got = matmul(x, w, alpha=2, bias=c, activation="relu", gate=g, residual=r)
    assert_holds(library, got, np.maximum(2 * a @ gate, 0) * (2 * a @ b + bias) + residual)


def test_the_output_may_be_the_residual(library, random):
    a, b, residual = integers(random, (5, 7), (7, 5), (5, 5))
    out = library.put(residual)
    matmul(library.put(a), library.put(b), residual=out, out=out)
    assert_holds(library, out, a @ b + residual)


@pytest.mark.parametrize("sizes", [[2, 0, 7], [3, 1, 0], [0, 0, 0]], ids=str)
def test_rows_after_the_groups_are_zeros_or_kept(library, random, sizes):
    a, b = integers(random, (9, 7), (3, 7, 4))
    x, w, groups = library.put(a), library.put(b), library.put(sizes, "int32")
    want = by_group(a, b, sizes)
    assert_holds(library, matmul(x, w, groups=groups), want)
    want[sum(sizes) :] = 5
    assert_holds(library, matmul(x, w, groups=groups, out=library.put(np.full((9, 4), 5))), want)


def test_groups_cut_k_beside_one_matrix(library, random):
    a, b = integers(random, (4, 9), (9, 3))
    got = matmul(library.put(a), library.put(b), groups=library.put([2, 0, 5], "int32"))
    assert_holds(library, got, [a[:, :2] @ b[:2], np.zeros((4, 3)), a[:, 2:7] @ b[2:7]])


def test_groups_may_be_int64_or_a_list_and_a_bad_one_is_reported(random):
    a, b = (x.astype(np.float32) for x in integers(random, (9, 7), (2, 7, 4)))
    for sizes in [4, 5], np.array([4, 5]):
        assert (matmul(a, b, groups=sizes) == by_group(a, b, [4, 5])).all()
    for sizes in [-1, 5], [4, 6], [2**32 + 4, 5]:
        with pytest.raises(RuntimeError, match="size"):
            matmul(a, b, groups=sizes)
    with pytest.raises(ValueError, match=r"\[groups, k, n\]"):
        matmul(a, b, groups=[9])
    with pytest.raises(TypeError, match="`groups` holds float64"):
        matmul(a, b, groups=[4.0, 5.0])


def test_scales_of_int8_give_floats(library, random):
    need_tensor_cores_for("int8")
    a, b, of_rows, of_columns = integers(random, (5, 16), (16, 3), (5, 1), (3,))
    x, w = library.put(a, "int8"), library.put(b, "int8")
    got = matmul(x, w, gate=w, scale_a=library.put(of_rows), scale_b=library.put(of_columns))
    assert library.dtype(got) == "float32"
    assert_holds(library, got, ((a * of_rows) @ b) * ((a * of_rows) @ (b * of_columns)))


@pytest.mark.parametrize(
    ("block", "shape"), [(None, (1,)), ((1, None), (2, 3, 1)), ((None, 1), (2, 1, 130)), ((1, 128), (2, 3, 2))], ids=str
)
def test_quantize_is_within_half_a_step(library, random, block, shape):
    x = rounded(random.normal(size=(2, 3, 130)), "float32")
    values, scales = quantize(library.put(x), "int8", block=block)
    values, scales = library.get(values), library.get(scales)
    assert scales.shape == shape
    assert np.abs(values).max() == 127
    steps = scales.repeat(128, -1)[..., :130] if shape[-1] == 2 else scales
    assert_within(values * steps, x, 0.5001 * steps)


def test_quantised_blocks_multiply(random):
    need_tensor_cores_for("float8_e4m3fn")
    a, b = random.normal(size=(4, 256)), random.normal(size=(130, 256))
    (a8, of_a), (b8, of_b) = quantize(a, block=(1, 128)), quantize(b, block=(128, 128))
    x, w = a8.astype(float) * of_a.repeat(128, 1), b8.astype(float) * of_b.repeat(128, 0)[:130].repeat(128, 1)
    assert_within(x, a, np.abs(a) / 16 + 1e-4)
    assert_within(matmul(a8, b8.T, scale_a=of_a, scale_b=of_b.T), x @ w.T, np.abs(x) @ np.abs(w.T) / 64)


def test_quantize_refuses_what_it_lacks():
    with pytest.raises(ValueError, match="`block`"):
        quantize(np.ones((4, 4)), block=(1, 32))
    with pytest.raises(TypeError, match="`dtype` is float16"):
        quantize(np.ones((4, 4)), np.float16)
    assert quantize(np.ones((2, 0)), block=(1, None))[1].tolist() == [[1], [1]]


def test_explain_names_a_kernel_and_writes_nothing(library):
    a, out = library.put(np.ones((40, 40))), library.put(np.zeros((40, 40)))
    assert "f32" in explain(a, a, out=out, residual=a)
    assert_holds(library, out, np.zeros((40, 40)))
