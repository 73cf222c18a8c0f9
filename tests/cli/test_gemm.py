import numpy as np
import pytest
from ml_dtypes import bfloat16
from oracle import (
    DIALECTS,
    F32,
    Layer,
    assert_product,
    assert_same_bits,
    load,
    random_floats,
    save,
    save_layers,
)
from program import error, report, run

HOST = ("cpu", "reference")
W4A4_ONLY = ("sm120", "sm120-model")


@pytest.fixture
def gemm(source, out, backend):
    """Multiplies two operands of `source`; returns d and the report."""

    def multiply(a, b, *flags):
        result = report(
            "gemm", f"{source}:{a}", f"{source}:{b}", "-o", out, "--backend", backend, "--check", *flags
        )
        assert result["backend"] == backend and result["check"]["passed"]
        return load(out)["d"], result

    return multiply


def as_seen_by(backend, a):
    """The flags that a float A needs on this back end, and the values that it then has."""
    if backend in W4A4_ONLY:
        return ["--quantize-a"], Layer.quantized(a).exact()
    if a.itemsize == 2:
        return [], a
    return [], a.astype(F32) if backend in HOST else a.astype(F32).astype(bfloat16)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_both_operands_in_each_dialect(gemm, source, dialect):
    a, b = Layer.random(3, 192, 1), Layer.random(128, 192, 2)  # The scales of b have no padding.
    save_layers(source, {"a": a, "b": b}, dialect)
    d, result = gemm("a", "b")
    assert_product(d, a.exact(), b.exact())
    assert (result["m"], result["n"], result["k"], result["a_dtype"]) == (3, 128, 192, "nvfp4")


@pytest.mark.parametrize(
    ("a_dtype", "flag", "d_dtype"),
    [
        (bfloat16, "f16", np.float16),
        (np.float16, "f32", F32),
        (F32, "f32", F32),
        (np.float64, "bf16", bfloat16),
    ],
)
def test_float_a(gemm, source, backend, a_dtype, flag, d_dtype):
    a, b = random_floats(37, 176, a_dtype), Layer.random(150, 176)
    save_layers(source, {"b": b}, others={"a": a})
    flags, seen = as_seen_by(backend, a)
    d, _ = gemm("a", "b.weight", "--out-dtype", flag, *flags)
    assert d.dtype == d_dtype
    assert_product(d, seen, b.exact())


def test_mode_w4a8_is_near_the_exact_product_and_says_whether_it_rounded(gemm, source, backend):
    a = np.random.default_rng(0).standard_normal((600, 1024)).astype(bfloat16)
    b = Layer.quantized(np.random.default_rng(1).standard_normal((2000, 1024)).astype(bfloat16))
    save_layers(source, {"b": b}, others={"a": a})
    # Hopper's cost model may find an exact kernel faster, so the one that rounds is named.
    flags = ["--config", "128x128-w4a8"] if backend == "sm90" else []
    d, result = gemm("a", "b", "--mode", "w4a8", *flags)
    assert result["exact"] == (backend not in ("sm90", *W4A4_ONLY))
    exact = a.astype(np.float64) @ b.exact().T
    assert np.linalg.norm(d - exact) < (1e-5 if result["exact"] else 0.04) * np.linalg.norm(exact)


def test_mode_w4a8_needs_floats(source, out):
    save_layers(source, {"a": Layer.random(3, 32), "b": Layer.random(8, 32)})
    assert "needs a float A" in error("gemm", f"{source}:a", f"{source}:b", "-o", out, "--mode", "w4a8")


def test_both_quantized_on_the_way(gemm, source):
    a, b = random_floats(9, 464, seed=1), random_floats(33, 464, np.float16, seed=2)
    save(source, {"a": a, "b.weight": b})
    assert_product(gemm("a", "b", "--quantize-a")[0], Layer.quantized(a).exact(), Layer.quantized(b).exact())


@pytest.mark.parametrize("name", ["with", "without"])
def test_the_scale_of_a_is_measured_whether_or_not_there_is_an_input_scale(gemm, source, name):
    a, b = random_floats(4, 32), Layer.random(5, 32)
    save_layers(source, {"with": b, "without": b}, others={"a": a, "with.input_scale": np.array(1e-9, F32)})
    assert_product(gemm("a", name, "--quantize-a")[0], Layer.quantized(a).exact(), b.exact())


def test_pre_quant_scale_multiplies_a(gemm, source, backend):
    a, b, factors = random_floats(4, 80), Layer.random(20, 80), random_floats(1, 80, seed=3)[0]
    floats = random_floats(20, 80, seed=4)
    others = {"a": a, "b.pre_quant_scale": factors, "c.weight": floats, "c.pre_quant_scale": factors}
    save_layers(source, {"b": b}, others=others)
    scaled = a.astype(F32) * factors.astype(F32)
    flags, seen = as_seen_by(backend, scaled)
    d, result = gemm("a", "b", *flags)
    assert_product(d, seen, b.exact())
    assert any("pre_quant_scale" in note for note in result["notes"])
    d, _ = gemm("a", "c", "--quantize-a")
    assert_product(d, Layer.quantized(scaled).exact(), Layer.quantized(floats).exact())


