"""The operations between a transformer's products, and its loss, in bfloat16, each beside its bound.

The bound of a norm, a rotary embedding or SwiGLU is the time in which the memory's nominal bandwidth moves each input
and output once. That of the loss is the time of its three products, in PyTorch or in ferrogemm, whichever is faster.
A product with SwiGLU inside it stands beside that product and SwiGLU's own kernel. The gradient of all
experts' weights stands beside `torch._grouped_mm`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import matmul
from ..torch import _norm, _rotary, _steps, _swiglu, linear_cross_entropy
from ._race import race
from ._report import Row, parser, report

# Calls take turns on so many bytes of different arrays, so that none finds its own in L2.
_CYCLE_BYTES = 500e6
_EPS = 1e-5


class Work(NamedTuple):
    """A step's arrays, which are its inputs and then its outputs, and the outputs that it should give."""

    step: Callable[..., None]
    inputs: list[Tensor]
    outputs: list[Tensor]
    reference: Callable[..., Sequence[Tensor]]


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _is_near(got: Sequence[Tensor], want: Sequence[Tensor], roundings: float = 1) -> bool:
    pairs = zip(got, want, strict=True)
    return all((own.float() - exact).norm() <= roundings * 2**-8 * exact.norm() for own, exact in pairs)


def _norm_of(x: Tensor, weight: Tensor) -> Tensor:
    return _norm._reference(x, weight, _EPS)


def _rms_norm(rows: int, width: int) -> Work:
    def step(x: Tensor, weight: Tensor, out: Tensor) -> None:
        _steps.norm(x, None, weight, _EPS, None, out)

    return Work(step, [_random(rows, width), _random(width)], [_random(rows, width)], lambda *x: [_norm_of(*x)])


def _add_rms_norm(rows: int, width: int) -> Work:
    def step(x: Tensor, residual: Tensor, weight: Tensor, total: Tensor, out: Tensor) -> None:
        _steps.norm(x, residual, weight, _EPS, total, out)

    x, residual, *outputs = _random(4, rows, width)
    return Work(step, [x, residual, _random(width)], outputs, lambda x, y, weight: [x + y, _norm_of(x + y, weight)])


def _rms_norm_backward(rows: int, width: int) -> Work:
    def step(x: Tensor, weight: Tensor, grad: Tensor, added: Tensor, grad_x: Tensor, grad_weight: Tensor) -> None:
        _steps.norm_backward(x, weight, _EPS, grad, added, grad_x, grad_weight, None)

    def reference(x: Tensor, weight: Tensor, grad: Tensor, added: Tensor) -> list[Tensor]:
        grad_x, grad_weight = torch.func.vjp(_norm_of, x, weight)[1](grad)
        return [grad_x + added, grad_weight]

    x, grad, added, grad_x = _random(4, rows, width)
    return Work(step, [x, _random(width), grad, added], [grad_x, _random(width)], reference)


