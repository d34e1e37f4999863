"""The operator: gradients, autocast, tracing and compiling. Without a GPU, host tensors go through the emulator."""

import pytest
from libraries import need_tensor_cores_for

torch = pytest.importorskip("torch")

import ferrogemm.torch  # noqa: E402
from ferrogemm import attention, matmul  # noqa: E402

F = torch.nn.functional

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


def through_operator(a, b, *, bias=None, alpha=1.0, activation="identity"):
    return torch.ops.ferrogemm.matmul(a, b, bias, alpha, activation, "full")


both_ways = pytest.mark.parametrize("multiply", [matmul, through_operator])


def leaves(device, *shapes, dtype=torch.float64):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(out, inputs, order=1):
    """The result, and the gradients of its sum of squares, and then of theirs."""
    results = found = [out]
    for more in reversed(range(order)):
        found = torch.autograd.grad(sum(x.square().sum() for x in found), inputs, create_graph=bool(more))
        results = [*results, *found]
    return results


@both_ways
@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 7), (7, 3), (3,)),
        ((2, 5, 7), (7, 3), (5, 1)),
        ((5, 7), (2, 7, 3), ()),
        ((2, 1, 5, 7), (3, 7, 4), (3, 1, 4)),
        ((7,), (7, 3), (3,)),
        ((2, 1, 5, 7), (7, 3), (3,)),
        ((7,), (2, 7, 3), (3,)),
        ((2, 5, 7), (7,), (5,)),
        ((7,), (7,), ()),
        ((2, 0, 7), (7, 3), (3,)),
    ],
    ids=str,
)
def test_gradients_of_every_shape(device, multiply, shapes):
    a, b, bias = inputs = leaves(device, *shapes)
    got = with_gradients(multiply(a, b, bias=bias, alpha=0.5), inputs)
    torch.testing.assert_close(got, with_gradients(a @ b / 2 + bias, inputs))


@both_ways
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_of_activations(device, multiply, name, order):
    a, b, bias = inputs = leaves(device, (5, 7), (7, 3), (3,))
    got = with_gradients(multiply(a, b, bias=bias, alpha=0.5, activation=name), inputs, order)
    torch.testing.assert_close(got, with_gradients(ACTIVATIONS[name](a @ b / 2 + bias), inputs, order))


@pytest.mark.parametrize("order", [1, 2])
def test_a_gradient_with_odd_rows_is_aligned(device, monkeypatch, order):
    monkeypatch.setattr(ferrogemm.torch._gradients, "_LEAST_TO_ALIGN", 0)
    x, weight = inputs = leaves(device, (2, 9, 8), (17, 8))
    got = with_gradients(ferrogemm.torch.linear(x, weight), inputs, order)
    torch.testing.assert_close(got, with_gradients(F.linear(x, weight), inputs, order))
    repeated = (torch.autograd.grad(linear(x, weight).sum(), inputs) for linear in (ferrogemm.torch.linear, F.linear))
    torch.testing.assert_close(*repeated)


@pytest.mark.parametrize("learning", ["x", "w", "b", "xw", "xwb"])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)], ids=str)
def test_a_layer_with_any_layout_and_any_part_frozen(device, learning, order):
    x, w, b = torch.randn(4, 4, 4, device=device).permute(order), *torch.randn(2, 4, 4, device=device)
    named = {"x": x, "w": w, "b": b[0]}
    inputs = [named[name].requires_grad_() for name in learning]
    grad = torch.randn_like(x)
    got, want = (torch.autograd.grad(f(*named.values()), inputs, grad) for f in (ferrogemm.torch.linear, F.linear))
    torch.testing.assert_close(got, want)


def test_a_gradient_is_laid_out_as_its_weight(device):
    x, weight = leaves(device, (5, 8), (8, 8))
    for b in weight, weight.T:
        assert torch.autograd.grad(matmul(x, b).sum(), weight)[0].is_contiguous()


@both_ways
def test_a_frozen_weight_does_not_keep_its_input(device, multiply):
    x, weight = leaves(device, (5, 8), (8, 3))
    hidden = x.clone()
    out = multiply(hidden, weight.detach())
    hidden.zero_()
    torch.testing.assert_close(with_gradients(out, [x]), with_gradients(x @ weight.detach(), [x]))


def test_a_product_that_finds_no_scratch_empties_pytorchs_pool(device, monkeypatch):
    real = ferrogemm._native.matmul

    def full(*_):
        raise MemoryError

    monkeypatch.setattr(ferrogemm._native, "matmul", full)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: monkeypatch.setattr(ferrogemm._native, "matmul", real))
    a = torch.randn(2, 4, 4, device=device)
    torch.testing.assert_close(matmul(a, a), a @ a)


