"""Runs the nibblas program."""

import json
import resource
import subprocess

from checkout import BUILD

PROGRAM = BUILD / "nibblas"


def run(*arguments, limits=None):
    def set_limits():
        for kind, value in limits.items():
            resource.setrlimit(kind, (value, value))

    command = [PROGRAM, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", preexec_fn=limits and set_limits)


def report(*arguments, status=0):
    result = run(*arguments, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def error(*arguments, **options):
    """The message of a run that must fail in good order."""
    result = run(*arguments, **options)
    assert result.returncode in (1, 2), result
    assert "nibblas: error: " in result.stderr
    return result.stderr


def is_sanitized():
    """Sanitizers reserve terabytes of address space, and hold on to freed memory."""
    image = PROGRAM.read_bytes()
    return b"__asan_init" in image or b"__tsan_init" in image
