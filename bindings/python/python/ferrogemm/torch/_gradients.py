"""The backward pass of a product."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._libraries.torch import SHORT_CUT, TorchCall
from .._matmul import Options
from ._dispatch import is_eager, is_recorded

# A gradient with this many elements is worth a copy that both of its products can read at full speed.
_LEAST_TO_ALIGN = 1 << 20
# The kernels for a side this short read any layout.
_THIN = 16

Matmul = Callable[[Tensor, Tensor, Tensor | None, None, Options], Tensor]


def save(
    ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, options: Options, output: Tensor, transposed: bool = False
) -> None:
    """Keeps only the tensors that the wanted gradients need, so that a frozen layer does not hold on to its input.

    If `transposed`, the product was that with the matrix `b.T`.
    """
    activation, wants = options[2], ctx.needs_input_grad
    left: Tensor | None = a
    right: Tensor | None = b
    extra = bias
    if activation == "identity" or activation == "relu":
        left, right = a if wants[1] else None, b if wants[0] else None
        extra = output if activation == "relu" else None
    # Reading sizes takes a good part of a small call's time, and those of a linear layer can be worked out later.
    layouts = None if transposed else (a.shape, b.shape, _is_transposed(b))
    ctx.facts = options, None if bias is None else bias.shape, layouts
    # These are the orders of PyTorch's `mm` and `addmm`. A checkpoint may run a layer one way and repeat it the other.
    ctx.to_save = (right, left, extra) if bias is None else (left, right, extra)


def _is_transposed(b: Tensor) -> bool:
    strides = b.stride()
    return len(strides) > 1 and strides[-2] == 1 and strides[-1] != 1


def gradients(ctx: Any, grad: Tensor, matmul: Matmul) -> list[Tensor | None]:
    """Those of `a`, `b` and the bias. They are made by `matmul` wherever they may need gradients of their own."""
    (a, b, extra), (options, bias_shape, layouts) = ctx.saved_tensors, ctx.facts
    if bias_shape is None:
        a, b = b, a
    if layouts is not None:
        return _gradients_of((a, b, extra), (options, bias_shape, *layouts), ctx.needs_input_grad, grad, matmul)
    (*rows, n), b = grad.shape, None if b is None else b.t()
    # Where neither is saved, only the bias gets a gradient.
    k = a.shape[-1] if a is not None else b.shape[0] if b is not None else 0
    facts = options, bias_shape, (*rows, k), (k, n), b is None or _is_transposed(b)
    of_a, of_b, of_bias = _gradients_of((a, b, extra), facts, ctx.needs_input_grad, grad, matmul)
    # As in the backward pass of a view, a subclass goes no further.
    with torch._C.DisableTorchFunctionSubclass():
        return [of_a, None if of_b is None else of_b.t(), of_bias]


def _gradients_of(
    saved: tuple[Any, Any, Any], facts: tuple[Any, ...], wants: tuple[bool, ...], grad: Tensor, matmul: Matmul
) -> list[Tensor | None]:
    a, b, extra = saved
    (alpha, _, activation, precision), bias_shape, a_shape, b_shape, b_is_transposed = facts
    wants_a, wants_b, wants_bias = wants[:3]
    is_real = not grad.is_complex()
    if not is_real:
        alpha, a, b = complex(alpha).conjugate(), a if a is None else a.conj(), b if b is None else b.conj()
        alpha = alpha if alpha.imag else alpha.real
    options = (alpha, 0.0, "identity", "full" if precision == "fast_accumulation" else precision)

    def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        # The forward pass chose the types, even if the backward pass is started under autocast. Only 8-bit operands,
        # and a bias beside them, differ from the gradient in a way that a product does not take.
        with torch._C._DisableAutocast():
            bias = bias if bias is None or bias.dtype == torch.float32 else bias.to(grad.dtype)
            return matmul(left.to(grad.dtype), right.to(grad.dtype), bias, None, options)

    if activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, extra, 0)
    elif activation != "identity":
        grad = _smooth_backward(activation, grad, product(a, b, extra))
    is_final = is_real and not torch.is_grad_enabled() and is_eager(grad, a, b)
    if is_real and (wants_a or wants_b) and (is_final or is_eager(grad) or is_recorded(grad)):
        grad = _aligned(grad, is_final)

    if is_final and len(b_shape) == 2 and (not wants_bias or bias_shape == b_shape[1:]):
        try:
            found = SHORT_CUT.gradients(
                grad, a if wants_b else None, b if wants_a else None, b_is_transposed, wants_bias, options
            )
        except MemoryError:
            found = None
        if found is not None:
            return found

    grad_a = grad_b = None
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
    if wants_a:
        grad_a = product(grad, b.reshape(right).mT).sum_to_size(left).reshape(a_shape)
    if wants_b:
        # A gradient that is laid out as its weight is accumulated with no copy.
        a = a.reshape(left)
        grad_b = product(grad.mT, a).mT if b_is_transposed else product(a.mT, grad)
        grad_b = grad_b.sum_to_size(right).reshape(b_shape)
    return [grad_a, grad_b, grad_bias]


def _smooth_backward(activation: str, grad: Tensor, x: Tensor) -> Any:
    if activation != "silu":
        return torch.ops.aten.gelu_backward(grad, x, approximate="tanh" if activation == "gelu_tanh" else "none")
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, x)
    # That operator has no derivative of its own.
    sigmoid = x.sigmoid()
    return grad * sigmoid * (1 + x * (1 - sigmoid))


def _aligned(grad: Tensor, is_final: bool) -> Tensor:
    """The gradient with rows or columns that start on 16 bytes. Otherwise each of its products would repack it."""
    strides, width = grad.stride(), grad.element_size()
    if len(strides) < 2:
        return grad
    coarse, fine = (strides[-1], 1) if strides[-2] == 1 else strides[-2:]
    if fine == 1 and coarse != 0 and coarse * width % 16 == 0:
        return grad
    size, columns = grad.numel(), grad.shape[-1]
    if size < _LEAST_TO_ALIGN or columns <= _THIN or size <= _THIN * columns:
        return grad
    padding = -columns % ((128 if columns >= 1024 else 16) // width)
    if not is_final:
        return torch.nn.functional.pad(grad, (0, padding))[..., :columns]
    copy = grad.new_empty((*grad.shape[:-1], columns + padding))[..., :columns]
    call = TorchCall(grad)
    _native.copy(call.stream, call.read("grad", grad), call.write("grad", copy, keep=False))
    call.finish()
    return copy