def _rotate(tokens: int, heads: int, size: int) -> Work:
    """Queries, and a quarter as many keys, as slices of one projection of 2048 tokens in each sequence."""
    shape = tokens // 2048, 2048, heads * 3 // 2, size
    inputs, outputs = (_random(*shape).transpose(1, 2).split([heads, heads // 4, heads // 4], 1)[:2] for _ in "io")

    def reference(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
        return [_rotary._reference(x, cos, sin, False) for x in (q, k)]

    return Work(partial(_steps.turn, backward=False), [*inputs, *_random(2, 2048, size)], list(outputs), reference)


def _gate(rows: int, width: int) -> Work:
    inputs = list(_random(rows, 2 * width).chunk(2, 1))
    return Work(_steps.gate, inputs, [_random(rows, width)], lambda *inputs: [_swiglu._reference(*inputs)])


def _gate_backward(rows: int, width: int) -> Work:
    def reference(gate: Tensor, up: Tensor, grad: Tensor) -> list[Tensor]:
        out, pull_back = torch.func.vjp(_swiglu._reference, gate, up)[:2]
        return [*pull_back(grad), out]

    inputs, outputs = ([*_random(rows, 2 * width).chunk(2, 1), _random(rows, width)] for _ in "io")
    return Work(_steps.gate_backward, inputs, outputs, reference)


def _stream(name: str, make: Callable[..., Work], *sizes: int) -> Row:
    first = make(*sizes)
    size = sum(array.nbytes for array in first.inputs + first.outputs)
    cycle = [first] + [make(*sizes) for _ in range(int(_CYCLE_BYTES // size))]

    def run(call: int) -> None:
        work = cycle[call % len(cycle)]
        work.step(*work.inputs, *work.outputs)

    run(0)
    correct = _is_near(first.outputs, first.reference(*(array.float() for array in first.inputs)))
    device = torch.cuda.get_device_properties("cuda")
    # Memory moves its bus's width twice in each clock, whose rate is given in kHz.
    nominal = 2e3 * device.memory_clock_rate * device.memory_bus_width / 8
    return Row(name, race([run], cycle=len(cycle))[0], size / nominal, correct)


def _loss(name: str, tokens: int, width: int, classes: int) -> Row:
    hidden, weight = _random(tokens, width).requires_grad_(), (_random(classes, width) / width**0.5).requires_grad_()
    labels = torch.randint(classes, (tokens,), device="cuda")

    def ours(_: int) -> list[Tensor]:
        loss = linear_cross_entropy(hidden, weight, labels)
        return [loss, *torch.autograd.grad(loss, (hidden, weight))]

    loss = torch.nn.functional.cross_entropy((hidden @ weight.T).float(), labels)
    want = [own.float() for own in (loss, *torch.autograd.grad(loss, (hidden, weight)))]
    correct = _is_near(ours(0), want, roundings=2)
    x, w, logits = hidden.detach(), weight.detach(), _random(tokens, classes + -classes % 64)[:, :classes]
    grad_x, grad_w = torch.empty_like(x), torch.empty_like(w)

    def products(multiply: Any, _: int) -> None:
        for left, right, out in (x, w.T, logits), (logits, w, grad_x), (logits.T, x, grad_w):
            multiply(left, right, out=out)

    bounds = [partial(products, multiply) for multiply in (matmul, torch.mm)]
    for bound in bounds:
        bound(0)
    seconds, *bound_seconds = race([ours, *bounds])
    return Row(name, seconds, min(bound_seconds), correct)


def _fused(name: str, is_backward: bool, tokens: int, width: int, columns: int) -> Row:
    x, weights = _random(tokens, width), _random(2 * columns, width) / width**0.5
    (gate_weight, up_weight), down = weights.chunk(2), weights[:columns].view(width, columns)
    (gate, up), results = _random(tokens, 2 * columns).chunk(2, 1), _random(2, tokens, 3 * columns)

    def together(_: int) -> None:
        first, second, out = results[0].chunk(3, 1)
        if is_backward:
            _steps.gate_linear_backward(x, down, gate, up, first, second, out)
        else:
            _steps.linear_gate(x, gate_weight, up_weight, first, second, out)

    def apart(_: int) -> None:
        first, second, out = results[1].chunk(3, 1)
        if is_backward:
            _steps.gate_backward(gate, up, matmul(x, down, out=out), first, second, out)
        else:
            matmul(x, weights.T, out=results[1, :, : 2 * columns])
            _steps.gate(first, second, out)

    contenders = [together, apart]
    for contender in contenders:
        contender(0)
    correct = _is_near([results[0]], [results[1].float()])
    seconds, peer_seconds = race(contenders)
    return Row(name, seconds, peer_seconds, correct)


def _experts(name: str, experts: int, tokens: int, outputs: int, inputs: int) -> Row:
    """The groups are uneven, in the multiples of 8 that PyTorch asks for."""
    grad, x = _random(tokens, outputs), _random(tokens, inputs)
    ends = (torch.rand(experts, device="cuda") + 0.25).cumsum(0)
    ends = (ends / ends[-1] * (tokens // 8)).round().int() * 8
    sizes = ends.diff(prepend=ends.new_zeros(1))
    contenders = [lambda _: matmul(grad.T, x, groups=sizes), lambda _: torch._grouped_mm(grad.T, x, ends)]
    correct = _is_near([contenders[0](0)], [contenders[1](0).float()])
    seconds, peer_seconds = race(contenders)
    return Row(name, seconds, peer_seconds, correct)


def _cases() -> Iterator[tuple[str, Callable[[], Row]]]:
    """The sizes of Llama-3.2-1B with 8192 tokens, and of Llama-3-8B with 16384."""
    norms, gates = [(8192, 2048), (16384, 4096)], [(8192, 8192), (16384, 14336)]
    steps: list[tuple[str, Callable[..., Work], Sequence[tuple[int, ...]]]] = [
        ("rms_norm", _rms_norm, norms),
        ("add_rms_norm", _add_rms_norm, norms),
        ("add_rms_norm backward", _rms_norm_backward, norms),
        ("rotary", _rotate, [(8192, 32, 64), (16384, 32, 128)]),
        ("swiglu", _gate, gates),
        ("swiglu backward", _gate_backward, gates),
    ]
    for kind, make, shapes in steps:
        for sizes in shapes:
            name = f"{kind} {'x'.join(map(str, sizes))}"
            yield name, partial(_stream, name, make, *sizes)
    for kind, is_backward in ("linear_swiglu", False), ("swiglu_linear backward", True):
        for sizes in (8192, 2048, 8192), (8192, 4096, 14336):
            name = f"{kind} {'x'.join(map(str, sizes))}"
            yield name, partial(_fused, name, is_backward, *sizes)
    for sizes in (8192, 2048, 128256), (4096, 4096, 32000):
        name = f"linear_cross_entropy {'x'.join(map(str, sizes))}"
        yield name, partial(_loss, name, *sizes)
    for experts, *sides in (128, 65536, 1536, 2048), (8, 16384, 14336, 4096):
        name = f"gradient of {experts} experts {'x'.join(map(str, sides))}"
        yield name, partial(_experts, name, experts, *sides)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", default="", metavar="TEXT", help="only rows whose names contain this")
    options = arguments.parse_args()
    chosen = [measure for name, measure in _cases() if options.rows in name]
    if not chosen:
        arguments.error(f"--rows {options.rows} matches no row; they have names like {next(_cases())[0]}")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.manual_seed(0)
        rows = [measure() for measure in chosen]
    report(torch.cuda.get_device_name(), "the bound, the kernels apart or PyTorch", rows, options.json)


if __name__ == "__main__":
    main()
