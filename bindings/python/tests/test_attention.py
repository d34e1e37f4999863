"""`ferrogemm.attention` against its definition in float64, and against PyTorch."""

import numpy as np
import pytest
from libraries import DLPack, assert_within, epsilon, rounded

from ferrogemm import attention

# The shapes of the query, key and value, and the options. A mask is given by its type and shape.
CASES = {
    "plain": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), {}),
    "scaled": ((1, 2, 5, 8), (1, 2, 7, 8), (1, 2, 7, 8), {"scale": -0.3}),
    "value_size": ((1, 2, 5, 8), (1, 2, 7, 8), (1, 2, 7, 19), {}),
    "two_axes": ((5, 8), (7, 8), (7, 4), {}),
    "three_axes": ((3, 5, 8), (3, 7, 8), (3, 7, 4), {}),
    "six_axes": ((2, 1, 3, 2, 5, 8), (2, 1, 3, 2, 7, 8), (2, 1, 3, 2, 7, 4), {}),
    "broadcast": ((2, 1, 1, 5, 8), (3, 2, 7, 8), (7, 4), {}),
    "one_key_head": ((2, 4, 5, 8), (2, 1, 7, 8), (2, 1, 7, 8), {}),
    "grouped": ((2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8), {"enable_gqa": True}),
    "grouped_unevenly": ((2, 6, 5, 8), (2, 2, 7, 8), (1, 3, 7, 4), {"enable_gqa": True, "mask": ("bool", (6, 5, 7))}),
    "causal": ((1, 2, 6, 8), (1, 2, 6, 8), (1, 2, 6, 8), {"is_causal": True}),
    "causal_few_queries": ((1, 2, 3, 8), (1, 2, 70, 8), (1, 2, 70, 8), {"is_causal": True}),
    "causal_few_keys": ((1, 2, 70, 8), (1, 2, 3, 8), (1, 2, 3, 8), {"is_causal": True}),
    "causal_and_mask": ((2, 5, 8), (2, 7, 8), (2, 7, 8), {"is_causal": True, "mask": ("bool", (5, 7))}),
    "padding_mask": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), {"mask": ("bool", (2, 1, 1, 7))}),
    "empty_rows": ((2, 9, 8), (2, 7, 8), (2, 7, 8), {"mask": ("bool", (9, 1))}),
    "added_mask": ((2, 2, 3, 5, 8), (2, 2, 3, 7, 8), (2, 2, 3, 7, 8), {"mask": ("same", (2, 1, 3, 5, 7))}),
    "float32_mask": ((2, 5, 8), (2, 7, 8), (2, 7, 8), {"mask": ("float32", (5, 7))}),
    "no_queries": ((1, 2, 0, 8), (1, 2, 7, 8), (1, 2, 7, 8), {"is_causal": True}),
    "no_keys": ((1, 2, 5, 8), (1, 2, 0, 8), (1, 2, 0, 8), {}),
    "no_batch": ((0, 2, 2, 5, 8), (2, 7, 8), (2, 7, 8), {}),
}


def weights(query, key, attn_mask=None, is_causal=False, scale=None):
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    powers = np.exp(scores)
    return powers / np.maximum(powers.sum(-1, keepdims=True), np.finfo(float).tiny)


def draw(random, case, dtype):
    """The float64 inputs of a case, each with the type that it is to have, and its other options."""
    *shapes, options = case
    names, options = ("query", "key", "value"), dict(options)
    inputs = {name: (rounded(random.normal(size=s), dtype), dtype) for name, s in zip(names, shapes, strict=True)}
    if "mask" in options:
        kind, shape = options.pop("mask")
        allowed, kind = random.random(shape) < 0.6, dtype if kind == "same" else kind
        added = None if kind == "bool" else np.where(allowed, rounded(random.normal(size=shape), kind), -np.inf)
        inputs["attn_mask"] = (allowed if added is None else added, kind)
    return inputs, options


def reference(query, key, value, enable_gqa=False, **options):
    """The result, and the same sum over the values' magnitudes."""
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    p = weights(query, key, **options)
    return p @ value, p @ abs(value)


def tolerance(dtype):
    """Weights and results are each rounded once, and float32 takes the scores and their powers."""
    return epsilon(dtype) + 64 * epsilon("float32")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_definition(library, random, case, dtype):
    inputs, options = draw(random, case, dtype)
    out = attention(**{name: library.put(*typed) for name, typed in inputs.items()}, **options)
    want, mass = reference(**{name: values for name, (values, _) in inputs.items()}, **options)
    assert library.dtype(out) == dtype
    assert_within(library.get(out), want, tolerance(dtype) * mass)


