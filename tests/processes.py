"""Runs Python programs, for tests of what holds for a whole process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tilepy

ROOT = Path(__file__).parent.parent


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def python(*arguments, cwd=None, path=(), env=(), stdin=None, status=0, timeout=120):
    """The output of a new interpreter that sees this tilepy, and `path` before all else. Checks its exit status."""
    folders = [*path, Path(tilepy.__file__).parent.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))} | dict(env)
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=settings, input=stdin, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stderr if status else done.stdout
