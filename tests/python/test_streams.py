"""CUDA graphs, streams and devices."""

import pytest
import torch

import nibblas

from .programs import run_python
from .reference import Parts, assert_product, assert_same, floats

FIRST_CALL = """
import torch, nibblas
x, w = torch.randn(2, 256, 512, dtype=torch.bfloat16, device="cuda")
offsets = torch.tensor([100, 256], dtype=torch.int32, device="cuda")
def step():
    a, b = nibblas.quantize(x), nibblas.quantize(w)
    grouped = nibblas.grouped_gemm(x, nibblas.quantize(w.view(2, 128, 512)), offsets)
    return nibblas.gemm(x[:1], b), nibblas.gemm(a, b), grouped, a.dequantize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    captured = step()
x.normal_()
graph.replay()
print(all(map(torch.equal, captured, step())))
"""


def test_the_first_call_of_a_process_may_be_captured(cuda):
    assert run_python("-c", FIRST_CALL) == "True\n"


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("m", [1, 64])
def test_a_graph_outlives_larger_calls(cuda, on_device, m):
    scale = torch.tensor(0.002, device=cuda) if on_device else 0.002
    x, b = floats(m, 4096, device=cuda), Parts.random(1024, 4096, cuda).tensor()

    def step(x):
        return nibblas.gemm(nibblas.quantize(x, global_scale=scale), b)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        d = step(x)
    step(torch.randn(4096, 4096, device=cuda))
    bystanders = [torch.full((2**size,), 7, dtype=torch.uint8, device=cuda) for size in range(8, 26)]
    x.copy_(floats(m, 4096))
    graph.replay()
    assert_same(d, step(x))
    assert all((bystander == 7).all() for bystander in bystanders)


def test_work_follows_the_current_stream(cuda):
    source, b = floats(64, 1024, device=cuda), Parts.random(512, 1024, cuda).tensor()
    expected, x = nibblas.gemm(nibblas.quantize(source), b), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        nibblas.gemm(nibblas.quantize(x), b)  # Fills the allocator's cache, since cudaMalloc may wait.
        torch.cuda._sleep(500_000_000)
        x.copy_(source)
        d = nibblas.gemm(nibblas.quantize(x), b)
        assert not side.query(), "a call waited for the device"
    side.synchronize()
    assert_same(d, expected)


def test_rounds_on_reused_buffers(cuda):
    inputs = torch.randn(1000, 64, 4096, dtype=torch.bfloat16, device=cuda)
    b, x = Parts.random(4096, 4096, cuda).tensor(), torch.empty_like(inputs[0])
    results = [nibblas.gemm(nibblas.quantize(x.copy_(each)), b) for each in inputs]
    for each, d in zip(inputs, results, strict=True):
        a = nibblas.quantize(each)
        torch.cuda.synchronize()
        assert_same(d, nibblas.gemm(a, b))


def test_work_runs_on_the_tensors_device(two_gpus):
    x, b = floats(70, 512, device="cuda:1"), Parts.random(512, 512, "cuda:1")
    with torch.cuda.device(0):
        d = nibblas.gemm(nibblas.quantize(x), b.tensor())
        assert torch.cuda.current_device() == 0
    assert_product(d, Parts.quantized(x).values(), b.values())
    with pytest.raises(ValueError, match="b is on cuda:1, but a is on cuda:0"):
        nibblas.gemm(x.to(0), b.tensor())
