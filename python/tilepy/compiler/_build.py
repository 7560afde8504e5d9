"""One compilation: the walk and the passes always run; code is emitted only if it is needed and not cached."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .. import _cache, _core, _tools
from .._arguments import Description
from ..backends.compiler import _warp_size_of
from ..runtime.errors import OutOfResources

_MOST_THREADS = 1024
_AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")
_CODE_OBJECT, _LISTING, _NO_CODE = range(3)  # Output, in csrc/ir/compile.h


class Options(NamedTuple):
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int = 0
    enable_fp_fusion: bool = True
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    debug: bool = False
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 0


class Request(NamedTuple):
    function: Any  # a JITFunction
    name: str  # of the compiled kernel
    arguments: tuple[Description, ...]
    target: str
    options: Options
    changes: int  # the features that are off, and whether the grid is flat
    simulated: bool  # then the code has source lines, and no cubin
    listing: bool = False  # for an AMD GPU: the assembly text in place of the code object

    @property
    def on_cpu(self) -> bool:
        return self.target.startswith("cpu")

    @property
    def on_amd(self) -> bool:
        return self.target.startswith("gfx")


class Built(NamedTuple):
    digest: str
    code: Callable[[], _cache.Code]  # finds or emits it; to be called once
    outputs: dict[str, Any]  # of _core.optimize
    dependencies: tuple[tuple[Any, str | None, object], ...]


def switched_on(name: str) -> bool:
    return os.environ.get(name, "0") not in ("", "0")


def fuses_by_default() -> bool:
    return os.environ.get("TRITON_DEFAULT_FP_FUSION", "1").lower() in ("1", "true", "on", "yes", "y")


def checked_options(given: dict[str, Any], target: str) -> Options:
    if not target.startswith("gfx"):
        given = {name: value for name, value in given.items() if name not in _AMD_OPTIONS}
    given = {"enable_fp_fusion": fuses_by_default()} | given
    defaults = Options._field_defaults
    options = Options(**{name: type(defaults[name])(value) for name, value in given.items()})
    for name, count in (("num_warps", options.num_warps), ("num_ctas", options.num_ctas)):
        if count < 1 or count & (count - 1):
            raise ValueError(f"{name} must be a power of two, not {count}")
    if options.matrix_instr_nonkdim not in (0, 16, 32):
        raise ValueError(f"matrix_instr_nonkdim must be 0, 16 or 32, not {options.matrix_instr_nonkdim}")
    if (threads := options.num_warps * _warp_size_of(target)) > _MOST_THREADS:
        raise OutOfResources(threads, _MOST_THREADS, "threads")
    if switched_on("TILEPY_DEBUG") or switched_on("TRITON_DEBUG"):
        return options._replace(debug=True)
    return options


def core_arguments(request: Request, read: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For _core.optimize and _core.trace, which add to `read` what the kernel depends on."""
    dump = os.environ.get("TILEPY_DUMP") or None
    if dump:
        with suppress(OSError):
            os.makedirs(dump, exist_ok=True)
    on_nvidia = not (request.on_cpu or request.on_amd)
    line_info = request.simulated or (not request.on_cpu and switched_on("TILEPY_LINE_INFO"))
    assembles = not request.simulated or switched_on("TILEPY_ASSEMBLE")
    ptxas = _tools.find_ptxas() if on_nvidia and assembles else None
    libdevice = _tools.find_libdevice() if on_nvidia else _tools.find_ocml() if request.on_amd else None
    output = _LISTING if request.listing else _CODE_OBJECT if assembles else _NO_CODE
    settings = {"line_info": line_info, "dump": dump, "ptxas": ptxas, "libdevice": libdevice, "output": output}
    if request.name != request.function.__name__:
        settings["name"] = request.name
    arguments = request.function, request.arguments, read, request.target, request.changes
    return arguments, request.options._asdict() | settings


def build(request: Request) -> Built:
    read: list[tuple[Any, str | None, object]] = []
    arguments, settings = core_arguments(request, read)
    compilation, outputs = _core.optimize(*arguments, **settings)
    in_the_ir: dict[str, Any] = dict.fromkeys(
        ["num_stages", "num_warps", "num_ctas"] if request.on_cpu else ["num_stages"], 0
    )
    digest = _cache.digest_of(
        _core.BUILD_ID,
        request.name,
        outputs["ttgir"],
        outputs.pop("located"),
        request.target,
        tuple(request.options._replace(**in_the_ir)),
        request.changes,
        settings["line_info"],
        settings["output"],
        _tools.identity(settings["ptxas"]),
        _tools.identity(settings["libdevice"]),
    )
    afresh = bool(settings["dump"]) or switched_on("TRITON_ALWAYS_COMPILE")
    code = partial(_cache.fetch, digest, partial(_core.emit, compilation), afresh=afresh)
    return Built(digest, code, outputs, tuple({(id(item[0]), item[1]): item for item in read}.values()))