@pytest.mark.parametrize(("m", "n", "k"), [(0, 64, 64), (3, 0, 64), (3, 5, 0)])
def test_nothing_to_do(gemm, source, m, n, k):
    save(source, {"a": np.zeros((m, k), bfloat16), "b": np.zeros((n, k), bfloat16)})
    d, _ = gemm("a", "b", "--quantize-a")
    assert d.shape == (m, n) and not d.any()


def test_golden_product(golden, backend, out):
    path = golden / "gemm.safetensors"
    report("gemm", f"{path}:a", f"{path}:b", "-o", out, "--backend", backend, "--check")
    tensors = load(path)
    a, b = (Layer.quantized(tensors[name]).exact() for name in ("a.source", "b.source"))
    np.testing.assert_allclose(a @ b.T, tensors["c"], rtol=1e-9, atol=1e-12)
    assert_product(load(out)["d"], a, b)


def test_w4a4_only_back_ends_point_to_the_flag(source, out, backend):
    save(source, {"x": random_floats(4, 32)})
    result = run("gemm", source, source, "-o", out, "--backend", backend)
    refused = backend in W4A4_ONLY
    assert (result.returncode, "--quantize-a" in result.stderr) == (int(refused), refused)


def test_each_host_config_by_name(source, out):
    a, b = random_floats(5, 80), Layer.random(40, 80)
    save_layers(source, {"b": b}, others={"a": a})
    for kernel in report("info")["host"]["kernels"]:
        flags = ["--backend", kernel["backend"], "--config", kernel["config"]]
        result = report("gemm", f"{source}:a", f"{source}:b", "-o", out, *flags)
        assert (result["backend"], result["config"]) == (kernel["backend"], kernel["config"])
        assert_product(load(out)["d"], a, b.exact())


def test_a_failed_check_fails_the_run(source, out):
    """The fp32 sum overflows before the small multiplier is applied, and float64 does not."""
    b = Layer.constant(1, 32, code=7, scale=0x7E, multiplier=2**-40)
    save_layers(source, {"b": b}, others={"a": np.full((1, 32), 3e38, F32)})
    arguments = ["gemm", f"{source}:a", f"{source}:b", "-o", out, "--backend", "cpu", "--check"]
    assert report(*arguments, status=1)["check"]["wrong"] == 1
    assert "d[0, 0] is inf" in error(*arguments)
    assert not out.exists()


@pytest.mark.parametrize(
    ("a", "b", "flags", "cause"),
    [
        (":a", ":wide", [], "has K = 32 columns, but B, 'wide', has 48"),
        (":odd", ":odd", [], "'odd' has K = 232, which is not a multiple of 16"),
        (":a", ":nan", [], "'nan', holds NaN"),
        (":cube", ":b", [], "'cube' is F32 [2, 2, 32]"),
        (":ids", ":b", [], "'ids' is I32 [2, 32]"),
        (":a", ":typo", [], "no layer or tensor 'typo'; it holds 'awq', 'b'"),
        ("", ":b", [], "write PATH:NAME"),
        (":b", ":awq", [], "give A as floats"),
        (":awq", ":b", [], "use that layer as B"),
        (":a", ":b", ["--backend", "tpu"], "'tpu' is unknown"),
        (":a", ":b", ["--config", "turbo"], "'turbo'"),
        (":a", ":b", ["--out-dtype", "f64"], "--out-dtype"),
    ],
)
def test_refusals(source, out, a, b, flags, cause):
    others = {
        "a": random_floats(2, 32),
        "wide": random_floats(2, 48),
        "odd": random_floats(2, 232),
        "nan": np.full((2, 32), np.nan, F32),
        "cube": np.ones((2, 2, 32), F32),
        "ids": np.ones((2, 32), np.int32),
        "awq.pre_quant_scale": np.ones(32, F32),
    }
    save_layers(source, {"b": Layer.random(2, 32), "awq": Layer.random(2, 32)}, others=others)
    assert cause in error("gemm", f"{source}{a}", f"{source}{b}", "-o", out, *flags)
    assert not out.exists()


def test_a_missing_back_end_is_an_error(source, out):
    save(source, {"x": random_floats(4, 32)})
    present = {kernel["backend"] for device in report("info")["devices"] for kernel in device["kernels"]}
    missing = min({"sm90", "sm120"} - present, default=None)
    if missing is None:
        pytest.skip("this machine has every back end")
    assert missing in error("gemm", source, source, "-o", out, "--quantize-a", "--backend", missing)


def test_two_processes_give_equal_bits(gemm, source):
    save_layers(source, {"a": Layer.random(4, 14336, 1), "b": Layer.random(256, 14336, 2)})
    first = gemm("a", "b")[0].copy()
    assert_same_bits(gemm("a", "b")[0], first)


def test_a_first_call_needs_no_compiler_and_no_home(gemm, source, monkeypatch):
    a, b = Layer.random(3, 64, 1), Layer.random(5, 64, 2)
    save_layers(source, {"a": a, "b": b})
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HOME", str(source))  # Not even root can write under a file.
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if all(device["capability"].split(".")[0] in ("8", "9", "12") for device in report("info")["devices"]):
        monkeypatch.setenv("CUDA_DISABLE_PTX_JIT", "1")
    assert_product(gemm("a", "b")[0], a.exact(), b.exact())
