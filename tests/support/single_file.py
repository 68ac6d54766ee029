"""Another machine that has only Python 3.9, and the file that the service gives out."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest


@cache
def _find_python39():
    installed = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.9.*/bin/python")
    for candidate in filter(None, (os.environ.get("TASKBELL_TEST_PYTHON39"), *installed, "python3.9")):
        program = "import sys; assert sys.version_info[:2] == (3, 9); print(sys.executable)"
        found = subprocess.run(["env", candidate, "-c", program], capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    return None


def python39():
    return _find_python39() or pytest.skip("needs Python 3.9, on PATH or as TASKBELL_TEST_PYTHON39")


def with_only_python39(home):
    """Make 3.9 the home's `python3`, and take away every way to import an installed Taskbell."""
    (home.path / "bin").mkdir()
    (home.path / "bin" / "python3").symlink_to(python39())
    home.env = {name: value for name, value in home.env.items() if name != "PYTHONPATH"}
    home.env["PATH"] = os.pathsep.join((str(home.path / "bin"), str(home.path), os.defpath))


async def sh(home, script, **options):
    return await home.cli("-ec", script, program="/bin/sh", **options)
