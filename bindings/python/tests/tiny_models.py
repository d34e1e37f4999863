"""Small models of `transformers`, batches for them, and the comparison of a switched one with its stock twin."""

import copy

import torch
import transformers

from ferrogemm.torch import switch_model

VOCABULARY, TOKENS = 40, 10
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "use_cache": False,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
WINDOWS = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "num_hidden_layers": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "output_router_logits": True}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": 4},
    "qwen2": WINDOWS,
    "qwen3": {},
    "qwen3_moe": EXPERTS,
}


def new_model(family, device, kind=transformers.AutoModelForCausalLM, attention=None, **settings):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | settings)
    model = kind.from_config(config, attn_implementation=attention)
    # Norms start as ones and biases as zeros, which would hide a mistake.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += torch.randn_like(parameter) / 4
    return model.to(device).train()


def twins(family, device, **settings):
    """A switched model, and a stock one with the same weights."""
    stock = new_model(family, device, **settings)
    switched = copy.deepcopy(stock)
    switch_model(switched)
    return switched, stock


def new_batch(device, layout="plain"):
    tokens = torch.randint(1, VOCABULARY, (2, TOKENS))
    # The padding token's embedding gets no gradient.
    tokens[0, 4] = 0
    batch = {"input_ids": tokens, "labels": tokens}
    if layout == "packed":
        batch["position_ids"] = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 0, 0, 1], [5, 6, 7, 0, 1, 2, 3, 4, 5, 6]])
    elif layout != "plain":
        rows = {
            "left": ["0001111111", "1111111111"],
            "right": ["1111111000", "1111111110"],
            "both": ["0011111100", "0000000000"],
            "holes": ["1101111011", "0111111111"],
        }
        batch["attention_mask"] = real = torch.tensor([list(map(int, row)) for row in rows[layout]])
        batch["labels"] = tokens.masked_fill(real == 0, -100)
    return {name: tensor.to(device) for name, tensor in batch.items()}


def trained(model, batch, run=None):
    """The loss, and every gradient by name."""
    model.zero_grad()
    loss = (model if run is None else run)(**batch).loss
    loss.backward()
    return {"loss": loss.detach()} | {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_close(got, want):
    """For float32: each tensor is within a few roundings of its largest element."""
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        margin = 2e-5 * float(tensor.abs().max()) + 1e-7
        torch.testing.assert_close(got[name], tensor, rtol=0, atol=margin, msg=lambda text, at=name: f"{at}: {text}")
