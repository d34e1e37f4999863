"""Whole models of `transformers`: a switched one must give what its stock twin gives."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.17")

from tiny_models import FAMILIES, TOKENS, assert_close, new_batch, new_model, trained, twins  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from ferrogemm.torch import restore, switch_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

# What PyTorch would run if it did a layer's work.
STOCK_OPERATORS = {"aten::linear", "aten::scaled_dot_product_attention", "aten::silu", "aten::rsqrt", "aten::neg"}


def operators_of(function, *arguments, **options):
    with torch.autograd.profiler.profile() as profile:
        function(*arguments, **options)
    return {event.name for event in profile.function_events}


def error_ratio(switched, stock, batch, exact, run=lambda model: model):
    """In 16 bits, the switched model's error against float32's results over the stock one's.

    With so few tokens one tensor's ratio scatters from 0.4 to 2, so this is the mean. A wrong tensor's is about 100.
    """
    ours, theirs = (trained(model, batch, run(model)) for model in (switched, stock))
    assert [x.dtype for x in ours.values()] == [x.dtype for x in theirs.values()]
    torch.testing.assert_close(ours["loss"], exact["loss"], rtol=0.01, atol=0)
    ratios = [(ours[name] - true).norm() / (theirs[name] - true).norm() for name, true in exact.items() if true.dim()]
    return torch.stack(ratios).mean()


@pytest.fixture
def no_dense_mask(monkeypatch):
    """Call it once the stock model has run."""

    def forbid():
        make = transformers.masking_utils.sdpa_mask

        def checked(**request):
            mask = make(**request)
            assert mask is None or mask.shape[2] == 1
            return mask

        monkeypatch.setattr(transformers.masking_utils, "sdpa_mask", checked)

    return forbid


@pytest.mark.parametrize(
    ("family", "layout"),
    [(family, layout) for family in FAMILIES for layout in ("plain", "packed")]
    + [(family, layout) for family in ("llama", "mistral") for layout in ("left", "right", "both", "holes")],
)
def test_the_loss_and_gradients_are_stocks(device, no_dense_mask, family, layout):
    (switched, stock), batch = twins(family, device), new_batch(device, layout)
    want = trained(stock, batch)
    no_dense_mask()
    assert_close(trained(switched, batch), want)


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_packing_beside_a_cache(device, family):
    (switched, stock), batch = twins(family, device), new_batch(device, "packed")
    with pytest.warns(UserWarning, match="use_cache=False"):
        assert_close(*(trained(model, batch | {"use_cache": True}) for model in (switched, stock)))
    starts = torch.tensor([0, 7, 8, 10, 13, 20], dtype=torch.int32, device=device)
    given = {"use_cache": True, "cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    assert_close(trained(switched, batch | given), trained(stock, batch))


def test_a_step_is_ours_and_has_the_same_bits_twice(device):
    (switched, stock), batch = twins("qwen3", device), new_batch(device, "packed")
    assert operators_of(stock, **batch) >= STOCK_OPERATORS
    assert not operators_of(switched, **batch) & (STOCK_OPERATORS | {"aten::cross_entropy_loss"})
    torch.testing.assert_close(trained(switched, batch), trained(switched, batch), rtol=0, atol=0)


def test_a_plain_batch_is_never_waited_for(device):
    (switched, stock), batch = twins("llama", device), new_batch(device)
    assert "aten::is_nonzero" in operators_of(trained, stock, batch)
    assert not operators_of(trained, switched, batch) & {"aten::is_nonzero", "aten::item", "aten::nonzero"}


def test_real_weights(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        stock = transformers.AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=2, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    batch = tokenizer(["The capital of France is Paris.", "Rust is fast."], padding=True, return_tensors="pt")
    if device == "cpu":
        # The whole vocabulary would take the emulator minutes.
        stock.resize_token_embeddings(512)
        batch["input_ids"] %= 512
    batch = {**batch.to(device), "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}
    exact = trained(stock.to(device).train(), batch)
    switched = copy.deepcopy(stock)
    assert not switch_model(switched).skipped
    assert_close(trained(switched, batch), exact)
    assert error_ratio(switched.bfloat16(), copy.deepcopy(stock).bfloat16(), batch, exact) <= 1.5


@pytest.mark.parametrize("family", ["qwen2", "qwen3_moe"])
def test_autocast(device, family):
    # With every expert chosen, rounding cannot change the routing.
    (switched, stock), batch = twins(family, device, num_experts_per_tok=4, hidden_size=64), new_batch(device)
    # The other ways to run experts ignore autocast.
    stock.set_experts_implementation("eager")
    run = torch.autocast(device, torch.bfloat16)
    assert error_ratio(switched, stock, batch, trained(stock, batch), run) <= 1.5


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    (switched, stock), batch = twins("llama", device), new_batch(device, "packed")
    switched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    switched.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(None))
    assert_close(trained(switched, batch), trained(stock, batch))
    assert len(calls) == 2


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], ["o_proj", "up_proj"]])
def test_lora(device, targets):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False, task_type="CAUSAL_LM")
    stock, batch = peft.get_peft_model(new_model("llama", device), config), new_batch(device, "right")
    switched = copy.deepcopy(stock)
    assert not switch_model(switched).skipped
    assert switched(**batch).logits is None
    assert_close(trained(switched, batch), trained(stock, batch))


@pytest.mark.parametrize(("family", "layout"), [("llama", "packed"), ("qwen3_moe", "left")])
def test_compiling_in_one_graph(device, family, layout):
    (switched, stock), batch = twins(family, device, output_router_logits=False), new_batch(device, layout)
    compiled = torch.compile(switched, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert_close(trained(switched, batch, compiled), trained(stock, batch))
    assert not operators_of(compiled, **batch) & {"aten::silu", "aten::rsqrt", "aten::_log_softmax"}


@pytest.mark.parametrize(("family", "cache"), [("llama", None), ("llama", "static"), ("mistral", "static")])
def test_generate(device, no_dense_mask, family, cache):
    (switched, stock), batch = twins(family, device), new_batch(device, "left")
    del batch["labels"]
    options = {"max_new_tokens": 3, "use_cache": True, "cache_implementation": cache, "disable_compile": True}
    want = stock.eval().generate(**batch, **options, output_logits=True, return_dict_in_generate=True)
    no_dense_mask()
    got = switched.eval().generate(**batch, **options, output_logits=True, return_dict_in_generate=True)
    assert_close(dict(enumerate(got.logits)), dict(enumerate(want.logits)))


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_prompt_in_two_parts(device, no_dense_mask, family):
    (switched, stock), batch = twins(family, device), new_batch(device, "left")
    tokens, real = batch["input_ids"], batch["attention_mask"]
    want = stock(tokens, real).logits
    no_dense_mask()
    cache = transformers.DynamicCache(config=stock.config)
    parts = [switched(tokens[:, a:b], real[:, :b], None, cache).logits for a, b in ((0, 2), (2, 6), (6, TOKENS))]
    assert_close({"logits": torch.cat(parts, 1)}, {"logits": want})


def test_trainer(device, tmp_path):
    pytest.importorskip("accelerate")
    rows = [{"input_ids": row, "labels": row} for row in new_batch("cpu")["input_ids"]]
    settings = transformers.TrainingArguments(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        optim="sgd",
        learning_rate=1.0,
        use_cpu=device == "cpu",
    )
    results = []
    for model in twins("llama", device):
        trainer = transformers.Trainer(model, settings, train_dataset=rows)
        losses = {"train": trainer.train().training_loss, "test": trainer.evaluate(rows)["eval_loss"]}
        results.append(model.state_dict() | {name: torch.tensor(loss) for name, loss in losses.items()})
    assert_close(*results)


def test_fsdp2_and_tensor_parallelism_on_two_ranks(tmp_path):
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "FERROGEMM_DEVICE": os.environ.get("FERROGEMM_DEVICE", "0")}
    script = Path(__file__).with_name("two_ranks.py")
    commands = [[sys.executable, script, rank, tmp_path / "store"] for rank in "01"]
    ranks = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        assert all("all match" in rank.communicate(timeout=600)[0] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()


def test_logits_are_left_out_only_in_training_with_labels(device):
    (switched, stock), batch = twins("llama", device), new_batch(device)
    want = {"logits": stock(**batch).logits}
    assert switched(**batch).logits is None
    assert len(switched(**batch, return_dict=False)) == 1
    assert_close({"logits": switched(batch["input_ids"]).logits}, want)
    assert_close({"logits": switched.eval()(**batch).logits}, want)
    assert switch_model(switched.train(), keep_logits=True).skipped == {"": "loss, as the logits are kept"}
    assert_close({"logits": switched(**batch).logits}, want)


def test_hooks_modes_and_a_loss_of_ones_own_still_apply(device):
    (switched, stock), batch = twins("llama", device), new_batch(device, "packed")
    with FlopCounterMode(display=False) as counter:
        assert_close(trained(switched, batch), trained(stock, batch))
    assert counter.get_total_flops() > 0
    for model in switched, stock:
        layer = model.model.layers[0]
        for module in layer.input_layernorm, layer.self_attn.k_proj, layer.mlp, layer.mlp.act_fn:
            module.register_forward_hook(lambda module, inputs, output: output * 2)
        model.loss_function = lambda logits, **_: logits.square().mean()
    assert_close(trained(switched, batch), trained(stock, batch))
    states = (model(**batch, output_hidden_states=True).hidden_states for model in (switched, stock))
    assert_close(*(dict(enumerate(own)) for own in states))


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_parameters_and_checkpoints_stay_and_restore_undoes_all(device, tmp_path, family):
    model, batch = new_model(family, device, output_router_logits=False), new_batch(device)
    parameters, classes, want = list(model.parameters()), list(map(type, model.modules())), trained(model, batch)
    model.save_pretrained(tmp_path / "stock")
    report = switch_model(model)
    assert switch_model(model) == report
    assert all(new is old for new, old in zip(model.parameters(), parameters, strict=True))
    model.save_pretrained(tmp_path / "switched")
    for name in "config.json", "model.safetensors":
        assert (tmp_path / "switched" / name).read_bytes() == (tmp_path / "stock" / name).read_bytes()
    assert pickle.loads(pickle.dumps(model))(**batch).logits is None

    assert restore(model) == sum(map(len, report.switched.values())) - 1
    assert all(type(module) is kind for module, kind in zip(model.modules(), classes, strict=True))
    assert model.config._attn_implementation == "sdpa"
    assert_close(trained(model, batch), want)


def test_the_report():
    model = new_model("llama", "cpu", num_hidden_layers=2)
    for layer in model.model.layers:
        layer.mlp.forward = lambda x: x
    assert str(switch_model(model)).splitlines() == [
        "switched linear layers: 15",
        "switched attention: 1",
        "switched loss: 1",
        "switched positions: 1",
        "switched residuals: 2",
        "switched projections and rotary embedding: 2",
        "switched RMSNorm: 5",
        "skipped model.layers.0.mlp and 1 more: gated MLP, as its `forward` was replaced",
    ]
    bloom = transformers.BloomModel(transformers.BloomConfig(vocab_size=8, hidden_size=8, n_layer=1, n_head=1))
    assert "AttentionInterface" in switch_model(bloom).skipped[""]
    assert switch_model(torch.nn.Linear(2, 2)).switched == {"linear layers": [""]}


OTHERS = {
    "gpt2": ("packed", {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}),
    "gemma2": ("right", {"attn_logit_softcapping": 0.5, "sliding_window": 4, "query_pre_attn_scalar": 8}),
    "gpt_oss": ("right", {"num_local_experts": 2, "num_experts_per_tok": 2, "sliding_window": 4}),
    "bert": ("right", {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}),
}


@pytest.mark.parametrize("family", OTHERS)
def test_other_models_get_linear_layers_and_attention(device, no_dense_mask, family):
    layout, settings = OTHERS[family]
    kind = transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    stock, batch = new_model(family, device, kind, "eager", **settings), new_batch(device, layout)
    switched, want = copy.deepcopy(stock), trained(stock, batch)
    assert list(switch_model(switched).switched) == ["linear layers", "attention"]
    no_dense_mask()
    assert_close(trained(switched, batch), want)


def test_a_model_that_reads_its_mask_finds_the_dense_one(device):
    models = [new_model("gpt2", device, attention=name) for name in ("ferrogemm", "sdpa")]
    given = torch.empty(2, TOKENS, 0, device=device), new_batch(device, "left")["attention_mask"], None
    lazy, dense = (transformers.masking_utils.create_causal_mask(model.config, *given) for model in models)
    assert lazy.made is None
    assert torch.equal(lazy[:, :, 1:], dense[:, :, 1:])


def test_a_model_on_the_host_stays_with_pytorch(monkeypatch):
    monkeypatch.delenv("FERROGEMM_DEVICE", raising=False)
    (switched, stock), batch = twins("qwen3", "cpu"), new_batch("cpu", "packed")
    torch.testing.assert_close(trained(switched, batch), trained(stock, batch), rtol=0, atol=0)


def test_the_name_is_registered_without_importing_transformers():
    program = (
        "import sys, ferrogemm.torch; assert 'transformers' not in sys.modules;"
        "from transformers import AttentionInterface; assert 'ferrogemm' in AttentionInterface()"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)
