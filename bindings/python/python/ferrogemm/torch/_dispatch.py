"""The one rule for who runs a call on tensors.

We run it if the call means nothing but arithmetic on memory that we can read (`is_eager`), or if a tracer is recording
such a call for later (`is_recorded`). Every other call goes to PyTorch's own operators. Subclasses, modes and
transforms all have rules for those, and none for ours.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from .._libraries.torch import PLAIN_TYPES, SHORT_CUT

LIBRARY = torch.library.Library("ferrogemm", "DEF")

# What a tracer puts in the place of a plain tensor.
_TRACED_TYPES = (*PLAIN_TYPES, FakeTensor, FunctionalTensor)
_are_plain_at_once = SHORT_CUT.are_plain
# The innermost hooks for saved tensors, or None. PyTorch has had this since 2.8.
_top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether the tensors are plain, and nothing watches or transforms calls.

    Then a call skips the dispatcher, whose way to an operator written in Python costs more than the rest of the call.
    """
    return not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and _has_function_mode())
    ) and (_are_plain_at_once(tensors) or are_plain(tensors))


def are_plain(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether an address, sizes and strides say all that there is to say of each tensor's values."""
    try:
        for tensor in tensors:
            if tensor is not None and (
                type(tensor) not in PLAIN_TYPES
                or tensor.is_nested
                or (not tensor.data_ptr() and (tensor.numel() or tensor.is_meta))
            ):
                return False
    except RuntimeError:
        # It has no address: it is sparse, opaque, or a transform's wrapper.
        return False
    return True


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether a tracer is making a graph that will run this call on plain tensors."""
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _TRACED_TYPES or tensor.is_nested or tensor.layout != torch.strided
        ):
            return False
    if is_dynamo_compiling():
        return not _has_function_mode()
    proxy_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return is_compiling() or _is_tracing() or proxy_mode is not None


def _has_function_mode() -> bool:
    """`torch.set_default_device` is a mode too, but one that only tells factories where to allocate."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def needs_gradient(*tensors: Tensor | None) -> bool:
    if is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def has_saved_tensor_hooks(if_unknown: bool) -> bool:
    """Whether something, such as a checkpoint, sees the tensors that are saved for the backward pass."""
    return if_unknown if _top_hooks is None else _top_hooks(True) is not None


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any], tags: tuple[torch.Tag, ...] = ()) -> Any:
    """Registers an operator for CPU and CUDA tensors. `fake` describes its result without running it."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    for device in "CPU", "CUDA":
        LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"ferrogemm::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.ferrogemm, name).default


def register_gradients(operator: Any, tensors: int, with_gradients: Callable[..., Any]) -> None:
    """Gives `with_gradients` the calls in which one of the first `tensors` arguments needs a gradient."""

    def run(*arguments: Any) -> Any:
        if needs_gradient(*arguments[:tensors]):
            return with_gradients(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    LIBRARY.impl(operator, run, "Autograd")
