"""The gradients of gates, residuals, groups and scales, and the same options under PyTorch's machinery."""

import pytest
from libraries import need_tensor_cores_for

from ferrogemm import matmul, quantize

torch = pytest.importorskip("torch")

SIZES = [3, 0, 4]
# Each has the shapes of `b` and of the other arrays. `a` is 9×6.
CASES = {
    "residual": ({"b": (6, 5), "bias": (5,), "residual": (9, 1)}, "silu"),
    "relu and residual": ({"b": (6, 5), "residual": (9, 5)}, "relu"),
    "gate": ({"b": (6, 5), "gate": (6, 5), "bias": (5,), "residual": (9, 5)}, "silu"),
    "groups": ({"b": (3, 6, 5)}, None),
    "experts": ({"b": (3, 6, 5), "gate": (3, 6, 5), "bias": (3, 1, 5), "residual": (9, 5)}, "gelu"),
}


class Watched(torch.overrides.TorchFunctionMode):
    """Any mode sends a call to PyTorch's own operators."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


def ours(activation, groups, a, b, **others):
    return matmul(a, b, alpha=0.5, activation=activation, groups=groups if b.dim() == 3 else None, **others)


def reference(activation, groups, a, b, gate=None, bias=None, residual=None):
    if b.dim() == 3:
        parts = []
        for g, rows in enumerate(torch.arange(sum(SIZES), device=a.device).split(SIZES)):
            others = [] if gate is None else [gate[g], bias[g], residual[rows]]
            parts.append(reference(activation, None, a[rows], b[g], *others))
        return torch.cat([*parts, a.new_zeros(len(a) - sum(SIZES), b.shape[-1])])
    act = getattr(torch.nn.functional, activation) if activation else lambda x: x
    sums = 0.5 * a @ b + (0 if bias is None else bias)
    return (act(sums) if gate is None else act(0.5 * a @ gate) * sums) + (0 if residual is None else residual)


def both_passes(run, case, device):
    torch.manual_seed(7)
    shapes, activation = CASES[case]
    arrays = {name: torch.randn(shape, dtype=torch.float64) for name, shape in {"a": (9, 6), **shapes}.items()}
    arrays["gate" if "gate" in arrays else "b"] = arrays["b"].mT.contiguous().mT * 2
    arrays = {name: array.to(device).requires_grad_() for name, array in arrays.items()}
    groups = torch.tensor(SIZES, device=device)
    result = run(activation, groups, **arrays)
    with torch.no_grad():
        inferred = run(activation, groups, **arrays)
    return result, inferred, *torch.autograd.grad(result, list(arrays.values()), torch.randn_like(result))


def test_compiling_does_not_depend_on_what_is_imported(device):
    """Dynamo fails if `sys.modules` grows while it reads that, as it may through its own imports."""
    a = torch.ones(4, 4, device=device)
    guards = torch._dynamo.explain(lambda a: matmul(a, a, residual=a))(a).out_guards
    assert guards
    assert not [guard.name for guard in guards if ".modules" in guard.name and "sys" in guard.name]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", ["eager", "compiled", "watched"])
def test_results_and_gradients(device, case, way):
    def watched(*arguments, **options):
        with Watched():
            return ours(*arguments, **options)

    torch.compiler.reset()
    run = {"eager": ours, "watched": watched}.get(way) or torch.compile(ours, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(both_passes(run, case, device), both_passes(reference, case, device))


def test_groups_have_second_derivatives(device):
    a, b = (torch.randn(x, dtype=torch.float64, device=device, requires_grad=True) for x in [(3, 2), (2, 2, 1)])
    groups = torch.tensor([1, 1], device=device)
    assert torch.autograd.gradgradcheck(lambda a, b: matmul(a, b, groups=groups), (a, b), fast_mode=True)


def test_autocast_casts_a_gate(device):
    a, b = torch.randn(2, 8, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        got = matmul(a, b, gate=b, residual=a)
    a, b = a.bfloat16(), b.bfloat16()
    torch.testing.assert_close(got, matmul(a, b, gate=b, residual=a), rtol=0, atol=0)


def test_scales_have_gradients(device):
    need_tensor_cores_for("int8")
    a, b = torch.randint(-9, 9, (2, 16, 16), device=device, dtype=torch.int8)
    scales = torch.randint(1, 4, (16, 1), device=device).float().requires_grad_()
    got, want = matmul(a, b, scale_a=scales), (a * scales) @ b.float()
    torch.testing.assert_close(*((x, torch.autograd.grad(x.sum(), scales)) for x in (got, want)), rtol=0, atol=0)


@pytest.mark.parametrize("block", [None, (1, None), (128, 128)], ids=str)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn], ids=str)
def test_quantize_gives_the_same_bits_every_way(device, dtype, block):
    x = torch.randn(3, 130, device=device)
    x[1], x[2, 129] = 0, 1 if block is None else torch.inf

    def run(x):
        values, scales = quantize(x, dtype, block=block)
        return values.float(), scales

    with Watched():
        watched = run(x)
    torch.compiler.reset()
    for other in watched, torch.compile(run, fullgraph=True, backend="aot_eager")(x):
        torch.testing.assert_close(other, run(x), rtol=0, atol=0, equal_nan=True)
