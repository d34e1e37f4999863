"""PyTorch's features, each run over a stock model and over its switched twin. Both must give the same."""

import abc
import contextlib
import copy
import io
import pickle
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn.utils import parametrizations, parametrize, prune  # noqa: E402
from torch.utils import checkpoint  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from ferrogemm.torch import Linear, restore, switch_layers  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

# Every size is the same, so that a tensor that is taken for another is not caught by its shape alone.
SIZE = 8
FEATURES = {}


def feature(served, name=None):
    """Registers a function of a model and an input. `served` says whether ferrogemm must do some of its products."""

    def register(function):
        FEATURES[name or function.__name__] = function, served
        return function

    return register


def new_model(device):
    return nn.Sequential(nn.Linear(SIZE, SIZE), nn.Tanh(), nn.Linear(SIZE, SIZE, bias=False)).to(device)


def trained(model, output, *inputs):
    """The output, and the gradients of its sum of squares."""
    learning = [*inputs, *(weight for weight in model.parameters() if weight.requires_grad)]
    return output, torch.autograd.grad(output.square().sum(), learning)


def assert_same(got, want):
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, torch.Tensor):
        assert (type(got), got.requires_grad) == (type(want), want.requires_grad)
        torch.testing.assert_close(got, want)
    else:
        assert got == want


def error_of(call, *arguments):
    with pytest.raises(Exception, match=r".") as caught:
        call(*arguments)
    return caught.type, str(caught.value)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **kwargs or {})


class Functions(torch.overrides.TorchFunctionMode):
    """Multiplies the result of every linear layer by `factor`."""

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result * self.factor if function is nn.functional.linear and self.factor != 1 else result


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result * 2 if function is nn.functional.linear else result


# Inputs and types


INPUTS = {
    "vector": (True, lambda x: x[0]),
    "batches": (True, lambda x: x.view(2, 4, SIZE).transpose(0, 1)),
    "repeated": (True, lambda x: x[0].expand(3, SIZE)),
    "negated_view": (True, lambda x: torch.complex(x, x).conj().imag),
    "no_rows": (True, lambda x: x[:0]),
    "nine_axes": (False, lambda x: x.view(*[1] * 7, SIZE, SIZE)),
    "subclass": (False, lambda x: x.as_subclass(Doubling)),
    "zero_tensor": (False, lambda x: torch._efficientzerotensor(x.shape, device=x.device)),
    "sparse_coo": (False, lambda x: x.relu().to_sparse()),
    "sparse_csr": (False, lambda x: x.relu().to_sparse_csr()),
}
for name, (served, make) in INPUTS.items():
    feature(served, name)(lambda model, x, make=make: trained(model[0], model[0](make(x))))


for name in "jagged", "strided":

    @feature(False, f"nested_{name}")
    def nested(model, x, name=name):
        output = model[0](torch.nested.nested_tensor([x[:3], x[3:]], layout=getattr(torch, name)))
        return trained(model[0], torch.cat(output.unbind()))


@feature(False)
def sparse_weight(model, x):
    model[0].weight = nn.Parameter(model[0].weight.detach().to_sparse_csr(), requires_grad=False)
    return model[0](x)


@feature(False)
def mkldnn(model, x):
    return model[0].cpu()(x.cpu().to_mkldnn()).to_dense()


@feature(False)
def complex_and_conjugated(model, x):
    return model.to(torch.complex64)(torch.complex(x, x).conj())


@feature(False)
def integers(model, x):
    model[2].weight = nn.Parameter((model[2].weight * 99).to("cpu", torch.int8), requires_grad=False)
    return model[2]((x * 9).to("cpu", torch.int8))


@feature(False)
def meta(model, x):
    output = model.to("meta")(x.to("meta"))
    return output.shape, output.device


@feature(False)
def fake(model, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        output = model(mode.from_tensor(x))
    return type(output), output.shape, output.device


@feature(None)
def errors(model, x):
    wrong = [x[:, :3], x[0, 0], x.double(), x.long(), x.tolist(), None]
    found = [error_of(model, value) for value in wrong]
    model[0].weight.data = model[0].weight.data.bfloat16()
    return found, error_of(model, x.bfloat16())


# Autograd and torch.func


@feature(True)
def double_backward(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return trained(model, slope)


@feature(True)
def output_changed_in_place(model, x):
    return trained(model, model(x.view(2, 4, SIZE)).relu_())


@feature(True)
def batched_gradients(model, x):
    return torch.autograd.functional.jacobian(model, x[:2], vectorize=True)


@feature(True)
def vmap_over_backward(model, x):
    output = model(x.requires_grad_())
    return torch.vmap(lambda grad: torch.autograd.grad(output, (x, model[0].weight), grad))(
        torch.randn(3, *x.shape).to(x)
    )


@feature(True)
def subclass_gradient(model, x):
    return torch.autograd.grad(model(x), list(model.parameters()), x.as_subclass(Doubling))


@feature(False)
def forward_mode(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


@feature(True)
def anomaly_mode(model, x):
    with torch.autograd.detect_anomaly():
        return trained(model, model(x)), error_of(model(x * torch.nan).sum().backward)[0]


TRANSFORMS = {
    "vmap": lambda model, x: torch.vmap(model)(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x.cos(),)),
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
    "hessian": lambda model, x: torch.func.hessian(lambda x: model(x).sum())(x[0]),
    "functionalize": lambda model, x: torch.func.functionalize(model)(x),
}
for name, transform in TRANSFORMS.items():
    feature(False, name)(transform)


@feature(False)
def per_sample_gradients(model, x):
    loss = torch.func.grad(lambda weights, x: torch.func.functional_call(model, weights, x).sum())
    return list(torch.vmap(loss, (None, 0))(dict(model.named_parameters()), x).values())


# Modes


@feature(True)
def inference_mode(model, x):
    with torch.inference_mode():
        return model(x.clone())


@feature(True)
def default_device(model, x):
    with torch.device(x.device):
        return trained(model, model(x))


@feature(False)
def function_mode(model, x):
    with Functions(3):
        return trained(model, model(x))


@feature(False)
def dispatch_mode(model, x):
    with Operators() as operators:
        return trained(model, model(x)), operators.seen


@feature(False)
def flop_counter(model, x):
    with FlopCounterMode(display=False) as counter:
        trained(model, model(x))
    assert counter.get_total_flops() == 5 * 2 * SIZE**3
    return counter.get_total_flops()


@feature(True)
def flop_counter_over_backward_alone(model, x):
    output = model(x)
    with FlopCounterMode(display=False) as counter:
        return trained(model, output), counter.get_total_flops()


# Checkpoints


def products_are_saved():
    return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.mm.default, torch.ops.aten.addmm.default])


def saving_products(model, x):
    return checkpoint.checkpoint(model, x, use_reentrant=False, context_fn=products_are_saved)


@feature(False)
def selective_checkpoint(model, x):
    return trained(model, saving_products(model, x.requires_grad_()), x)


@feature(False)
def selective_checkpoint_repeats_no_product(model, x):
    with Operators() as operators:
        results = selective_checkpoint(model, x)
    assert sum(name.endswith("mm.default") for name in operators.seen) == 6
    return results


@feature(True)
def reentrant_checkpoint(model, x):
    checkpoint.checkpoint(model, x.requires_grad_(), use_reentrant=True).sum().backward()
    return x.grad, model[0].weight.grad


for watched in "neither", "forward", "backward":
    for name in "matrix", "batch", "permuted", "vector":

        @feature(None if name in ("permuted", "vector") else True, f"checkpoint_of_a_{name}_with_a_mode_over_{watched}")
        def checkpointed(model, x, watched=watched, name=name):
            if name != "matrix" and torch.__version__ < "2.8":
                pytest.skip("needs a later PyTorch")
            batch = x.requires_grad_().view(2, 4, SIZE)
            given = {"matrix": x, "batch": batch, "permuted": batch.transpose(0, 1), "vector": x[0]}[name]
            with Functions(1) if watched == "forward" else contextlib.nullcontext():
                output = checkpoint.checkpoint(model, given, use_reentrant=False)
            with Operators() if watched == "backward" else contextlib.nullcontext():
                return trained(model, output, x)


