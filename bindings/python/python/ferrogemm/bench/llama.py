"""Both passes of a model of Llama-3.2-1B's shape in bfloat16: switched, eager, compiled, and with Liger's kernels.

The weights are random. The switched model's gradients must have the same bits twice, and be about as close to
float32's as the eager model's are. Liger takes part if the package `liger-kernel` is installed. It needs 45 GiB.
"""

from __future__ import annotations

import copy
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from transformers.models.llama import modeling_llama

from ..torch import switch_model
from ._race import paired_medians, turn_order
from ._report import Row, parser, report

# The lengths of the sequences in each row of a batch, and the number of rows.
WORKLOADS = {
    "4×2048": ([2048], 4),
    "1×8192": ([8192], 1),
    "packed": ([1311, 402, 2035, 768, 1149, 217, 1600, 710], 1),
}
_STEPS_IN_TURN = 3
# We round less often than the eager model, so should be no further from float32.
_MOST_ERROR_RATIO = 1.25

Batch = dict[str, Tensor]
# From a batch to its loss.
Contender = Callable[[Batch], Any]


def new_model(layers: int = 16) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        rope_theta=500000.0,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def new_batch(workload: str) -> Batch:
    lengths, rows = WORKLOADS[workload]
    tokens = torch.randint(128256, (rows, sum(lengths)), device="cuda")
    if len(lengths) == 1:
        return {"input_ids": tokens, "labels": tokens}
    positions = torch.cat([torch.arange(length) for length in lengths]).cuda()[None]
    return {"input_ids": tokens, "position_ids": positions, "labels": tokens.masked_fill(positions == 0, -100)}


def _twin(model: Any) -> Any:
    """A copy that shares the parameters."""
    return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})


def eager(model: Any) -> Contender:
    return lambda batch: model(**batch).loss


def switched(model: Any) -> Contender:
    model = _twin(model)
    switch_model(model)
    return eager(model)


def compiled(model: Any) -> Contender:
    """The layers share one compiled graph, and the head and the loss have another."""
    model = _twin(model)
    for module in *model.model.layers, model.model.norm:
        module.compile(dynamic=False)

    @torch.compile(dynamic=False)
    def loss(hidden: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(model.lm_head(hidden).float(), targets)

    def run(batch: Batch) -> Tensor:
        hidden = model.model(batch["input_ids"], position_ids=batch.get("position_ids")).last_hidden_state
        return loss(hidden.flatten(0, 1), functional.pad(batch["labels"][:, 1:], (0, 1), value=-100).flatten())

    return run


def liger(model: Any) -> Contender:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    # Liger patches the whole module, which the other contenders use too.
    model, names = _twin(model), vars(modeling_llama)
    stock = names.copy()
    apply_liger_kernel_to_llama(model=model)
    patched = names.copy()
    names.update(stock)

    def run(batch: Batch) -> Any:
        names.update(patched)
        try:
            return model(**batch).loss
        finally:
            names.update(stock)

    return run


PEERS = {"eager": eager, "compiled": compiled, "liger": liger}


def step(model: Any, contender: Contender, batch: Batch) -> list[Tensor]:
    """Both passes. It gives the gradients."""
    model.zero_grad()
    contender(batch).backward()
    return [parameter.grad for parameter in model.parameters()]


def peak_bytes(model: Any, contender: Contender, batch: Batch) -> int:
    """With the parameters and their gradients."""
    model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    step(model, contender, batch)
    return torch.cuda.max_memory_allocated()


def race(model: Any, contenders: list[Contender], batch: Batch, rounds: int) -> list[float]:
    """Each contender's seconds for a step, host included. They take turns, as the GPU's clock drifts."""

    def turn(contender: Contender) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(_STEPS_IN_TURN):
            step(model, contender, batch)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / _STEPS_IN_TURN

    times = [{own: turn(contenders[own]) for own in turn_order(number, len(contenders))} for number in range(rounds)]
    return paired_medians([[own[place] for place in range(len(contenders))] for own in times])


def has_same_bits(model: Any, contender: Contender, batch: Batch) -> bool:
    return all(map(torch.equal, step(model, contender, batch), step(model, contender, batch)))


def error_ratio(model: Any, ours: Contender, batch: Batch) -> float:
    """Our gradients' error against float32 over the eager model's, at worst over the parameters."""
    model.zero_grad()
    wide = copy.deepcopy(model).float()
    wide.gradient_checkpointing_enable()
    # Given a mask, PyTorch's attention in float32 does not hold all the scores.
    sequence = (batch.get("position_ids", torch.ones_like(batch["input_ids"])) == 0).cumsum(1)
    mask = (sequence[:, :, None] == sequence[:, None, :]).tril()[:, None]
    exact = step(wide, eager(wide), batch | {"attention_mask": mask})
    del wide
    results = zip(step(model, ours, batch), step(model, eager(model), batch), exact, strict=True)
    return float(torch.stack([(own - true).norm() / (theirs - true).norm() for own, theirs, true in results]).max())


def main() -> None:
    options = parser(__doc__)
    peers = [name for name in PEERS if name != "liger" or importlib.util.find_spec("liger_kernel")]
    options.add_argument("--peers", nargs="+", choices=PEERS, default=peers)
    options.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options.add_argument("--rounds", type=int, default=5)
    chosen = options.parse_args()

    model, rows = new_model(), []
    contenders = {"ferrogemm": switched(model)} | {name: PEERS[name](model) for name in chosen.peers}
    ours = contenders["ferrogemm"]
    for workload in chosen.workloads:
        batch = new_batch(workload)
        is_same, ratio = has_same_bits(model, ours, batch), error_ratio(model, ours, batch)
        for contender in contenders.values():
            step(model, contender, batch)
        peaks = [f"{name} {peak_bytes(model, own, batch) / 2**30:.1f}" for name, own in contenders.items()]
        print(
            f"{workload}: peak GiB: {', '.join(peaks)}; two runs give {'the same' if is_same else 'DIFFERENT'} bits;"
            f" the error against float32 is at most {ratio:.2f} of eager's",
            file=sys.stderr,
        )
        seconds, *others = race(model, list(contenders.values()), batch, chosen.rounds)
        for name, peer_seconds in zip(chosen.peers, others, strict=True):
            rows.append(
                Row(f"{workload}, beside {name}", seconds, peer_seconds, is_same and ratio <= _MOST_ERROR_RATIO)
            )
    report(torch.cuda.get_device_name(), "the peer", rows, chosen.json)


if __name__ == "__main__":
    main()
