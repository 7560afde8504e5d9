"""Registers, spills, shared memory and occupancy of a compilation."""

from __future__ import annotations

import re
from typing import Any

from .. import _core
from .page import Data

# From the CUDA programming guide's table of compute capabilities: resident warps and blocks.
_RESIDENT = {"sm_86": (48, 16), "sm_87": (48, 16), "sm_89": (48, 24), "sm_120": (48, 24)}
_USUAL_RESIDENT = 64, 32
_QUARTER_REGISTERS, _REGISTER_UNIT, _RESERVED_BYTES = 16384, 256, 1024
# By the lanes of a wave: the vector registers of a SIMD, the unit in which they are given out, and its most waves.
_AMD_REGISTERS = {64: (512, 8, 8), 32: (1536, 24, 16)}
_AMD_SMALL_FILES = dict.fromkeys(["gfx1102", "gfx1103", "gfx1150", "gfx1152", "gfx1153"], (1024, 16, 16))


def _occupancy(target: str, warps: int, registers: int, shared: int) -> Data:
    most_warps, most_blocks = _RESIDENT.get(target, _USUAL_RESIDENT)
    warp_registers = -(-registers * 32 // _REGISTER_UNIT) * _REGISTER_UNIT
    limits = {"warps": most_warps // warps, "blocks": most_blocks}
    limits["registers"] = _QUARTER_REGISTERS // warp_registers * 4 // warps
    limits["shared memory"] = (_core.targets()[target] + _RESERVED_BYTES) // (shared + _RESERVED_BYTES)
    limit = min(limits, key=limits.__getitem__)
    return {"blocks": limits[limit], "occupancy": limits[limit] * warps / most_warps, "limitedBy": limit}


def _from_amd_listing(target: str, text: str, lanes: int) -> Data:
    numbers = dict(re.findall(r"^[ -]+\.(vgpr_count|private_segment_fixed_size): +(\d+)$", text, re.M))
    if len(numbers) < 2:
        return {}
    registers, (file, unit, most) = int(numbers["vgpr_count"]), _AMD_SMALL_FILES.get(target, _AMD_REGISTERS[lanes])
    waves = min(file // unit // max(-(-registers // unit), 1), most)
    return {"registers": registers, "spills": int(numbers["private_segment_fixed_size"]), "waves": waves}


def resources(target: str, plan: dict[str, Any], trace: dict[str, Any]) -> Data:
    """A figure that is not known is left out."""
    if target not in _core.targets() or not trace["ttgir"]:
        return {}
    warps, shared = plan["threads"] // trace["lanes"], plan["shared_bytes"]
    figures = {"warps": warps, "shared": shared, "sharedLimit": _core.targets()[target]}
    if not target.startswith("sm_"):
        return figures | _from_amd_listing(target, trace["assembly"], trace["lanes"])
    if trace["registers"]:
        figures |= {"registers": trace["registers"], "spills": trace["spill_bytes"]}
        figures |= _occupancy(target, warps, trace["registers"], shared)
    return figures
