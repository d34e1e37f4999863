"""Switching a model over to ferrogemm, and back."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .._api import Precision
from ._layers import Layer, Linear, Part
from ._transformers import NAME, unsupported_release

# The attribute in which a model keeps the `attn_implementation` that it had.
_STOCK_ATTENTION = "_attention_before_ferrogemm"
_REPLACED = "its `forward` was replaced"


@dataclass
class Report:
    """What `switch_model` did. Modules have the names of `named_modules`, in which the model's own is empty."""

    switched: dict[str, list[str]] = field(default_factory=dict)
    """For each kind of work, the modules that now do it with ferrogemm."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each module that might have been switched, why it was not."""

    def __str__(self) -> str:
        lines = [f"switched {role}: {len(names)}" for role, names in self.switched.items()]
        for reason in dict.fromkeys(self.skipped.values()):
            first, *others = (name or "the model" for name, own in self.skipped.items() if own == reason)
            lines.append(f"skipped {first}{f' and {len(others)} more' if others else ''}: {reason}")
        return "\n".join(lines) or "nothing to switch"

    def _add(self, name: str, role: str, reason: str | None = None) -> None:
        if reason is None:
            self.switched.setdefault(role, []).append(name)
        else:
            self.skipped[name] = "; ".join(filter(None, [self.skipped.get(name), f"{role}, as {reason}"]))


def switch_model(model: torch.nn.Module, *, keep_logits: bool = False) -> Report:
    """Makes all that ferrogemm can speed up in a model run on its kernels, in place.

    In `transformers`' Llama, Mistral, Qwen2, Qwen3 and Qwen3-MoE that is the linear layers, attention, RMSNorm, the
    rotary embedding, SwiGLU, the experts and the loss. In any other model it is the linear layers, and attention if
    `transformers` dispatches it. Only classes and `attn_implementation` change, so parameters, tied weights, hooks,
    optimizers and checkpoints stay as they are.

    Args:
        model: It may be wrapped, as by LoRA or FSDP2.
        keep_logits: In training mode with labels, the output has logits only if this is set. It costs their memory.

    Returns:
        What is now switched, and what was skipped and why. It prints as a summary.
    """
    switch_layers(model)
    report = Report()
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", torch.nn.Linear)
    for name, module in model.named_modules():
        if isinstance(module, Layer):
            report._add(name, "linear layers")
        elif isinstance(module, torch.nn.Linear | conv1d):
            report._add(name, "linear layers", _REPLACED if "forward" in vars(module) else _derived(module))
    # A model can be one of `transformers` only if that module is loaded.
    if modeling := sys.modules.get("transformers.modeling_utils"):
        by_config: dict[int, dict[str, Any]] = {}
        for name, module in model.named_modules():
            if isinstance(module, modeling.PreTrainedModel):
                by_config.setdefault(id(module.config), {})[name] = module
        for sharers in by_config.values():
            _switch_attention(sharers, report)
        if unsupported_release() is None:
            for name, module in model.named_modules():
                _switch_part(name, module, keep_logits, report)
    return report


def _derived(module: torch.nn.Module) -> str:
    return f"{type(module).__name__} is a subclass, which may compute something else"


def _switch_attention(sharers: dict[str, Any], report: Report) -> None:
    """Switches the attention of the models that share one config. The outermost comes first."""
    name, owner = next(iter(sharers.items()))
    reason = unsupported_release() or next(filter(None, map(_keeps_its_attention, sharers.values())), None)
    if reason is None and owner.config._attn_implementation != NAME:
        vars(owner)[_STOCK_ATTENTION] = owner.config._attn_implementation
        # The public setter would also set the sub-models, which must each be judged.
        owner.config._attn_implementation_internal = NAME
    report._add(name, "attention", reason)


