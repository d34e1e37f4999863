"""`ferrogemm.matmul` on every kind of array. Small integers make most results exact."""

import math

import numpy as np
import pytest
from libraries import assert_within, epsilon, need_tensor_cores_for, rounded
from numpy.testing import assert_array_equal

from ferrogemm import matmul

SHAPES = [
    ((5, 7), (7, 3)),
    ((7,), (7, 3)),
    ((5, 7), (7,)),
    ((7,), (7,)),
    ((2, 5, 7), (7, 3)),
    ((7,), (2, 7, 3)),
    ((2, 5, 7), (7,)),
    ((2, 1, 5, 7), (3, 7, 4)),
    ((1, 2, 1, 2, 1, 2, 2, 3), (3, 1, 3, 1, 3, 2)),
    ((0, 7), (7, 3)),
    ((5, 0), (0, 3)),
    ((0, 5, 7), (1, 7, 3)),
]

VIEWS = {
    "transposed": lambda x: x[:6, :6].swapaxes(0, 1),
    "offset": lambda x: x[1:7, 3:9],
    "stepped": lambda x: x[::2, ::3][:6],
}

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def integers(random, *shapes):
    return [random.integers(-2, 3, shape) for shape in shapes]


def assert_holds(library, array, values):
    assert_array_equal(library.get(array), np.asarray(values, np.float64), strict=True)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes_follow_numpy(library, random, shapes):
    a, b = integers(random, *shapes)
    assert_holds(library, matmul(library.put(a), library.put(b)), a @ b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_result_is_rounded_once(library, random, dtype):
    k = 72
    a, b = rounded(random.normal(size=(33, k)), dtype), rounded(random.normal(size=(k, 40)), dtype)
    product = matmul(library.put(a, dtype), library.put(b, dtype))
    assert library.dtype(product) == dtype
    summing = k * epsilon("float64" if dtype == "float64" else "float32") * (abs(a) @ abs(b))
    assert_within(library.get(product), a @ b, summing + epsilon(dtype) / 2 * abs(a @ b))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float8_e4m3fn", "float8_e4m3fn", "float32"),
        ("float8_e5m2", "float8_e4m3fn", "float32"),
        ("int8", "int8", "int32"),
    ],
)
def test_eight_bit_operands_give_the_type_of_their_sums(library, random, left, right, result):
    need_tensor_cores_for(left)
    a, b, bias = integers(random, (18, 48), (48, 20), (20,))
    x, y = library.put(4 * a, left), library.put(8 * b, right)
    product = matmul(x, y)
    assert library.dtype(product) == result
    assert_holds(library, product, 32 * a @ b)
    assert_holds(library, matmul(x, y, alpha=1 / 64, bias=library.put(bias)), a @ b / 2 + bias)
    assert_holds(library, matmul(x, y, out=library.put(np.zeros((18, 20)), "float16")), 32 * a @ b)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("split", "float32"), ("tf32", "float32"), ("fast_accumulation", "float8_e4m3fn")]
)
def test_a_precision_is_for_its_own_types(library, random, precision, dtype):
    need_tensor_cores_for(dtype)
    a, b = integers(random, (18, 48), (48, 20))
    assert_holds(library, matmul(library.put(a, dtype), library.put(b, dtype), precision=precision), a @ b)
    with pytest.raises(ValueError, match="precision"):
        matmul(library.put(a, "float64"), library.put(b, "float64"), precision=precision)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_views_leave_their_surroundings_alone(library, random, view):
    a, b, c = integers(random, *[(13, 17)] * 3)
    wholes = []

    def remember(array):
        wholes.append(array)
        return view(array)

    out = library.put(c, view=remember)
    assert matmul(library.put(a, view=view), library.put(b, view=view), out=out, alpha=2, beta=-3) is out
    view(c)[...] = 2 * view(a) @ view(b) - 3 * view(c)
    assert_holds(getattr(library, "inner", library), wholes[0], c)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("bias_shape", [(4,), (5, 1), (2, 5, 4)], ids=str)
def test_the_bias_comes_before_the_activation(library, random, name, bias_shape):
    a, b, bias = integers(random, (2, 5, 3), (3, 4), bias_shape)
    product = matmul(library.put(a), library.put(b), alpha=0.25, bias=library.put(bias), activation=name)
    assert_within(library.get(product), ACTIVATIONS[name](a @ b / 4 + bias), 1e-5)


def test_an_output_is_not_read_without_beta(library):
    ones = library.put(np.ones((3, 3)))
    assert_holds(library, matmul(ones, ones, out=library.put(np.full((3, 3), np.nan))), np.full((3, 3), 3))


def test_sixteen_bit_operands_can_give_float32(library):
    a, out = library.put([[2048, 1]], "float16"), library.put([[0]])
    assert_holds(library, matmul(a, library.put([[1], [1]], "float16"), out=out, bias=library.put([0.5])), [[2049.5]])


def test_an_output_may_be_an_input(library, random):
    (values,) = integers(random, (150, 150))
    x = library.put(values)
    assert_holds(library, matmul(x, x, out=x, beta=1, bias=x), values @ values + 2 * values)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"b": (4, 4)}, "inner sizes"),
        ({"a": ()}, "`a` is a scalar"),
        ({"a": (2, 2, 3), "b": (3, 3, 4)}, "do not broadcast"),
        ({"a": (1,) * 8 + (3,)}, "has 9 axes"),
        ({"bias": (3,)}, "`bias`"),
        ({"out": (4, 2)}, "`out`"),
    ],
)
def test_shapes_that_do_not_fit_are_named(library, shapes, message):
    with pytest.raises(ValueError, match=message):
        matmul(**{name: library.put(np.ones(shape)) for name, shape in {"a": (2, 3), "b": (3, 4), **shapes}.items()})


@pytest.mark.parametrize(
    ("name", "dtype"), [("a", "int64"), ("a", "int32"), ("b", "float64"), ("bias", "float16"), ("out", "int32")]
)
def test_types_that_do_not_fit_are_named(library, name, dtype):
    dtypes = {"a": "float32", "b": "float32", name: dtype}
    with pytest.raises(TypeError, match=f"`{name}` holds"):
        matmul(**{name: library.put(np.ones((2, 2)), dtype) for name, dtype in dtypes.items()})


@pytest.mark.parametrize("option", [{"activation": "tanh"}, {"activation": ""}, {"precision": "high"}, {"beta": 1}])
def test_bad_options_are_named(library, option):
    ones = library.put(np.ones((2, 2)))
    with pytest.raises(ValueError, match=f"`{next(iter(option))}`"):
        matmul(ones, ones, **option)


@pytest.mark.parametrize(
    ("dtypes", "advice"),
    [
        ({"a": "float32", "b": "float64"}, "convert `a` to float64"),
        ({"a": "float32", "b": "float16"}, "convert `b` to float32"),
        ({"a": "float16", "b": "bfloat16"}, "convert `a` and `b` to float32"),
        ({"a": "int8", "b": "float16"}, "convert `a` to float16"),
        ({"a": "float32", "b": "int32"}, "convert `a` and `b` to float64"),
        ({"a": "float32", "b": "float32", "bias": "float64"}, "convert `a` and `b` to float64"),
        ({"a": "float32", "b": "float64", "out": "float64"}, "convert `a` to float64"),
    ],
    ids=str,
)
def test_the_advice_for_mixed_types_loses_nothing(library, dtypes, advice):
    with pytest.raises(TypeError, match=advice):
        matmul(**{name: library.put(np.ones((2, 2)), dtype) for name, dtype in dtypes.items()})
