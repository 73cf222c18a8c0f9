"""An output appears whole or not at all."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from oracle import F32, Layer, framed, load, random_floats, save, save_layers, save_model
from program import PROGRAM, error, report


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def bytes_written(process):
    fields = dict(line.split(": ") for line in Path(f"/proc/{process.pid}/io").read_text().splitlines())
    return int(fields["wchar"])


@pytest.mark.parametrize("name", ["old.safetensors", "new.safetensors", "new", "empty"])
def test_a_killed_run_leaves_nothing(name, tmp_path):
    if not os.path.exists("/proc/self/io"):
        pytest.skip("this system does not show how much a process has written")
    model = save_model(tmp_path / "model", {}, {})
    size = 1 << 30
    header = framed({"x.weight": {"dtype": "BF16", "shape": [size // 8192, 4096], "data_offsets": [0, size]}})
    (model / "model.safetensors").write_bytes(header)
    os.truncate(model / "model.safetensors", len(header) + size)
    folder = tmp_path / "outputs"
    (folder / "empty").mkdir(parents=True)
    (folder / "old.safetensors").write_bytes(b"precious")
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files, so a kill leaves a hidden one")
    before = contents(folder)

    with subprocess.Popen([PROGRAM, "quantize", model, "-o", folder / name]) as process:
        while bytes_written(process) < 1 << 20 and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["old.safetensors", "new", "empty"])
def test_a_failed_run_leaves_nothing(name, tmp_path):
    tensors = {"a.weight": random_floats(512, 512), "z.weight": np.full((1, 16), np.nan, F32)}
    model = save_model(tmp_path / "model", tensors, {}, shards=2)
    (tmp_path / "empty").mkdir()
    (tmp_path / "old.safetensors").write_bytes(b"precious")
    before = contents(tmp_path)
    arguments = ["quantize", model, "-o", tmp_path / name]
    assert "NaN" in error(*arguments)
    assert "File too large" in error(*arguments, "--skip", "z", limits={resource.RLIMIT_FSIZE: 10_000})
    assert contents(tmp_path) == before
    report(*arguments, "--skip", "z")
    assert "a.weight_scale" in load(tmp_path / name)


def test_a_full_disk(source, tmp_path):
    save(source, {"x": random_floats(512, 512)})
    small = tmp_path / "small"
    small.mkdir()

    def on_a_small_disk(script):
        mount = 'mount -t tmpfs -o size=64k tmpfs "$1" && '
        return subprocess.run(
            ["sh", "-c", 'unshare -rm sh -c "$@"', "sh", mount + script, PROGRAM, small, source],
            capture_output=True,
            text=True,
        )

    if on_a_small_disk("true").returncode != 0:
        pytest.skip("this user may not mount a small file system")
    result = on_a_small_disk('"$0" quantize "$2" -o "$1/out.safetensors"; echo $?; ls -A "$1"')
    assert result.stdout == "1\n"
    assert "the disk is full: free some space" in result.stderr


def test_an_input_is_never_the_output(tmp_path):
    model = save_model(tmp_path / "model", Layer.random(3, 16).tensors("x"), {})
    weights = model / "model.safetensors"
    (tmp_path / "link").symlink_to(weights)
    os.link(weights, tmp_path / "twin")
    before = contents(tmp_path)
    for out in (weights, tmp_path / "link", tmp_path / "twin", model / ".." / "model" / "config.json"):
        for command in (["quantize", weights], ["dequantize", weights], ["gemm", model, model]):
            assert "is also an input; choose another" in error(*command, "-o", out)
    assert "is also an input" in error("dequantize", model, "-o", model)
    assert contents(tmp_path) == before


def test_paths_that_cannot_take_the_output(tmp_path):
    model = save_model(tmp_path / "model", Layer.random(3, 16).tensors("x"), {})
    weights = model / "model.safetensors"
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    assert "is not an empty folder" in error("dequantize", model, "-o", tmp_path)
    assert "there is no folder" in error("dequantize", model, "-o", tmp_path / "a" / "b")
    assert "names a folder" in error("dequantize", weights, "-o", tmp_path)
    assert "names a folder" in error("dequantize", weights, "-o", f"{tmp_path}/new/")
    assert "not a regular file" in error("dequantize", weights, "-o", tmp_path / "pipe")
    assert "is empty" in error("dequantize", weights, "-o", "")
    assert contents(tmp_path) == before


def test_replacing_keeps_links_and_permissions(source, out, tmp_path):
    save_layers(source, {"x": Layer.random(3, 16)})
    out.touch(0o600)
    (tmp_path / "link").symlink_to(out)
    report("dequantize", source, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert list(load(out)) == ["x.weight"] and out.stat().st_mode & 0o777 == 0o600
