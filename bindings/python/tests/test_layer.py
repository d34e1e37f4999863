"""The operations between a transformer's products, and its loss, against PyTorch's own in float64."""

import pytest
from libraries import need_torch_on_gpu

torch = pytest.importorskip("torch")

from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402

from ferrogemm.torch import _loss, _steps, add_rms_norm, linear_cross_entropy, rms_norm, rotary, swiglu  # noqa: E402

F = torch.nn.functional
DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def stock_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 0.1)


def angles(like):
    table = torch.arange(5 * 16, device=like.device).reshape(1, 5, 16)
    return [own.bfloat16().to(like.dtype) for own in (table.cos(), table.sin())]


def stock_rotary(*inputs):
    cos, sin = angles(inputs[0])
    return [x * cos + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin for x in inputs]


def labels_for(hidden):
    labels = torch.arange(hidden.shape[:-1].numel(), device=hidden.device).reshape(hidden.shape[:-1])
    return torch.where(labels % 4 == 3, -100, labels * 5 % 19)


def loss_case(reduction):
    def stock(hidden, weight):
        labels = labels_for(hidden)
        losses = F.cross_entropy(F.linear(hidden, weight / 4).flatten(0, -2), labels.flatten(), reduction=reduction)
        return losses.view(labels.shape) if reduction == "none" else losses

    def ours(hidden, weight):
        return linear_cross_entropy(hidden, weight / 4, labels_for(hidden), reduction=reduction)

    return ours, stock, [(2, 9, 16), (19, 16)]


# Ours, PyTorch's, and the shapes of the inputs.
CASES = {
    "rms_norm": (lambda x, w: rms_norm(x, w, 0.1), stock_norm, [(2, 3, 24), (24,)]),
    "add_rms_norm": (
        lambda x, y, w: add_rms_norm(x, y, w, 0.1),
        lambda x, y, w: (stock_norm(x + y, w), x + y),
        [(2, 3, 24), (2, 3, 24), (24,)],
    ),
    "fork": (lambda x, w: add_rms_norm(x, None, w, 0.1), lambda x, w: (stock_norm(x, w), x), [(6, 24), (24,)]),
    "rotary": (lambda q, k: rotary(q, k, *angles(q)), stock_rotary, [(2, 3, 5, 16), (2, 1, 5, 16)]),
    "swiglu": (lambda x: swiglu(*x.chunk(2, -1)), lambda x: F.silu(x[..., :16]) * x[..., 16:], [(2, 3, 32)]),
    **{f"loss_{reduction}": loss_case(reduction) for reduction in ("mean", "sum", "none")},
}
each_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def launches(monkeypatch):
    """The names of the native functions that have run."""
    names, queue = [], _steps.queue
    monkeypatch.setattr(_steps, "queue", lambda run, *rest: (names.append(run.__name__), queue(run, *rest)))
    return names


def draw(name, device, dtype=torch.float32):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in CASES[name][2]]


def weighted(outputs):
    """A scalar that gives each element of each output a gradient of its own, none of them 1."""
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    factors = [(torch.arange(own.numel(), device=own.device) % 7 - 2.5).view(own.shape) for own in outputs]
    return outputs, sum((own * factor).sum() for own, factor in zip(outputs, factors, strict=True))


def both_passes(function, inputs):
    outputs, scalar = weighted(function(*inputs))
    return [*outputs, *torch.autograd.grad(scalar, [own for own in inputs if own.requires_grad])]


def exact(inputs):
    return [own.detach().double().requires_grad_(own.requires_grad) for own in inputs]


def assert_near(got, want, dtype):
    """Within two roundings to 16 bits, or 16 to float32, as a whole."""
    for own, wanted in zip(got, want, strict=True):
        assert own.shape == wanted.shape
        assert (own.double() - wanted).norm() <= max(torch.finfo(dtype).eps, 1e-6) * wanted.norm()


@each_case
@pytest.mark.parametrize("dtype", DTYPES)
def test_both_passes_are_right_and_repeat(device, launches, name, dtype):
    (ours, stock, _), inputs = CASES[name], draw(name, device, dtype)
    got = both_passes(ours, inputs)
    assert len(launches) == (1 if name in ("loss_mean", "loss_sum") else 2)
    assert got[0].dtype == (torch.float32 if name.startswith("loss") else dtype)
    assert_near(got, both_passes(stock, exact(inputs)), dtype)
    assert all(map(torch.equal, got, both_passes(ours, inputs)))


@pytest.mark.parametrize("name", ["add_rms_norm", "fork", "loss_mean", "loss_none"])
@pytest.mark.parametrize("frozen", [0, -1])
def test_an_input_may_be_frozen(device, name, frozen):
    (ours, stock, _), inputs = CASES[name], draw(name, device)
    inputs[frozen].requires_grad_(False)
    assert_near(both_passes(ours, inputs), both_passes(stock, exact(inputs)), torch.float32)


