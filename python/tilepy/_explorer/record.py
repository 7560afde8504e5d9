"""One traced compilation as the data of a page. docs/explorer.md describes the format."""

from __future__ import annotations

import json
import re
from typing import Any

from .. import _core
from .._arguments import Description
from .._export import plans
from ..compiler._build import Options, Request, core_arguments
from . import listings
from .highlight import coloured
from .page import Data, packed
from .pictures import pictures
from .resources import resources
from .sources import Place, python_stage

_ASSEMBLY = {"sm_": ("ptx", "PTX"), "gfx": ("amdgcn", "AMDGCN"), "cpu": ("asm", "Host assembly")}


def _describe(description: Description) -> str:
    """In the words of `tilepy export`'s signatures."""
    match description:
        case ("constexpr", value):
            return str(getattr(value, "__name__", value))
        case ("one", kind):
            return f"{kind}=1"
        case ("value", kind, multiple):
            return f"{kind}:{multiple}" if multiple > 1 else kind
        case ("tuple", _, items):
            return f"({', '.join(map(_describe, items))})"
    return f"tensordesc<{description[1][1][1:]}{list(description[4])}>"


def _settings(request: Request) -> dict[str, str]:
    """All that tells one compilation of a kernel from another, apart from the target."""
    settings = dict(zip(request.function.arg_names, map(_describe, request.arguments), strict=True))
    for name, value in request.options._asdict().items():
        if name in ("num_warps", "num_stages") or value != Options._field_defaults[name]:
            settings[name] = str(value)
    if disabled := [name for bit, name in enumerate(_core.FEATURES) if request.changes >> bit & 1]:
        settings["without"] = ",".join(disabled)
    return settings


def _stage(name: str, title: str, step: int, listing: listings.Listing, language: str) -> Data:
    lines = coloured((text for text, _ in listing), language)
    return {"id": name, "title": title, "step": step, "lines": lines, "ops": [stamp for _, stamp in listing]}


def _laid_out(trace: dict[str, Any]) -> listings.Listing:
    """After a failure, as far as the passes came."""
    reached = trace["steps"][-1][2] if len(trace["steps"]) > trace["tile_step"] + 1 and trace["ttir"] else ""
    return listings.of_ir(trace["ttgir"] or reached)


def _stages(target: str, trace: dict[str, Any]) -> list[Data]:
    last = len(trace["steps"]) - 1
    laid_out = "Optimized IR" if target.startswith("cpu") else "IR with layouts"
    sass = listings.of_cubin(trace["binary"]) if target.startswith("sm_") and trace["binary"] else None
    stages = [
        _stage("ttir", "Tile IR", trace["tile_step"], listings.of_ir(trace["ttir"]), "ir"),
        _stage("ttgir", laid_out, last, _laid_out(trace), "ir"),
        _stage("llir", "LLVM IR", last, listings.of_llvm(trace["llir"]), "llvm"),
        _stage(*_ASSEMBLY[target[:3]], last, listings.of_assembly(trace["assembly"]), "assembly"),
        _stage("sass", "SASS", last, sass or [], "assembly"),
    ]
    return [stage for stage in stages if stage["lines"]]


def _passes(trace: dict[str, Any]) -> Data:
    """Each distinct line is stored once, and a pass that changes nothing has no list of lines."""
    table: dict[tuple[str, int], int] = {}
    steps, before = [], None
    for name, nanoseconds, printed in trace["steps"]:
        text = re.sub(r"\Aplan threads=\d+\n", "", printed)  # or the first pass would seem to add that line
        rows = [table.setdefault(line, len(table)) for line in listings.of_ir(text)] if text != before else None
        steps.append({"name": name, "microseconds": nanoseconds / 1000, "rows": rows})
        before = text
    return {"steps": steps, "lines": coloured((text for text, _ in table), "ir"), "ops": [op for _, op in table]}


def _place_of_error(error: Exception, default: Place) -> Place:
    if getattr(error, "filename", None):
        return error.filename, error.lineno  # type: ignore[attr-defined]
    found = re.match(r"(.+?):(\d+):", str(error))
    return (found[1], int(found[2])) if found else default


def record(request: Request) -> Data:
    arguments, options = core_arguments(request, [])
    outputs, trace, error = _core.trace(*arguments, **options)
    code, plan = request.function.fn.__code__, plans.unpacked(outputs["plan"])
    start: Place = code.co_filename, code.co_firstlineno
    frames = [[(file, line) for file, _, line, *_ in op[-1] if line] for op in trace["ops"]]
    remarks = [((at[0][0], at[0][2]) if at else start, text) for at, text in outputs["remarks"]]
    fault = _place_of_error(error, start) if error else start
    python, rows = python_stage([start, fault, *(p for places in frames for p in places), *(p for p, _ in remarks)])
    settings, figures = _settings(request), resources(request.target, plan, trace)
    metadata = {"name": request.function.__name__, "target": request.target, "settings": settings, **figures}
    metadata |= {name: len(value) if isinstance(value, list) else value for name, value in plan.items()}
    metadata["assembler_log"] = trace["log"].splitlines()
    metadata_lines = [(line, 0) for line in json.dumps(metadata, indent=2, ensure_ascii=False).split("\n")]
    details = {
        "stages": [python, *_stages(request.target, trace), _stage("metadata", "Metadata", -1, metadata_lines, "json")],
        "ops": [
            [*op[:-1], [rows[place] for place in places if place in rows]]
            for op, places in zip(trace["ops"], frames, strict=True)
        ],
        "passes": _passes(trace),
        "remarks": [{"row": rows.get(place, 0), "text": text} for place, text in dict.fromkeys(remarks)],
        "pictures": pictures(_laid_out(trace), trace, plan["threads"]),
    }
    return {
        "kernel": request.function.__name__,
        "target": request.target,
        "settings": settings,
        "constants": [p.name for p in request.function.params if p.is_constexpr],
        "figures": figures,
        "error": {"text": f"{type(error).__name__}: {error}", "row": rows.get(fault, 0)} if error else None,
        "details": packed(details),
    }
