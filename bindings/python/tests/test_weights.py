"""Products with `Weights`, on every kind of array."""

import copy
import doctest
import pickle

import numpy as np
import pytest
from libraries import assert_within, need_torch_on_gpu, rounded

import ferrogemm
from ferrogemm import Weights

N, K = 40, 96


def exact(random, *experts):
    """Weights that 4 bits hold, so that products with small integers are exact: each group spans 15 steps."""
    values = random.integers(-7, 9, (*experts, N, K)).astype(np.float64)
    values[..., ::32], values[..., 1::32] = -7, 8
    return values / 16


def small(random, *shape):
    return random.integers(-2, 3, shape).astype(np.float64)


def quantized(library, values):
    return Weights.quantize(library.put(values, "float16"), bits=4, group=32)


@pytest.mark.parametrize("rows", [(), (5,), (2, 19), (0,)])
def test_a_product(library, random, rows):
    x, w = small(random, *rows, K), exact(random)
    weights = quantized(library, w)
    assert np.array_equal(library.get(weights.dequantize()), w)
    assert np.array_equal(library.get(weights.T.dequantize("float32")), w.T)
    assert np.array_equal(library.get(ferrogemm.matmul(library.put(x, "float16"), weights.T)), x @ w.T)


def test_every_option(library, random):
    x, w, gate = small(random, 5, K), exact(random), exact(random)
    bias, residual, old = small(random, N), small(random, 5, N), small(random, 5, N)
    out, terms = library.put(old), {"bias": library.put(bias), "residual": library.put(residual, "float16")}
    a, b, g = library.put(x, "float16"), quantized(library, w).T, quantized(library, gate).T
    assert ferrogemm.matmul(a, b, out=out, alpha=0.5, beta=2, activation="relu", gate=g, **terms) is out
    assert np.array_equal(library.get(out), np.maximum(x @ gate.T / 2, 0) * (x @ w.T / 2 + 2 * old + bias) + residual)


def test_groups(library, random):
    x, w = small(random, 9, K), exact(random, 3)
    got = ferrogemm.matmul(library.put(x, "float16"), quantized(library, w).T, groups=library.put([2, 0, 5], "int32"))
    assert np.array_equal(library.get(got), np.concatenate([x[:2] @ w[0].T, x[2:7] @ w[2].T, np.zeros((2, N))]))


def test_the_output_may_be_an_input(library, random):
    x, w = small(random, 5, K), exact(random, 3).reshape(-1, K)[:K]
    a = library.put(x, "float16")
    ferrogemm.matmul(a, quantized(library, w).T, out=a, residual=a)
    assert np.array_equal(library.get(a), x @ w.T + x)


@pytest.mark.parametrize(("bits", "floating", "step"), [(4, 0, 2 / 15), (8, 0, 2 / 255), (4, 1, 1 / 3), (8, 1, 1 / 14)])
@pytest.mark.parametrize("group", [64, None])
def test_quantize_errs_by_half_a_step(random, bits, floating, step, group):
    w = rounded(random.uniform(-1, 1, (N, K)), "float32")
    weights = Weights.quantize(w.astype(np.float32), bits=bits, group=group, floating=floating)
    assert (weights.shape, weights.T.shape, weights.dtype) == ((N, K), (K, N), "float32")
    assert_within(weights.dequantize(), w, 0.51 * step)


def test_a_host_that_flushes_subnormals_changes_nothing(device, random):
    import torch

    x, w = (torch.tensor(v, dtype=torch.bfloat16, device=device) for v in (small(random, 5, K), exact(random)))
    wanted = x.float() @ w.float().T
    torch.set_flush_denormal(True)
    try:
        got = ferrogemm.matmul(x, Weights.quantize(w, group=32).T)
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(got, wanted.bfloat16())


def test_the_example_in_the_docstring():
    assert doctest.testmod(ferrogemm._weights) == (0, 4)


def test_what_is_refused(random):
    w, x = exact(random).astype(np.float16), np.ones((2, K), np.float16)
    weights = Weights.quantize(w)
    assert copy.deepcopy(weights) is weights
    assert "weights_" in ferrogemm.explain(x, weights.T)
    for error, message, attempt in [
        (ValueError, "`bits`", lambda: Weights.quantize(w, bits=3)),
        (ValueError, "`group`", lambda: Weights.quantize(w, group=-1)),
        (ValueError, "`group`", lambda: Weights.quantize(w, group=24)),
        (TypeError, "`w`", lambda: Weights.quantize(w.astype(np.int32))),
        (TypeError, "`dtype`", lambda: weights.dequantize(np.int8)),
        (TypeError, "saved", lambda: pickle.dumps(weights)),
        (ValueError, r"weights\.T", lambda: ferrogemm.matmul(x, weights)),
        (TypeError, "no array", lambda: ferrogemm.matmul(weights, x.T)),
        (TypeError, "`a` holds float32", lambda: ferrogemm.matmul(x.astype(np.float32), weights.T)),
        (ValueError, "inner sizes", lambda: ferrogemm.matmul(x[:, 1:], weights.T)),
        (TypeError, "`gate`", lambda: ferrogemm.matmul(x, weights.T, gate=w.T)),
        (TypeError, "no array", lambda: ferrogemm.matmul(x, w.T, gate=weights.T)),
        (ValueError, "scales", lambda: ferrogemm.matmul(x, weights.T, scale_b=np.ones(1, np.float32))),
        (ValueError, "`precision`", lambda: ferrogemm.matmul(x, weights.T, precision="tf32")),
    ]:
        with pytest.raises(error, match=message):
            attempt()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("experts", [(), (2,)])
def test_gradients_pass_to_all_but_the_weights(device, random, experts, compiled):
    import torch

    def tensor(values):
        return torch.tensor(values, dtype=torch.bfloat16, device=device)

    w, gate = tensor(exact(random, *experts)), tensor(exact(random, *experts))
    groups = torch.tensor([3, 2], dtype=torch.int32, device=device) if experts else None
    inputs = np.eye(5, K), small(random, N) / 16, small(random, 5, N) / 256
    inputs = [tensor(values).requires_grad_() for values in inputs]

    def layer(w, gate, x, bias, residual):
        return ferrogemm.matmul(x, w.mT, gate=gate.mT, bias=bias, residual=residual, activation="relu", groups=groups)

    weights = Weights.quantize(w, group=32), Weights.quantize(gate, group=32)
    ours = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    got, wanted, grad = ours(*weights, *inputs), layer(w, gate, *inputs), tensor(np.eye(5, N))
    for pair in zip(*((y, *torch.autograd.grad(y, inputs, grad)) for y in (got, wanted)), strict=True):
        assert torch.equal(*pair)
    with torch.no_grad():
        assert torch.equal(ours(*weights, *inputs), wanted)


def test_autocast(device, random):
    import torch

    x, w = small(random, 5, K), exact(random)
    with torch.autocast(device, torch.float16):
        got = ferrogemm.matmul(torch.tensor(x, device=device).float(), Weights.quantize(w.astype("f2"), group=32).T)
    assert got.dtype == torch.float16
    assert np.array_equal(got.cpu().numpy(), x @ w.T)


def test_a_graph_may_hold_the_first_use_on_its_stream(random):
    need_torch_on_gpu()
    import torch

    x, w = torch.zeros(5, K, dtype=torch.float16, device="cuda"), exact(random)
    weights, graph = Weights.quantize(w.astype(np.float16), group=32), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ferrogemm.matmul(x, weights.T)
    x.copy_(torch.tensor(values := small(random, 5, K)))
    graph.replay()
    assert np.array_equal(y.cpu().numpy(), values @ w.T)
