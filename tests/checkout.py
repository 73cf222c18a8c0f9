"""The checkout, and the build that NIBBLAS_BUILD names."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("NIBBLAS_BUILD", "build")


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def is_on(option):
    return setting(option).upper() in ("ON", "TRUE", "YES", "Y", "1")


def output_of(*command, **options):
    """What a command that must succeed prints."""
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout
