"""Races nibblas against humming-kernels on bf16 activations and NVFP4 weights, and checks both.

    pip install humming-kernels
    cmake --build build --target nibblas_shim
    python bench/humming/race.py build/bench/humming/libnibblas_shim.so

Humming sums in fp32 and runs the config that its heuristics pick. They leave programmatic dependent launch
off on Hopper, so it is timed both with and without, and the faster counts.

Every element of every timed output is compared with float64. nibblas must be within
(K/4 + 16) * 2^-24 * sum|a*b| plus one bf16 ulp. Humming gets 2^-6 of the row's largest magnitude on top,
two to four ulps there: where it splits K across blocks it rounds the partial sums to bf16 and adds them in
bf16, so its error follows their size, not the result's. The exit status is 1 if a check fails.
"""

# mypy: disable-error-code="import-not-found, import-untyped"
import argparse
import ctypes
import json
import math
import os
import re
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int64, c_size_t, c_void_p
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from humming.kernel.humming import HummingKernel
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

SHAPES = ["4096x4096", "6144x4096", "28672x4096", "4096x14336", "8192x8192", "57344x8192", "8192x28672"]
MS = [1, 8, 16, 32, 64, 128, 256, 1024, 4096]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
ROUNDS = 9
ROUND_US = 10_000  # A replay lasts about this long: 100 launches or more of any kernel under 100 us.
HUMMING_SLACK = 2**-6

Launch = Callable[[int], object]  # Queues one GEMM on the given copy of the weights.


class Weights(ctypes.Structure):
    _fields_ = [
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("global_scale", c_void_p),
        ("n", c_int64),
        ("k", c_int64),
    ]


class Problem(ctypes.Structure):
    _fields_ = [("b", Weights), ("a", c_void_p), ("d", c_void_p), ("m", c_int64)]


class Shim:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        self.library.shim_last_error.restype = ctypes.c_char_p

    def __call__(self, name: str, *arguments: object) -> None:
        if getattr(self.library, f"shim_{name}")(*arguments):
            raise RuntimeError(f"nibblas {name}: {self.library.shim_last_error().decode()}")


def address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def stream() -> c_void_p:
    return c_void_p(torch.cuda.current_stream().cuda_stream)


def empty_bytes(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.uint8, device="cuda")


