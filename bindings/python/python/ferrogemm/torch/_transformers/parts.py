"""The modules of the Llama family with our kernels. Each is mixed into a subclass of the stock module's class.

A module works at one of three levels, call by call. If its children are `_bare`, it uses their weights, and fuses
across them. If not, as with LoRA or tensor parallelism, it calls them, and uses our kernels in between. If the tensors
are not ours to read, the stock code runs.
"""

from __future__ import annotations

import functools
import sys
import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.modules import module as modules
from transformers.activations import ACT2CLS
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.utils import is_tracing

from ..._api import matmul
from .._autocast import autocast, cast_dtype
from .._dispatch import is_eager, needs_gradient
from .._layers import Linear, Part, is_served
from .._loss import linear_cross_entropy
from .._norm import add_rms_norm, rms_norm
from .._rotary import rotary
from .._swiglu import swiglu
from . import NAME
from .attention import attention
from .blocks import GatedMLP, Projections
from .embedding import TiedEmbedding
from .experts import mixture
from .masks import FAMILIES, Unpadded

_SILU = (ACT2CLS["silu"], torch.nn.SiLU)


def _bare(module: Any, kind: type) -> bool:
    """Whether calling the module would run `kind.forward` and nothing else."""
    own = type(module)
    return (
        (own is kind or (issubclass(own, Part) and own.__bases__[0] is kind))
        and "forward" not in module.__dict__
        and not (
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or modules._global_forward_hooks
            or modules._global_forward_pre_hooks
            or modules._global_backward_hooks
            or modules._global_backward_pre_hooks
        )
    )


def _can_fuse(x: Tensor, *layers: Any) -> bool:
    """Whether the linear layers' weights may be used in their place, in an eager call on `x`."""
    if not (is_eager(x) and is_served(x) and x.numel() and all(_bare(layer, Linear) for layer in layers)):
        return False
    dtype = cast_dtype(x)
    parameters = [p for layer in layers for p in (layer.weight, layer.bias) if p is not None]
    return (
        is_eager(*parameters)
        and all(cast_dtype(p) == dtype and p.device == x.device for p in parameters)
        and (dtype != torch.float32 or all(layer.precision == "full" for layer in layers))
    )


def _plus(output: Tensor, residual: Tensor | None) -> Tensor:
    return output if residual is None else residual + output


def _fits(residual: Tensor | None, x: Tensor) -> bool:
    """Whether a product of `x` can add the residual. Under autocast that is wider than the product, and stays so."""
    return residual is not None and is_eager(residual) and residual.dtype == cast_dtype(x)


def _linear_plus(layer: Any, x: Tensor, residual: Tensor | None) -> Tensor:
    if _fits(residual, x) and _can_fuse(x, layer):
        return matmul(x, autocast(layer.weight).T, bias=layer.bias, residual=residual)
    return _plus(layer(x), residual)


class _Part(Part):
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Its class has the stock one's name, by which `pickle` would find that one.
        return _blank, (self.stock,), *object.__reduce_ex__(self, 2)[2:]


def _blank(stock: type) -> object:
    return object.__new__(switched_class(stock))


def _stock_forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    """A wrapper may have kept our `forward` since before the module was restored."""
    return (module.stock if isinstance(module, Part) else type(module)).forward(module, *args, **kwargs)


class Norm(_Part):
    role = "RMSNorm"

    def forward(self, hidden_states: Tensor) -> Any:
        if _can_norm(self, hidden_states):
            return rms_norm(hidden_states, self.weight, self.variance_epsilon)
        return _stock_forward(self, hidden_states)


def _can_norm(norm: Any, x: Tensor) -> bool:
    return isinstance(norm, Norm) and is_served(x, norm.weight)


