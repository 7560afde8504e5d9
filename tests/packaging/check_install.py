"""Installs tilepy as a user would. These build from scratch and need the package index, so only CI names this file."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TILEPY_", "MAKE"))}


def run(*command, cwd, env=(), status=0):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 600}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=CLEAN | dict(env), **options)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture
def scripts(tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    return tmp_path / "env/bin"


def check_works(scripts, folder):
    shutil.copytree(ROOT / "tutorials", folder / "tutorials")
    bare = {"PATH": str(scripts), "TILEPY_CACHE_DIR": str(folder / "cache")}  # no compiler, no LLVM
    assert f"in {scripts.parent}" in run(scripts / "tilepy", "info", cwd=folder, env=bare)
    assert "matmul is right" in run(scripts / "python", "tutorials/03_matmul.py", cwd=folder, env=bare)
    alias = "import triton; print(triton.jit.__module__)"
    assert "tilepy.runtime.jit" in run(scripts / "tilepy", "run", "-c", alias, cwd=folder, env=bare)


@pytest.fixture(scope="module")
def wheel():
    """It is built from the sdist, and auditwheel has accepted it."""
    run("make", "release", cwd=ROOT)
    (path,) = ROOT.glob("dist/tilepy-*-cp311-abi3-manylinux_2_28_x86_64.whl")
    return path


def test_what_the_wheel_holds(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert wheel.stat().st_size < 30_000_000
    assert [name for name in names if ".so" in name] == ["tilepy/_core.abi3.so"]
    assert {"tilepy/py.typed", "tilepy/_core.pyi"} <= set(names)
    for notice in ("licenses/NOTICE", "third-party/llvmdev/", "third-party/zstd-static/", "third-party/libstdc++/"):
        assert any(notice in name for name in names), notice


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_wheel_on_each_python(wheel, version, tmp_path):
    run("sh", "scripts/setup.sh", "conda", tmp_path / "python", f"python={version}", cwd=ROOT)
    run(tmp_path / "python/bin/python", "-m", "venv", "env", cwd=tmp_path)
    run(tmp_path / "env/bin/pip", "install", wheel, cwd=tmp_path)
    check_works(tmp_path / "env/bin", tmp_path)


def test_from_git(scripts, tmp_path):
    found = run("sh", "scripts/find-llvm.sh", cwd=ROOT).strip()
    run(scripts / "pip", "install", f"git+file://{ROOT}", cwd=tmp_path, env={"LLVM_CONFIG": found})
    check_works(scripts, tmp_path)


def test_without_llvm_pip_stops_with_the_line_that_installs_it(scripts, tmp_path):
    output = run(scripts / "pip", "install", ROOT, cwd=tmp_path, env={"LLVM_CONFIG": "/absent/llvm-config"}, status=1)
    assert "apt-get install llvm-22-dev" in output
