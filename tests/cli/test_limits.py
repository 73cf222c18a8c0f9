"""Time and memory. Time is the processor's, so that a busy machine fails nothing."""

import os
import resource
import struct
import subprocess
import sys

import numpy as np
import pytest
from oracle import F32, Layer, framed, save, save_model
from program import PROGRAM, error, is_sanitized, report

pytestmark = pytest.mark.skipif(is_sanitized(), reason="sanitizers change both time and memory")

MB = 1 << 20


def seconds_for(action):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    action()
    return used() - before


def peak_memory(*arguments):
    """Measured from a small parent, since a child's peak starts at its parent's size."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return 1024 * int(subprocess.check_output([sys.executable, "-c", script, PROGRAM, *arguments]))


def assert_refused_cheaply(path):
    def refuse():
        assert "limit" in error("inspect", path, limits={resource.RLIMIT_AS: 1 << 30})

    assert seconds_for(refuse) < 1


def with_shape(shape):
    return framed(b'{"x":{"dtype":"U8","data_offsets":[0,0],"shape":[' + shape + b"]}}")


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: struct.pack("<Q", 100_000_001) + b"{", id="header"),
        pytest.param(lambda: struct.pack("<Q", 2**64 - 1) + b"{", id="largest-header"),
        pytest.param(lambda: framed(b'{"x":' + b"[" * 20 * MB), id="depth"),
        pytest.param(lambda: with_shape(b"1," * 32 + b"0"), id="rank"),
        pytest.param(lambda: with_shape(b"1," * 20 * MB + b"0"), id="huge-rank"),
        pytest.param(lambda: with_shape(b"4294967296,4294967296"), id="wrapping-shape"),
        pytest.param(lambda: with_shape(b"0,9223372036854775807"), id="empty-but-huge"),
    ],
)
def test_a_header_past_a_limit(make, source):
    source.write_bytes(make())
    assert_refused_cheaply(source)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
def test_json_past_a_limit(name, tmp_path):
    model = save_model(tmp_path, {"a": np.ones(1), "b": np.ones(1)}, {}, shards=2)
    for text in (b'{"x":' * MB, b'{"x":[' + b"0," * 20 * MB, b'{"x":[' + b"NaN," * 20 * MB):
        (model / name).write_bytes(text)
        assert_refused_cheaply(model)
    os.truncate(model / name, 100_000_001)
    assert_refused_cheaply(model)


def test_empty_matrices_with_huge_sides_take_no_time(source, out):
    save(source, {"x": np.zeros((2**31 - 1024, 0), F32)})
    assert seconds_for(lambda: report("quantize", source, "-o", out)) < 1
    assert seconds_for(lambda: report("inspect", out)) < 1
    assert seconds_for(lambda: report("dequantize", out, "-o", source)) < 1
    assert "limit" in error("gemm", source, source, "-o", out)


def test_time_grows_in_step_with_the_number_of_tensors(tmp_path):
    parts = Layer.random(1, 16).tensors("") | {".bias": np.ones(1, F32)}

    def seconds(tensor_count):
        tensors = {
            f"layers.{i}.up_proj{leaf}": a for i in range(tensor_count // 4) for leaf, a in parts.items()
        }
        model, plain, again = (tmp_path / f"{name}{tensor_count}" for name in ("model", "plain", "again"))
        save_model(model, tensors, {}, shards=2)
        commands = [["inspect", model], ["dequantize", model, "-o", plain], ["quantize", plain, "-o", again]]
        return np.array([seconds_for(lambda command=command: report(*command)) for command in commands])

    assert (seconds(200_000) < 30 * seconds(20_000)).all()  # Quadratic time would make it 100.


def test_conversions_stream(source, out, tmp_path):
    size, count = 16 * MB, 32
    header = {
        f"{i}.weight": {
            "dtype": "BF16",
            "shape": [size // 8192, 4096],
            "data_offsets": [i * size, (i + 1) * size],
        }
        for i in range(count)
    }
    source.write_bytes(framed(header))
    os.truncate(source, source.stat().st_size + count * size)
    assert peak_memory("quantize", source, "-o", out, "--skip", "?") < 3 * size + 200e6
    assert peak_memory("dequantize", out, "-o", source, "--dtype", "bf16") < 3 * size + 200e6
    source.unlink()
    out.unlink()
