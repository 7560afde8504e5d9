"""Hands the extension to build.mk; everything else is declared in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent


class BuildWithMake(build_ext):
    def build_extension(self, ext: Extension) -> None:
        found = subprocess.run(["sh", "scripts/find-llvm.sh"], cwd=ROOT, capture_output=True, text=True, check=False)
        if found.returncode:
            raise SystemExit(found.stderr)
        built = "build/release/_core.abi3.so"
        settings = ["BUILD=build/release", f"OUTPUT={built}", "OPT=-O2", "WERROR=", "STRIP_SYMBOLS=1"]
        jobs = len(os.sched_getaffinity(0))
        make = ["make", "-f", "build.mk", f"-j{jobs}", f"PYTHON={sys.executable}"]
        subprocess.run([*make, *settings], cwd=ROOT, check=True)
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        output.unlink(missing_ok=True)
        self.copy_file(str(ROOT / built), str(output))


setup(
    ext_modules=[Extension("tilepy._core", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithMake},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
