import pytest
from hypothesis import HealthCheck, settings
from program import report

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        info = report("info")
        kernels = [kernel for place in [info["host"], *info["devices"]] for kernel in place["kernels"]]
        metafunc.parametrize("backend", sorted({kernel["backend"] for kernel in kernels}))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.safetensors"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"
