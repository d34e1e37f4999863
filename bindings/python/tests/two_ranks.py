"""One of two ranks. It shards a switched model in each of PyTorch's ways, and compares it with the whole stock one."""

import copy
import sys

import torch
import torch.distributed as dist
from tiny_models import assert_close, new_batch, new_model, trained
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from ferrogemm.torch import restore, switch_model


def shard(model, mesh):
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh)


def cut(model, mesh):
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"} | {"self_attn.o_proj": RowwiseParallel()}
    plan |= {"mlp.gate_proj": ColwiseParallel(), "mlp.up_proj": ColwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)


def check(model, batch, want, has_logits):
    results = trained(model, batch)
    assert_close({name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in results.items()}, want)
    output = model(**batch)
    assert (output.logits is not None) == has_logits
    # FSDP keeps the parameters whole until then.
    output.loss.backward()


def main(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    stock, batch = new_model("llama", "cpu"), new_batch("cpu", "packed")
    want = trained(stock, batch)
    for spread in shard, cut:
        for switches_first in True, False:
            model = copy.deepcopy(stock)
            if switches_first:
                switch_model(model)
            spread(model, mesh)
            assert not switch_model(model).skipped
            check(model, batch, want, has_logits=False)
            restore(model)
            check(model, batch, want, has_logits=True)
    dist.destroy_process_group()
    print("all match")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
