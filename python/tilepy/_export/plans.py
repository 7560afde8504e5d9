"""A launch plan (csrc/ir/plan.h) as plain data, which later versions can read whatever becomes of the struct."""

from __future__ import annotations

import struct
from typing import Any

from .. import _core

_OPS, _SCALARS = _core.PLAN_OPS.split(","), _core.SCALARS.split()
_SHAPE = ("threads", "shared_bytes", "cluster", "spread", "persistent", "dependent")
_RANK = 5
_HEAD = struct.Struct("4i2?3i")
# Each table's record, and how many it has room for.
_NODES, _GUARDS, _MAPS = (struct.Struct("2B2Hq"), 192), (struct.Struct("Qi2q"), 48), (struct.Struct("19i"), 16)
EMPTY = bytes(_HEAD.size + sum(record.size * room for record, room in (_NODES, _GUARDS, _MAPS)))


def unpacked(raw: bytes) -> dict[str, Any]:
    head, at, tables = _HEAD.unpack_from(raw), _HEAD.size, []
    for (record, room), count in zip((_NODES, _GUARDS, _MAPS), head[len(_SHAPE) :], strict=True):
        tables.append(list(record.iter_unpack(raw[at : at + count * record.size])))
        at += room * record.size
    if len(raw) != len(EMPTY) or _HEAD.pack(*head) != raw[: _HEAD.size]:
        raise SystemError("the launch plan has fields that exports do not know")
    plan = dict(zip(_SHAPE, head, strict=False))
    plan["nodes"] = [(_OPS[op], *rest) for op, *rest in tables[0]]
    plan["guards"] = tables[1]
    plan["maps"] = [
        {"scalar": _SCALARS[scalar], "swizzle": swizzle, "base": base}
        | {name: axes[_RANK * at :][:rank] for at, name in enumerate(("extent", "stride", "box"))}
        for rank, scalar, swizzle, base, *axes in tables[2]
    ]
    return plan


def _check(plan: dict[str, Any], parameter_count: int) -> None:
    """The launcher trusts a plan's indices."""
    count = len(plan["nodes"])
    indices = [(guard[1], count) for guard in plan["guards"]]
    for index, (op, bits, x, y, value) in enumerate(plan["nodes"]):
        bound = {"param": parameter_count, "program_id": 3, "num_programs": 3}.get(op)
        indices += [(bits, 65), (x, max(index, 1)), (y, max(index, 1)), (value, bound) if bound is not None else (0, 1)]
    for one in plan["maps"]:
        indices += [(len(one["box"]) - 1, _RANK), *[(node, count) for node in (one["base"], *one["extent"])]]
        indices += [(node, count) for node in one["stride"][1:]]
    if not all(0 <= index < bound for index, bound in indices):
        raise ValueError("a launch plan refers to what it does not have")


def packed(plan: dict[str, Any], parameter_count: int) -> bytes:
    _check(plan, parameter_count)
    nodes = [(_OPS.index(op), *rest) for op, *rest in plan["nodes"]]
    maps = [
        (len(one["box"]), _SCALARS.index(one["scalar"]), one["swizzle"], one["base"])
        + tuple(value for name in ("extent", "stride", "box") for value in (*one[name], *[0] * _RANK)[:_RANK])
        for one in plan["maps"]
    ]
    raw = _HEAD.pack(*[plan[name] for name in _SHAPE], len(nodes), len(plan["guards"]), len(maps))
    for (record, room), rows in zip((_NODES, _GUARDS, _MAPS), (nodes, plan["guards"], maps), strict=True):
        raw += b"".join(record.pack(*row) for row in rows).ljust(room * record.size, b"\0")
    return raw
