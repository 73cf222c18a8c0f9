"""Measures the host's time for a call from Python, on CUDA tensors, beside torch's own bf16 linear.

    python bench/torch/host_time.py

Calls take the layers of two Llama-8B blocks in turn, so each gives its kernels new addresses, which costs the
driver more. A round follows two untimed ones, so a call of several launches has its graph, as in a running
model. The card is kept busy meanwhile and its queue never fills, so the time is the host's alone.

The speed of a shared host's CPU comes and goes. So a control, a fixed job that uses neither nibblas nor
torch, is timed before and after each round. The round is quiet if both times are near its fastest tenth.
"""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from timing import describe_card
from torch import Tensor, cuda

import nibblas

Call = Callable[[], object]
Operand = Tensor | nibblas.NVFP4Tensor

LAYERS = 2 * [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
ROWS = [1, 64, 1024]
PASSES = 13
ROUNDS = 40

CONTROL_DATA = {str(i): [i, i / 2, "text"] for i in range(20)}
CONTROL = 4 * [lambda: json.loads(json.dumps(CONTROL_DATA))]
MOST_QUIET_SLOWDOWN = 1.25
FEWEST_QUIET_ROUNDS = 5


class Round(NamedTuple):
    microseconds: float
    control: float


def microseconds(calls: Sequence[Call]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return 1e6 * (time.perf_counter() - start) / len(calls)


def control_microseconds() -> float:
    microseconds(CONTROL)  # The calls have pushed it out of the caches.
    return microseconds(CONTROL)


def run_round(calls: list[Call]) -> Round:
    microseconds(2 * calls)
    cuda.synchronize()
    before = control_microseconds()
    cuda._sleep(4_000_000)
    return Round(microseconds(calls), max(before, control_microseconds()))


def medians(rounds: Sequence[Round], quiet_limit: float) -> str:
    """Of all rounds, and of the quiet ones."""
    quiet = [each.microseconds for each in rounds if each.control <= quiet_limit]
    of_quiet = f"{statistics.median(quiet):.1f}" if len(quiet) >= FEWEST_QUIET_ROUNDS else "-"
    return f"{statistics.median(each.microseconds for each in rounds):10.1f} {of_quiet:>5}"


def op_arguments(a: Operand, b: Operand, offsets: Tensor | None = None) -> tuple[object, ...]:
    """As compiled code passes them to the gemm op."""

    def parts(x: Operand) -> tuple[Tensor | None, ...]:
        return (x, None, None) if isinstance(x, Tensor) else (x.codes, x.scales, x.global_scale)

    return *parts(a), *parts(b), offsets, None, None, None, None, torch.bfloat16


def calls_at(m: int, n: int, k: int) -> dict[str, Call]:
    x, w = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
    a, b = nibblas.quantize(x), nibblas.quantize(w)
    scale, transposed, out = a.global_scale, b.codes.T, x.new_empty(m, n)
    experts = nibblas.NVFP4Tensor.stack([b, b])
    offsets = torch.tensor([0, m], dtype=torch.int32, device="cuda")
    grouped = nibblas.quantize(x, offsets=offsets)
    w4a16, w4a4 = nibblas.nn.Linear(b), nibblas.nn.Linear(b, mode="w4a4", input_scale=scale)
    measuring = nibblas.nn.Linear(b, mode="w4a4")
    of_w4a16, of_w4a4 = op_arguments(x, b), op_arguments(a, b)
    of_grouped = op_arguments(grouped, experts, offsets)
    plain = torch.nn.Linear(k, n, False, "cuda", torch.bfloat16)
    return {
        "gemm, w4a16": lambda: nibblas.gemm(x, b),
        "gemm, w4a16, with out": lambda: nibblas.gemm(x, b, out=out),
        "gemm, w4a4": lambda: nibblas.gemm(a, b),
        "scaled_mm": lambda: nibblas.scaled_mm(a.codes, transposed, a.scales, b.scales),
        "grouped_gemm, w4a16": lambda: nibblas.grouped_gemm(x, experts, offsets),
        "grouped_gemm, w4a4": lambda: nibblas.grouped_gemm(grouped, experts, offsets),
        "quantize, given scale": lambda: nibblas.quantize(x, global_scale=scale),
        "quantize, float scale": lambda: nibblas.quantize(x, global_scale=0.002),
        "quantize, measured scale": lambda: nibblas.quantize(x),
        "dequantize": lambda: a.dequantize(),
        "nn.Linear, w4a16": lambda: w4a16(x),
        "nn.Linear, w4a4": lambda: w4a4(x),
        "nn.Linear, w4a4, measured": lambda: measuring(x),
        "op: gemm, w4a16": lambda: torch.ops.nibblas.gemm.default(*of_w4a16),
        "op: gemm, w4a4": lambda: torch.ops.nibblas.gemm.default(*of_w4a4),
        "op: grouped gemm, w4a4": lambda: torch.ops.nibblas.gemm.default(*of_grouped),
        "op: quantize": lambda: torch.ops.nibblas.quantize.default(x, scale, None),
        "torch: linear": lambda: torch.nn.functional.linear(x, w),
        "torch: nn.Linear": lambda: plain(x),
        "torch: neg, one launch": lambda: x.neg(),
    }


def cases() -> dict[tuple[str, int], list[Call]]:
    """The calls of one round, by name and M."""
    layers = {m: [calls_at(m, n, k) for n, k in LAYERS] for m in ROWS}
    return {(name, m): [each[name] for each in layers[m]] * PASSES for m in ROWS for name in layers[m][0]}


@torch.no_grad()
def main() -> None:
    print(f"{describe_card()}. Microseconds: the median of all rounds, and of the quiet ones.")
    every_case = cases()
    rounds = [{case: run_round(calls) for case, calls in every_case.items()} for _ in range(ROUNDS)]
    controls = [each.control for by_case in rounds for each in by_case.values()]
    fast = statistics.quantiles(controls, n=10)[0]  # The very best is a moment of turbo.
    quiet_limit = MOST_QUIET_SLOWDOWN * fast
    print(" " * 26 + "".join(f"{f'M = {m}':>16}" for m in ROWS))
    for name in dict.fromkeys(name for name, _ in every_case):
        print(f"{name:26}" + "".join(medians([each[name, m] for each in rounds], quiet_limit) for m in ROWS))
    quiet_share = statistics.mean(control <= quiet_limit for control in controls)
    print(f"The control: median {statistics.median(controls):.1f}, fastest tenth {fast:.1f}.")
    print(f"{quiet_share:.0%} of the rounds were quiet.")


if __name__ == "__main__":
    main()
