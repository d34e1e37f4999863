"""A language model's last layer together with its loss.

A chunk's logits are gone by the backward pass. So the forward pass computes the gradients of a sum or a mean at once,
and the backward pass only scales them. Where each token's loss has a gradient of its own, it computes the logits again.
"""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor

from .. import _native
from .._libraries import as_int32
from . import _steps
from ._autocast import autocast
from ._dispatch import is_eager, needs_gradient
from ._operators import is_our_backward, is_ours, operator, pull_back

Reduction = Literal["mean", "sum", "none"]

_MOST_ROWS = 4096
# The weight's gradient is rounded after each chunk. With more chunks than this it is kept in float32.
_MOST_ROUNDINGS = 4
# Before the loss's own gradient is known, that of the logits is scaled to the top of float16's range.
_FLOAT16_SCALE = 2.0**14


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, labels: Tensor, *, ignore_index: int = -100, reduction: Reduction = "mean"
) -> Tensor:
    """`cross_entropy(linear(hidden, weight).float(), labels)`, which holds only a chunk of the logits at a time.

    `hidden` has the shape `[..., width]`, `weight` has `[classes, width]`, and `labels` has `[...]`. The result is in
    float32. Only the GPU reads the labels. One that is out of range makes the loss NaN, and the first call of ferrogemm
    after that loss has been computed raises `RuntimeError`.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"`reduction` is {reduction!r}; it must be 'mean', 'sum' or 'none'")
    if hidden.dim() == 0 or weight.dim() != 2 or weight.shape[1] != hidden.shape[-1]:
        shapes = f"`hidden` has the shape {tuple(hidden.shape)} and `weight` {tuple(weight.shape)}"
        raise ValueError(f"{shapes}; they need [..., width] and [classes, width]")
    if labels.shape != hidden.shape[:-1]:
        raise ValueError(f"`labels` has the shape {tuple(labels.shape)}; it needs {tuple(hidden.shape[:-1])}")
    if labels.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"`labels` holds {labels.dtype}; it must hold int64 or int32")
    hidden, weight = autocast(hidden).reshape(labels.numel(), weight.shape[1]), autocast(weight)
    if hidden.dtype != weight.dtype:
        raise TypeError(f"`hidden` holds {hidden.dtype} and `weight` {weight.dtype}; they need the same type")
    arguments = hidden, weight, labels.reshape(-1), ignore_index
    loss: Tensor
    if is_ours(hidden, weight, labels) and abs(ignore_index) < 2**31 - 1:
        is_reduced = reduction != "none"
        early = is_reduced and needs_gradient(hidden), is_reduced and needs_gradient(weight)
        loss = _loss(*arguments, reduction, *early)[0]
    else:
        loss = _reference(*arguments, reduction)
    return loss.view(labels.shape) if reduction == "none" else loss


def _reference(hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, reduction: str) -> Tensor:
    logits = torch.nn.functional.linear(hidden, weight).to(torch.promote_types(hidden.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits, labels.long(), ignore_index=ignore_index, reduction=reduction)


def _chunk_rows(tokens: int, width: int) -> int:
    """Each chunk reads and writes the weight's gradient, which takes some thousand rows to hide behind its product.

    So a chunk may always have half of the weight's size.
    """
    most = min(max(-(-tokens // 2), width // 2, 512), _MOST_ROWS)
    chunks = max(-(-tokens // most), 1)
    return max(min(-(-tokens // (256 * chunks)) * 256, tokens), 1)


def _new_gradients(hidden: Tensor, weight: Tensor, wants: tuple[bool, ...], is_early: bool) -> Any:
    """One that is not wanted is empty."""
    dtype = torch.float32 if is_early and hidden.dtype == torch.float16 else hidden.dtype
    is_long = hidden.shape[0] > _MOST_ROUNDINGS * _MOST_ROWS
    return (
        hidden.new_empty(hidden.shape if wants[0] else 0, dtype=dtype),
        weight.new_empty(weight.shape if wants[1] else 0, dtype=torch.float32 if is_long else dtype),
    )


def _compute(
    hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, grad_losses: Tensor | None, gradients: Any
) -> Tensor:
    """Each token's loss. With `grad_losses`, it also writes the gradients that are matrices."""
    tokens, classes = hidden.shape[0], weight.shape[0]
    chunk = hidden.new_empty(_chunk_rows(*hidden.shape), classes + -classes % 64)[:, :classes]
    losses = hidden.new_empty(tokens, dtype=torch.float32)
    grad_hidden, grad_weight = (gradient if gradient.dim() == 2 else None for gradient in gradients)
    inputs = {"hidden": hidden, "weight": weight, "labels": as_int32(labels), "grad_losses": grad_losses}
    outputs = {"chunk": chunk, "losses": losses, "grad_hidden": grad_hidden, "grad_weight": grad_weight}
    _steps.queue(_native.linear_cross_entropy, inputs, outputs, ignore_index)
    return losses