# PyTorch refuses a mask beside is_causal, and does not broadcast when it has nothing to do.
@pytest.mark.parametrize("name", sorted(CASES.keys() - {"causal_and_mask", "no_batch"}))
def test_the_reference_means_what_pytorch_means(random, name):
    torch = pytest.importorskip("torch")
    inputs, options = draw(random, CASES[name], "float64")
    arrays = {name: values for name, (values, _) in inputs.items()}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        tensors = {name: torch.tensor(values) for name, values in arrays.items()}
        want = torch.nn.functional.scaled_dot_product_attention(**tensors, **options)
    assert_within(reference(**arrays, **options)[0], want.numpy(), 1e-12)


def test_heads_that_are_views_of_one_projection(library, random):
    values = rounded(random.normal(size=(2, 33, 3, 2, 64)), "bfloat16")
    views = [lambda x, which=which: x[:, :, which].swapaxes(1, 2) for which in range(3)]
    out = attention(*(library.put(values, "bfloat16", view) for view in views), None, 0.0, True)
    want, mass = reference(*(view(values) for view in views), is_causal=True)
    assert_within(library.get(out), want, tolerance("bfloat16") * mass)


@pytest.mark.parametrize("mask", [None, "bool", "float32"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout_drops_weights_and_scales_the_rest(library, random, mask, is_causal):
    """With the identity for its values, attention returns its weights."""
    options = {"is_causal": is_causal} | ({"mask": (mask, (40, 32))} if mask else {})
    inputs, options = draw(random, ((2, 2, 40, 8), (2, 2, 32, 8), (32, 32), options), "float32")
    inputs["value"] = (np.eye(32), "float32")
    arrays = {name: library.put(*typed) for name, typed in inputs.items()}
    if isinstance(library, DLPack):
        with pytest.raises(TypeError, match="generator"):
            attention(**arrays, dropout_p=0.25)
        return
    got = library.get(attention(**arrays, **options, dropout_p=0.25))
    want, _ = reference(**{name: values for name, (values, _) in inputs.items()}, **options)
    assert_within(got, np.where(got == 0, 0, want / 0.75), 2 * tolerance("float32") * want)
    dropped = got[want > 0] == 0
    assert abs(dropped.mean() - 0.25) < 6 * np.sqrt(0.25 * 0.75 / dropped.size)
    assert not library.get(attention(**arrays, **options, dropout_p=1)).any()


def test_dropout_follows_pytorchs_seed(device):
    torch = pytest.importorskip("torch")
    x = torch.randn(2, 16, 8, device=device)
    results = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        results.append(attention(x, x, x, dropout_p=0.5))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"query": (8,)}, {}, "`query`"),
        ({"key": (4, 7, 9)}, {}, "`key` has 9 features"),
        ({"value": (4, 6, 8)}, {}, "`value` has 6 tokens"),
        ({"key": (2, 7, 8)}, {}, "do not broadcast"),
        ({"key": (3, 7, 8)}, {"enable_gqa": True}, "does not divide"),
        ({"attn_mask": (7, 5)}, {}, "`attn_mask`"),
        ({"attn_mask": (2, 4, 5, 7)}, {}, "`attn_mask`"),
        ({"value": (4, 7, 257)}, {}, "256"),
        ({}, {"dropout_p": 1.5}, "`dropout_p`"),
    ],
)
def test_what_does_not_fit_is_named(shapes, options, message):
    shapes = {"query": (4, 5, 8), "key": (4, 7, 8), "value": (4, 7, 8), **shapes}
    with pytest.raises(ValueError, match=message):
        attention(**{name: np.ones(shape, np.float32) for name, shape in shapes.items()}, **options)


@pytest.mark.parametrize(("name", "dtype"), [("query", "float64"), ("value", "float16"), ("attn_mask", "int8")])
def test_types_that_do_not_fit_are_named(name, dtype):
    dtypes = dict.fromkeys(["query", "key", "value"], "float32") | {name: dtype}
    with pytest.raises(TypeError, match=f"`{name}` holds {dtype}"):
        attention(**{name: np.ones((4, 4), dtype) for name, dtype in dtypes.items()})
