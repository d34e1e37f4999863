"""Has each format's own library pack a layer and read it back. `python format_libraries.py FILE` saves them all.

This runs as a process of its own, since importing GPTQModel patches other packages.
"""

import importlib.util
import sys
from types import SimpleNamespace

import gguf
import numpy as np
import torch

N, K = 96, 512


def rounded_layer(bits, group, g_idx, symmetric=False):
    """A linear layer that the format holds exactly, and its scales and zero points, which take every value."""
    groups = -(-len(g_idx) // group)
    scales = (torch.randint(64, 128, (N, groups)) / 4096).half()
    zeros = torch.full((N, groups), 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, (N, groups))
    linear = torch.nn.Linear(len(g_idx), N, bias=False)
    linear.weight.data = (torch.randint(2**bits, (N, len(g_idx))) - zeros[:, g_idx]) * scales[:, g_idx].float()
    return linear, scales, zeros


def gptq(bits=4, group=128, version=1, act_order=False, symmetric=False, k=K):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

    g_idx = (torch.randperm(k) if act_order else torch.arange(k)).int() // group
    linear, scales, zeros = rounded_layer(bits, group, g_idx, symmetric)
    module = TorchLinear(bits, group, symmetric, act_order, in_features=k, out_features=N)
    module.pack_original(linear, scales.float(), zeros, g_idx)
    if version == 1:
        convert_gptq_v2_to_v1_format_module(module, SimpleNamespace(bits=bits, pack_dtype=torch.int32))
    tensors = {name: getattr(module, name).clone() for name in ("qweight", "qzeros", "scales", "g_idx")}
    if version == 1:
        convert_gptq_v1_to_v2_format_module(module, bits, torch.int32)
    module.post_init()
    return "from_gptq", tensors | {"checkpoint_format": ("gptq", "gptq_v2")[version - 1]}, module.dequantize_weight().T


def awq(group):
    # The package's own `__init__` imports every model, for a release of `transformers` that is long gone.
    sys.modules.setdefault("awq", importlib.util.module_from_spec(importlib.util.find_spec("awq")))
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    linear, scales, zeros = rounded_layer(4, group, torch.arange(K) // group)
    module = WQLinear_GEMM.from_linear(linear, 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
    tensors = {name: getattr(module, name).cpu() for name in ("qweight", "qzeros", "scales")}
    return "from_awq", tensors, dequantize_gemm(*tensors.values(), 4, group).T


def compressed_tensors(bits, group, symmetric, dtype, n=N):
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    strategy = {"strategy": "group", "group_size": group} if group < K else {"strategy": "channel"}
    arguments = QuantizationArgs(num_bits=bits, symmetric=symmetric, **strategy)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    weight = (torch.randn(n, K) + torch.randn(n, 1)).to(dtype)
    scale, zero = calculate_qparams(*weight.view(n, -1, group).aminmax(dim=-1), arguments)
    tensors = Compressor.compress({"weight": weight, "weight_scale": scale, "weight_zero_point": zero}, scheme)
    return "from_compressed_tensors", tensors, Compressor.decompress(tensors, scheme)["weight"]


def mxfp4(*experts):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(256, (*experts, N, K // 32, 16), dtype=torch.uint8)
    scales = torch.randint(117, 128, blocks.shape[:-1], dtype=torch.uint8)
    weight = convert_moe_packed_tensors(blocks.view(-1, N, K // 32, 16), scales.view(-1, N, K // 32))
    return "from_mxfp4", {"blocks": blocks, "scales": scales}, weight.mT.reshape(*experts, N, K)


def from_gguf(kind, *experts):
    """The library cannot make the K kinds, so those are random bytes around factors of the usual size."""
    code, random = gguf.GGMLQuantizationType[kind], np.random.default_rng(7)
    if kind.endswith("_K"):
        blocks = random.integers(256, size=(*experts, N, K // 256, gguf.GGML_QUANT_SIZES[code][1]), dtype=np.uint8)
        factors = (blocks[..., -2:] if kind == "Q6_K" else blocks[..., :4]).view(np.float16)
        factors[...] = random.normal(0, 1e-4, factors.shape)
        data = blocks.reshape(*experts, N, -1)
    else:
        data = gguf.quantize(random.normal(0, 0.02, (*experts, N, K)).astype(np.float32), code)
    return "from_gguf", {"data": torch.tensor(data), "kind": kind}, torch.tensor(gguf.dequantize(data, code))


# Each gives the importer's name, its arguments, and the [n, k] weight that the library reads from those.
LAYERS = {
    "gptq": gptq,
    "gptq_symmetric": lambda: gptq(symmetric=True, group=64),
    "gptq_v2": lambda: gptq(version=2, group=32),
    "gptq_act_order": lambda: gptq(act_order=True),
    "gptq_one_group": lambda: gptq(group=K),
    "gptq_short_last_group": lambda: gptq(k=320, act_order=True),
    "gptq_8_bits": lambda: gptq(bits=8),
    "awq": lambda: awq(128),
    "awq_64": lambda: awq(64),
    "compressed_tensors": lambda: compressed_tensors(4, 128, True, torch.bfloat16),
    "compressed_tensors_zero_points": lambda: compressed_tensors(4, 32, False, torch.float16, n=75),
    "compressed_tensors_8_bits": lambda: compressed_tensors(8, K, False, torch.float32, n=75),
    "mxfp4": mxfp4,
    "mxfp4_experts": lambda: mxfp4(2),
    **{kind: lambda kind=kind: from_gguf(kind) for kind in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")},
    **{kind: lambda kind=kind: from_gguf(kind) for kind in ("Q4_K", "Q5_K", "Q6_K")},
    "Q4_K_experts": lambda: from_gguf("Q4_K", 2),
}

if __name__ == "__main__":
    torch.manual_seed(7)
    with torch.no_grad():
        torch.save({name: make() for name, make in LAYERS.items()}, sys.argv[1])
