"""Layers that multiply with ferrogemm where it can, and are PyTorch's own layers everywhere else."""

from __future__ import annotations

import os
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._api import Precision
from ._autocast import autocast, cast_dtype
from ._dispatch import LIBRARY, has_saved_tensor_hooks, is_eager, is_recorded
from ._matmul import eager_linear, eager_product, matmul, recorded_product

_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
_MOST_AXES = 8


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, precision: Precision = "full") -> Tensor:
    """`torch.nn.functional.linear`: `input @ weight.T + bias`, with the `precision` of `ferrogemm.matmul`."""
    options = (1.0, 0.0, "identity", precision)
    if is_eager(input, weight, bias):
        if not _is_any_autocast_enabled():
            return eager_linear(input, weight, bias, options)
        # Autocast keeps the cast of a weight, but not that of its transpose.
        weight = autocast(weight)
    elif not is_recorded(input, weight, bias):
        return functional.linear(input, weight, bias)
    return matmul(input, weight.t(), bias, None, options)


class Layer(torch.nn.Module):
    """What the switched layers share."""

    precision = "full"
    """The precision of its products while they are in float32."""


class Part:
    """What the other switched modules share. Each one's class has two bases: ours, and then the stock one."""

    stock: ClassVar[Any]
    role: ClassVar[str]
    """What a report calls it."""


class StandIn(ABCMeta):
    """Makes a switched class equal to the stock class that it stands in for, which is its first base.

    Quantizers, profilers and the like look a layer's class up in a table, and pass over a subclass without a word.
    It derives from `ABCMeta` only so that a subclass can have abstract bases too.
    """

    def _stock(cls) -> type:
        return cls.__bases__[0] if Layer in cls.__bases__ else cls

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls._stock() is other

    def __hash__(cls) -> int:
        return type.__hash__(cls._stock())

    # Those of `ABCMeta` remember their answers by equality.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class Linear(torch.nn.Linear, Layer, metaclass=StandIn):
    """A `torch.nn.Linear` that multiplies with ferrogemm."""

    def forward(self, input: Tensor) -> Tensor:
        # A parametrized weight is computed each time that it is read.
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            output = serve(self, input, weight, bias, transposed=True)
            if output is not None:
                return output
        return functional.linear(input, weight, bias)


def _has_our_device(device: torch.device) -> bool:
    """Host tensors would travel to the GPU and back in every layer, so they are ours only on request."""
    return device.type == "cuda" or (device.type == "cpu" and bool(os.environ.get("FERROGEMM_DEVICE")))


def serves_device(device: torch.device) -> bool:
    """Whether `is_served` would hold for plain tensors on the device."""
    return _has_our_device(device) and (is_eager() or _is_compiled_here())


def is_served(*tensors: Tensor) -> bool:
    """Whether a switched module's work on these tensors is ours, by the rule of `serve`, for kernels up to float32."""
    if not (is_eager(*tensors) or (_is_compiled_here() and is_recorded(*tensors))):
        return False
    device = tensors[0].device
    return _has_our_device(device) and all(x.dtype in _DTYPES[:3] and x.device == device for x in tensors)


def serve(layer: torch.nn.Module, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor | None:
    """A layer's output, or None if the stock layer's code must give it, or raise its own error."""
    eager = is_eager(x, weight, bias)
    # A graph that is traced or exported may be run where ferrogemm is not, so only `torch.compile` gets our operator.
    if not (eager or (_is_compiled_here() and is_recorded(x, weight, bias))):
        return None
    if x is None or not (x.is_cuda or _has_our_device(x.device)):
        return None
    # A wrapper may have kept this `forward` since before the layer was restored.
    if not isinstance(layer, Layer) or weight.dim() != 2:
        return None
    casting = _is_any_autocast_enabled()
    if casting:
        dtype = cast_dtype(x)
        agree = cast_dtype(weight) == dtype and (bias is None or cast_dtype(bias) == dtype)
    else:
        dtype = x.dtype
        agree = weight.dtype == dtype and (bias is None or bias.dtype == dtype)
    if not agree or dtype not in _DTYPES:
        return None
    precision = layer.precision if dtype == torch.float32 else "full"
    if not eager:
        return _LAYER(x, weight if transposed else weight.t(), bias, precision) if x.dim() <= _MOST_AXES else None

    # A checkpoint may repeat the call under other modes, so its hooks must see the tensors that PyTorch would save.
    shape = None
    if has_saved_tensor_hooks(if_unknown=False) and x.dim() != 2:
        if x.dim() < 2 or not x.is_contiguous():
            return None
        shape, x = x.shape[:-1], x.flatten(0, -2)
    if casting:
        x, weight, bias = autocast(x), autocast(weight), autocast(bias)
    try:
        output = (eager_linear if transposed else eager_product)(x, weight, bias, (1.0, 0.0, "identity", precision))
    except (ValueError, MemoryError):
        return None
    return output if shape is None else output.unflatten(0, shape)


def _lower(x: Tensor, weight: Tensor, bias: Tensor | None, precision: str) -> Tensor:
    """What a compiled layer becomes. Only now are modes inside the graph active, such as a selective checkpoint's."""
    if all(map(_is_the_compilers, _get_current_dispatch_mode_stack())):
        return recorded_product(x, weight.t(), bias, (1.0, 0.0, "identity", precision))
    return functional.linear(x, weight, bias)


def _is_the_compilers(mode: object) -> bool:
    """Its tracing modes have a key. It also turns a plain checkpoint into a selective one, with a policy of its own."""
    policy = getattr(mode, "policy_fn", None)
    return hasattr(mode, "_mode_key") or getattr(policy, "__module__", None) == "torch._higher_order_ops.wrap"


LIBRARY.define(
    "layer(Tensor x, Tensor weight, Tensor? bias, str precision) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,)
)
LIBRARY.impl("layer", _lower, "CompositeImplicitAutograd")
_LAYER: Callable[[Tensor, Tensor, Tensor | None, str], Tensor] = torch.ops.ferrogemm.layer.default


def _is_compiled_here() -> bool:
    # In some releases `is_exporting()` is true under `torch.compile` as well.
    return is_dynamo_compiling() and not getattr(torch.compiler, "_is_exporting_flag", False)