# Autocast. Small integers make every product exact.


def exact(layer, x):
    for weight in layer.parameters():
        weight.data = weight.data.mul(4).round()
    return x.round().clamp(-1, 1)


@feature(True)
def autocast_saves_one_cast_of_a_weight(model, x):
    x, saved = exact(model[0], x).bfloat16().requires_grad_(), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same)
    with torch.autocast(x.device.type, torch.bfloat16), hooks:
        outputs = [model[0](x) for _ in range(32)]
    casts = {tensor.data_ptr() for tensor in saved} - {x.data_ptr()}
    assert len(casts) == 1
    return trained(model[0], outputs[-1], x)


@feature(True)
def autocast_forgets_its_casts(model, x):
    x, outputs = exact(model[0], x), []
    for cache in True, True, False:
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=cache):
            for clear in not cache, True, True:
                outputs.append(model[0](x))
                # This does not count as a new version of the weight.
                model[0].weight.data += 1
                if clear and cache:
                    torch.clear_autocast_cache()
    return outputs


@feature(True)
def autocast_with_checkpoints_and_inference(model, x):
    x, layer = exact(model[0], x).requires_grad_(), model[0]
    with torch.autocast(x.device.type, torch.float16):
        output = sum(checkpoint.checkpoint(layer, x, use_reentrant=False) for _ in range(2))
    with torch.inference_mode(), torch.autocast(x.device.type, torch.float16):
        inferred = layer(x)
    return trained(layer, output, x), inferred


# Graphs


def targets(graph):
    return [str(node.target) for node in graph.nodes]


@feature(True)
def fx(model, x):
    traced = torch.fx.symbolic_trace(model)
    return traced(x), sorted(targets(traced.graph))


for strict in False, True:

    @feature(False, f"export_{'strict' if strict else 'loose'}")
    def export(model, x, strict=strict):
        if strict and not hasattr(torch.compiler, "is_exporting"):
            pytest.skip("needs a later PyTorch")
        program = torch.export.export(model, (x,), strict=strict)
        return program.module()(x), targets(program.graph)


for name, convert in {"trace": torch.jit.trace, "script": lambda model, x: torch.jit.script(model)}.items():

    @feature(None, f"jit_{name}")
    def jit(model, x, convert=convert):
        file = io.BytesIO()
        torch.jit.save(convert(model, x), file)
        loaded = torch.jit.load(io.BytesIO(file.getvalue()))
        return loaded(x), [node.kind() for node in loaded.inlined_graph.nodes() if "prim" not in node.kind()]


def compiled(function, backend="aot_eager"):
    if sys.version_info >= (3, 13) and torch.__version__ < "2.6":
        pytest.skip("this PyTorch cannot compile on this Python")
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend)


@feature(True)
def compile_plain(model, x):
    return trained(model, compiled(model)(x))


@feature(True)
def compile_with_a_default_device_and_autocast(model, x):
    x = exact(model[0], x)
    with torch.device(x.device), torch.autocast(x.device.type, torch.bfloat16):
        output = compiled(model[0])(x)
    return trained(model[0], output)


for name in "vmap", "jvp", "grad":
    feature(False, f"compile_{name}")(lambda model, x, name=name: compiled(TRANSFORMS[name])(model, x))


@feature(True)
def compile_for_inference(model, x):
    with torch.inference_mode():
        return compiled(model, "inductor")(x)


@feature(True)
def compile_a_checkpoint(model, x):
    return trained(model, compiled(lambda x: checkpoint.checkpoint(model, x, use_reentrant=False))(x))


@feature(False)
def compile_a_selective_checkpoint(model, x):
    return trained(model, compiled(saving_products)(model, x.requires_grad_()), x)


@feature(False)
def compile_under_a_function_mode(model, x):
    with Functions(3):
        return compiled(model)(x)


@feature(False)
def compile_jagged(model, x):
    return compiled(model)(torch.nested.nested_tensor([x[:3], x[3:]], layout=torch.jagged)).values()


