"""Kernels that are compiled ahead of time: as C that needs only the driver, and as a bundle for Python."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..backends.compiler import GPUTarget, _name_of
from ..compiler import CompiledKernel
from . import bundle, c_source, gather
from .bundle import load_bundle

__all__ = ["export", "load_bundle"]


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def export(
    path: str | os.PathLike[str],
    kernels: Iterable[CompiledKernel] | Mapping[str, CompiledKernel | Iterable[CompiledKernel]],
    targets: Iterable[str | GPUTarget] | None = None,
) -> list[Path]:
    """Writes `path`.h, `path`.c and `path`.tilepy, and returns their paths.

    `kernels` are what launches or `kernel.compile` returned, in a list or by the name to give them. Those of one name
    become one function, which takes the run-time arguments and picks the code that suits them. `targets` replaces the
    kernels' own.
    """
    groups: dict[str, list[CompiledKernel]] = {}
    given = kernels.items() if isinstance(kernels, Mapping) else [(None, kernel) for kernel in kernels]
    for name, group in given:
        for kernel in group if isinstance(group, list | tuple | set) else [group]:
            if not isinstance(kernel, CompiledKernel):
                raise TypeError(f"export takes what a launch or kernel.compile returns, not {kernel!r}")
            groups.setdefault(kernel._request.function.__name__ if name is None else name, []).append(kernel)
    stem = Path(path)
    if not groups:
        raise ValueError("there is no kernel to export")
    if not re.fullmatch(r"[\w.-]+", stem.name, re.ASCII):
        raise ValueError(f"the files' name may hold letters, digits, '_', '-' and '.'; got {stem.name!r}")
    for name in groups:
        c_source.check_name(name)
    names = None if targets is None else [_name_of(t) for t in ([targets] if isinstance(targets, str) else targets)]
    images: dict[str, bytes] = {}
    functions = {name: gather.function_of(name, group, names, images) for name, group in groups.items()}
    contents = {
        ".h": c_source.header(stem.name, functions).encode(),
        ".c": c_source.source(stem.name, functions, images).encode(),
        ".tilepy": bundle.packed(functions, images),
    }
    stem.parent.mkdir(parents=True, exist_ok=True)
    paths = [stem.with_name(stem.name + suffix) for suffix in contents]
    for file in paths[:2]:
        if file.exists() and (old := file.read_bytes()) and c_source.MARK.encode() not in old:
            raise FileExistsError(f"{file} was not written by tilepy; move it, or export under another name")
    for file, content in zip(paths, contents.values(), strict=True):
        _write(file, content)
    return paths
