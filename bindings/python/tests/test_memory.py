"""That calls run on a full GPU and keep little memory, and how a new or forked process fares."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from libraries import CuPy, need_torch_on_gpu
from numpy.testing import assert_array_equal

import ferrogemm
from ferrogemm._streams import gpu

MIB = 1 << 20


def test_a_large_host_product_leaves_a_bounded_cache_and_trim_empties_it():
    # With alpha = 0 the operands are uploaded but not read, which spares the emulator.
    large = np.zeros((1, 80 * MIB), np.float32)
    assert_array_equal(ferrogemm.matmul(large, large.T, alpha=0), [[0]])
    assert gpu(None).pooled <= 320 * MIB
    ferrogemm.trim()
    assert gpu(None).pooled == 0
    assert_array_equal(ferrogemm.matmul(np.ones((2, 3)), np.ones((3, 2))), np.full((2, 2), 3))


def run_alone(script):
    """Runs a script in a new process, whose first call is its own."""
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Exception ignored" not in done.stderr, done.stderr


# Forks for each script that it is sent. The child ends as a whole program does, and its output goes to a file.
FORKER = """
    import ast, os, sys, torch, ferrogemm.torch

    for line in sys.stdin:
        script, log = ast.literal_eval(line)
        if os.fork() == 0:
            output = os.open(log, os.O_WRONLY | os.O_CREAT)
            os.dup2(output, 1), os.dup2(output, 2)
            exec(script, {})
            break
        print(os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def forker():
    need_torch_on_gpu()
    command = [sys.executable, "-c", textwrap.dedent(FORKER)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def run_with_torch(forker, tmp_path):
    """As `run_alone`. PyTorch takes seconds to import, so these processes are forks of one that has done only that."""

    def run(script):
        log = tmp_path / "log"
        print(repr((textwrap.dedent(script), str(log))), file=forker.stdin, flush=True)
        assert forker.stdout.readline() == "0\n", log.read_text()
        assert "Exception ignored" not in log.read_text(), log.read_text()

    return run


def test_scratch_comes_from_pytorch_and_goes_with_its_cache(run_with_torch):
    run_with_torch("""
        import torch, ferrogemm
        from ferrogemm._streams import gpu

        a = torch.ones(4095, 4095, device="cuda", dtype=torch.bfloat16)
        out = torch.empty_like(a)
        held = torch.cuda.memory_allocated()
        torch.cuda.synchronize()
        for _ in range(100):
            with torch.cuda.stream(torch.cuda.Stream()):
                ferrogemm.matmul(a, a, out=out)
            assert torch.cuda.memory_allocated() == held < torch.cuda.max_memory_allocated()
        torch.cuda.empty_cache()
        assert gpu(0).pooled <= 64 << 20 and torch.cuda.memory_reserved() <= held + (4 << 20)
        ferrogemm.trim()
        assert gpu(0).pooled == 0 and bool((out == 4096).all())
    """)


def test_scratch_comes_from_cupy():
    CuPy()
    run_alone("""
        import cupy, ferrogemm
        from ferrogemm._streams import gpu

        a = cupy.ones((4095, 4095), "float16")
        out, pool = cupy.empty_like(a), cupy.get_default_memory_pool()
        held = pool.used_bytes()
        ferrogemm.matmul(a, a, out=out)
        assert pool.used_bytes() == held and pool.free_bytes() >= a.nbytes and gpu(0).pooled <= 32 << 20

        # With no room in the pool, a plan without scratch runs.
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes())
        out[...] = 0
        ferrogemm.matmul(a, a, out=out)
        assert (out.get() == 4096).all()
    """)


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it takes the whole GPU, so it must run alone")
@pytest.mark.parametrize("cached_bytes", [1 << 30, 0])
@pytest.mark.parametrize("is_first_call", [False, True])
def test_a_full_gpu_still_multiplies(run_with_torch, cached_bytes, is_first_call):
    run_with_torch(f"""
        import torch, ferrogemm

        a = torch.ones(4095, 4095, device="cuda", dtype=torch.bfloat16)
        keys = torch.ones(1, 8, 16384, 128, device="cuda", dtype=torch.bfloat16)
        out, query = torch.zeros_like(a), keys[:, :, :1].clone()
        if not {is_first_call}:
            ferrogemm.matmul(a[:8, :8], a[:8, :8])
        cached, ballast, size = torch.empty({cached_bytes}, device="cuda", dtype=torch.uint8), [], 1 << 36
        while size > 1 << 20:
            try:
                ballast.append(torch.empty(size, device="cuda", dtype=torch.uint8))
            except torch.cuda.OutOfMemoryError:
                size //= 2
        del cached
        try:
            ferrogemm.matmul(a, a, out=out)
            attended = ferrogemm.attention(query, keys, keys)
        except MemoryError:
            # With nothing to spare anywhere, the driver may have no room for the kernels themselves.
            if {cached_bytes}:
                raise
        else:
            assert bool((out.cpu() == 4096).all()) and bool((attended.cpu() == 1).all())
    """)


def test_the_first_call_may_come_inside_a_pytorch_graph(run_with_torch):
    run_with_torch("""
        import torch, ferrogemm

        shapes = (1023, 1023), (32, 16384)
        operands = [torch.zeros(shape, device="cuda", dtype=torch.half) for shape in shapes]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            products = [ferrogemm.matmul(a, a.T) for a in operands]
        ferrogemm.trim()
        torch.cuda.empty_cache()
        for a in operands:
            a.fill_(1)
        graph.replay()
        assert all(bool((product == k).all()) for product, (_, k) in zip(products, shapes))
    """)


def test_the_first_call_may_come_inside_a_cupy_graph():
    CuPy()
    run_alone("""
        import cupy, ferrogemm

        a, out = cupy.ones((1023, 1023), "float16"), cupy.zeros((1023, 1023), "float16")
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
            ferrogemm.matmul(a, a, out=out)
            stream.end_capture().launch()
            assert (out.get() == 1023).all()
    """)


@pytest.mark.parametrize("first_use", ["ferrogemm.matmul(a, a)", "import torch; torch.ones(1, device='cuda')"])
def test_a_forked_child_is_told_to_spawn(run_with_torch, first_use):
    run_with_torch(f"""
        import os, numpy, ferrogemm

        a = numpy.ones((2, 2))
        {first_use}
        if os.fork() == 0:
            try:
                ferrogemm.matmul(a, a)
            except RuntimeError as error:
                print(error, flush=True)
                os._exit(0 if "fork" in str(error) and "spawn" in str(error) else 1)
            os._exit(2)
        assert os.wait()[1] == 0
        assert (ferrogemm.matmul(a, a) == 2).all()
    """)
