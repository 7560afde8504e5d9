"""Writes and loads bundles: zip archives of a manifest and the code that it names."""

from __future__ import annotations

import io
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from .. import __version__, _arguments, _cache, _core, _dtypes
from ..runtime.jit import KernelInterface
from ..tools.tensor_descriptor import TensorDescriptor
from . import plans
from .gather import GUARD_FAILED, MUST_BE_ONE

_FORMAT = 1
_MANIFEST = "manifest.json"
_OWN_GPU_ONLY = 90  # code for this target and later ones runs on no other


def packed(functions: dict[str, Any], images: dict[str, bytes]) -> bytes:
    manifest = {"format": _FORMAT, "tilepy": __version__, "functions": functions}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_MANIFEST: json.dumps(manifest).encode(), **images}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # with no date, so that it repeats
    return buffer.getvalue()


class _Variant(_core.Program):
    next: _Variant | None = None

    def _variant(self, failed: int) -> _Variant:
        if failed != GUARD_FAILED or self.next is None:
            raise ValueError(
                "the bundle has no code for this launch: grids past 65,535 and TILEPY_CHECK need compiling"
            )
        return self.next


class _Specialization(_core.RunsKernel):
    """Launches one specialization, as a JITFunction does many."""

    def __init__(self, name: str, parameters: list[Any], described: dict[str, Any], images: dict[str, bytes]) -> None:
        self.version, self.multiples = int(described["target"][3:]), described["multiples"]
        count = sum(multiple != MUST_BE_ONE for multiple in self.multiples)
        self.first: _Variant | None = None
        for variant in reversed(described["variants"]):
            image, plan = variant["image"], variant["plan"]
            fields = variant["symbol"], "", images[f"{image}.ptx"].decode(), images.get(f"{image}.cubin", b""), "", 0, 0
            flags = described["cooperative"], plan["dependent"], described["reads_addresses"]
            program = _Variant(_cache.Code(image, fields), plans.packed(plan, count), count, (), *flags, 0)
            program.next, self.first = self.first, program
        self._dispatcher = _dispatcher(name, parameters, [multiple != MUST_BE_ONE for multiple in self.multiples])

    def suits(self, descriptions: list[_arguments.Description], version: int) -> bool:
        facts = zip(descriptions, self.multiples, strict=True)
        runs = self.version == version or self.version < min(version, _OWN_GPU_ONLY)
        return runs and all(
            multiple <= 1 if given[0] == "one" else 0 < multiple <= given[2] for given, multiple in facts
        )

    def _specialize(self, *key_and_options: object) -> _Variant | None:
        return self.first


def _dispatcher(name: str, parameters: list[Any], any_value: Iterable[bool]) -> _core.Dispatcher:
    described = tuple(
        (own, _core.PARAMETER_ANY_VALUE * flag, -1 if kind.startswith("*") else _dtypes.NAMES.index(kind))
        for (own, kind), flag in zip(parameters, any_value, strict=True)
    )
    return _core.Dispatcher(name, described, len(described), [])


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, TensorDescriptor):
            yield from (value.base, *value.shape, *value.strides)
        elif isinstance(value, tuple):
            yield from _flattened(value)
        elif value is not None:
            yield value


class _Chooser(_core.RunsKernel):
    """A kernel that is only ever warmed up. Its programs have no code, but say which specialization to launch."""

    def __init__(self, name: str, parameters: list[Any], specializations: list[_Specialization]) -> None:
        self.name, self.parameters, self.specializations = name, parameters, specializations
        self._dispatcher = _dispatcher(name, parameters, [False] * len(parameters))

    def _specialize(self, key: bytes, constants: dict[Any, Any], target: str, *options: object) -> _Choice:
        descriptions = _arguments.describe(key, constants, len(self.parameters))
        for (name, kind), given in zip(self.parameters, descriptions, strict=True):
            if given[0] not in ("one", "value") or given[1] != kind:
                raise TypeError(f"{self.name}(), argument {name!r}: it was exported as {kind}, not {given[1]}")
        version = int(target[3:]) if target.startswith("sm_") else 0
        for specialization in self.specializations:
            if specialization.suits(descriptions, version):
                return _Choice(specialization)
        facts = ", ".join(given[1] + ("=1" if given[0] == "one" else f":{given[2]}") for given in descriptions)
        raise ValueError(f"{self.name}() was not exported for {target} and the signature {facts}")


class _Choice(_core.Program):
    def __init__(self, specialization: _Specialization) -> None:
        super().__init__(specialization, plans.EMPTY, 0, (), False, False, False, 0)
        self.specialization = specialization


class ExportedKernel(KernelInterface[Any]):
    """`kernel[grid](*arguments)` takes the run-time arguments alone. `constants` has the others, as text."""

    def __init__(self, name: str, described: dict[str, Any], images: dict[str, bytes]) -> None:
        parameters = described["parameters"]
        self.name, self.arg_names, self.constants = name, [own for own, _ in parameters], described["constants"]
        found = [_Specialization(name, parameters, one, images) for one in described["specializations"]]
        self._chooser = _Chooser(name, parameters, found)

    def __repr__(self) -> str:
        return f"<ExportedKernel {self.name}({', '.join(self.arg_names)})>"

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> None:
        if strangers := kwargs.keys() - self.arg_names:
            raise TypeError(f"{self.name}() has no run-time parameter {min(strangers)!r}; the rest was fixed at export")
        args = tuple(_flattened(args))
        choice = self._chooser.run(*args, warmup=True, **kwargs)
        choice.specialization.run(*args, grid=grid, warmup=warmup, **kwargs)


def load_bundle(path: str | os.PathLike[str]) -> dict[str, ExportedKernel]:
    """The kernels of a `.tilepy` file that `export` wrote, by name. They launch with no source and no compiling."""
    with open(path, "rb") as file:
        content = file.read()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            images = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(images[_MANIFEST])
        if manifest["format"] <= _FORMAT:
            return {name: ExportedKernel(name, function, images) for name, function in manifest["functions"].items()}
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        EOFError,
    ) as error:
        raise ValueError(f"{path} is damaged, or is no bundle of kernels: {error!r}") from None
    raise ValueError(
        f"{path} has format {manifest['format']}, from tilepy {manifest.get('tilepy')}; upgrade to load it"
    )
