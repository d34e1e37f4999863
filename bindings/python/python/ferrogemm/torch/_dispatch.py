"""What the operators share: when a call may skip PyTorch's dispatcher, and autocast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

LIBRARY = torch.library.Library("ferrogemm", "DEF")

_PLAIN_TYPES = (Tensor, torch.nn.Parameter, type(None))
_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_AUTOCAST_KEYS = {"AutocastCPU": torch._C.DispatchKey.AutocastCPU, "AutocastCUDA": torch._C.DispatchKey.AutocastCUDA}


def is_eager(first: Tensor, second: Tensor | None, third: Tensor | None, fourth: Tensor | None) -> bool:
    """Whether these tensors have memory, and nothing records or transforms calls.

    Then a call skips the dispatcher, whose way to an operator written in Python costs more than the rest of the call.
    """
    if forward_ad._current_level >= 0:
        _refuse_tangents(first, second, third, fourth)
    return (
        not is_compiling()
        and type(first) in _PLAIN_TYPES
        and type(second) in _PLAIN_TYPES
        and type(third) in _PLAIN_TYPES
        and type(fourth) in _PLAIN_TYPES
        and not (first.is_meta or _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing())
    )


def _refuse_tangents(*tensors: Tensor | None) -> None:
    """PyTorch would drop the tangents of forward-mode differentiation without a word."""
    if any(tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError("ferrogemm has no forward-mode derivatives")


def needs_gradient(first: Tensor, second: Tensor, third: Tensor | None, fourth: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        first.requires_grad
        or second.requires_grad
        or (third is not None and third.requires_grad)
        or (fourth is not None and fourth.requires_grad)
    )


def autocast(argument: Any) -> Any:
    """A float tensor in the type that autocast gives to products on its device. Anything else stays as it is."""
    if isinstance(argument, Tensor) and argument.dtype in _AUTOCAST_DTYPES:
        device = "cuda" if argument.is_cuda else "cpu"
        if torch.is_autocast_enabled(device):
            return argument.to(torch.get_autocast_dtype(device))
    return argument


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any], tags: tuple[torch.Tag, ...] = ()) -> Any:
    """Registers an operator for CPU and CUDA tensors. `fake` describes its result without running it."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    for device in "CPU", "CUDA":
        LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"ferrogemm::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.ferrogemm, name).default


def register_autocast(operator: Any, cast: Callable[..., tuple[Any, ...]]) -> None:
    """Under autocast, passes the arguments through `cast`. PyTorch's own helper would fix one type for good."""

    def run(*arguments: Any) -> Any:
        arguments = cast(*arguments)
        cpu, cuda = map(torch._C.DispatchKeySet, _AUTOCAST_KEYS.values())
        with torch._C._ExcludeDispatchKeyGuard(cpu | cuda):
            return operator(*arguments)

    for key in _AUTOCAST_KEYS:
        LIBRARY.impl(operator, run, key)
