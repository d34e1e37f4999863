"""A product with all its options, put together from bare products and PyTorch's element-wise operators.

Around PyTorch's products, that serves the calls that we cannot run. Around ours, it gives gradients where no one kernel
keeps what they need.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._matmul import Extras
from .._operand import Shape
from .._quantize import BLOCK_SIDE

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}

# From `a`, `b` and the groups, if any, to their product times alpha.
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def compose(
    product: Product,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: str,
    extras: Extras,
    old: tuple[float, Tensor] | None = None,
) -> Tensor:
    """The result, in a type that may be too wide. `old` is beta and what an output held."""
    gate, residual, groups, scale_a, scale_b, scale_gate = extras
    _check(a, b, activation, extras)
    rows = None if groups is None or len(b.shape) == 2 else _Rows(groups, a.shape[0])

    def by_row(term: Tensor) -> Tensor:
        return term if rows is None else rows.of(term)

    if scale_a is not None:
        a = a.float() * by_row(spread_scales(scale_a, a.shape))
    if scale_b is not None:
        b = b.float() * spread_scales(scale_b, b.shape)
    if scale_gate is not None:
        gate = gate.float() * spread_scales(scale_gate, gate.shape)

    result = product(a, b, groups)
    shape = result.shape
    if old is not None and old[1].shape != shape:
        raise ValueError(f"`out` has the shape {tuple(old[1].shape)}, and the product {tuple(shape)}")
    if old is not None and old[0]:
        result = result + old[0] * old[1]
    if bias is not None:
        result = result + by_row(bias)
    act = ACTIVATIONS[activation]
    result = act(result) if gate is None else act(product(a, gate, groups)) * result
    if residual is not None:
        result = result + by_row(residual)
    if result.shape != shape:
        raise ValueError(f"`bias` or `residual` does not broadcast to the product's shape, {tuple(shape)}")
    if rows is not None and not (bias is residual is old is None):
        result = result.where(rows.is_used, 0 if old is None else old[1])
    return result


def spread_scales(scales: Tensor, shape: Shape) -> Tensor:
    """Repeats each scale of a block, so that the scales broadcast to their operand."""
    for axis in range(-min(len(shape), scales.dim(), 2), 0):
        if scales.shape[axis] not in (1, shape[axis]):
            if scales.shape[axis] != (shape[axis] + BLOCK_SIDE - 1) // BLOCK_SIDE:
                raise ValueError(f"scales of the shape {tuple(scales.shape)} do not suit an operand of {tuple(shape)}")
            scales = scales.repeat_interleave(BLOCK_SIDE, axis).narrow(axis, 0, shape[axis])
    return scales


def _check(a: Tensor, b: Tensor, activation: str, extras: Extras) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"`activation` is {activation!r}; it must be one of {list(ACTIVATIONS)}")
    if extras.gate is not None and extras.gate.shape != b.shape:
        raise ValueError(f"`gate` has the shape {tuple(extras.gate.shape)}; it must have that of `b`, {tuple(b.shape)}")
    if extras.gate is None and extras.scale_gate is not None:
        raise ValueError("`scale_gate` is given without a gate; give both or neither")
    if a.element_size() > 1 and not (extras.scale_a is extras.scale_b is extras.scale_gate is None):
        raise ValueError(f"scales are for 8-bit operands, and these hold {a.dtype}; use `alpha`")


class _Rows:
    """Which group each row of a grouped product is in."""

    def __init__(self, groups: Tensor, count: int) -> None:
        self._groups, self._count = groups, count

    @property
    def is_used(self) -> Tensor:
        return (self._numbers() < self._groups.sum()).unsqueeze(1)

    def of(self, term: Tensor) -> Tensor:
        """From a term that broadcasts to `[groups, m, ·]`, each row's own."""
        if term.dim() < 3:
            return term
        if term.dim() > 3 or term.shape[0] not in (1, len(self._groups)) or term.shape[1] not in (1, self._count):
            raise ValueError(f"an array of the shape {tuple(term.shape)} does not broadcast to [groups, m, ·]")
        if term.shape[0] <= 1:
            return term.sum(0)
        rows = self._numbers()
        owners = torch.searchsorted(self._groups.cumsum(0), rows, right=True).clamp(max=term.shape[0] - 1)
        return term[owners, rows if term.shape[1] > 1 else 0]

    def _numbers(self) -> Tensor:
        return torch.arange(self._count, device=self._groups.device)
