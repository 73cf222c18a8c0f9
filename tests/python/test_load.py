import os

import numpy as np
import pytest
import safetensors.torch
import torch
from cli import oracle

import nibblas

from .reference import assert_product, assert_same

GOLDEN = [
    "modelopt",
    "modelopt-awq",
    "modelopt-tiled",
    "compressed-tensors",
    "torchao",
    "torchao-rowmajor",
    "comfyui",
]

pytestmark = pytest.mark.filterwarnings("ignore:layer .* and any like it")


@pytest.mark.parametrize("dialect", oracle.DIALECTS)
def test_every_dialect(device, dialect, tmp_path):
    layers = {"a": oracle.Layer.random(128, 128), "b.0": oracle.Layer.random(200, 176, seed=1)}
    path = oracle.save_layers(tmp_path / "in.safetensors", layers, dialect, {"a.bias": np.arange(128.0)})
    loaded = nibblas.load(path, device=device)
    assert set(loaded) == {"a.weight", "b.0.weight", "a.bias"}
    assert_same(loaded["a.bias"], torch.arange(128, dtype=torch.float64, device=device))
    for name, layer in layers.items():
        expected = torch.from_numpy(layer.exact()).to(device)
        # A divisor's reciprocal, the step and the value are each rounded to float32.
        torch.testing.assert_close(
            loaded[f"{name}.weight"].dequantize().double(), expected, rtol=2**-22, atol=0
        )


@pytest.mark.parametrize("name", GOLDEN)
def test_the_producers_own_checkpoints(golden, name):
    loaded = nibblas.load(golden / name / "checkpoint")
    expected = safetensors.torch.load_file(golden / name / "expected.safetensors")
    assert {key for key, value in loaded.items() if isinstance(value, nibblas.NVFP4Tensor)} == set(expected)
    for key, values in expected.items():
        tolerance = 2**-22 if name == "compressed-tensors" else 0
        torch.testing.assert_close(loaded[key].dequantize(), values, rtol=tolerance, atol=0)


def test_the_golden_product(device, golden):
    loaded = nibblas.load(golden / "gemm.safetensors", device=device)
    a, b = loaded["a.weight"], loaded["b.weight"]
    assert_same(nibblas.quantize(loaded["a.source"]).codes, a.codes)
    d = nibblas.gemm(a, b, out_dtype=torch.float32)
    assert_product(d, a.dequantize(), b.dequantize())
    assert (d - loaded["c"]).norm() < 1e-6 * loaded["c"].norm()


def test_divisors_become_multipliers(tmp_path):
    layer = oracle.Layer.constant(4, 16, 7, 0x7E, 1 / 3584)
    for dialect, scale in [
        ("modelopt", {"x.input_scale": 0.25}),
        ("compressed-tensors", {"x.input_global_scale": 4}),
    ]:
        others = {name: np.array([value], np.float32) for name, value in scale.items()}
        loaded = nibblas.load(oracle.save_layers(tmp_path / "in.safetensors", {"x": layer}, dialect, others))
        torch.testing.assert_close(
            loaded["x.weight"].dequantize(), torch.full((4, 16), 0.75), rtol=2**-22, atol=0
        )
        assert_same(loaded["x.input_scale"], torch.tensor(0.25))


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, [1, 2]])
def test_a_ruined_input_scale_is_never_used(tmp_path, value):
    others = {"x.input_scale": np.array(value, np.float32)}
    path = oracle.save_layers(tmp_path / "in.safetensors", {"x": oracle.Layer.random(4, 16)}, others=others)
    with pytest.warns(UserWarning, match="'x'.*input scale"):
        assert set(nibblas.load(path)) == {"x.weight"}


@pytest.mark.parametrize(
    "scale, multiplier, fault", [(0x7F, 1, "NaN block scale"), (0x38, np.inf, "global scale")]
)
def test_a_ruined_layer_is_named(tmp_path, scale, multiplier, fault):
    path = oracle.save_layers(
        tmp_path / "in.safetensors", {"bad": oracle.Layer.constant(4, 16, 2, scale, multiplier)}
    )
    with pytest.raises(ValueError, match=f"layer 'bad' .*{fault}"):
        nibblas.load(path)


def test_an_open_layout_must_be_told(tmp_path):
    layer = oracle.Layer.random(128, 128)
    path = oracle.save_layers(tmp_path / "in.safetensors", {"x": layer})
    with pytest.raises(ValueError, match="pass scale_layout"):
        nibblas.load(path)
    weight = nibblas.load(path, scale_layout="row-major")["x.weight"]
    assert_same(weight.dequantize(), torch.from_numpy(layer.values()))


def test_plain_tensors_pass_through(tmp_path):
    dtypes = [
        torch.bool,
        torch.int16,
        torch.uint32,
        torch.float8_e5m2,
        torch.float4_e2m1fn_x2,
        torch.complex64,
    ]
    tensors = {f"é{dtype}": torch.randint(0, 2, (3, 8), dtype=torch.uint8).view(dtype) for dtype in dtypes}
    tensors |= {"scalar": torch.tensor(3), "empty": torch.ones(0, 4)}
    safetensors.torch.save_file(tensors, tmp_path / "in")
    loaded = nibblas.load((tmp_path / "in").rename(tmp_path / os.fsdecode(b"not utf-8 \xff")))
    assert set(loaded) == set(tensors)
    for name, tensor in tensors.items():
        assert (loaded[name].dtype, loaded[name].shape) == (tensor.dtype, tensor.shape)
        assert_same(loaded[name].flatten().view(torch.uint8), tensor.flatten().view(torch.uint8))


def test_bad_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        nibblas.load(tmp_path / "absent")
    path = oracle.save_layers(tmp_path / "cut.safetensors", {"x": oracle.Layer.random(4, 16)})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut.safetensors"):
        nibblas.load(path)
