"""Each producer's names and conventions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from oracle import DIALECTS, F32, Layer, assert_same_bits, load, random_floats, save, save_layers, save_model
from program import error, report

MODELOPT = {"quantization_config": {"quant_method": "modelopt"}}
GOLDEN = [
    "modelopt",
    "modelopt-awq",
    "modelopt-tiled",
    "compressed-tensors",
    "torchao",
    "torchao-rowmajor",
    "comfyui",
]


def dequantized(source, out, *flags):
    report("dequantize", source, "-o", out, *flags)
    return load(out)


@pytest.mark.parametrize("sample", GOLDEN)
def test_golden_gives_the_producers_bits(golden, sample, out):
    tensors = dequantized(golden / sample / "checkpoint", out)
    expected = load(golden / sample / "expected.safetensors")
    assert expected
    for name, values in expected.items():
        assert_same_bits(tensors[name], values)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("flag", "dtype"), [("f32", F32), ("bf16", bfloat16), ("f16", np.float16)])
def test_layers_become_floats_and_the_rest_passes_through(dialect, flag, dtype, source, out):
    layers = {"ragged": Layer.random(200, 176, 1), "unpadded": Layer.random(128, 128, 2)}
    others = {
        "ragged.bias": random_floats(1, 200)[0],
        "plain.weight": random_floats(3, 7),
        "ids": np.arange(5),
    }
    tensors = dequantized(save_layers(source, layers, dialect, others), out, "--dtype", flag)
    expected = others | {
        f"{name}.weight": layer.values(dialect).astype(dtype) for name, layer in layers.items()
    }
    assert tensors.keys() == expected.keys()
    for name, values in expected.items():
        assert_same_bits(tensors[name], values)
    assert dialect.startswith(report("inspect", source)["dialect"])


@given(rows=st.integers(0, 300), blocks=st.integers(0, 13), dialect=st.sampled_from(DIALECTS))
def test_any_shape(source, out, rows, blocks, dialect):
    layer = Layer.random(rows, 16 * blocks, rows)
    save_layers(source, {"x": layer, "ragged": Layer.random(3, 16)}, dialect)
    assert_same_bits(dequantized(source, out)["x.weight"], layer.values(dialect))


def test_a_layer_of_many_pieces(source, out):
    layer = Layer.random(1100, 4112)
    save_layers(source, {"x": layer}, "comfyui")
    assert_same_bits(dequantized(source, out)["x.weight"], layer.values("comfyui"))


def test_compressed_tensors_divides_and_modelopt_multiplies(source, out):
    layer = Layer.constant(2, 16, code=7, scale=0x7E, multiplier=1 / 3584)
    divisor = {"ct.weight_global_scale": np.array([3584], F32)}
    save(source, layer.tensors("ct", "compressed-tensors") | divisor | layer.tensors("mo"))
    tensors = dequantized(source, out)
    assert (tensors["ct.weight"] == 0.75).all()
    np.testing.assert_allclose(tensors["mo.weight"], 0.75, rtol=2**-23)


@pytest.mark.parametrize(("dialect", "pair"), [("modelopt", [0.5, 1]), ("comfyui", [1, 0.5])])
def test_what_byte_0x21_means(dialect, pair, source, out):
    layer = Layer.constant(16, 16, code=0, scale=0x38, multiplier=1)
    save_layers(source, {"x": layer}, dialect, {"x.weight": np.full((16, 8), 0x21, np.uint8)})
    assert dequantized(source, out)["x.weight"].tolist() == [pair * 8] * 16


@pytest.mark.parametrize("dialect", ["modelopt", "compressed-tensors"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_scales_as_bytes_and_a_global_scale_of_any_one_element_shape(dialect, shape, source, out):
    layer = Layer.random(5, 48)
    codes, scales, scalar = layer.tensors("x", dialect).items()
    save(source, {codes[0]: codes[1], scales[0]: layer.scales, scalar[0]: scalar[1].reshape(shape)})
    assert_same_bits(dequantized(source, out)["x.weight"], layer.values(dialect))


def test_torchao_may_have_no_global_scale(source, out):
    layer = Layer.random(5, 48)
    layer.multiplier = F32(1)
    tensors = layer.tensors("x", "torchao")
    del tensors["x._weight_per_tensor_scale"]
    assert_same_bits(dequantized(save(source, tensors), out)["x.weight"], layer.values("torchao"))


def test_a_bare_linear_layers_state(source, out):
    layer = Layer.random(5, 48)
    save(source, {name[2:]: array for name, array in layer.tensors("x").items()})
    assert_same_bits(dequantized(source, out)["weight"], layer.values())


@pytest.mark.parametrize(
    ("dialect", "flags"),
    [
        ("modelopt", ["--scale-layout", "row-major"]),
        ("modelopt-swizzled", ["--scale-layout", "swizzled", "--nibble-order", "low-first"]),
        ("comfyui-header", ["--scale-layout", "swizzled", "--nibble-order", "high-first"]),
    ],
)
def test_a_file_that_settles_nothing_needs_flags(dialect, flags, source, out):
    layer = Layer.random(128, 128)
    save(source, layer.tensors("x", dialect))
    for given_so_far in range(0, len(flags), 2):
        message = error("dequantize", source, "-o", out, *flags[:given_so_far])
        assert "'x'" in message and f"pass {flags[given_so_far]}" in message
    np.testing.assert_array_equal(dequantized(source, out, *flags)["x.weight"], layer.values())


def test_modelopts_single_file_does_not_settle_the_layout(source, out):
    save_layers(source, {"x": Layer.random(128, 128)}, "modelopt-swizzled")
    assert "pass --scale-layout" in error("dequantize", source, "-o", out)


def test_layers_that_disagree_do_not_settle_a_third(source, out):
    others = Layer.random(5, 16).tensors("b", "modelopt-swizzled")
    save_layers(source, {"a": Layer.random(128, 128), "c": Layer.random(5, 16)}, others=others)
    assert "pass --scale-layout" in error("dequantize", source, "-o", out)


def test_a_config_settles_the_layout_of_its_own_files_only(tmp_path, out):
    layer = Layer.random(128, 128)
    folder = save_model(tmp_path / "model", layer.tensors("x"), MODELOPT)
    for path in (folder, folder / "model.safetensors"):
        assert report("dequantize", path, "-o", out)["notes"] == []
        assert_same_bits(load(out)["x.weight"], layer.values())
    stranger = save(folder / "other.safetensors", layer.tensors("x"))
    assert "pass --scale-layout" in error("dequantize", stranger, "-o", out)


@pytest.mark.parametrize(
    ("dialect", "said"),
    [("modelopt", "row-major"), ("modelopt-swizzled", "low-first"), ("comfyui-header", "high-first")],
)
def test_an_inference_is_never_silent(dialect, said, source, out):
    save_layers(source, {"a": Layer.random(128, 128), "b": Layer.random(5, 16)}, dialect)
    assert any(f"reading as {said}" in note for note in report("dequantize", source, "-o", out)["notes"])


def test_a_flag_overrides_an_inference_but_not_a_statement(source, out):
    layer = Layer.random(16, 32)
    flags = ["--nibble-order", "low-first"]
    save_layers(source, {"x": layer}, "comfyui-header", layer.tensors("x", "modelopt-swizzled"))
    assert "is used" in report("dequantize", source, "-o", out, *flags)["notes"][0]
    assert_same_bits(load(out)["x.weight"], layer.values("comfyui"))
    save_layers(source, {"x": layer}, "comfyui")
    assert "is ignored" in report("dequantize", source, "-o", out, *flags)["notes"][0]
    assert_same_bits(load(out)["x.weight"], layer.values("comfyui"))


def test_pre_quant_scale_stays_in_a_file_and_is_folded_into_a_model(tmp_path, out):
    layer, factors = Layer.random(5, 48), random_floats(1, 48)[0]
    tensors = layer.tensors("x") | {"x.pre_quant_scale": factors, "x.input_scale": np.array(0.1, F32)}
    folder = save_model(tmp_path / "awq", tensors, MODELOPT | {"model_type": "toy"})

    assert "pre_quant_scale stays" in report("dequantize", folder, "-o", out)["notes"][0]
    assert_same_bits(load(out)["x.weight"], layer.values())
    assert_same_bits(load(out)["x.pre_quant_scale"], factors)

    plain = tmp_path / "plain"
    assert "multiplied into" in report("dequantize", folder, "-o", plain)["notes"][0]
    assert list(load(plain)) == ["x.weight"]
    assert_same_bits(load(plain)["x.weight"], layer.values() * factors.astype(F32))
    assert json.loads((plain / "config.json").read_text()) == {"model_type": "toy"}


def test_values_too_large_for_the_dtype(source, out):
    save_layers(source, {"x": Layer.constant(1, 16, code=7, scale=0x7E, multiplier=100)})
    assert "'x' has values too large for F16" in error("dequantize", source, "-o", out, "--dtype", "f16")
