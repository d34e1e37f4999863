"""Layers that multiply with ferrogemm, and switching a model over to them."""

from __future__ import annotations

import sys

import torch
from torch import Tensor

from .._api import Precision
from ._matmul import matmul


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, precision: Precision = "full") -> Tensor:
    """`torch.nn.functional.linear`: `input @ weight.T + bias`, with the `precision` of `ferrogemm.matmul`."""
    return matmul(input, weight.t(), bias, None, (1.0, 0.0, "identity", precision))


class Layer(torch.nn.Module):
    """What the switched layers share."""

    precision: Precision = "full"
    """The precision of its products while its weight holds float32."""

    def multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        precision = self.precision if self.precision == "full" or weight.dtype == torch.float32 else "full"
        return matmul(x, weight, bias, None, (1.0, 0.0, "identity", precision))


class Linear(torch.nn.Linear, Layer):
    """A `torch.nn.Linear` that multiplies with ferrogemm."""

    def forward(self, input: Tensor) -> Tensor:
        return self.multiply(input, self.weight.t(), self.bias)


def switch_layers(model: torch.nn.Module, *, precision: Precision = "full") -> int:
    """Makes every `torch.nn.Linear` and `transformers` `Conv1D` of a model multiply with ferrogemm, in place.

    Only their class changes, so parameters, tied weights, hooks, optimizers and the state dict stay as they are.
    Subclasses, and layers whose `forward` was replaced, may compute something else and are left alone.

    Args:
        model: It may itself be such a layer.
        precision: "full", "split" or "tf32", for layers that hold float32.

    Returns:
        How many layers this call switched.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` is a {type(model).__name__}; it must be a torch.nn.Module")
    if precision not in ("full", "split", "tf32"):
        raise ValueError(f'`precision` is {precision!r}; for layers it must be "full", "split" or "tf32"')
    classes: dict[type, type[Layer]] = {torch.nn.Linear: Linear}
    # A model can have a Conv1D only if its module is loaded.
    if utilities := sys.modules.get("transformers.pytorch_utils"):
        from ._conv1d import Conv1D

        classes[utilities.Conv1D] = Conv1D
    layers = [layer for layer in model.modules() if type(layer) in classes and "forward" not in vars(layer)]
    for layer in layers:
        layer.__class__ = classes[type(layer)]
        vars(layer)["precision"] = precision
    return len(layers)