def _fork(norm: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """The norm of `x`, and `x` to go round the block. The norm's backward kernel adds the two gradients."""
    if _bare(norm, Norm) and _can_norm(norm, x):
        return add_rms_norm(x, None, norm.weight, norm.variance_epsilon)
    return norm(x), x


class MLP(_Part):
    role = "gated MLP"

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        if not (isinstance(self, Part) and type(self.act_fn) in _SILU and _bare(self.act_fn, type(self.act_fn))):
            return _plus(_stock_forward(self, x), residual)
        layers = self.gate_proj, self.up_proj, self.down_proj
        if not (_can_fuse(x, *layers) and all(layer.bias is None for layer in layers)):
            gates, ups = self.gate_proj(x), self.up_proj(x)
            activation = swiglu(gates, ups) if is_served(gates, ups) else self.act_fn(gates) * ups
            return _linear_plus(self.down_proj, activation, residual)
        gate, up, down = (autocast(layer.weight) for layer in layers)
        if not torch.is_grad_enabled():
            return _linear_plus(self.down_proj, matmul(x, up.T, gate=gate.T, activation="silu"), residual)
        if _fits(residual, x):
            return GatedMLP.apply(autocast(x), residual, gate, up, down)
        return _plus(GatedMLP.apply(autocast(x), None, gate, up, down), residual)


class Attention(_Part):
    role = "projections and rotary embedding"

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: Any = None,
        attention_mask: Any = None,
        *args: Any,
        residual: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        if args or not (isinstance(self, Part) and self.config._attn_implementation == NAME):
            output, weights = _stock_forward(self, hidden_states, position_embeddings, attention_mask, *args, **kwargs)
            return _plus(output, residual), weights
        query, key, value = self._project(hidden_states, *position_embeddings)
        # The cache's name and its `update` changed in the same release.
        cache, older_cache = kwargs.pop("cache", None), kwargs.pop("past_key_values", None)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx, kwargs=kwargs)
        elif older_cache is not None:
            key, value = older_cache.update(key, value, self.layer_idx)
        dropout = self.attention_dropout if self.training else 0.0
        output, _ = attention(self, query, key, value, attention_mask, dropout=dropout, scaling=self.scaling, **kwargs)
        return _linear_plus(self.o_proj, output.flatten(-2), residual), None

    def _project(self, x: Tensor, cos: Tensor, sin: Tensor) -> Any:
        layers, has_norms = (self.q_proj, self.k_proj, self.v_proj), hasattr(self, "q_norm")
        can_rotate = is_served(cos, sin) and not (cos.requires_grad or sin.requires_grad)
        if x.dim() == 3 and _can_fuse(x, *layers) and len({layer.bias is None for layer in layers}) == 1:
            biases = [layer.bias for layer in layers if layer.bias is not None]
            parameters = map(autocast, [layer.weight for layer in layers] + biases)
            if can_rotate and not has_norms:
                return Projections.apply(autocast(x), self.head_dim, cos, sin, *parameters)
            query, key, value = Projections.apply(autocast(x), self.head_dim, None, None, *parameters)
        else:
            query, key, value = (layer(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for layer in layers)
        if has_norms:
            query = self.q_norm(query.transpose(1, 2)).transpose(1, 2)
            key = self.k_norm(key.transpose(1, 2)).transpose(1, 2)
        if can_rotate and is_served(query, key):
            return *rotary(query, key, cos, sin), value
        return *self.stock_module.apply_rotary_pos_emb(query, key, cos, sin), value


class DecoderLayer(_Part):
    role = "residuals"

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if args:
            return _stock_forward(self, hidden_states, *args, **kwargs)
        kwargs.setdefault("attention_mask", None)
        normed, stream = _fork(self.input_layernorm, hidden_states)
        if _bare(self.self_attn, Attention):
            stream, _ = self.self_attn(hidden_states=normed, residual=stream, **kwargs)
        else:
            stream = stream + self.self_attn(hidden_states=normed, **kwargs)[0]
        normed, stream = _fork(self.post_attention_layernorm, stream)
        return self.mlp(normed, stream) if _bare(self.mlp, MLP) else stream + self.mlp(normed)


class Experts(_Part):
    role = "experts"

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
        gate_up, down = getattr(self, "gate_up_proj", None), getattr(self, "down_proj", None)
        if (
            isinstance(self, Part)
            and type(self.act_fn) in _SILU
            and isinstance(gate_up, Tensor)
            and isinstance(down, Tensor)
            and is_served(hidden_states, gate_up, down)
            and cast_dtype(hidden_states) == cast_dtype(gate_up) == cast_dtype(down)
            # With expert parallelism a rank has only some of the experts, and a mark for the others' tokens.
            and down.shape[0] == self.config.num_experts
        ):
            return mixture(autocast(hidden_states), top_k_index, top_k_weights, gate_up, down).to(hidden_states.dtype)
        return _stock_forward(self, hidden_states, top_k_index, top_k_weights)


class Stack(_Part):
    role = "positions"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`transformers` looks for packed sequences even in positions that it made itself, and waits for the answer."""
        if len(args) <= 1 and self.config._attn_implementation == NAME and kwargs.get("attention_mask") is None:
            tokens, positions = args[0] if args else kwargs.get("input_ids"), kwargs.get("position_ids")
            tokens = kwargs.get("inputs_embeds") if tokens is None else tokens
            caches = self.config.use_cache if kwargs.get("use_cache") is None else kwargs["use_cache"]
            if positions is None and tokens is not None:
                kwargs["attention_mask"] = Unpadded(tuple(tokens.shape[:2]))
            elif caches and self.training and not self.gradient_checkpointing and "cu_seq_lens_q" not in kwargs:
                _warn_if_packed(positions)
        return _stock_forward(self, *args, **kwargs)


def _warn_if_packed(positions: Tensor | None) -> None:
    """With FlashAttention such a batch is packed, so whoever comes from there would not expect this."""
    if positions is not None and is_eager(positions) and not is_tracing(positions) and (positions.diff() != 1).any():
        message = 'as with "sdpa", packed sequences see each other when there is a cache; pass use_cache=False'
        warnings.warn(message, stacklevel=1)


class CausalLM(_Part):
    role = "loss"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not (isinstance(self, Part) and self.training and kwargs.get("labels") is not None):
            return _stock_forward(self, *args, **kwargs)
        return_dict = kwargs.pop("return_dict", None)
        head = self.lm_head
        fuses = _bare(head, Linear) and head.bias is None and self.loss_function is ForCausalLMLoss
        model = _Headless(self) if fuses and is_served(head.weight) else self
        output = self.stock.forward(model, *args, return_dict=True, **kwargs)
        output = type(output)(**{name: field for name, field in output.items() if name != "logits"})
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()


def _is_tied(stack: Any, weight: Tensor, tokens: Tensor) -> bool:
    """Whether the stack would only look the tokens up in the head's weight, which needs a gradient."""
    if not (is_eager(weight, tokens) and needs_gradient(weight) and tokens.numel() and _bare(stack, Stack)):
        return False
    table = stack.embed_tokens
    return (
        _bare(table, torch.nn.Embedding)
        and table.weight is weight
        and not (table.sparse or table.scale_grad_by_freq or table.max_norm is not None)
    )


class _Headless:
    """The model as its stock `forward` sees it: the head passes the hidden states on, and the loss multiplies them."""

    def __init__(self, model: Any) -> None:
        self.whole, self.weight = model, model.lm_head.weight

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    def model(self, input_ids: Tensor | None = None, inputs_embeds: Tensor | None = None, **kwargs: Any) -> Any:
        stack = self.whole.model
        if input_ids is not None and inputs_embeds is None and _is_tied(stack, self.weight, input_ids):
            inputs_embeds, self.weight = TiedEmbedding.apply(self.weight, input_ids, stack.embed_tokens.padding_idx)
            input_ids = None
        return stack(input_ids=input_ids, inputs_embeds=inputs_embeds, **kwargs)

    def lm_head(self, hidden: Tensor) -> Tensor:
        return hidden

    def loss_function(self, logits: Tensor, labels: Tensor, vocab_size: int, **kwargs: Any) -> Any:
        hidden, head = logits, self.whole.lm_head
        if not is_served(hidden, head.weight) or cast_dtype(hidden) != cast_dtype(head.weight):
            return ForCausalLMLoss(head(hidden), labels, vocab_size, **kwargs)
        ignored, count = kwargs.get("ignore_index", -100), kwargs.get("num_items_in_batch")
        targets = kwargs.get("shift_labels")
        if targets is None:
            targets = pad(labels[..., 1:], (0, 1), value=ignored)
        hidden, targets = hidden.flatten(0, -2), targets.flatten().to(hidden.device)
        if count is None:
            return linear_cross_entropy(hidden, self.weight, targets, ignore_index=ignored)
        total = linear_cross_entropy(hidden, self.weight, targets, ignore_index=ignored, reduction="sum")
        return total / (count.to(total.device) if isinstance(count, Tensor) else count)


_BY_SUFFIX: dict[str, type[_Part]] = {
    "RMSNorm": Norm,
    "MLP": MLP,
    "Attention": Attention,
    "DecoderLayer": DecoderLayer,
    "Experts": Experts,
    "Model": Stack,
    "ForCausalLM": CausalLM,
}
_MODULES = {f"transformers.models.{family}.modeling_{family}" for family in FAMILIES}


def part_for(kind: type) -> type[_Part] | None:
    """What we mix into this class, if it is a stock one of a family that we know."""
    if kind.__module__ not in _MODULES or getattr(sys.modules[kind.__module__], kind.__name__, None) is not kind:
        return None
    if kind.__name__.endswith("PreTrainedModel"):
        return None
    return next((part for suffix, part in _BY_SUFFIX.items() if kind.__name__.endswith(suffix)), None)


@functools.cache
def switched_class(stock: Any) -> type:
    """It bears the stock class's names, since `transformers` saves them in checkpoints and looks models up by them."""
    part = part_for(stock)
    assert part is not None
    members = {"stock": stock, "stock_module": sys.modules[stock.__module__]}
    members |= {"__module__": stock.__module__, "__doc__": stock.__doc__}
    if part in (Stack, CausalLM):
        # `Trainer` and `generate` read the signature.
        @functools.wraps(stock.forward)
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            return part.forward(self, *args, **kwargs)

        members["forward"] = forward
    return type(stock.__name__, (part, stock), members)
