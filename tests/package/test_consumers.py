"""Builds and runs examples/project outside the checkout, in each way that a user can."""

import os
import shutil

import pytest
from checkout import BUILD, ROOT, is_on, output_of

JOBS = os.environ.get("JOBS", str(os.cpu_count()))


def build_and_run(folder, *flags):
    shutil.copytree(ROOT / "examples" / "project", folder / "my project")
    output_of("cmake", "-S", folder / "my project", "-B", folder / "build", *flags)
    output_of("cmake", "--build", folder / "build", "--parallel", JOBS)
    assert output_of(folder / "build" / "linear").splitlines() == [
        "cpu: 32.5 -63.75 128.125",
        "refused: a has K = 16 columns, but b has 32; b is [N, K]",
    ]
    return folder / "build"


def install_and_move(build, folder):
    output_of("cmake", "--install", build, "--prefix", folder / "first place")
    prefix = (folder / "first place").rename(folder / "second place")
    for file in prefix.rglob("*.cmake"):
        assert str(ROOT) not in file.read_text() and str(build) not in file.read_text()
    return prefix


def test_find_package(tmp_path):
    prefix = install_and_move(BUILD, tmp_path)
    build_and_run(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert output_of(prefix / "bin" / "nibblas", "--version") == output_of(BUILD / "nibblas", "--version")
    assert os.listdir(prefix / "include") == ["nibblas"]


def test_add_subdirectory_with_cuda(tmp_path):
    if not is_on("NIBBLAS_CUDA"):
        pytest.skip("this build has no CUDA")
    build = build_and_run(tmp_path, f"-DNIBBLAS_CHECKOUT={ROOT}", "-DNIBBLAS_CUDA_ARCHS=80")
    assert list(build.rglob("*.cu.o"))


def test_add_subdirectory_then_find_package_of_a_shared_library_without_cuda(tmp_path):
    flags = [f"-DNIBBLAS_CHECKOUT={ROOT}", "-DBUILD_SHARED_LIBS=ON", "-DNIBBLAS_CUDA=OFF"]
    build = build_and_run(tmp_path / "inside", *flags)
    output_of("cmake", "--install", build, "--prefix", tmp_path / "unasked")
    assert not (tmp_path / "unasked").exists()

    output_of("cmake", "-DNIBBLAS_INSTALL=ON", build)
    output_of("cmake", "--build", build, "--parallel", JOBS)
    prefix = install_and_move(build, tmp_path)
    shutil.rmtree(build)
    build = build_and_run(tmp_path / "beside", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "libnibblas.so" in output_of("readelf", "--dynamic", build / "linear")