@feature(False)
def compile_nine_axes(model, x):
    return compiled(model)(x.view(*[1] * 7, SIZE, SIZE))


# Changes to the model


CHANGES = {
    "weight_norm": lambda model: parametrizations.weight_norm(model[0]),
    "spectral_norm": lambda model: parametrizations.spectral_norm(model[0]),
    "old_weight_norm": lambda model: nn.utils.weight_norm(model[0]),
    "pruning": lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
    "forward_hook": lambda model: model[0].register_forward_hook(lambda layer, inputs, output: output + 1),
    "backward_hook": lambda model: model[2].register_full_backward_hook(lambda layer, grads, _: (grads[0] * 2,)),
}
for name, change in CHANGES.items():

    @feature(True, name)
    def changed(model, x, change=change):
        change(model)
        return trained(model, model(x))


@feature(True)
def copies(model, x):
    return copy.deepcopy(model)(x), pickle.loads(pickle.dumps(model))(x), repr(model), list(model.state_dict())


@feature(True)
def data_parallel_replica(model, x):
    replica = model[2]._replicate_for_data_parallel()
    replica.weight, replica.bias = model[2].weight * 2, None
    return replica(x)


@feature(False)
def quantize_dynamic(model, x):
    quantized = torch.ao.quantization.quantize_dynamic(model.cpu(), {nn.Linear})
    assert not isinstance(quantized[0], nn.Linear)
    return quantized(x.cpu()), repr(quantized)


@feature(False)
def fuse_and_prepare_for_training(model, x):
    model = nn.Sequential(model[0], nn.ReLU(), model[2]).cpu()
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig()
    prepared = torch.ao.quantization.prepare_qat(torch.ao.quantization.fuse_modules_qat(model, ["0", "1"]))
    return prepared(x.cpu()), [type(layer) for layer in prepared]


def quantize_with_torchao(model):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    assert type(model[0].weight) not in (torch.Tensor, nn.Parameter)


@feature(False)
def torchao(model, x):
    quantize_with_torchao(model)
    with torch.no_grad():
        return model(x), compiled(model)(x)


@feature(True)
def lora(model, x):
    peft = pytest.importorskip("peft")
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["0", "2"], init_lora_weights=False))
    return trained(tuned, tuned(x)), tuned.merge_and_unload()(x)


@feature(False)
def tensor_parallel(model, x):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    with one_rank(x.device.type) as mesh:
        output = parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})(x) + 0
        return output, [grad.full_tensor() + 0 for grad in trained(model, output)[1]]


@feature(True)
def distributed_data_parallel(model, x):
    with one_rank(x.device.type):
        nn.parallel.DistributedDataParallel(model)(x).sum().backward()
    return [weight.grad for weight in model.parameters()]


@contextlib.contextmanager
def one_rank(device):
    with pytest.MonkeyPatch.context() as patch:
        for backend in "GLOO", "NCCL":
            patch.setenv(f"{backend}_SOCKET_IFNAME", "lo")
        backend = "nccl" if device == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
        try:
            yield torch.distributed.device_mesh.init_device_mesh(device, (1,))
        finally:
            torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", FEATURES)
def test_a_switched_model_does_what_the_stock_one_did(device, products, name):
    function, served = FEATURES[name]
    stock, x = new_model(device), torch.randn(SIZE, SIZE, device=device)
    twin = copy.deepcopy(stock)
    assert switch_layers(twin) == 2
    results = []
    for model in stock, twin:
        assert not products
        torch.manual_seed(1)
        results.append(function(model, x.clone()))
    assert_same(results[1], results[0])
    assert served is None or bool(products) == served


@pytest.mark.parametrize("name", ["vmap", "jvp", "flop_counter", "fx", "export_loose", "jit_script", "compile_plain"])
def test_so_does_gpt2s_layer(device, name):
    conv1d = pytest.importorskip("transformers.pytorch_utils").Conv1D
    stock, x = nn.Sequential(conv1d(SIZE, SIZE), conv1d(SIZE, SIZE)).to(device), torch.randn(SIZE, SIZE, device=device)
    twin = copy.deepcopy(stock)
    assert switch_layers(twin) == 2
    assert_same(*(FEATURES[name][0](model, x) for model in (twin, stock)))
    assert restore(twin) == 2
    assert type(twin[0]) is conv1d