@pytest.mark.parametrize("name", ["add_rms_norm", "fork", "rotary"])
@pytest.mark.parametrize("used", [0, 1])
def test_an_output_may_go_unused(device, name, used):
    inputs = draw(name, device)
    runs = zip(CASES[name][:2], (inputs, exact(inputs)), strict=True)
    got, want = (torch.autograd.grad(run(*own)[used].sum(), own, materialize_grads=True) for run, own in runs)
    assert_near(got, want, torch.float32)


@each_case
def test_gradients_have_gradients(device, name):
    def second(function, inputs):
        first = torch.autograd.grad(weighted(function(*inputs))[1].square(), inputs, create_graph=True)
        return torch.autograd.grad(weighted(first)[1], inputs)

    (ours, stock, _), inputs = CASES[name], draw(name, device)
    assert_near(second(ours, inputs), second(stock, exact(inputs)), torch.float16)


@each_case
def test_pytorch_takes_what_is_not_ours(device, launches, name):
    (ours, stock, _), inputs = CASES[name], draw(name, device)
    want = both_passes(stock, exact(inputs))
    assert_near(both_passes(ours, exact(inputs)), want, torch.float32)
    doubled = [TwoTensor(own.detach(), own.detach().clone()).requires_grad_() for own in inputs]
    assert_near([own.b for own in both_passes(ours, doubled)], want, torch.float32)
    gradient = torch.func.grad(lambda *inputs: weighted(ours(*inputs))[1])(*inputs)
    assert_near([gradient], [want[-len(inputs)]], torch.float32)
    assert not launches


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_layer_compiles_whole_with_dynamic_shapes(device, launches, dtype):
    def layer(x, weight, head):
        with torch.autocast(device, dtype, enabled=dtype is not None):
            normed, total = add_rms_norm(x, x.sin(), weight)
            q, k = rotary(*(own.view(-1, 1, 5, 16) for own in (normed, total)), *angles(x))
            hidden = add_rms_norm(swiglu(q, k), None, weight)[0]
            losses = [linear_cross_entropy(hidden, head, labels_for(hidden), reduction=own) for own in ("mean", "none")]
        return 3 * losses[0], losses[1]

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in 2, 3:
        inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(batch, 5, 16), (16,), (19, 16)]]
        want, count = both_passes(layer, inputs), len(launches)
        assert_near(both_passes(compiled, inputs), want, dtype or torch.float32)
        assert sorted(launches[:count]) == sorted(launches[count:])
        launches.clear()


def test_the_operators_describe_their_results(device):
    (x, y, weight), (q, k), (hidden, head) = (draw(name, device) for name in ("add_rms_norm", "rotary", "loss_sum"))
    operators, hidden = torch.ops.ferrogemm, hidden[0].detach().requires_grad_()
    for operator, *arguments in [
        (operators.rms_norm, x, weight, 0.1),
        (operators.add_rms_norm, x, y, weight, 0.1),
        (operators.rotary, q, k, *angles(q), False),
        (operators.swiglu, x, y),
        (operators.linear_cross_entropy, hidden, head, labels_for(hidden), -100, "mean", True, False),
    ]:
        torch.library.opcheck(operator.default, tuple(arguments), test_utils=("test_schema", "test_faketensor"))


def test_mixed_types_are_promoted(device):
    x, residual, weight = draw("add_rms_norm", device)
    for terms in (x.bfloat16(), residual), (x.bfloat16(), residual.bfloat16()):
        normed, total = add_rms_norm(*terms, weight, 0.1)
        assert torch.equal(total, terms[0] + terms[1])
        assert (total.dtype, normed.dtype) == (terms[1].dtype, torch.float32)
        assert_near([normed], [stock_norm(total.double(), weight.double())], torch.float32)


def test_the_loss_adds_up_its_chunks_and_runs_backward_twice(device, monkeypatch):
    monkeypatch.setattr(_loss, "_chunk_rows", lambda tokens, width: 5)
    (ours, stock, _), inputs = CASES["loss_mean"], draw("loss_mean", device)
    loss, want = -2.5 * ours(*inputs), both_passes(stock, exact(inputs))[1:]
    for _ in range(2):
        assert_near(torch.autograd.grad(loss, inputs, retain_graph=True), want, torch.float32)


