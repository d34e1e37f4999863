"""Attention beside the fastest of PyTorch's back ends: the forward pass over whole sequences, and one step of decoding.

A row is right if its error against float64 is at most 1.5 times that of PyTorch's flash back end.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import attention
from ._race import Contender, race, roughly
from ._rows import run_rows

_PEERS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
# A back end that one call shows to be this much slower than another is left out of the race.
_HOPELESS = 1.5
_HOST_SECONDS = 100e-6
_MOST_ERROR_RATIO = 1.5
_SAMPLED_QUERIES = 64

Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False

    @property
    def name(self) -> str:
        kind = "decode" if self.queries == 1 else "forward"
        heads = f"{self.heads}" if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        return f"{kind} {self.batch}x{heads}x{self.keys}x{self.head_size}{' causal' if self.causal else ''}"

    @property
    def flops(self) -> float:
        return 4 * self.batch * self.heads * self.queries * self.keys * self.head_size / (2 if self.causal else 1)

    @property
    def key_elements(self) -> int:
        """Of K, and as many of V."""
        return self.batch * self.key_heads * self.keys * self.head_size


def cases() -> Iterator[Case]:
    """The forward rows are those of the FlashAttention papers: 16384 tokens in all, and heads that are 2048 wide."""
    for size in 64, 128, 256:
        for causal in False, True:
            for tokens in 1024, 2048, 4096, 8192, 16384:
                yield Case(16384 // tokens, 2048 // size, 2048 // size, tokens, tokens, size, causal)
    for batch in 1, 4, 16, 32:
        for keys in 8192, 16384, 65536:
            yield Case(batch, 32, 8, 1, keys, 128)


def exact(case: Case, inputs: Inputs, queries: torch.Tensor) -> torch.Tensor:
    """These queries' results in float64, for every head of the last sequence."""
    q, k, v = (array[-1].double() for array in inputs)
    grouped = q[:, queries].view(case.key_heads, -1, len(queries), case.head_size)
    scores = torch.einsum("hgqd,hkd->hgqk", grouped, k) / case.head_size**0.5
    if case.causal:
        scores.masked_fill_(torch.arange(case.keys, device=q.device) > queries[:, None], -torch.inf)
    return torch.einsum("hgqk,hkd->hgqd", scores.softmax(-1), v).flatten(0, 1)


def errors(case: Case, inputs: Inputs, ours: torch.Tensor, flash: torch.Tensor) -> tuple[float, float, bool]:
    """Both normwise errors on a sample, and whether ours is right: near float64 there, and near flash in every row."""
    queries = torch.linspace(0, case.queries - 1, min(case.queries, _SAMPLED_QUERIES), device=ours.device).long()
    true = exact(case, inputs, queries)
    error, flash_error = (float((out[-1][:, queries] - true).norm() / true.norm()) for out in (ours, flash))
    apart = (ours.float() - flash.float()).norm(dim=-1) / flash.float().norm(dim=-1)
    agrees = float(apart.max()) <= 4 * torch.finfo(ours.dtype).eps
    return error, flash_error, agrees and error <= _MOST_ERROR_RATIO * flash_error


def _inputs(case: Case, dtype: torch.dtype, l2_bytes: int) -> list[Inputs]:
    """Enough sets of normal data that a call finds none of its keys and values in L2."""

    def normal(heads: int, tokens: int) -> torch.Tensor:
        return torch.randn(case.batch, heads, tokens, case.head_size, dtype=dtype, device="cuda")

    sets = -(-2 * l2_bytes // (2 * case.key_elements * dtype.itemsize))
    q = normal(case.heads, case.queries)
    return [(q, normal(case.key_heads, case.keys), normal(case.key_heads, case.keys)) for _ in range(sets)]


def measure(case: Case, dtype: torch.dtype = torch.bfloat16) -> dict[str, Any]:
    """One row of the JSON. A wrong result is not timed."""
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    inputs, gqa = _inputs(case, dtype, device.L2_cache_size), case.heads != case.key_heads

    def ours(call: int) -> Any:
        return attention(*inputs[call % len(inputs)], is_causal=case.causal, enable_gqa=gqa)

    def peer(name: str) -> Contender:
        def run(call: int) -> torch.Tensor:
            with sdpa_kernel(_PEERS[name]):
                theirs = torch.nn.functional.scaled_dot_product_attention
                return theirs(*inputs[call % len(inputs)], is_causal=case.causal, enable_gqa=gqa)

        return run

    results: dict[str, Any] = {}
    for name in _PEERS:
        # A back end that cannot take these inputs warns of its reasons, and then raises an error.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                results[name] = peer(name)(0)
            except RuntimeError:
                if name == "flash":
                    raise
    error, flash_error, correct = errors(case, inputs[0], ours(0), results["flash"])
    row: dict[str, Any] = {"name": case.name, "seconds": None, "peer_seconds": None, "correct": correct}
    row |= {"error": error, "flash_error": flash_error}
    if not correct:
        return row

    rough = roughly([peer(name) for name in results])
    hopeless = _HOPELESS * min(rough) + _HOST_SECONDS
    names = [name for name, seconds in zip(results, rough, strict=True) if seconds < hopeless]
    seconds, *theirs = race([ours, *map(peer, names)], cycle=len(inputs))
    row["seconds"], (row["peer_seconds"], row["back_end"]) = seconds, min(zip(theirs, names, strict=True))
    if case.queries == 1:
        # Memory moves its bus's width twice in each clock, whose rate is given in kHz.
        nominal = 2e3 * device.memory_clock_rate * device.memory_bus_width / 8
        return row | {"bandwidth_share": 2 * case.key_elements * dtype.itemsize / seconds / nominal}
    return row | {"tflops": case.flops / seconds / 1e12}


def _line(row: dict[str, Any]) -> str:
    error = f"error {row['error']:.2e}, {row['error'] / row['flash_error']:.2f} of flash's"
    if not row["correct"]:
        return f"{row['name']:32} WRONG: {error}"
    rate = f"{row['tflops']:4.0f} TFLOP/s" if "tflops" in row else f"{row['bandwidth_share']:.2f} of peak"
    times = f"{row['seconds'] * 1e6:7.1f} µs  {row['back_end']:>9} {row['peer_seconds'] * 1e6:7.1f} µs"
    return f"{row['name']:32} {times}  {row['peer_seconds'] / row['seconds']:.2f}  {rate}  {error}"


def main() -> None:
    run_rows(__doc__, list(cases()), measure, _line, "batch x heads x keys x head size")


if __name__ == "__main__":
    main()