def test_a_bias_learns_beside_eight_bit_operands(device):
    need_tensor_cores_for("int8")
    a, (bias,) = torch.randint(-2, 3, (4, 4), device=device).char(), leaves(device, (4,), dtype=torch.float32)
    got = with_gradients(matmul(a, a, bias=bias, activation="silu"), [bias])
    torch.testing.assert_close(got, with_gradients(F.silu(a.float() @ a.float() + bias), [bias]))


@both_ways
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_lowers_the_operands(device, multiply, dtype):
    a, b = inputs = leaves(device, (5, 8), (8, 3), dtype=torch.float32)
    with torch.autocast(device, dtype):
        got = multiply(a, b)
        assert multiply(a.double(), b.double()).dtype == torch.float64
    want = matmul(a.to(dtype), b.to(dtype))
    torch.testing.assert_close(with_gradients(got, inputs), with_gradients(want, inputs), rtol=0, atol=0)


def test_autocast_outranks_a_precision_and_spares_an_earlier_product(device):
    (a,) = leaves(device, (4, 4), dtype=torch.float32)
    earlier, want = matmul(a, a), with_gradients(a @ a, [a])
    with torch.autocast(device, torch.bfloat16):
        assert matmul(a, a, precision="tf32").dtype == torch.bfloat16
        torch.testing.assert_close(with_gradients(earlier, [a]), want)


def test_what_has_no_derivative_is_refused(device):
    (a,) = leaves(device, (4, 4), dtype=torch.float32)
    with pytest.raises(RuntimeError, match="`out` has no gradients"):
        matmul(a, a, out=torch.empty_like(a))
    with pytest.raises(RuntimeError, match="only first derivatives"):
        torch.autograd.grad(attention(a, a, a, dropout_p=0.5).sum(), a, create_graph=True)
    with torch.no_grad():
        assert not attention(a, a, a).requires_grad


def test_autograd_notices_an_overwritten_tensor(device):
    (a,) = leaves(device, (4, 4))
    saved = torch.ones_like(a)
    loss = (a * saved).sum()
    matmul(a.detach(), a.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_unusual_tensors(device):
    a = torch.randn(4, 4, device=device, dtype=torch.complex64).conj().imag
    assert a.is_neg()
    torch.testing.assert_close(matmul(a, a), a @ a)
    assert matmul(a.to("meta"), a[0].to("meta")).shape == (4,)
    with pytest.raises(ValueError, match="twice"):
        matmul(a, a, out=torch.empty(4, device=device).expand(4, 4))
    with torch.inference_mode():
        torch.testing.assert_close(matmul(a, a, out=torch.empty(4, 4, device=device)), a @ a)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers_see_the_operator(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b = torch.randn(2, 3, 4, 4, device=device)

    def square(x):
        return matmul(x, x)

    for traced in make_fx(square)(a), torch.jit.trace(square, a):
        assert "ferrogemm" in str(traced.graph)
        torch.testing.assert_close(traced(b), b @ b)


def test_the_operators_pass_pytorchs_own_checks(device):
    a, b, bias = leaves(device, (2, 5, 7), (7, 3), (3,), dtype=torch.float32)
    torch.library.opcheck(torch.ops.ferrogemm.matmul.default, (a, b, bias, 0.5, "gelu", "full"))
    x = a.detach()
    into = (x, b.detach(), None, torch.randn(2, 5, 3, device=device), 1.0, 2.0, "identity", "full")
    torch.library.opcheck(torch.ops.ferrogemm.matmul_into.default, into)
    torch.library.opcheck(torch.ops.ferrogemm.attention.default, (x, x, x[..., :4], None, 0.0, True, None, False))


def test_a_model_compiles_whole_with_dynamic_shapes(device, monkeypatch):
    monkeypatch.setattr(ferrogemm.torch._gradients, "_LEAST_TO_ALIGN", 0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 17, bias=False)).to(device)
    ferrogemm.torch.switch_layers(model)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows in 9, 11:
        inputs = [*leaves(device, (2, rows, 8), dtype=torch.float32), *model.parameters()]
        torch.testing.assert_close(*(with_gradients(run(inputs[0]), inputs) for run in (compiled, model)))


def test_functions_compile_whole_under_autocast(device):
    def work(x, out):
        matmul(x, x, out=out, beta=2.0)
        with torch.autocast(device, torch.bfloat16):
            return attention(matmul(x, x, activation="relu"), x, x, is_causal=True), out

    x = torch.randn(2, 8, 8, device=device)
    got = torch.compile(work, fullgraph=True, backend="aot_eager")(x, torch.ones_like(x))
    assert got[0].dtype == torch.bfloat16
    torch.testing.assert_close(got, work(x, torch.ones_like(x)), rtol=0, atol=0)