def test_a_scaled_loss_keeps_small_gradients_in_float16(device):
    """Over 32 tokens, a class with the chance 1e-6 has a gradient that float16 rounds to 0 unless it is scaled."""
    hidden = torch.ones(32, 8, device=device, dtype=torch.float16)
    weight = torch.tensor([0.0, -1.75], device=device).half()[:, None].repeat(1, 8).requires_grad_()
    loss = linear_cross_entropy(hidden, weight, torch.zeros(32, dtype=torch.int64, device=device))
    (gradient,) = torch.autograd.grad(65536 * loss, weight)
    assert_near([gradient[1]], [65536 * torch.full_like(gradient[1], -14.0).double().sigmoid()], torch.float16)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tokens", [0, 3])
def test_no_labels_give_nan_and_no_gradient(device, dtype, tokens):
    inputs = [torch.ones(rows, 8, device=device, dtype=dtype, requires_grad=True) for rows in (tokens, 4)]
    loss = linear_cross_entropy(*inputs, torch.full((tokens,), 2, device=device), ignore_index=2)
    assert loss.isnan()
    assert not any(own.any() for own in torch.autograd.grad(loss, inputs))


@pytest.mark.parametrize(("tokens", "width", "columns"), [(5, 8, 24), (260, 1032, 264), (3001, 1096, 4104)])
def test_products_with_swiglu_give_what_the_steps_give_apart(device, tokens, width, columns):
    if tokens > 260:
        need_torch_on_gpu()
    x, weights = (torch.randint(-2, 3, (rows, width), device=device).bfloat16() / 4 for rows in (tokens, 2 * columns))
    got, want = torch.full((2, tokens, 3 * columns), torch.nan, device=device).bfloat16()
    _steps.linear_gate(x, *weights.chunk(2), *got.chunk(3, 1))
    want[:, : 2 * columns] = x.double() @ weights.double().T
    _steps.gate(*want.chunk(3, 1))
    assert torch.equal(got, want)
    down, (gate, up, out) = weights[:columns].view(width, columns), got.chunk(3, 1)
    _steps.gate_backward(gate, up, (x.double() @ down.double()).bfloat16(), *want.chunk(3, 1))
    _steps.gate_linear_backward(x, down, gate, up, gate, up, out.zero_())
    assert torch.equal(got, want)


def test_bad_arguments_are_refused(device):
    x, labels = torch.ones(2, 8, device=device), torch.zeros(2, dtype=torch.int64, device=device)
    for error, word, call in [
        (ValueError, "`weight`", lambda: rms_norm(x, x[0, :4])),
        (ValueError, "`epsilon`", lambda: rms_norm(x, x[0], -1.0)),
        (ValueError, "`q`", lambda: rotary(x, x, x, x)),
        (ValueError, "`cos`", lambda: rotary(x[None, None], x[None, None], x[:, :4], x[:, :4])),
        (ValueError, "`reduction`", lambda: linear_cross_entropy(x, x, labels, reduction="max")),
        (ValueError, "`weight`", lambda: linear_cross_entropy(x, x.T, labels)),
        (ValueError, "`labels`", lambda: linear_cross_entropy(x, x, labels[:1])),
        (TypeError, "`labels`", lambda: linear_cross_entropy(x, x, labels.float())),
        (TypeError, "same type", lambda: linear_cross_entropy(x, x.half(), labels)),
        (RuntimeError, "skipped the index", lambda: linear_cross_entropy(x.cpu(), x.cpu(), labels.cpu() + 2**32)),
    ]:
        with pytest.raises(error, match=word):
            call()


@pytest.mark.parametrize("tokens", [8192, 17000])
def test_a_large_loss_holds_a_part_of_the_logits(device, tokens):
    need_torch_on_gpu()
    inputs = [(torch.randn(rows, 256, device=device) / 3).bfloat16().requires_grad_() for rows in (tokens, 20001)]
    labels = torch.randint(20001, (tokens,), device=device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    got = both_passes(lambda *inputs: linear_cross_entropy(*inputs, labels), inputs)
    assert torch.cuda.max_memory_allocated() - before < 0.6 * tokens * 20001 * 2
    want = both_passes(lambda *inputs: F.cross_entropy(F.linear(*inputs), labels), exact(inputs))
    assert_near(got, want, torch.bfloat16)


@pytest.mark.parametrize(("tokens", "classes"), [(6, 20003), (300, 128256), (1100, 3000)])
def test_the_loss_takes_many_rows_of_any_length(device, tokens, classes):
    if tokens > 6:
        need_torch_on_gpu()
    inputs = [torch.randn(rows, 2, device=device).requires_grad_() for rows in (tokens, classes)]
    labels = torch.randint(classes, (tokens,), device=device)
    labels[:3] = torch.tensor([classes - 1, -100, 0])
    got = both_passes(lambda *inputs: linear_cross_entropy(*inputs, labels), inputs)
    assert_near(
        got, both_passes(lambda *inputs: F.cross_entropy(F.linear(*inputs), labels), exact(inputs)), torch.float32
    )
