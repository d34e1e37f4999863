"""Each importer against its format's own library, and against tensors that are wrong."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libraries import assert_within, epsilon

import ferrogemm
from ferrogemm import Weights

torch = pytest.importorskip("torch")

GPTQ = ["", "_symmetric", "_v2", "_act_order", "_one_group", "_short_last_group", "_8_bits"]
LAYERS = [
    *(f"gptq{variant}" for variant in GPTQ),
    *(f"compressed_tensors{variant}" for variant in ["", "_zero_points", "_8_bits"]),
    *("awq", "awq_64", "mxfp4", "mxfp4_experts"),
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q4_K_experts"),
]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """FERROGEMM_TEST_LAYERS may name a file from `format_libraries.py`, for a machine that lacks those libraries."""
    if not (path := os.environ.get("FERROGEMM_TEST_LAYERS")):
        for package in "gptqmodel", "awq", "compressed_tensors", "gguf", "transformers":
            if not importlib.util.find_spec(package):
                pytest.skip(f"needs {package}")
        path = tmp_path_factory.mktemp("checkpoints") / "layers.pt"
        subprocess.run([sys.executable, Path(__file__).with_name("format_libraries.py"), path], check=True)
    made = torch.load(path)
    assert sorted(made) == sorted(LAYERS)
    return made


def load(layer, change=lambda tensor: tensor, **replaced):
    method, arguments, _ = layer
    arguments = {name: change(value) if torch.is_tensor(value) else value for name, value in arguments.items()}
    return getattr(Weights, method)(**arguments | replaced)


@pytest.mark.parametrize("name", LAYERS)
def test_the_values_are_the_librarys_own(layers, name, device):
    weights, wanted = load(layers[name], lambda tensor: tensor.to(device)), layers[name][2]
    got = weights.dequantize()
    assert (got.dtype, got.device.type, weights.shape) == (wanted.dtype, device, wanted.shape)
    assert torch.equal(got.cpu(), wanted)


@pytest.mark.parametrize("name", [name for name in LAYERS if "experts" not in name])
def test_a_product_has_those_values(layers, name, device):
    weights = load(layers[name])
    values = weights.dequantize(torch.float32).double()
    for dtype in "float16", "bfloat16":
        x = torch.randn(3, values.shape[1]).to(getattr(torch, dtype))
        got = ferrogemm.matmul(x.to(device), weights.T).cpu().double()
        # Weights and results are each rounded to the type, and the weights' errors add up as independent ones do.
        wanted, spread = x.double() @ values.T, (x.double().square() @ values.square().T).sqrt()
        assert_within(got.numpy(), wanted.numpy(), epsilon(dtype) * (wanted.abs() + 3 * spread).numpy())


@pytest.mark.parametrize("name", ["gptq_act_order", "awq", "compressed_tensors_zero_points", "mxfp4_experts", "Q6_K"])
def test_any_strides_work(layers, name, device):
    def scattered(tensor):
        backwards = list(range(tensor.dim()))[::-1]
        return torch.stack([tensor.to(device).permute(backwards).contiguous()] * 2, -1)[..., 1].permute(backwards)

    assert torch.equal(load(layers[name], scattered).dequantize().cpu(), layers[name][2])


@pytest.mark.parametrize("name", ["gptq_act_order", "awq", "compressed_tensors_zero_points"])
def test_experts_may_be_stacked(layers, name):
    _, arguments, wanted = layers[name]
    stacked = {key: torch.stack([value] * 2) for key, value in arguments.items() if getattr(value, "ndim", 0) == 2}
    stacked["scales" if "scales" in stacked else "weight_scale"][0] *= 2
    if "weight_shape" in arguments:
        stacked["weight_shape"] = (2, *wanted.shape)
    assert torch.equal(load(layers[name], **stacked).dequantize(), torch.stack([2 * wanted, wanted]))


@pytest.mark.parametrize("name", ["gptq_act_order", "Q4_K"])
def test_every_array_library_can_give_them(layers, name, library):
    weights = load(layers[name], lambda tensor: library.put(tensor.numpy(), tensor.numpy().dtype.name))
    assert np.array_equal(library.get(weights.dequantize()), layers[name][2].double().numpy())


def test_compressed_tensors_orders_its_inputs_as_gptq_does(layers):
    _, gptq, wanted = layers["gptq_act_order"]
    zeros = gptq["qzeros"] + 0x11111111
    weights = Weights.from_compressed_tensors(gptq["qweight"].T, gptq["scales"].T, wanted.shape, zeros.T, gptq["g_idx"])
    assert torch.equal(weights.dequantize(), wanted)


def set_first(value):
    return lambda tensor: tensor.long().index_fill(0, torch.tensor(0), value)


@pytest.mark.parametrize(
    ("name", "argument", "change", "error"),
    [
        ("gptq", "qweight", lambda tensor: tensor[0], ValueError),
        ("gptq", "qweight", lambda tensor: tensor[:0], ValueError),
        ("gptq", "qweight", lambda tensor: tensor.float(), TypeError),
        ("gptq", "qzeros", lambda tensor: tensor[:, :9], ValueError),
        ("gptq", "scales", lambda tensor: tensor[1:], ValueError),
        ("gptq", "scales", lambda tensor: tensor[0, 0], ValueError),
        ("gptq", "g_idx", lambda tensor: tensor[1:], ValueError),
        ("gptq", "g_idx", lambda tensor: tensor.float(), TypeError),
        *(("gptq", "g_idx", set_first(index), ValueError) for index in (-1, 1, 4, 2**32)),
        ("gptq", "checkpoint_format", lambda _: "marlin", ValueError),
        ("awq", "qzeros", lambda tensor: tensor[:, 1:], ValueError),
        ("awq", "scales", lambda tensor: tensor.T, ValueError),
        ("compressed_tensors", "weight_packed", lambda tensor: tensor[:, 1:], ValueError),
        ("compressed_tensors", "weight_scale", lambda tensor: tensor[:, 1:], ValueError),
        ("compressed_tensors", "weight_scale", lambda tensor: tensor[:, :0], ValueError),
        ("compressed_tensors", "weight_shape", lambda tensor: tensor.flip(0), ValueError),
        ("compressed_tensors_zero_points", "weight_zero_point", lambda tensor: tensor[1:], ValueError),
        ("mxfp4", "blocks", lambda tensor: tensor[..., 1:], ValueError),
        ("mxfp4", "scales", lambda tensor: tensor[:, 1:], ValueError),
        ("mxfp4", "scales", lambda tensor: tensor | 255, ValueError),
        ("Q4_K", "data", lambda tensor: tensor[:, 1:], ValueError),
        ("Q4_K", "data", lambda tensor: tensor.flatten(), ValueError),
        ("Q4_K", "data", lambda tensor: tensor.char(), TypeError),
        ("Q4_K", "kind", lambda _: "IQ2_XS", ValueError),
    ],
)
def test_an_error_names_the_tensor(layers, name, argument, change, error):
    with pytest.raises(error, match=f"^`{argument}`"):
        load(layers[name], **{argument: change(layers[name][1][argument])})
