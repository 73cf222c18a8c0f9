"""Runs the manual's Python, and the benchmark that can run without a GPU."""

import re

import pytest
from checkout import ROOT

from .programs import run_python

EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, request, tmp_path):
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    if "smol-nvfp4" in code:
        if "SmolLM2" not in request.getfixturevalue("real_model"):
            pytest.skip("SmolLM2 could not be downloaded")
        (tmp_path / "smol-nvfp4").symlink_to(request.getfixturevalue("real_checkpoint"))
    run_python("-c", code, cwd=tmp_path)


def test_the_decode_benchmark_decodes_rightly():
    report = run_python(ROOT / "bench/torch/decode.py", "--check", "--style", "fused")
    assert float(re.search(r"NVFP4 \(([0-9.]+)%\)", report)[1]) < 30
