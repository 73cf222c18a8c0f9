"""Measures the host's time for a call from Python, on CUDA tensors, beside torch's own bf16 linear.

    python bench/torch/host_time.py

The card is kept busy meanwhile and its queue never fills, so the time is the host's alone.
"""

import statistics
import time
from collections.abc import Callable

import torch
from timing import describe_card
from torch import cuda

import nibblas

CALLS = 100
ROUNDS = 25
N = K = 4096


def host_microseconds(call: Callable[[], object]) -> float:
    cuda.synchronize()
    cuda._sleep(4_000_000)
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / CALLS


def time_in_turns(calls: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    rounds = [{name: host_microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS + 1)]
    return {name: [each[name] for each in rounds[1:]] for name in calls}


def calls_at(m: int) -> dict[str, Callable[[], object]]:
    x, w = (torch.randn(rows, K, dtype=torch.bfloat16, device="cuda") for rows in (m, N))
    a, b = nibblas.quantize(x), nibblas.quantize(w)
    scale, transposed, out = a.global_scale, b.codes.T, x.new_empty(m, N)
    experts, offsets = (
        nibblas.NVFP4Tensor.stack([b, b]),
        torch.tensor([0, m], dtype=torch.int32, device="cuda"),
    )
    layer, plain = nibblas.nn.Linear(b), torch.nn.Linear(K, N, False, "cuda", torch.bfloat16)
    return {
        "gemm, w4a16": lambda: nibblas.gemm(x, b),
        "gemm, w4a16, with out": lambda: nibblas.gemm(x, b, out=out),
        "gemm, w4a4": lambda: nibblas.gemm(a, b),
        "scaled_mm": lambda: nibblas.scaled_mm(a.codes, transposed, a.scales, b.scales),
        "grouped_gemm, w4a16": lambda: nibblas.grouped_gemm(x, experts, offsets),
        "quantize, given scale": lambda: nibblas.quantize(x, global_scale=scale),
        "quantize, measured scale": lambda: nibblas.quantize(x),
        "dequantize": lambda: a.dequantize(),
        "nn.Linear, w4a16": lambda: layer(x),
        "gemm as a torch op": lambda: torch.ops.nibblas.gemm.default(
            x, None, None, b.codes, b.scales, scale, None, None, None, None, None, None
        ),
        "torch: linear": lambda: torch.nn.functional.linear(x, w),
        "torch: nn.Linear": lambda: plain(x),
        "torch: neg, one launch": lambda: x.neg(),
    }


@torch.no_grad()
def main() -> None:
    print(f"{describe_card()}. N = K = {N}. Microseconds: the median round, and the best.")
    columns = {m: time_in_turns(calls_at(m)) for m in (1, 64, 1024)}
    print(" " * 26 + "".join(f"{f'M = {m}':>16}" for m in columns))
    for name in columns[1]:
        cells = [
            f"{statistics.median(column[name]):10.1f} {min(column[name]):5.1f}" for column in columns.values()
        ]
        print(f"{name:26}{''.join(cells)}")


if __name__ == "__main__":
    main()
