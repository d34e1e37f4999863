"""Attention's gradients, against PyTorch's own in float64."""

import numpy as np
import pytest
from test_attention import CASES, draw

from ferrogemm import attention, attention_varlen

torch = pytest.importorskip("torch")

from test_fused_torch import Watched  # noqa: E402

CLOSE = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}


def both_passes(run, tensors, dtype):
    """The results, and the gradients of a fixed sum of them."""
    leaves = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in (x.detach() for x in tensors)]
    results = run(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    weights = (torch.arange(x.numel(), device=x.device).reshape(x.shape).sin().to(x.dtype) for x in results)
    total = sum((x.where(x != -torch.inf, 0) * w).sum() for x, w in zip(results, weights, strict=True))
    return *results, *torch.autograd.grad(total, [x for x in leaves if x.requires_grad], materialize_grads=True)


def watched(run):
    def wrapped(*arguments):
        with Watched():
            return run(*arguments)

    return wrapped


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"causal_and_mask", "no_batch"}))
def test_pytorchs_options(device, random, name):
    inputs, options = draw(random, CASES[name], "float32")
    tensors = [torch.tensor(np.asarray(values), device=device) for values, _ in inputs.values()]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        stock = torch.nn.functional.scaled_dot_product_attention
        want = both_passes(lambda *x: stock(*x, **options), tensors, torch.float64)
    torch.testing.assert_close(both_passes(lambda *x: attention(*x, **options), tensors, torch.float32), want, **CLOSE)


def dense(q, k, v, bias, sinks, lengths):
    options = {"window": (3, 1), "softcap": 2.0, "enable_gqa": True, "return_lse": True}
    return attention(q.transpose(1, 2), k, v, bias, sinks=sinks, key_lengths=lengths, **options)


def packed(q, k, v, sinks, of_q, of_k):
    return attention_varlen(q, k, v, of_q, of_k, is_causal=True, sinks=sinks, return_lse=True)


def causal(q, k, v):
    return attention(q, k, v, is_causal=True)


OPTIONS = {
    dense: ([(2, 5, 4, 8), (2, 2, 9, 8), (2, 2, 9, 4), (4, 1, 9), (4,)], [[7, 2]]),
    packed: ([(9, 4, 8), (12, 2, 8), (12, 2, 8), (4,)], [[0, 3, 3, 6, 8], [0, 5, 7, 7, 11]]),
    causal: ([(2, 5, 8), (2, 7, 8), (7, 4)], []),
}


@pytest.mark.parametrize("run", OPTIONS, ids=lambda run: run.__name__)
@pytest.mark.parametrize("compiled", [False, True])
def test_our_own_options(device, run, compiled):
    shapes, counts = OPTIONS[run]
    tensors = [*(torch.randn(x, device=device) for x in shapes), *(torch.tensor(x, device=device) for x in counts)]
    torch.compiler.reset()
    ours = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager") if compiled else run
    got = both_passes(ours, tensors, torch.float32)
    torch.testing.assert_close(got, both_passes(watched(run), tensors, torch.float64), **CLOSE)
    torch.testing.assert_close(got, both_passes(ours, tensors, torch.float32), rtol=0, atol=0)


def test_pages_mean_the_same_to_pytorch_and_have_no_gradients(device):
    q, k, v = torch.randn(3, 2, 2, 3, 8, device=device)
    table, lengths = torch.tensor([[1, 0], [0, -1]], device=device), torch.tensor([5, 2], device=device)

    def run(q):
        return attention(q, k, v, is_causal=True, pages=table, key_lengths=lengths)

    torch.testing.assert_close(run(q), watched(run)(q), **CLOSE)
    with pytest.raises(RuntimeError, match="`pages`"):
        run(q.requires_grad_()).sum().backward()


def test_the_backward_pass_drops_what_the_forward_pass_did(device):
    q, k = torch.randn(2, 1, 2, 12, 8, device=device)
    eye = torch.eye(12, device=device).expand(1, 2, 12, 12)

    def ours(q, k, v):
        torch.manual_seed(3)
        return attention(q, k, v, dropout_p=0.3)

    # With the identity for its values, attention returns its weights.
    kept = ours(q, k, eye) != 0
    want = both_passes(lambda q, k, v: ((q @ k.mT / 8**0.5).softmax(-1) * kept / 0.7) @ v, (q, k, eye), torch.float64)
    assert 0 < kept.sum() < kept.numel()
    torch.testing.assert_close(both_passes(ours, (q, k, eye), torch.float32), want, **CLOSE)


def test_second_derivatives(device):
    def curvature(x):
        (first,) = torch.autograd.grad(attention(x, x, x, is_causal=True).sum(), x, create_graph=True)
        return first * first

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        x = [torch.randn(1, 2, 5, 4, device=device)]
        want = both_passes(watched(curvature), x, torch.float64)
    torch.testing.assert_close(both_passes(curvature, x, torch.float32), want, **CLOSE)