class Layer:
    """Quantized Gaussian weights, in enough copies for each library to fill the L2 three times."""

    def __init__(self, shim: Shim, n: int, k: int) -> None:
        self.n, self.k = n, k
        copies = math.ceil(3 * torch.cuda.get_device_properties().L2_cache_size / (n * k * 9 / 16))
        floats = torch.randn(n, k, dtype=torch.bfloat16, device="cuda")
        self.global_scale = torch.empty(1, device="cuda")
        self.tensors = [(empty_bytes(n, k // 2), empty_bytes(n, k // 16)) for _ in range(copies)]
        self.ours = [
            Weights(address(c), address(s), address(self.global_scale), n, k) for c, s in self.tensors
        ]
        for weights in self.ours:
            shim("quantize", address(floats), byref(weights), stream())
        self.codes = self.tensors[0][0]
        self.scales = empty_bytes(n, k // 16).view(torch.float8_e4m3fn)
        shim("unswizzle", byref(self.ours[0]), address(self.scales), stream())
        self.theirs = [self.repacked() for _ in range(copies)]

    def repacked(self) -> HummingLayer:
        schema = {"quant_method": "modelopt", "quant_algo": "nvfp4"}
        with torch.device("cuda"):
            layer = HummingLayer(self.n, self.k, weight_config=schema, torch_dtype=torch.bfloat16)
        layer.load_from_tensors(
            {"weight": self.codes, "weight_scale": self.scales, "weight_scale_2": self.global_scale}
        )
        layer.transform()
        return layer

    def humming_configs(self, m: int) -> dict[str, str]:
        config = get_heuristics_config(self.theirs[0].humming_config, shape_m=m, use_f16_accum=False)
        return {
            "humming": json.dumps(config | {"use_pdl": False}),
            "humming_pdl": json.dumps(config | {"use_pdl": True}),
        }

    def float64(self) -> torch.Tensor:
        table = torch.tensor(E2M1 + [-value for value in E2M1], dtype=torch.float64, device="cuda")
        values = table[torch.stack([self.codes & 15, self.codes >> 4], dim=-1).int()].view(self.n, -1, 16)
        return (values * self.scales.double()[..., None] * self.global_scale.double()).view(self.n, self.k)


def compile_humming(layers: list[Layer], ms: list[int]) -> None:
    """Fills Humming's cache. Each thread waits on a compiler process of its own."""
    jobs = {
        (layer.theirs[0].humming_config.to_str(), config)
        for layer in layers
        for m in ms
        for config in layer.humming_configs(m).values()
    }
    print(f"Compiling {len(jobs)} Humming kernels", file=sys.stderr)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda job: HummingKernel.prepare_kernels(job[0], None, job[1]), jobs))


def nibblas_launch(shim: Shim, layer: Layer, a: torch.Tensor, d: torch.Tensor) -> Launch:
    problems = [Problem(weights, address(a), address(d), len(a)) for weights in layer.ours]
    size = c_size_t()
    shim("workspace_size", byref(problems[0]), byref(size))
    workspace = empty_bytes(size.value).fill_(0xFF)
    return lambda copy: shim("gemm", byref(problems[copy]), address(workspace), size, stream())


def humming_launch(config: str, layer: Layer, a: torch.Tensor, d: torch.Tensor) -> Launch:
    return lambda copy: layer.theirs[copy](a, outputs=d, tuning_config=config)


class Replay:
    """A CUDA graph that goes through the copies of the weights a whole number of times."""

    def __init__(self, launch: Launch, copies: int, at_least: int) -> None:
        self.launches = math.ceil(at_least / copies) * copies
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        for index in range(self.launches):
            launch(index % copies)
        self.graph.capture_end()
        self.graph.replay()  # The first replay uploads the graph.

    def microseconds(self) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(200_000)  # Keeps the card busy while the host queues the graph.
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(1e3 * start.elapsed_time(end) / self.launches)


def capture(launch: Launch, copies: int) -> Replay:
    launch(0)  # Loads the kernel, which a capture may not do.
    once = Replay(launch, copies, 1).microseconds()
    return Replay(launch, copies, min(max(math.ceil(ROUND_US / once), 4), 200))


def time_interleaved(replays: dict[str, Replay]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in replays}
    for turn in range(ROUNDS):
        # The order reverses each round, since a contender inherits the heat of the one before.
        for name in sorted(replays, reverse=turn % 2 == 1):
            times[name].append(replays[name].microseconds())
    return times


@dataclass
class Result:
    median_us: float
    spread: float  # The range of the rounds, over their median.
    error: float  # The worst element's, as a share of the bound that nibblas keeps.
    correct: bool


def race(shim: Shim, layer: Layer, b: torch.Tensor, m: int) -> dict[str, Result]:
    a = torch.randn(m, layer.k, dtype=torch.bfloat16, device="cuda")
    configs = layer.humming_configs(m)
    outputs = {name: a.new_empty((m, layer.n)) for name in ["nibblas", *configs]}
    launches = {name: humming_launch(config, layer, a, outputs[name]) for name, config in configs.items()}
    launches["nibblas"] = nibblas_launch(shim, layer, a, outputs["nibblas"])
    replays = {name: capture(launch, len(layer.ours)) for name, launch in launches.items()}
    for d in outputs.values():
        d.fill_(math.nan)  # So that only the timed replays can pass the check.
    times = time_interleaved(replays)

    reference = a.double() @ b.T
    ulp = torch.exp2(reference.abs().log2().floor() - 7)
    bound = (layer.k / 4 + 16) * 2**-24 * (a.double().abs() @ b.abs().T) + ulp
    slack = HUMMING_SLACK * reference.abs().amax(dim=1, keepdim=True)
    results = {}
    for name, d in outputs.items():
        error = (d.double() - reference).abs().nan_to_num(nan=math.inf)
        correct = bool((error <= (bound if name == "nibblas" else bound + slack)).all())
        median = statistics.median(times[name])
        spread = (max(times[name]) - min(times[name])) / median
        results[name] = Result(median, spread, min(float((error / bound).max()), sys.float_info.max), correct)
    return results


def parse_shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)x([0-9]+)", text)
    if not match or any(int(side) < 1024 or int(side) % 256 for side in match.groups()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NxK, each a multiple of 256 from 1024 up")
    return int(match[1]), int(match[2])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shim", type=Path, help="the path of libnibblas_shim.so")
    parser.add_argument(
        "--shape", nargs="+", type=parse_shape, default=list(map(parse_shape, SHAPES)), metavar="NxK"
    )
    parser.add_argument("--m", nargs="+", type=int, default=MS, help="the numbers of tokens")
    parser.add_argument("--json", action="store_true", help="print JSON, and send the table to stderr")
    arguments = parser.parse_args()
    if not arguments.shim.is_file():
        parser.error(f"there is no {str(arguments.shim)!r}: build the target nibblas_shim")
    if min(arguments.m) < 1:
        parser.error("--m must be 1 or more")
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    return arguments


def main() -> int:
    arguments = parse_arguments()

    def show(line: str) -> None:
        print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)

    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    shim = Shim(arguments.shim)
    layers = [Layer(shim, n, k) for n, k in arguments.shape]
    compile_humming(layers, arguments.m)

    card = torch.cuda.get_device_name()
    show(f"{card}, Humming {version('humming-kernels')}. Errors are shares of the bound that nibblas keeps.")
    show("    M      N      K  nibblas us spread  error  humming us spread  error  speedup")
    cases: list[dict[str, Any]] = []
    for layer in layers:
        b = layer.float64()
        for m in arguments.m:
            results = race(shim, layer, b, m)
            ours = results["nibblas"]
            theirs = min(results["humming"], results["humming_pdl"], key=lambda result: result.median_us)
            speedup = theirs.median_us / ours.median_us
            wrong = [name for name, result in results.items() if not result.correct]
            cases.append(
                {"m": m, "n": layer.n, "k": layer.k, "speedup": speedup, "correct": not wrong}
                | {name: asdict(result) for name, result in results.items()}
            )
            cells = "".join(f"{r.median_us:12.2f} {r.spread:6.1%} {r.error:6.3g}" for r in (ours, theirs))
            verdict = f"  WRONG: {', '.join(wrong)}" if wrong else ""
            show(f"{m:5} {layer.n:6} {layer.k:6}{cells} {speedup:8.2f}{verdict}")

    means = {
        str(m): statistics.geometric_mean(case["speedup"] for case in cases if m in ("all", case["m"]))
        for m in [*arguments.m, "all"]
    }
    show("\n    M  geometric mean of the speedups")
    for m, mean in means.items():
        show(f"{m:>5}  {mean:.3f}")
    if arguments.json:
        report = {
            "card": card,
            "humming": version("humming-kernels"),
            "cases": cases,
            "geometric_means": means,
        }
        print(json.dumps(report, indent=1))
    return 0 if all(case["correct"] for case in cases) else 1


if __name__ == "__main__":
    sys.exit(main())