def test_a_compiled_model_follows_a_switch_and_a_restore(device, products):
    model, x = new_model(device), torch.randn(3, SIZE, device=device)
    run = compiled(model)
    want = run(x)
    for change in switch_layers, restore:
        change(model)
        torch.testing.assert_close(run(x), want)
        assert len(products) == 2


def test_a_quantized_model_can_be_switched(device):
    model, x = new_model(device), torch.randn(3, SIZE, device=device)
    quantize_with_torchao(model)
    want = model(x)
    assert switch_layers(model) == 2
    assert torch.equal(model(x), want)


def test_a_model_on_the_host_stays_there_unless_a_device_is_named(monkeypatch, products):
    monkeypatch.delenv("FERROGEMM_DEVICE", raising=False)
    layer, x = Linear(SIZE, SIZE), torch.randn(SIZE)
    assert torch.equal(layer(x), nn.functional.linear(x, layer.weight, layer.bias))
    assert not products


def test_a_layer_with_no_room_leaves_the_call_to_pytorch(device, monkeypatch):
    def full(*_):
        raise MemoryError

    monkeypatch.setattr("ferrogemm.torch._layers.eager_linear", full)
    layer, x = Linear(SIZE, SIZE, device=device), torch.randn(SIZE, device=device)
    assert torch.equal(layer(x), nn.functional.linear(x, layer.weight, layer.bias))


def test_autocast_sees_a_step_and_a_change_of_grad_mode(device):
    layer = Linear(SIZE, SIZE, bias=False, device=device)
    x = torch.eye(SIZE, device=device)
    with torch.autocast(device, torch.bfloat16):
        with torch.no_grad():
            layer(x)
        layer(x).sum().backward()
        torch.optim.SGD(layer.parameters(), lr=1).step()
        assert torch.equal(layer(x), layer.weight.T.bfloat16())
    assert torch.equal(layer.weight.grad, torch.ones_like(x))


def test_restore_leaves_no_trace(device, products):
    model, x = new_model(device), torch.randn(3, SIZE, device=device)
    want, attributes = model(x), set(vars(model[0]))
    switch_layers(model, precision="split")
    kept = model[0].forward
    assert [restore(model), restore(model)] == [2, 0]
    assert type(model[0]) is nn.Linear
    assert set(vars(model[0])) == attributes
    assert b"ferrogemm" not in pickle.dumps(model)
    assert torch.equal(model(x), want)
    assert torch.equal(kept(x), model[0](x))
    assert not products
    assert switch_layers(model) == 2
    with pytest.raises(TypeError, match="`model`"):
        restore(model.state_dict())


def test_restore_keeps_a_later_parametrization(device, products):
    model, x = new_model(device), torch.randn(3, SIZE, device=device)
    switch_layers(model)
    parametrizations.weight_norm(model[0])
    other = copy.deepcopy(model)
    assert restore(model) == 2
    got = model(x)
    assert not products
    torch.testing.assert_close(got, other(x))
    assert len(products) == 2
    assert type(parametrize.remove_parametrizations(model[0], "weight")) is nn.Linear


def test_a_subclass_of_our_layer_is_a_class_of_its_own():
    class Own(Linear, abc.ABC):
        pass

    assert not isinstance(nn.Linear(1, 1), Linear)
    assert Own not in {nn.Linear, Linear}
    assert restore(Own(1, 1)) == 0


def test_an_old_pytorch_is_named():
    code = "import sys, types; sys.modules['torch'] = types.SimpleNamespace(__version__='2.3.1+cu121')\n"
    process = subprocess.run([sys.executable, "-c", code + "import ferrogemm.torch"], capture_output=True, text=True)
    assert "ImportError: ferrogemm needs PyTorch 2.4 or later, and this is 2.3.1+cu121" in process.stderr
