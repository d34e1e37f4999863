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
    result: Tensor
    if not is_eager(a, b, bias, None):
        result = _OPERATOR(a, b, bias, alpha, activation, precision)
        return result
    if torch._C._is_any_autocast_enabled():
        a, b, bias, alpha, activation, precision = _cast(a, b, bias, alpha, activation, precision)
    result = (_Eager.apply if needs_gradient(a, b, bias) else _run)(a, b, bias, alpha, activation, precision)
    return result


def _run(a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, activation: str, precision: str) -> Any:
    return multiply(TorchCall(a), a, b, bias, None, (alpha, 0.0, activation, precision))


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
    a, b, bias, *ctx.options = inputs
    activation = ctx.options[1]
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.save_for_backward(a, b, None if activation == "identity" else output if activation == "relu" else bias)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, saved = ctx.saved_tensors
    alpha, activation, precision = ctx.options
    if a.element_size() == 1:
        a, b, precision = a.to(grad.dtype), b.to(grad.dtype), "full"
        saved = None if saved is None else saved.to(grad.dtype)

    def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        # The forward pass chose the types, even if the backward pass is started under autocast.
        with torch._C._DisableAutocast():
            return _product(left, right, bias, alpha, "identity", precision)

    if activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, saved, 0)
    elif activation == "silu":
        grad = _silu_backward(grad, product(a, b, saved))
    elif activation != "identity":
        form = "tanh" if activation == "gelu_tanh" else "none"
        grad = torch.ops.aten.gelu_backward(grad, product(a, b, saved), approximate=form)

    wants_a, wants_b, wants_bias = ctx.needs_input_grad[:3]
    grad_a = grad_b = None
    grad_bias = grad.sum_to_size(ctx.bias_shape) if wants_bias else None
    left, right = a, b
    if b.ndim == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.ndim == 1:
        left, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    if right.ndim == 2 and left.ndim > 2:
        # As more rows, the batch is summed inside the product.
        left, grad = left.flatten(0, -2), grad.flatten(0, -2)
    grad = _aligned(grad)
    if wants_a:
        grad_a = product(grad, right.mT).sum_to_size(left.shape).reshape(a.shape)
    if wants_b:
        # A gradient that is laid out as its weight is accumulated with no copy.
        transposed = right.stride(-2) == 1 and right.stride(-1) != 1
        grad_b = product(grad.mT, left).mT if transposed else product(left.mT, grad)
        grad_b = grad_b.sum_to_size(right.shape)
        grad_b = grad_b.squeeze(-1) if b.ndim == 1 else grad_b
    return grad_a, grad_b, grad_bias, None, None, None


def _silu_backward(grad: Tensor, x: Tensor) -> Any:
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
    if (fine == 1 and coarse != 0 and coarse * width % 16 == 0) or grad.numel() < _LEAST_TO_ALIGN:
        return grad
    columns = grad.shape[-1]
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
