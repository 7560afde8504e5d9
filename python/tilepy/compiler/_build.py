"""One compilation: the walk and the passes always run; code is emitted only if it is needed and not cached."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .. import _cache, _core, _tools
from .._arguments import Description
from ..runtime.errors import OutOfResources

_MOST_THREADS, _WARP_SIZE = 1024, 32


class Options(NamedTuple):
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int = 0
    enable_fp_fusion: bool = True
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    debug: bool = False


class Request(NamedTuple):
    function: Any  # a JITFunction
    arguments: tuple[Description, ...]
    target: str
    options: Options
    changes: int  # the features that are off, and whether the grid is flat
    simulated: bool  # then the code has source lines, and no cubin

    @property
    def on_cpu(self) -> bool:
        return self.target.startswith("cpu")


class Built(NamedTuple):
    digest: str
    code: Callable[[], _cache.Code]  # finds or emits it; to be called once
    outputs: dict[str, Any]  # of _core.optimize
    dependencies: tuple[tuple[Any, str | None, object], ...]


def switched_on(name: str) -> bool:
    return os.environ.get(name, "0") not in ("", "0")


def checked_options(given: dict[str, Any]) -> Options:
    defaults = Options._field_defaults
    options = Options(**{name: type(defaults[name])(value) for name, value in given.items()})
    for name, count in (("num_warps", options.num_warps), ("num_ctas", options.num_ctas)):
        if count < 1 or count & (count - 1):
            raise ValueError(f"{name} must be a power of two, not {count}")
    if options.num_warps * _WARP_SIZE > _MOST_THREADS:
        raise OutOfResources(options.num_warps * _WARP_SIZE, _MOST_THREADS, "threads")
    if switched_on("TILEPY_DEBUG") or switched_on("TRITON_DEBUG"):
        return options._replace(debug=True)
    return options


def build(request: Request) -> Built:
    dump = os.environ.get("TILEPY_DUMP") or None
    if dump:
        with suppress(OSError):
            os.makedirs(dump, exist_ok=True)
    on_gpu = not request.on_cpu
    line_info = request.simulated or (on_gpu and switched_on("TILEPY_LINE_INFO"))
    ptxas = _tools.find_ptxas() if on_gpu and (not request.simulated or switched_on("TILEPY_ASSEMBLE")) else None
    libdevice = _tools.find_libdevice() if on_gpu else None
    read: list[tuple[Any, str | None, object]] = []
    compilation, outputs = _core.optimize(
        request.function,
        request.arguments,
        read,
        request.target,
        request.changes,
        **request.options._asdict(),
        line_info=line_info,
        dump=dump,
        ptxas=ptxas,
        libdevice=libdevice,
    )
    in_the_ir: dict[str, Any] = dict.fromkeys(["num_stages"] if on_gpu else ["num_stages", "num_warps", "num_ctas"], 0)
    digest = _cache.digest_of(
        _core.BUILD_ID,
        request.function.__name__,
        outputs["ttgir"],
        outputs.pop("located"),
        request.target,
        tuple(request.options._replace(**in_the_ir)),
        request.changes,
        line_info,
        _tools.identity(ptxas),
        _tools.identity(libdevice),
    )
    code = partial(_cache.fetch, digest, partial(_core.emit, compilation), afresh=bool(dump))
    return Built(digest, code, outputs, tuple({(id(item[0]), item[1]): item for item in read}.values()))
