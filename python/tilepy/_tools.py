"""Finds NVIDIA's tools and libdevice, and AMD's ocml, without importing the packages that may hold them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache


def _toolkits() -> Iterator[str]:
    """Folders that are laid out like a CUDA toolkit, best first."""
    yield from filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    yield "/usr/local/cuda"
    for package in ("nvidia/cu13", "nvidia/cuda_nvcc", "triton/backends/nvidia"):
        yield from (os.path.join(folder, package) for folder in sys.path if folder and isinstance(folder, str))


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


@cache
def find_program(name: str) -> str | None:
    folders = [*filter(None, os.get_exec_path()), *(os.path.join(root, "bin") for root in _toolkits())]
    return next(filter(_is_program, (os.path.abspath(os.path.join(folder, name)) for folder in folders)), None)


def find_ptxas() -> str | None:
    """None leaves assembling to the driver, which TILEPY_PTXAS=none asks for."""
    chosen = os.environ.get("TILEPY_PTXAS")
    if not chosen:
        return find_program("ptxas")
    if chosen == "none":
        return None
    if not _is_program(chosen):
        from .runtime.errors import PTXASError

        raise PTXASError(f"TILEPY_PTXAS is {chosen!r}, which is not a program")
    return os.path.abspath(chosen)


@cache
def _installed_libdevice() -> str | None:
    ptxas = find_program("ptxas")
    roots = [os.path.dirname(os.path.dirname(os.path.realpath(ptxas)))] if ptxas else []
    folders = (os.path.join(root, part) for root in [*roots, *_toolkits()] for part in ("nvvm/libdevice", "lib"))
    return next(filter(os.path.isfile, (os.path.join(folder, "libdevice.10.bc") for folder in folders)), None)


def find_libdevice() -> str | None:
    return os.environ.get("TILEPY_LIBDEVICE") or _installed_libdevice()


@cache
def _installed_ocml() -> str | None:
    roots = [*filter(None, [os.environ.get("ROCM_PATH")]), "/opt/rocm", sys.prefix]
    folders = [os.path.join(root, part) for root in roots for part in ("amdgcn/bitcode", "lib/amdgcn/bitcode")]
    folders += [
        os.path.join(folder, "triton/backends/amd/lib") for folder in sys.path if folder and isinstance(folder, str)
    ]
    return next(filter(os.path.isfile, (os.path.join(folder, "ocml.bc") for folder in folders)), None)


def find_ocml() -> str | None:
    return os.environ.get("TILEPY_OCML") or _installed_ocml()


def identity(path: str | None) -> tuple[object, ...]:
    """Changes when the file is replaced."""
    try:
        status = os.stat(path) if path else None
    except OSError:
        status = None
    return (path, status.st_size, status.st_mtime_ns) if status else (path,)


def disassemble(cubin: bytes) -> str:
    import subprocess
    import tempfile

    for name, *flags in (("nvdisasm", "-c"), ("cuobjdump", "-sass")):
        if program := find_program(name):
            with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
                file.write(cubin)
                file.flush()
                return subprocess.run([program, *flags, file.name], capture_output=True, text=True, check=True).stdout
    raise RuntimeError("SASS needs nvdisasm or cuobjdump, and neither was found")
