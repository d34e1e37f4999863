"""Attention's backward pass through autograd, beside that of PyTorch's cuDNN and flash back ends.

A row is right if two runs give the same bits, and the error of each gradient against float64 is at most 1.25 times that
of the flash back end. That check leaves dropout out, as each back end drops other weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import attention
from . import _attention_case
from . import attention as forward
from ._race import race
from ._rows import run_rows

_MOST_ERROR_RATIO = 1.25

Arrays = Sequence[torch.Tensor]


class Case(_attention_case.Case):
    @property
    def name(self) -> str:
        kind = "dropout" if self.dropout else "backward" if self.heads == self.key_heads else "grouped"
        return super().name.removesuffix(" dropout").replace("forward", kind)

    @property
    def flops(self) -> float:
        """Five products, where the forward pass has two."""
        return 2.5 * super().flops


def cases() -> Iterator[Case]:
    """The forward benchmark's whole sequences, the heads of Llama-3.2-1B, Llama-3-8B and Qwen2.5-7B, and dropout."""
    yield from (Case(*case) for kind, case in forward.cases() if kind != "decoding")
    for heads, key_heads, size in (32, 8, 64), (32, 8, 128), (28, 4, 128):
        for tokens in 2048, 8192:
            yield Case(8192 // tokens, heads, key_heads, tokens, tokens, size, True)
    for size, causal, tokens in itertools.product((64, 128), (False, True), (1024, 4096)):
        yield Case(16384 // tokens, 2048 // size, 2048 // size, tokens, tokens, size, causal, dropout=0.1)


def _sample(case: Case, arrays: Arrays) -> list[torch.Tensor]:
    """Of each array, the last sequence's last head of keys, or the query heads that share it."""
    return [array[-1, -(array.shape[1] // case.key_heads) :].detach().double() for array in arrays]


def exact(case: Case, inputs: Arrays, grad: torch.Tensor) -> Arrays:
    """The sample's gradients in float64."""
    q, k, v = (array.requires_grad_() for array in _sample(case, inputs))
    scores = q @ k.mT / case.head_size**0.5
    if case.causal:
        scores.masked_fill_(torch.ones_like(scores[0], dtype=torch.bool).triu_(1), -torch.inf)
    return torch.autograd.grad(scores.softmax(-1) @ v, (q, k, v), _sample(case, [grad]))


def errors(case: Case, true: Arrays, ours: Arrays, flash: Arrays) -> tuple[float, bool]:
    """The worst ratio of our error to flash's on the sample, and whether that is small and every head near flash's."""
    samples = zip(_sample(case, ours), _sample(case, flash), true, strict=True)
    ratio = float(torch.stack([(one - want).norm() / (other - want).norm() for one, other, want in samples]).max())

    def size(array: torch.Tensor) -> Any:
        return torch.linalg.vector_norm(array, dim=(-2, -1), dtype=torch.float32)

    apart = torch.stack([(size(one - other) / size(other)).max() for one, other in zip(ours, flash, strict=True)])
    return ratio, ratio <= _MOST_ERROR_RATIO and float(apart.max()) <= 2 * torch.finfo(ours[0].dtype).eps


def measure(case: Case, dtype: torch.dtype = torch.bfloat16) -> dict[str, Any]:
    """One row of the JSON. A wrong result is not timed. The arrays lie as in a model: [batch, tokens, heads, size]."""
    *inputs, grad = (
        torch.randn(case.batch, case.keys, heads, case.head_size, dtype=dtype, device="cuda").transpose(1, 2)
        for heads in (case.heads, case.key_heads, case.key_heads, case.heads)
    )

    def backward(attend: Callable[..., torch.Tensor], dropout: float) -> Callable[[int], Arrays]:
        leaves = [array.detach().requires_grad_() for array in inputs]
        out = attend(*leaves, dropout_p=dropout, is_causal=case.causal, enable_gqa=case.heads != case.key_heads)
        return lambda _: torch.autograd.grad(out, leaves, grad, retain_graph=True)

    def peer(back_end: SDPBackend, dropout: float) -> Callable[[int], Arrays]:
        with sdpa_kernel(back_end):
            return backward(torch.nn.functional.scaled_dot_product_attention, dropout)

    checked = backward(attention, 0)(0), peer(SDPBackend.FLASH_ATTENTION, 0)(0)
    error_ratio, is_near = errors(case, exact(case, inputs, grad), *checked)
    ours = backward(attention, case.dropout)
    cudnn, flash = (peer(one, case.dropout) for one in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION))
    gradients, _, _ = ours(0), cudnn(0), flash(0)
    repeats = all(map(torch.equal, gradients, ours(0)))
    row: dict[str, Any] = {"name": case.name, "seconds": None, "peer_seconds": None, "correct": is_near and repeats}
    row |= {"error_ratio": error_ratio, "repeats": repeats}
    if not row["correct"]:
        return row
    row["seconds"], row["peer_seconds"], row["flash_seconds"] = race([ours, cudnn, flash], rounds=6)
    return row | {"tflops": case.flops / row["seconds"] / 1e12}


def _line(row: dict[str, Any]) -> str:
    error = f"error {row['error_ratio']:.2f} of flash's"
    if not row["correct"]:
        return f"{row['name']:35} WRONG: {error}{'' if row['repeats'] else ', and two runs differ'}"
    ratios = f"cuDNN {row['peer_seconds'] / row['seconds']:.2f}  flash {row['flash_seconds'] / row['seconds']:.2f}"
    return f"{row['name']:35} {row['seconds'] * 1e6:8.1f} µs  {row['tflops']:4.0f} TFLOP/s  {ratios}  {error}"


def main() -> None:
    run_rows(__doc__, list(cases()), measure, _line, "batch x heads x tokens x head size, with means against cuDNN")


if __name__ == "__main__":
    main()
