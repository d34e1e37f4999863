"""Products in terms of PyTorch's own operators, for the calls that we cannot run."""

from __future__ import annotations

import torch
from torch import Tensor

from .._libraries.torch import TORCH_DTYPES, dtype_name
from .._matmul import Extras, Options, product_dtype, product_shape
from ._composed import compose

_PRECISIONS = ("full", "split", "tf32", "fast_accumulation")
# PyTorch multiplies no 8-bit types. These hold their sums as well as ours do.
_WIDER = {torch.int8: torch.float64, torch.float8_e4m3fn: torch.float32, torch.float8_e5m2: torch.float32}


def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None, options: Options, extras: Extras | None = None
) -> Tensor:
    alpha, beta, activation, precision = options
    if precision not in _PRECISIONS:
        raise ValueError(f"`precision` is {precision!r}; it must be one of {list(_PRECISIONS)}")
    dtype = TORCH_DTYPES[product_dtype(dtype_name("a", a), bias is not None, alpha, activation, extras)]
    if out is not None and not (out.dtype == dtype or (out.is_floating_point() and out.dtype not in _WIDER)):
        raise TypeError(f"`out` holds {out.dtype}, which cannot take a result of {dtype}")
    wider = _WIDER.get(a.dtype) if b.dtype in _WIDER else None
    if out is not None and out.dtype == torch.float32 and a.dtype == b.dtype and a.element_size() == 2:
        wider = torch.float32
    if extras and extras.groups is not None:
        product_shape(a.shape, b.shape, extras)

    def product(a: Tensor, b: Tensor, groups: Tensor | None) -> Tensor:
        nonlocal dtype
        if wider is None and out is None:
            result = _product(a, b, groups)
            dtype = result.dtype
        else:
            with torch._C._DisableAutocast():
                result = _product(a, b, groups) if wider is None else _product(a.to(wider), b.to(wider), groups)
        return result if alpha == 1 else result * alpha

    result = compose(product, a, b, bias, activation, extras or Extras(), None if out is None else (beta, out))
    if out is not None:
        return out.copy_(result)
    return result if result.dtype == dtype else result.to(dtype)


def _product(a: Tensor, b: Tensor, groups: Tensor | None) -> Tensor:
    if groups is None:
        return torch.matmul(a, b)
    if b.dim() == 2:
        return torch.stack([x.mT @ y for x, y in zip(_split(a.mT, groups), _split(b, groups), strict=True)])[:-1]
    *parts, rest = _split(a, groups)
    products = [part @ matrix for part, matrix in zip(parts, b.unbind(), strict=True)]
    return torch.cat([*products, (products[0] if products else a).new_zeros(len(rest), b.shape[-1])])


def _split(rows: Tensor, groups: Tensor) -> tuple[Tensor, ...]:
    """Each group's rows, and then those that are left. This waits for the sizes."""
    sizes = groups.tolist()
    if min(sizes, default=0) < 0 or sum(sizes) > len(rows):
        raise ValueError(f"`groups` holds {sizes}; none may be negative, nor their sum above {len(rows)}")
    parts: tuple[Tensor, ...] = rows.split([*sizes, len(rows) - sum(sizes)])
    return parts
