"""One transformer MLP, cut across processes. `torch.distributed` moves the data, and ferrogemm multiplies.

    torchrun --standalone --nproc-per-node 2 tensor_parallel.py

Each rank owns a share of the hidden features: those rows of the first weight, and those columns of the second. The
forward pass then needs one sum over the ranks, and so does the backward pass. Each rank checks its results against the
whole layer. With FERROGEMM_DEVICE=emulator it needs no GPU.
"""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import ferrogemm

TOKENS, FEATURES, HIDDEN = 24, 32, 96


def summed(part: Tensor) -> Tensor:
    total = part.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class Replicate(torch.autograd.Function):
    """Every rank reads the whole input, so its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return summed(grads[0])


class Combine(torch.autograd.Function):
    """The output is the sum of the ranks' parts, so each part has the output's gradient."""

    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return summed(part)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0]


def share(whole: Tensor, axis: int) -> Tensor:
    return whole.tensor_split(dist.get_world_size(), axis)[dist.get_rank()]


class ParallelMLP(torch.nn.Module):
    """This rank's share of `down(gelu(up(x)))`."""

    def __init__(self, up: torch.nn.Linear, down: torch.nn.Linear) -> None:
        super().__init__()
        self.up = torch.nn.Parameter(share(up.weight, 0).clone())
        self.up_bias = torch.nn.Parameter(share(up.bias, 0).clone())
        self.down = torch.nn.Parameter(share(down.weight, 1).clone())
        self.down_bias = torch.nn.Parameter(down.bias.clone())

    def forward(self, x: Tensor) -> Tensor:
        hidden = ferrogemm.matmul(Replicate.apply(x), self.up.T, bias=self.up_bias, activation="gelu")
        total: Tensor = Combine.apply(ferrogemm.matmul(hidden, self.down.T))
        return total + self.down_bias


def join() -> torch.device:
    """Joins the other ranks, and gives this one's device. NCCL needs a GPU for each rank, and gloo takes the rest."""
    gpus = 0 if os.environ.get("FERROGEMM_DEVICE") == "emulator" else torch.cuda.device_count()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    return device


def main() -> None:
    device = join()
    torch.manual_seed(0)  # The same layer and input on every rank.
    up, down = torch.nn.Linear(FEATURES, HIDDEN).to(device), torch.nn.Linear(HIDDEN, FEATURES).to(device)
    x, grad = torch.randn(2, TOKENS, FEATURES).to(device)
    x.requires_grad_()

    layer = ParallelMLP(up, down)
    y = layer(x)
    got = torch.autograd.grad(y, [x, layer.up, layer.up_bias, layer.down, layer.down_bias], grad)

    whole_y = down(torch.nn.functional.gelu(up(x)))
    whole = torch.autograd.grad(whole_y, [x, up.weight, up.bias, down.weight, down.bias], grad)
    torch.testing.assert_close(y, whole_y)
    torch.testing.assert_close(got, (whole[0], share(whole[1], 0), share(whole[2], 0), share(whole[3], 1), whole[4]))

    print(f"rank {dist.get_rank()} on {device}, by {dist.get_backend()}: output and gradients match", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
