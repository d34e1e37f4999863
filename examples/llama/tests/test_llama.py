"""Holds the example to `transformers`. LLAMA names the built program, which runs on a GPU or else in the emulator."""

import json
import os
import string
import subprocess
from pathlib import Path

import gguf
import pytest
import tokenizers
import torch
import transformers

PROGRAM = os.environ.get("LLAMA", Path(__file__).parents[3] / "target/debug/llama")
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The small models' vocabulary. A token is a character, so the text shows which ones were chosen.
LETTERS = string.ascii_letters + string.digits + "+-"
PROMPT = "TheQuickBrownFoxJumps"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3["original_max_position_embeddings"] = 32


def run(model, *options, prompt=PROMPT, **variables):
    command = [PROGRAM, "--model", model, "--prompt", prompt, *map(str, options)]
    return subprocess.run(command, check=False, capture_output=True, text=True, env=os.environ | variables)


def generate(model, *options, **settings):
    result = run(model, *options, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout.removesuffix("\n")


def test_a_real_model_starts_as_in_transformers(tmp_path):
    prompt, tokenizer = "The capital of Japan is", transformers.AutoTokenizer.from_pretrained(REAL)
    model = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.float32)
    wanted = tokenizer.decode(model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=3)[0])
    assert "Tokyo" in wanted
    assert generate(REAL, "--tokens", 3, prompt=prompt, HF_HUB_CACHE=str(tmp_path)) == wanted
    assert generate(REAL, "--tokens", 0, prompt=prompt, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1") == prompt


def small_model(family, vocab_size=64, **options):
    """Its weights are large enough that each part sways the choice of token."""
    torch.manual_seed(7)
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=vocab_size, num_hidden_layers=2, bos_token_id=None, eos_token_id=None, **sizes, **options
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).requires_grad_(False)
    for name, parameter in model.named_parameters():
        # With random signs in the last norm, a tied model does not just repeat its input.
        spreads = {"model.norm": (0, 1), "norm": (1, 0.3), "bias": (0, 0.3), "": (0, 0.12)}
        parameter.normal_(*next(spread for part, spread in spreads.items() if part in name))
        parameter.copy_(parameter.bfloat16())
    return model


def save_folder(model, path):
    model.save_pretrained(path, max_shard_size="400KB")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(path / "tokenizer.json"))
    return path


def add_letters(writer):
    writer.add_tokenizer_pre("llama-bpe" if writer.arch == "llama" else "qwen2")
    writer.add_token_list(list(LETTERS))


def save_gguf(model, path, quantises=True, add_vocabulary=add_letters):
    """Mixes kinds within a layer, as real files do. The model is left with the values that the file holds."""
    config, kinds = model.config, gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(path, config.model_type)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    head = model.model.layers[0].self_attn.head_dim
    for name, parameter in model.named_parameters():
        kind = kinds.Q8_0 if "v_proj" in name or "embed" in name else kinds.Q4_0
        kind = kind if quantises and parameter.dim() == 2 else kinds.F32
        data = gguf.quantize(parameter.numpy().copy(), kind)
        parameter.copy_(torch.tensor(gguf.dequantize(data, kind)))
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data.reshape(-1, 2, head // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=kind)
    if config.rope_parameters["rope_type"] != "default":
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, head, 2) / head)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    add_vocabulary(writer)
    writer.add_add_bos_token(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_greedy(model, text, count):
    """Each new token has the greatest logit, or is within bfloat16's errors of it. The logits' deviation is over 1."""
    ids = torch.tensor([LETTERS.index(letter) for letter in text])
    logits = model(ids[None, :-1]).logits[0, -count:]
    assert (logits.amax(1) - logits[range(count), ids[-count:]] <= 0.1).all()
    assert len(set(text[-count:])) > count // 3


@pytest.mark.parametrize("save", [save_folder, save_gguf])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 100.0}, "mlp_bias": True}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 64}),
    ],
)
def test_each_family_in_each_kind_of_file(family, options, save, tmp_path):
    model = small_model(family, **options)
    text = generate(save(model, tmp_path / "model"), "--tokens", 16)
    assert (text[: len(PROMPT)], len(text)) == (PROMPT, len(PROMPT) + 16)
    assert_greedy(model, text, 16)


def test_a_real_vocabulary_gives_the_same_text_from_gguf(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL)
    model = small_model("llama", len(tokenizer))
    tokenizer.backend_tokenizer.save(str(save_folder(model, tmp_path) / "tokenizer.json"))
    description = json.loads((tmp_path / "tokenizer.json").read_text())
    controls = {token["id"] for token in description["added_tokens"]}

    def add_vocabulary(writer):
        ids, kinds = range(len(tokenizer)), gguf.TokenType
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
        writer.add_token_types([kinds.CONTROL if token in controls else kinds.NORMAL for token in ids])
        writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]])

    file = save_gguf(model, tmp_path / "a.gguf", quantises=False, add_vocabulary=add_vocabulary)
    prompt = "<|im_start|>It's 2048 km  to 東京,\n\nnaïvely"
    texts = [generate(path, "--tokens", 3, prompt=prompt) for path in (tmp_path, file)]
    assert texts[0] == texts[1] != prompt


@pytest.mark.parametrize("bits", [4, 8])
def test_quantising_weights_that_lose_nothing_by_it(bits, tmp_path):
    model, top = small_model("llama"), 2 ** (bits - 1)
    for name, parameter in model.named_parameters():
        if "proj" in name or "head" in name:
            codes = (parameter * 2 * top).round().clamp(-top, top - 1)
            codes[:, ::128], codes[:, 1::128] = -top, top - 1
            parameter.copy_(codes / (2 * top))
    assert_greedy(model, generate(save_folder(model, tmp_path), "--tokens", 16, "--bits", bits), 16)


def test_a_prompt_of_several_chunks(tmp_path):
    model = small_model("llama", max_position_embeddings=2060)
    text = generate(save_folder(model, tmp_path), prompt=(LETTERS * 33)[:2052])
    assert len(text) == 2061
    assert_greedy(model, text, 9)


def test_sampling_follows_the_seed_and_an_end_token_stops_the_text(tmp_path):
    folder = save_folder(small_model("llama"), tmp_path)
    first, again, other = (generate(folder, "--tokens", 8, "--temperature", 2, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [LETTERS.index(first[-1])]}))
    ended = generate(folder, "--tokens", 8, "--temperature", 2, "--seed", 1)
    assert ended == first[: first.index(first[-1], len(PROMPT))]


def test_what_cannot_run_gets_one_line_of_error(tmp_path):
    def refuses(reason, model, *options, **settings):
        result = run(model, *options, **settings, HF_HUB_OFFLINE="1")
        assert (result.returncode, result.stdout) == (1, "")
        assert reason in result.stderr.splitlines()[-1]

    folder, file = save_folder(small_model("llama"), tmp_path), save_gguf(small_model("llama"), tmp_path / "a.gguf")
    refuses("no such file", tmp_path / "absent")
    refuses("HF_HUB_OFFLINE", "nobody/nothing")
    refuses("0 tokens", folder, prompt="")
    refuses("--temperature", folder, "--temperature=nan")
    file.write_bytes(file.read_bytes()[:-1000])
    refuses("GGUF", file)
    config = json.loads((folder / "config.json").read_text())
    for reason, change in [
        ("gemma", {"model_type": "gemma"}),
        ("gelu", {"hidden_act": "gelu"}),
        ("yarn", {"rope_scaling": {"type": "yarn"}}),
        ("model.layers.2", {"num_hidden_layers": 3}),
        ("gate_proj", {"intermediate_size": 256}),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        refuses(reason, folder)
