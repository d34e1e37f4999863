"""Makes operators of the steps between a transformer's products, and says which calls they serve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._dispatch import define, is_eager, is_recorded, needs_gradient

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_MOST_AXES = 8

Function = Callable[..., Any]


def is_ours(first: Tensor, *others: Tensor | None) -> bool:
    """Whether our kernels serve a call on these tensors, whose floats have the type of the first."""
    tensors = (first, *others)
    return first.dtype in _DTYPES and first.dim() <= _MOST_AXES and (is_eager(*tensors) or is_recorded(*tensors))


def is_our_backward(first: Tensor, *others: Tensor | None) -> bool:
    """The same in a backward pass, where our kernels' results have no gradients of their own."""
    return not torch.is_grad_enabled() and is_ours(first, *others)


def pull_back(reference: Function, inputs: Sequence[Tensor], grads: Any) -> Any:
    """The gradients of a function that is written in PyTorch's operators, for the calls that are not ours."""
    with torch._C._DisableAutocast():
        return torch.func.vjp(reference, *inputs)[1](grads)


def empty_like(tensor: Tensor) -> Tensor:
    """A contiguous one."""
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def with_gradients(run: Function, save: Function, gradients: Function) -> Function:
    """`run` under autograd, for a call that `is_eager`."""

    class Step(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = run(*arguments)
            save(ctx, arguments, output)
            return output

        backward = staticmethod(gradients)

    # `Function.apply` only adds some microseconds of preparation for `torch.func`, which `is_eager` rules out.
    return super(torch.autograd.Function, Step).apply  # type: ignore[attr-defined,no-any-return]


def operator(
    schema: str, run: Function, fake: Function, save: Function | None = None, gradients: Function | None = None
) -> Function:
    """Registers an operator, with `gradients` if it has any. The result calls it, for a call that `is_ours`."""
    recorded, tracked = define(schema, run, fake), run
    if save and gradients:
        torch.library.register_autograd(recorded, gradients, setup_context=save)
        tracked = with_gradients(run, save, gradients)

    def call(*arguments: Any) -> Any:
        if not is_eager():
            return recorded(*arguments)
        return (tracked if needs_gradient(*[x for x in arguments if isinstance(x, Tensor)]) else run)(*arguments)

    return call
