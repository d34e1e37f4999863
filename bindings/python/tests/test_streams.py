"""Order with the caller's streams, and CUDA graphs. All of it needs a GPU."""

import numpy as np
import pytest
from libraries import CuPy, Foreign, need_torch_on_gpu
from numpy.testing import assert_array_equal

import ferrogemm
from ferrogemm import attention, matmul


@pytest.fixture
def torch():
    need_torch_on_gpu()
    return pytest.importorskip("torch")


def integers(torch, *shape):
    return torch.randint(-2, 3, shape, device="cuda").half()


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign], ids=["torch", "dlpack"])
def test_a_call_follows_the_current_stream(torch, wrap):
    a, b = integers(torch, 256, 256), integers(torch, 256, 256)
    late, out = torch.zeros_like(a), torch.zeros_like(a)
    matmul(wrap(late), wrap(b), out=wrap(out))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(a)
        matmul(wrap(late), wrap(b), out=wrap(out))
        assert torch.equal(out, a @ b)


def test_a_call_neither_waits_nor_copies(torch):
    a = integers(torch, 512, 512)
    out = matmul(a.T, a[:, :256])
    torch.cuda.reset_peak_memory_stats()
    torch.cuda._sleep(500_000_000)
    matmul(a.T, a[:, :256], out=out)
    assert not torch.cuda.current_stream().query()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()


def test_a_result_of_no_library_lends_itself(torch):
    class Bare:
        __dlpack__ = staticmethod(lambda stream: a.__dlpack__(stream=stream))
        __dlpack_device__ = staticmethod(lambda: a.__dlpack_device__())

    a = integers(torch, 24, 24)
    assert torch.equal(torch.from_dlpack(matmul(Bare(), Bare())), a @ a)


def test_host_and_device_arrays_do_not_mix(torch):
    a = integers(torch, 4, 4)
    for b in a.cpu(), a.cpu().numpy():
        with pytest.raises(ValueError, match="one device"):
            matmul(a, b)


@pytest.mark.parametrize(("m", "n", "k"), [(256, 256, 256), (1023, 1023, 1023), (32, 32, 16384)])
def test_a_graph_replays_with_new_values(torch, m, n, k):
    """The second shape repacks its operands and the third is cut along k, so both need scratch memory."""
    a, b, heads = integers(torch, m, k), integers(torch, k, n), integers(torch, 2, 4, 100, 64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        product, attended = matmul(a, b), attention(heads, heads, heads, is_causal=True)
    for _ in range(2):
        a.copy_(integers(torch, m, k))
        heads.neg_()
        graph.replay()
        assert torch.equal(product, (a.float() @ b.float()).half())
        assert torch.equal(attended, attention(heads, heads, heads, is_causal=True))


def test_a_graph_holds_a_layer_and_its_gradients(torch):
    layer = pytest.importorskip("ferrogemm.torch").Linear(72, 40, device="cuda", dtype=torch.half)
    x = integers(torch, 50, 72).requires_grad_()
    graphed = torch.cuda.make_graphed_callables(ferrogemm.torch.linear, (x, layer.weight, layer.bias))
    y = integers(torch, 50, 72).requires_grad_()
    results = graphed(y, layer.weight, layer.bias), layer(y)
    got, want = ((out, *torch.autograd.grad(out.square().sum(), [y, *layer.parameters()])) for out in results)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_cupy_streams_come_and_go(random):
    library = CuPy()
    cupy, values = library.cupy, random.integers(-2, 3, (1024, 1024)).astype(np.float32)
    a = library.put(values)
    streams = (cupy.cuda.Stream(non_blocking=True) for _ in range(20))
    cupy.cuda.Device().synchronize()
    for stream in (*streams, cupy.cuda.Stream.ptds):
        with stream:
            late = cupy.zeros_like(a)
            for _ in range(20):
                matmul(a, a)
            late.data.copy_from_device_async(a.data, a.nbytes)
            assert_array_equal(matmul(late, a[0]).get(), values @ values[0])


def test_cupy_views_run_backwards_and_meet_tensors(torch, random):
    library, values = CuPy(), random.integers(-2, 3, (12, 12))
    a = library.put(values)
    assert_array_equal(library.get(matmul(a[::-1], a[:, ::-1])), values[::-1] @ values[:, ::-1])
    tensor = torch.from_dlpack(a)
    assert_array_equal(library.get(matmul(a, tensor)), values @ values)
    assert torch.equal(matmul(tensor, a), tensor @ tensor)


@pytest.mark.parametrize("bad", [-1, 19, 2**32])
def test_a_bad_label_fails_the_next_call_once(torch, bad):
    from ferrogemm.torch import linear_cross_entropy

    hidden, weight = integers(torch, 4, 16).bfloat16().requires_grad_(), integers(torch, 19, 16).bfloat16()
    loss = linear_cross_entropy(hidden, weight, torch.tensor([0, bad, -100, 18], device="cuda"))
    assert loss.isnan()
    with pytest.raises(RuntimeError, match=r"skipped the index .* below 19"):
        loss.backward()
    assert linear_cross_entropy(hidden, weight, torch.tensor([0, 1, -100, 18], device="cuda")).isfinite()


def test_a_bad_size_fails_the_next_call_once(torch):
    a = integers(torch, 16, 16).bfloat16()
    matmul(a, a[None], groups=torch.tensor([17], device="cuda"), out=torch.empty_like(a))
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="the size 17"):
        matmul(a, a)
    assert torch.equal(matmul(a, a), a @ a)