def _run(hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, reduction: str, *early: bool) -> Any:
    """The loss, the early gradients, and the factor that those still lack."""
    gradients = _new_gradients(hidden, weight, early, True)
    lacking = hidden.new_ones((), dtype=torch.float32)
    count = (labels != ignore_index).sum(dtype=torch.float32) if reduction == "mean" else lacking
    share = count.clamp_min(1).reciprocal_()
    if hidden.dtype == torch.float16:
        share, lacking = lacking * _FLOAT16_SCALE, share / _FLOAT16_SCALE
    losses = _compute(hidden, weight, labels, ignore_index, share if any(early) else None, gradients)
    return losses if reduction == "none" else losses.sum() / count, *gradients, lacking


def _fake(hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, reduction: str, *early: bool) -> Any:
    loss = hidden.new_empty(labels.shape if reduction == "none" else (), dtype=torch.float32)
    return loss, *_new_gradients(hidden, weight, early, True), loss.new_empty(())


def _run_backward(hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, grad: Tensor, *wants: bool) -> Any:
    gradients = _new_gradients(hidden, weight, wants, False)
    _compute(hidden, weight, labels, ignore_index, grad, gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.ignore_index, ctx.reduction = inputs[3:5]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    # Unlike saved tensors, these can be scaled in place and given away. A second backward pass computes them again.
    ctx.early = (inputs[5:], *output[1:])


def _gradients(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    (hidden, weight, labels), wants = ctx.saved_tensors, tuple(ctx.needs_input_grad[:2])
    (made, *gradients, lacking), ctx.early = ctx.early, (None, None)
    if grad is None:
        return (None,) * 7
    if not is_our_backward(hidden, weight, labels, grad):
        options = labels, ctx.ignore_index, ctx.reduction
        gradients = pull_back(lambda hidden, weight: _reference(hidden, weight, *options), (hidden, weight), grad)
    elif made == wants:
        factor = grad * lacking
        gradients = [_scaled(own, factor) if wanted else own for own, wanted in zip(gradients, wants, strict=True)]
    else:
        grad = grad / (labels != ctx.ignore_index).sum().clamp_min(1) if ctx.reduction == "mean" else grad
        gradients = _loss_backward(hidden, weight, labels, ctx.ignore_index, grad, *wants)
    results = [own.to(hidden.dtype) if wanted else None for own, wanted in zip(gradients, wants, strict=True)]
    return *results, None, None, None, None, None


def _scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    if not is_eager():
        return gradient.float() * factor
    _steps.rescale(factor, gradient)
    return gradient


_loss = operator(
    "linear_cross_entropy(Tensor hidden, Tensor weight, Tensor labels, int ignore_index, str reduction,"
    " bool early_hidden, bool early_weight) -> (Tensor, Tensor, Tensor, Tensor)",
    _run,
    _fake,
    _save,
    _gradients,
)
_loss_backward = operator(
    "linear_cross_entropy_backward(Tensor hidden, Tensor weight, Tensor labels, int ignore_index, Tensor grad,"
    " bool wants_hidden, bool wants_weight) -> (Tensor, Tensor)",
    _run_backward,
    lambda hidden, weight, labels, ignore_index, grad, *wants: _new_gradients(hidden, weight, wants, False),
)
