"""inspect, info, and what all commands print."""

import contextlib
import os
import pty
import subprocess

import numpy as np
import pytest
from oracle import F32, Layer, save, save_layers, save_model
from program import PROGRAM, error, report, run


def healthy():
    return Layer.quantized(np.random.default_rng(0).standard_normal((40, 256)) * 0.02)


def warnings(path):
    return [(finding["layer"], finding["message"]) for finding in report("inspect", path)["findings"]]


def test_inspect_reports_the_facts(source):
    layer = Layer.constant(3, 32, code=2, scale=0x38, multiplier=0.25)
    layer.scales[0] = [0x7E, 0x01]
    save_layers(source, {"x": layer}, "compressed-tensors", {"x.bias": np.ones(3, F32)})
    assert report("inspect", source) == {
        "dialect": "compressed-tensors",
        "layers": [
            {
                "name": "x",
                "dialect": "compressed-tensors",
                "shape": [3, 32],
                "scale_layout": "row-major",
                "nibble_order": "low-first",
                "has_input_scale": False,
                "has_pre_quant_scale": False,
                "multiplier": 0.25,
                "block_scales": {"count": 6, "min": 2**-9, "max": 448, "saturated": 1, "underflowed": 1},
            }
        ],
        "tensors": [{"name": "x.bias", "dtype": "F32", "shape": [3]}],
        "findings": [],
        "notes": [],
    }
    text = run("inspect", source).stdout
    assert all(fact in text for fact in ("compressed-tensors", "[3, 32]", "x.bias", "nothing looks wrong"))


@pytest.mark.parametrize("dialect", ["modelopt", "compressed-tensors", "comfyui"])
@pytest.mark.parametrize("fault", ["saturated", "underflowed", "inverted"])
def test_inspect_spots_a_ruined_layer(dialect, fault, source):
    ruined = healthy()
    if fault == "inverted":
        ruined.multiplier = 1 / ruined.multiplier
    else:
        ruined.scales[::3] = 0x7E if fault == "saturated" else 0
    [(name, message)] = warnings(save_layers(source, {"fine": healthy(), "ruined": ruined}, dialect))
    assert name == "ruined" and fault in message


def test_rows_of_padding_are_no_underflow(source):
    layer = healthy()
    layer.codes[20:] = layer.scales[20:] = 0
    assert warnings(save_layers(source, {"x": layer}, "comfyui")) == []


@pytest.mark.parametrize(
    ("value", "cause"), [(None, "no input scale"), (0, "not positive"), (900, "inverted")]
)
def test_inspect_spots_a_poor_input_scale(value, cause, source):
    scales = {"a.input_scale": 0.003} | ({} if value is None else {"b.input_scale": value})
    save_layers(
        source, {"a": healthy(), "b": healthy()}, others={k: np.array(v, F32) for k, v in scales.items()}
    )
    [(name, message)] = warnings(source)
    assert name == "b" and cause in message


def test_a_config_can_call_for_input_scales(tmp_path):
    config = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}
    assert "no input scale" in warnings(save_model(tmp_path, healthy().tensors("x"), config))[0][1]


def test_inspect_spots_fused_layers_with_different_global_scales(source):
    other = healthy()
    other.multiplier *= F32(2)
    [(name, message)] = warnings(save_layers(source, {"attn.k_proj": healthy(), "attn.q_proj": other}))
    assert name == "attn.q_proj" and "'attn.k_proj'" in message


def test_names_stay_text(source, out):
    name = 'é"\\ \x1b[2J\n\0\x9b\u202e{}%s'
    shown = r'é"\ \x1b[2J\x0a\x00\xc2\x9b\xe2\x80\xae{}%s'
    save_layers(source, {name: Layer.constant(1, 16, code=1, scale=0x7F, multiplier=1)})
    assert report("inspect", source, status=1)["layers"][0]["name"] == name
    text = run("inspect", source).stdout
    assert shown in text and text.replace("\n", "").isprintable()
    assert f"layer '{shown}' has a NaN" in error("dequantize", source, "-o", out)
    assert r"\xff\x1b" in error("inspect", b"\xff\x1b")
    assert r"\xff\x1b" in error(b"--\xff\x1b")


def test_progress_shows_on_a_terminal_only(source, out):
    save(source, {"x": np.ones((4, 16), F32)})
    assert run("quantize", source, "-o", out).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([PROGRAM, "quantize", source, "-o", out], stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # That is how a terminal ends.
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert b"quantizing 100%" in shown and shown.endswith(b"\r\x1b[K")


def test_info_and_version():
    info, text = report("info"), run("info").stdout
    assert run("--version").stdout == f"nibblas {info['version']}\n"
    assert {kernel["backend"] for kernel in info["host"]["kernels"]} == {"cpu", "reference"}
    assert bool(info["devices"]) != bool(info.get("why_no_devices"))
    kernels = [kernel for place in [info["host"], *info["devices"]] for kernel in place["kernels"]]
    assert info["cuda_compiler"] in text and all(kernel["config"] in text for kernel in kernels)
    has_model = any(kernel["backend"] == "sm120-model" for kernel in kernels)
    assert any("is a model" in note for note in info["notes"]) == has_model


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "command"), (["gem"], "gem"), (["quantize", "x"], "--output")]
)
def test_a_wrong_command_line(arguments, cause):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr
