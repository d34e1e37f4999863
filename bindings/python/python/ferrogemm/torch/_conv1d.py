"""The linear layer of GPT-2. It has a module of its own, so that only models that have one import `transformers`."""

from __future__ import annotations

from torch import Tensor
from transformers import pytorch_utils

from ._layers import Layer


class Conv1D(pytorch_utils.Conv1D, Layer):
    """A `transformers` `Conv1D` that multiplies with ferrogemm."""

    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x, self.weight, self.bias)
