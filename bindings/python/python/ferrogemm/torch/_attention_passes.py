"""Attention's two passes, on tensors with the library's four axes, as operators and as eager functions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._attention import Inputs, Settings, queue, read
from .._libraries.torch import TorchCall
from . import _attention_fallback
from ._dispatch import are_plain, define, is_eager, is_recorded, needs_gradient, register_gradients

_ARRAYS = len(Inputs._fields)
# The inputs that have gradients come first: the query, key, value, mask and sinks.
_DIFFERENTIABLE = 5
Optionals = tuple[Tensor | None, ...]


def eager(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    """The result and the log-sum-exp, with gradients, for a call that `is_eager`."""
    results: tuple[Tensor, Tensor]
    results = _Attention.apply(*inputs, *settings) if needs_gradient(*inputs) else forward(inputs, settings)
    return results


def recorded(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    """The same for one that `is_recorded`."""
    results: tuple[Tensor, Tensor] = _FORWARD(*inputs, *settings)
    return results


def forward(inputs: Inputs, settings: Settings) -> tuple[Tensor, Tensor]:
    out, lse = _new_results(inputs)
    call = TorchCall(inputs.query)
    queue(call, read(call, inputs), settings, call.write("out", out, keep=False), call.write("lse", lse, keep=False))
    call.finish()
    return out, lse


def backward(inputs: Inputs, settings: Settings, results: Optionals, gradients: Optionals) -> None:
    """From the result, the log-sum-exp and their two gradients, fills those of the first five inputs.

    The log-sum-exp's gradient, the mask's and the sinks' may be None.
    """
    call, (out, lse, grad, grad_lse) = TorchCall(inputs.query), results
    # The fast kernels read rows, and the gradient of a sum or of a transpose has none.
    if grad is not None and (grad.stride(-1) != 1 or 0 in grad.stride()):
        grad = grad.contiguous()
    given = tuple(None if x is None else call.read("grad", x) for x in (out, lse, grad, grad_lse))
    wanted = tuple(None if x is None else call.write("grad", x, keep=False) for x in gradients)
    _native.attention_backward(call.stream, read(call, inputs), settings, given, wanted)
    call.finish()


def _new_results(inputs: Inputs) -> tuple[Tensor, Tensor]:
    query = inputs.query
    return _laid_out_as(query, inputs.value.shape[-1]), query.new_empty(query.shape[:3], dtype=torch.float32)


def _laid_out_as(x: Tensor, size: int) -> Tensor:
    """A new tensor with `size` features. Where `x` is a view of a projection, it is one too, which spares a copy."""
    batch, heads, tokens, _ = x.shape
    if 0 < x.stride(1) < x.stride(2):
        return x.new_empty_strided((batch, heads, tokens, size), (tokens * heads * size, size, heads * size, 1))
    return x.new_empty((batch, heads, tokens, size))


def _unpack(arguments: tuple[Any, ...]) -> tuple[Inputs, Settings]:
    return Inputs(*arguments[:_ARRAYS]), Settings(*arguments[_ARRAYS : _ARRAYS + len(Settings._fields)])


def _run_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    # A subclass that only overrides functions gets this far if a graph is run on it.
    if not are_plain(arguments[:_ARRAYS]):
        raise TypeError("the operator takes plain tensors only; call ferrogemm.attention, which takes any")
    return forward(*_unpack(arguments))


def _new_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    inputs, wanted = _unpack(arguments)[0], arguments[-2:]
    others = (
        x.new_empty(x.shape) if on else inputs.query.new_empty(0) for x, on in zip(inputs[3:5], wanted, strict=True)
    )
    return *(_laid_out_as(x, x.shape[-1]) for x in inputs[:3]), *others


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    gradients, wanted = _new_gradients(*arguments), (True, True, True, *arguments[-2:])
    targets = tuple(gradient if on else None for gradient, on in zip(gradients, wanted, strict=True))
    backward(*_unpack(arguments), arguments[-6:-2], targets)
    return gradients


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        inputs, ctx.settings = _unpack(arguments)
        results = forward(inputs, ctx.settings) if is_eager(*inputs) else _FORWARD(*arguments)
        ctx.save_for_backward(*inputs, *results)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Optionals:
        *tensors, out, lse = ctx.saved_tensors
        inputs, wanted, (grad, grad_lse) = Inputs(*tensors), ctx.needs_input_grad[:_DIFFERENTIABLE], grads
        if inputs.pages is not None:
            raise RuntimeError("attention has no gradients through `pages`; call it under torch.no_grad()")
        results = out, lse, torch.zeros_like(out) if grad is None else grad, grad_lse
        is_direct = is_eager(*results)
        if torch.is_grad_enabled() or not (is_direct or is_recorded(*results) or are_plain(results)):
            found = _with_pytorch(inputs, ctx.settings, results[2], grad_lse)
        else:
            found = (_run_backward if is_direct else _BACKWARD)(*inputs, *ctx.settings, *results, *wanted[3:])
        rest = (None,) * (len(ctx.needs_input_grad) - _DIFFERENTIABLE)
        return *(gradient if on else None for gradient, on in zip(found, wanted, strict=True)), *rest


def _with_pytorch(inputs: Inputs, settings: Settings, grad: Tensor, grad_lse: Tensor | None) -> Optionals:
    """Gradients that have gradients of their own, or that come from one which we cannot read."""
    if settings.dropout_p:
        raise RuntimeError("attention with dropout has only first derivatives, of plain tensors")
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One tensor may be several of the inputs, and each must get only its own share.
        own = {at: x.view_as(x) for at, x in enumerate(inputs) if x is not None and x.requires_grad}
        results = _attention_fallback.attend(Inputs(*(own.get(at, x) for at, x in enumerate(inputs))), settings)
    count = 2 if grad_lse is not None and results[1].requires_grad else 1
    grads: Any = (grad, grad_lse)[:count]
    found = torch.autograd.grad(results[:count], list(own.values()), grads, create_graph=keeps_graph, allow_unused=True)
    return tuple(map(dict(zip(own, found, strict=True)).get, range(_DIFFERENTIABLE)))


_SCHEMA = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor? sinks, Tensor? key_lengths, Tensor? pages,"
    " Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? seed, float? scale, SymInt? before, SymInt? after,"
    " float? softcap, float dropout_p"
)
# The results' strides follow the inputs', so a compiler must not change those.
_TAGS = (torch.Tag.needs_fixed_stride_order,)
_FORWARD = define(
    f"attention_forward({_SCHEMA}) -> (Tensor, Tensor)",
    _run_forward,
    lambda *arguments: _new_results(_unpack(arguments)[0]),
    _TAGS,
)
register_gradients(_FORWARD, _ARRAYS, _Attention.apply)
_BACKWARD = define(
    f"attention_backward({_SCHEMA}, Tensor result, Tensor lse, Tensor grad, Tensor? grad_lse, bool of_mask,"
    " bool of_sinks) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _new_gradients,
    _TAGS,
)
