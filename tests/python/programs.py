"""How to run the command line and Python, each with the nibblas that is being tested."""

import os
import sys
from pathlib import Path

from checkout import BUILD, output_of

INSTALLED = Path(sys.executable).with_name("nibblas")
PROGRAM = INSTALLED if INSTALLED.exists() else BUILD / "nibblas"


def run_nibblas(*arguments):
    return output_of(PROGRAM, *arguments)


def run_python(*arguments, cwd=None):
    path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
    return output_of(sys.executable, *map(str, arguments), cwd=cwd, env=os.environ | {"PYTHONPATH": path})
