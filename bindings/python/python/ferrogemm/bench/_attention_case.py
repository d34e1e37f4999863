"""One problem of attention's forward pass: its data, our call and PyTorch's, the check, and the race."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from .. import attention
from ._race import Contender, race, roughly

# PyTorch falls back on the last where no other takes a problem.
_PEERS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}
# A back end that one call shows to be this much slower than another is left out of the race.
_HOPELESS = 1.5
_HOST_SECONDS = 100e-6
_MOST_ERROR_RATIO = 1.5
_SAMPLED_QUERIES = 64
_MOST_SETS = 20

Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int
    # The last query stands at the last key.
    causal: bool = False
    value_size: int | None = None
    dtype: torch.dtype = torch.bfloat16
    # Of the scaled scores.
    deviation: float = 1
    dropout: float = 0
    bias: bool = False
    # Whether memory holds `[batch, tokens, heads, size]`, as it does in most models.
    by_token: bool = False

    @property
    def name(self) -> str:
        kind = "decode" if self.queries == 1 else "forward"
        heads = f"{self.heads}" if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        size = f"{self.head_size}/{self.value_size}" if self.value_size else f"{self.head_size}"
        options = {
            f"{self.queries} queries": self.queries not in (1, self.keys),
            "causal": self.causal,
            str(self.dtype).removeprefix("torch."): self.dtype != torch.bfloat16,
            f"deviation {self.deviation:g}": self.deviation != 1,
            "dropout": self.dropout > 0,
            "bias": self.bias,
            "by token": self.by_token,
        }
        return " ".join([kind, f"{self.batch}x{heads}x{self.keys}x{size}", *filter(options.get, options)])

    @property
    def columns(self) -> int:
        """Of K and V together."""
        return self.head_size + (self.value_size or self.head_size)

    @property
    def flops(self) -> float:
        scores = self.queries * (self.keys - (self.queries / 2 if self.causal else 0))
        return 2 * self.batch * self.heads * scores * self.columns

    @property
    def key_bytes(self) -> int:
        """Of K and V together."""
        return self.batch * self.key_heads * self.keys * self.columns * self.dtype.itemsize


def exact(case: Case, inputs: Inputs, bias: torch.Tensor | None, queries: torch.Tensor) -> torch.Tensor:
    """These queries' results in float64, for every head of the last sequence."""
    q, k, v = (array[-1].double() for array in inputs)
    grouped = q[:, queries].reshape(case.key_heads, -1, len(queries), case.head_size)
    scores = torch.einsum("hgqd,hkd->hgqk", grouped, k) / case.head_size**0.5
    if bias is not None:
        scores += bias[queries]
    if case.causal:
        positions = queries[:, None] + case.keys - case.queries
        scores.masked_fill_(torch.arange(case.keys, device=q.device) > positions, -torch.inf)
    return torch.einsum("hgqk,hkd->hgqd", scores.softmax(-1), v).flatten(0, 1)


def errors(
    case: Case, inputs: Inputs, ours: torch.Tensor, theirs: torch.Tensor, bias: torch.Tensor | None = None
) -> tuple[float, float, bool]:
    """Both normwise errors on a sample, and whether ours is right: near float64 there, and near theirs in every row."""
    queries = torch.linspace(0, case.queries - 1, min(case.queries, _SAMPLED_QUERIES), device=ours.device).long()
    true = exact(case, inputs, bias, queries)
    error, their_error = (float((out[-1][:, queries] - true).norm() / true.norm()) for out in (ours, theirs))
    apart = (ours.float() - theirs.float()).norm(dim=-1) / theirs.float().norm(dim=-1)
    # In float32 the scores' own rounding shows, beside the result's.
    agrees = float(apart.max()) <= max(4 * torch.finfo(ours.dtype).eps, 1e-4)
    return error, their_error, agrees and error <= _MOST_ERROR_RATIO * their_error


def make_inputs(case: Case) -> list[Inputs]:
    """Sets of normal data: enough, if they are not tiny, that a call finds none of its keys and values in L2."""

    def normal(heads: int, tokens: int, size: int) -> torch.Tensor:
        shape = (case.batch, tokens, heads, size) if case.by_token else (case.batch, heads, tokens, size)
        array = torch.randn(shape, dtype=case.dtype, device="cuda")
        return array.transpose(1, 2) if case.by_token else array

    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    q = normal(case.heads, case.queries, case.head_size) * case.deviation
    sizes = case.head_size, case.value_size or case.head_size
    return [
        (q, normal(case.key_heads, case.keys, sizes[0]), normal(case.key_heads, case.keys, sizes[1]))
        for _ in range(min(-(-2 * l2_bytes // case.key_bytes), _MOST_SETS))
    ]


def as_in_a_model(inputs: Sequence[Sequence[torch.Tensor]], function: Callable[..., object]) -> Contender:
    """Calls the function on each set of inputs in turn, with one small kernel of PyTorch's after each call."""
    foreign = torch.zeros(32, device="cuda")
    return lambda call: (function(*inputs[call % len(inputs)]), foreign.add_(1))


def _ours(case: Case, bias: torch.Tensor | None, dropout: float) -> Callable[..., Any]:
    window = (None, 0) if case.causal else None
    return lambda q, k, v: attention(q, k, v, bias, dropout, enable_gqa=True, window=window)


def _theirs(case: Case, bias: torch.Tensor | None, dropout: float, name: str) -> Callable[..., Any]:
    is_square = case.queries == case.keys
    mask = causal_lower_right(case.queries, case.keys) if case.causal and not is_square else bias

    def run(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(_PEERS[name]):
            theirs = torch.nn.functional.scaled_dot_product_attention
            return theirs(q, k, v, mask, dropout, case.causal and is_square, enable_gqa=case.heads != case.key_heads)

    return run


def measure(case: Case, rounds: int = 9) -> dict[str, Any]:
    """One row of the JSON. The check leaves dropout out, and a wrong result is not timed."""
    inputs = make_inputs(case)
    bias = torch.randn(case.queries, case.keys, dtype=case.dtype, device="cuda") if case.bias else None
    names: list[str] = []
    for name in _PEERS:
        # A back end that cannot take these inputs warns of its reasons, and then raises an error.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                if name != "math" or not names:
                    _theirs(case, bias, case.dropout, name)(*inputs[0])
                    names.append(name)
            except RuntimeError:
                if name == "math":
                    raise
    theirs = _theirs(case, bias, 0, "flash" if "flash" in names else names[-1])(*inputs[0])
    error, peer_error, correct = errors(case, inputs[0], _ours(case, bias, 0)(*inputs[0]), theirs, bias)
    row: dict[str, Any] = {"name": case.name, "seconds": None, "peer_seconds": None, "correct": correct}
    row |= {"error": error, "peer_error": peer_error}
    if not correct:
        return row

    ours = as_in_a_model(inputs, _ours(case, bias, case.dropout))
    peers = {name: as_in_a_model(inputs, _theirs(case, bias, case.dropout, name)) for name in names}
    _, *rough = roughly([ours, *peers.values()])
    hopeless = _HOPELESS * min(rough) + _HOST_SECONDS
    names = [name for name, seconds in zip(peers, rough, strict=True) if seconds < hopeless]
    seconds, *times = race([ours, *map(peers.__getitem__, names)], len(inputs), rounds, always_replayed=True)
    row["seconds"], (row["peer_seconds"], row["back_end"]) = seconds, min(zip(times, names, strict=True))
    if case.queries == 1:
        # Memory moves its bus's width twice in each clock, whose rate is given in kHz.
        device = torch.cuda.get_device_properties(torch.cuda.current_device())
        nominal = 2e3 * device.memory_clock_rate * device.memory_bus_width / 8
        return row | {"bandwidth_share": case.key_bytes / seconds / nominal}
    return row | {"tflops": case.flops / seconds / 1e12}


def line(row: dict[str, Any]) -> str:
    """A row as the table shows it."""
    error = f"error {row['error']:.2e}, {row['error'] / (row['peer_error'] or 1):.2f} of theirs"
    if not row["correct"]:
        return f"{row['name']:56} WRONG: {error}"
    rate = f"{row['tflops']:4.0f} TFLOP/s" if "tflops" in row else f"{row['bandwidth_share']:.2f} of peak"
    times = f"{row['seconds'] * 1e6:7.1f} µs  {row['back_end']:>9} {row['peer_seconds'] * 1e6:7.1f} µs"
    return f"{row['name']:56} {times}  {row['peer_seconds'] / row['seconds']:.2f}  {rate}  {error}"