def _keeps_its_attention(model: Any) -> str | None:
    """Why a model must keep its attention. We do what "sdpa" does, with soft-capping and sinks."""
    if getattr(model.config, "output_attentions", False):
        return "its config asks for the attention weights"
    # The class may derive from the one that has the code, as FSDP's does.
    kinds = (kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers.models."))
    kind: Any = next(kinds, type(model))
    if not kind._can_set_attn_implementation():
        return "it does not use transformers' AttentionInterface"
    # That check has read the code too.
    source = inspect.getsource(sys.modules[kind.__module__])
    if re.search(r'_attn_implementation (==|!=|in|not in) [^\n]*"sdpa"', source):
        return 'its code has a case of its own for "sdpa"'
    if not (model._supports_sdpa or re.search(r"\b(s_aux|softcap)=", source)):
        return 'it does not support "sdpa"'
    return None


def _switch_part(name: str, module: torch.nn.Module, keep_logits: bool, report: Report) -> None:
    from ._transformers.parts import CausalLM, part_for, switched_class

    stock: Any = next(filter(part_for, type(module).__mro__), None)
    part = None if stock is None else part_for(stock)
    if part is None:
        return
    ours, reason = switched_class(stock), None
    if part is CausalLM and keep_logits:
        module.__class__ = _without_switch(type(module))
        reason = "the logits are kept"
    elif isinstance(module, Part):
        pass
    elif "forward" in vars(module):
        reason = _REPLACED
    elif type(module).__name__ == f"FSDP{stock.__name__}":
        module.__class__ = _on_bases(type(module), lambda base: ours if base is stock else base)
    elif type(module) is stock:
        module.__class__ = ours
    else:
        reason = _derived(module)
    report._add(name, part.role, reason)


def switch_layers(model: torch.nn.Module, *, precision: Precision = "full") -> int:
    """Makes every `torch.nn.Linear` and `transformers` `Conv1D` of a model multiply with ferrogemm, in place.

    Only their class changes, so parameters, tied weights, hooks, optimizers and the state dict stay as they are.
    Subclasses, and layers whose `forward` was replaced, may compute something else and are left alone. A call that
    ferrogemm cannot serve runs as it did before the switch.

    Args:
        model: It may itself be such a layer.
        precision: "full", "split" or "tf32", for layers that hold float32.

    Returns:
        How many layers this call switched.
    """
    if precision not in ("full", "split", "tf32"):
        raise ValueError(f'`precision` is {precision!r}; for layers it must be "full", "split" or "tf32"')
    classes: dict[type, type[Layer]] = {torch.nn.Linear: Linear}
    # A model can have a Conv1D only if its module is loaded.
    if utilities := sys.modules.get("transformers.pytorch_utils"):
        from ._conv1d import Conv1D

        classes[utilities.Conv1D] = Conv1D
    layers = [
        layer
        for layer in _modules(model)
        if type(layer) in classes and not isinstance(layer, Layer) and "forward" not in vars(layer)
    ]
    for layer in layers:
        # `torch.fx` asks a layer for its `__module__`, and traces into any that is not PyTorch's.
        vars(layer).update(precision=precision, __module__=layer.__module__)
        layer.__class__ = classes[type(layer)]
    return len(layers)


def restore(model: torch.nn.Module) -> int:
    """Undoes `switch_model` and `switch_layers`, in place. All else that was done to the model, before or since, stays.

    Returns:
        How many modules this call restored.
    """
    layers = [
        layer
        for layer in _modules(model)
        if isinstance(layer, Layer) and (Layer in type(layer).__bases__ or "__module__" in vars(layer))
    ]
    for layer in layers:
        layer.__class__ = _without_switch(type(layer))
        for name in "precision", "__module__":
            vars(layer).pop(name, None)
    parts = [module for module in model.modules() if isinstance(module, Part)]
    for part in parts:
        part.__class__ = _without_switch(type(part))
    for module in model.modules():
        if _STOCK_ATTENTION in vars(module):
            config, before = vars(module)["config"], vars(module).pop(_STOCK_ATTENTION)
            if config._attn_implementation == NAME:
                config._attn_implementation_internal = before
    return len(layers) + len(parts)


def _without_switch(kind: type) -> Any:
    if not issubclass(kind, Layer | Part):
        return kind
    if Layer in kind.__bases__:
        return kind.__bases__[0]
    return vars(kind).get("stock") or _on_bases(kind, _without_switch)


def _on_bases(kind: Any, change: Callable[[type], type]) -> Any:
    """Parametrizations and FSDP derive a class of their own from a module's. This makes it again, on other bases."""
    members = dict(vars(kind))
    # `transformers` gives each subclass of a decoder layer a wrapper of the `forward` that it inherits.
    wrapped = getattr(members.get("forward"), "__wrapped__", None)
    if wrapped is not None and any(wrapped is getattr(base, "forward", None) for base in kind.__bases__):
        del members["forward"]
    return type(kind.__name__, tuple(map(change, kind.__bases__)), members)


def _modules(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` is a {type(model).__name__}; it must be a torch.nn.Module")
    modules: Iterator[torch.nn.Module] = model.modules()
    return modules
