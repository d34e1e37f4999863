"""The product of tensors, as an operator with gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._libraries.torch import TORCH_DTYPES, TorchCall, dtype_name
from .._matmul import Options, multiply, product_dtype, product_shape
from ._dispatch import autocast, define, is_eager, needs_gradient, refuse_tangents, register_autocast

# A gradient with this many elements is worth a copy that both of its products can read at full speed.
_LEAST_TO_ALIGN = 1 << 20
# The kernels for a side this short read any layout.
_THIN = 16


def matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options) -> Tensor:
    """`ferrogemm.matmul` on tensors."""
    alpha, _, activation, precision = options
    refuse_tangents(a, b, bias, out)
    if out is None:
        return _product(a, b, bias, alpha, activation, precision)
    if needs_gradient(a, b, bias, out):
        raise RuntimeError("a product with `out` has no gradients; leave `out` out, or call it under torch.no_grad()")
    if is_eager(a, b, bias, out):
        _run_into(a, b, bias, out, *options)
    else:
        _OPERATOR_INTO(a, b, bias, out, *options)
    return out


def _product(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Tensor:
    inputs, run = (a, b, bias, alpha, activation, precision), _OPERATOR
    if is_eager(a, b, bias, None):
        run = _Eager.apply if needs_gradient(a, b, bias) else _run
        if torch._C._is_any_autocast_enabled():
            inputs = _cast(*inputs)
    result: Tensor = run(*inputs)
    return result


def _run(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Any:
    options = (alpha, 0.0, activation, precision)
    try:
        return multiply(TorchCall(a), a, b, bias, None, options)
    except MemoryError:
        # Scratch comes from the driver, and PyTorch's pool may be sitting on all that is free.
        torch.cuda.empty_cache()
    return multiply(TorchCall(a), a, b, bias, None, options)


def _run_into(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, *options: Any) -> None:
    multiply(TorchCall(a), a, b, bias, out, options)
    # Autograd must learn that what it may have saved has changed.
    torch.autograd.graph.increment_version(out)


def _fake(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Tensor:
    dtype = product_dtype(dtype_name("a", a), bias is not None, alpha, activation)
    return a.new_empty(product_shape(a.shape, b.shape), dtype=TORCH_DTYPES[dtype])


def _cast(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> tuple[Any, ...]:
    lowered = autocast(a)
    if lowered.dtype != a.dtype and precision in ("split", "tf32"):
        precision = "full"
    return lowered, autocast(b), autocast(bias), alpha, activation, precision


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Keeps only the tensors that the wanted gradients need, so that a frozen layer does not hold on to its input."""
    a, b, bias, *ctx.options = inputs
    activation, (wants_a, wants_b) = ctx.options[1], ctx.needs_input_grad[:2]
    ctx.shapes = a.shape, b.shape, None if bias is None else bias.shape
    ctx.b_is_transposed = b.ndim > 1 and b.stride(-2) == 1 and b.stride(-1) != 1
    if activation in ("identity", "relu"):
        ctx.save_for_backward(a if wants_b else None, b if wants_a else None, output if activation == "relu" else None)
    else:
        ctx.save_for_backward(a, b, bias)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    # 8-bit operands have a wider result, and the products here take one type.
    a, b, extra = (x if x is None or x.element_size() > 1 else x.to(grad.dtype) for x in ctx.saved_tensors)
    (alpha, activation, precision), (a_shape, b_shape, bias_shape) = ctx.options, ctx.shapes
    precision = "full" if precision == "fast_accumulation" else precision
    wants_a, wants_b, wants_bias = ctx.needs_input_grad[:3]

    def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        # The forward pass chose the types, even if the backward pass is started under autocast.
        with torch._C._DisableAutocast():
            return _product(left, right, bias, alpha, "identity", precision)

    if activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, extra, 0)
    elif activation != "identity":
        grad = _smooth_backward(activation, grad, product(a, b, extra if extra is None else extra.to(grad.dtype)))
    grad_bias = grad.sum_to_size(bias_shape) if wants_bias else None

    # Vectors become matrices. A batch that shares b becomes more rows, which one product sums.
    left, right = a_shape, b_shape
    if len(right) == 1:
        right, grad = (*right, 1), grad.unsqueeze(-1)
    if len(left) == 1:
        left, grad = (1, *left), grad.unsqueeze(-2)
    if len(right) == 2 and len(left) > 2:
        grad = grad.flatten(0, -2)
        left = (grad.shape[0], left[-1])

    grad_a = grad_b = None
    if wants_a or wants_b:
        grad = _aligned(grad)
    if wants_a:
        grad_a = product(grad, b.reshape(right).mT).sum_to_size(left).reshape(a_shape)
    if wants_b:
        # A gradient that is laid out as its weight is accumulated with no copy.
        a = a.reshape(left)
        grad_b = product(grad.mT, a).mT if ctx.b_is_transposed else product(a.mT, grad)
        grad_b = grad_b.sum_to_size(right).reshape(b_shape)
    return grad_a, grad_b, grad_bias, None, None, None


def _smooth_backward(activation: str, grad: Tensor, x: Tensor) -> Any:
    if activation != "silu":
        return torch.ops.aten.gelu_backward(grad, x, approximate="tanh" if activation == "gelu_tanh" else "none")
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, x)
    # That operator has no derivative of its own.
    sigmoid = x.sigmoid()
    return grad * sigmoid * (1 + x * (1 - sigmoid))


def _aligned(grad: Tensor) -> Tensor:
    """The gradient with rows or columns that start on 16 bytes. Otherwise each of its products would repack it."""
    width, (fine, coarse) = grad.element_size(), (grad.stride(-1), grad.stride(-2))
    if coarse == 1:
        fine, coarse = coarse, fine
    rows, columns = grad.shape[-2:]
    if fine == 1 and coarse != 0 and coarse * width % 16 == 0:
        return grad
    if grad.numel() < _LEAST_TO_ALIGN or rows <= _THIN or columns <= _THIN:
        return grad
    padding = -columns % ((128 if columns >= 1024 else 16) // width)
    if not is_eager(grad, None, None, None) or needs_gradient(grad):
        return torch.nn.functional.pad(grad, (0, padding))[..., :columns]
    copy = grad.new_empty((*grad.shape[:-1], columns + padding))[..., :columns]
    call = TorchCall(grad)
    _native.copy(call.stream, call.read("grad", grad), call.write("grad", copy, keep=False))
    call.finish()
    return copy


class _Eager(torch.autograd.Function):
    """The operator's gradients, without the dispatcher."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = _run(*inputs)
        _save(ctx, inputs, output)
        return output

    backward = staticmethod(_backward)  # type: ignore[assignment]


_OPERATOR = define(
    "matmul(Tensor a, Tensor b, Tensor? bias, float alpha, str activation, str precision) -> Tensor", _run, _fake
)
torch.library.register_autograd(_OPERATOR, _backward, setup_context=_save)
register_autocast(_OPERATOR, _cast)

_OPERATOR_INTO = define(
    "matmul_into(Tensor a, Tensor b, Tensor? bias, Tensor(a!) target, float alpha, float beta, str activation,"
    " str precision) -> ()",
    _run_into,
    lambda *_: None,
)
