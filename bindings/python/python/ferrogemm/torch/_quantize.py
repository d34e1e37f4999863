"""`quantize` on tensors."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .._libraries.torch import TORCH_DTYPES
from .._quantize import convert, scales_shape
from ._composed import spread_scales
from ._dispatch import define, is_eager, is_recorded

_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "int8": 127.0}


def quantize(x: Tensor, dtype: str, sides: list[int]) -> tuple[Tensor, Tensor]:
    run = convert if is_eager(x) else _OPERATOR if is_recorded(x) else _with_pytorch
    return run(x.detach(), dtype, sides)


def _with_pytorch(x: Tensor, dtype: str, sides: list[int]) -> tuple[Tensor, Tensor]:
    shape, x = scales_shape(x.shape, sides), x.float()
    if not x.numel():
        return x.to(TORCH_DTYPES[dtype]), x.new_ones(shape)
    if sides:
        rows, columns = (side or size for side, size in zip(sides, x.shape[-2:], strict=True))
        padded = functional.pad(x.abs(), (0, -x.shape[-1] % columns, 0, -x.shape[-2] % rows))
        peak = padded.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows)).amax((-3, -1))
    else:
        peak = x.abs().amax().reshape(shape)
    # A division by a Python number would be a multiplication by its rounded reciprocal.
    scales = (peak / torch.full_like(peak, _LARGEST[dtype])).clamp(min=2.0**-126)
    scales = scales.where(peak != 0, 1).where(peak.isfinite(), torch.nan)
    values = (x / spread_scales(scales, x.shape)).nan_to_num(0.0).clamp(-_LARGEST[dtype], _LARGEST[dtype])
    return (values.round() if dtype == "int8" else values).to(TORCH_DTYPES[dtype]), scales


def _fake(x: Tensor, dtype: str, sides: list[int]) -> tuple[Tensor, Tensor]:
    values = x.new_empty(x.shape, dtype=TORCH_DTYPES[dtype])
    return values, x.new_empty(scales_shape(x.shape, sides), dtype=torch.float32)


_OPERATOR = define("quantize(Tensor x, str dtype, int[] sides) -> (Tensor, Tensor)", convert, _fake)
