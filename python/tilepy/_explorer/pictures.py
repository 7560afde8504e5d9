"""Reads what the pictures need from the laid-out IR, so that the page never parses text whose format may change."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from .listings import Listing
from .page import Data

_OP = re.compile(r"( *)(?:(%.*?) = )?([a-z_]\w*)(.*)")
_TILE = re.compile(r"(%\d+): (shared )?(\w+)\[([\d,]+)\](?:<\d+:([ \d_]*)>)?")
_WARPGROUP = 4  # a producer is given at least that many warps, and may use fewer
# The steps that show how a loop is pipelined, each with its kind.
_KINDS = {
    **dict.fromkeys(["for", "loop"], "loop"),
    **dict.fromkeys(["load", "box_load", "copy_async", "store", "box_store", "atomic", "cas"], "memory"),
    **dict.fromkeys(["shared_load", "shared_store", "convert", "reduce", "scan"], "exchange"),
    **dict.fromkeys(["mma", "dot"], "product"),
    **dict.fromkeys(["ring_acquire", "ring_wait", "mma_wait", "barrier", "turn"], "wait"),
    **dict.fromkeys(["ring_publish", "ring_release"], "signal"),
}


class _Line(NamedTuple):
    stamp: int
    indent: int
    results: str
    name: str
    rest: str

    def number(self, attribute: str) -> int:
        found = re.search(rf" {attribute}=(\d+)", self.rest)
        return int(found[1]) if found else 0


def _parsed(listing: Listing) -> Iterator[_Line]:
    for text, stamp in listing:
        if stamp and (found := _OP.match(text)):
            yield _Line(stamp, len(found[1]), found[2] or "", found[3], found[4])
        elif text.endswith("} else {"):
            yield _Line(0, text.index("}"), "", "else", "")


def _tiles(lines: list[_Line]) -> list[Data]:
    return [
        {
            "op": line.stamp,
            "name": f"{name} = {line.name}",
            "scalar": scalar,
            "shape": list(map(int, shape.split(","))),
            "threadBits": [-1 if bit == "_" else int(bit) for bit in layout.split()],
        }
        for line in lines
        for name, _, scalar, shape, layout in _TILE.findall(line.results)
        if layout
    ]


def _roles(lines: list[_Line], warps: int) -> list[Data]:
    everyone: Data = {"name": "All warps", "first": 0, "warps": warps, "steps": []}
    roles, role, roles_indent = [everyone], everyone, 0
    loops: list[int] = []
    rings = [line.results.partition(":")[0] for line in lines if line.name == "ring_alloc"]
    for line in lines:
        loops = [indent for indent in loops if indent < line.indent]
        if line.name == "roles":
            own, roles_indent = line.number("warps"), line.indent
            consumers = warps - max(own, _WARPGROUP)
            role = {"name": "Producer", "first": consumers, "warps": own, "steps": []}
            roles += [role, {"name": "Consumers", "first": 0, "warps": consumers, "steps": []}]
        elif line.indent <= roles_indent:
            role = roles[-1] if line.name == "else" and role is not everyone else everyone
        if line.name in _KINDS:
            ring = next((rings.index(name) for name in re.findall(r"%\d+", line.rest) if name in rings), -1)
            step = {"op": line.stamp, "name": line.name, "kind": _KINDS[line.name], "depth": len(loops), "ring": ring}
            role["steps"].append(step)
            loops += [line.indent] * (step["kind"] == "loop")
    return [role for role in roles if role["steps"]]


def _first_user(lines: list[_Line], stamp: int) -> int:
    """Buffers and rings are made at the kernel's start, so it is a user that knows their line of the source."""
    owner = next((line for line in lines if line.stamp == stamp and line.name.endswith("_alloc")), None)
    name = owner.results.partition(":")[0] if owner else None
    return next((line.stamp for line in lines if name and name in re.findall(r"%\d+", line.rest)), stamp)


def _area_name(line: _Line | None) -> str:
    if not line or line.name not in ("shared_alloc", "ring_alloc"):
        return f"scratch of {line.name}" if line else "scratch"
    tile = _TILE.search(line.results)
    return f"{tile[3]}[{tile[4]}]" if tile else "signals of a ring"


def pictures(listing: Listing, trace: dict[str, Any], threads: int) -> Data:
    lines = list(_parsed(listing))
    by_stamp = {line.stamp: line for line in lines}
    areas = [
        {"op": _first_user(lines, op), "first": first, "last": last, "offset": offset, "bytes": size}
        | {"name": _area_name(by_stamp.get(op)), "slots": by_stamp[op].number("slots") if op in by_stamp else 0}
        for op, first, last, offset, size in trace["areas"]
    ]
    moves = [
        {"op": op, "name": by_stamp[op].name if op in by_stamp else "", "store": bool(store), "matrix": bool(matrix)}
        | {"bytes": size, "span": span, "conflicts": conflicts}
        | {"laneBits": [offset for (offset,) in struct.iter_unpack("I", addresses)]}
        for op, store, matrix, size, span, conflicts, addresses in dict.fromkeys(trace["moves"])
    ]
    return {
        "lanes": trace["lanes"],
        "tiles": _tiles(lines),
        "areas": areas,
        "moves": moves,
        "roles": _roles(lines, threads // trace["lanes"]),
        "rings": [
            {"op": _first_user(lines, line.stamp), "slots": line.number("slots")}
            for line in lines
            if line.name == "ring_alloc"
        ],
    }
