"""Writes exported kernels as C. Their launcher is csrc/launcher/standalone.h."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .. import _core

Functions = dict[str, dict[str, Any]]

_TYPES = {"u1": "bool", "fp16": "uint16_t", "bf16": "uint16_t", "fp32": "float", "fp64": "double"}
_TYPES |= {f"{kind[0]}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_MAP_TYPES = {"f16": "F16", "bf16": "BF16", "f32": "F32", "f64": "F64", "i16": "U16", "i32": "U32", "i64": "U64"}
_MAP_TYPES |= {"ptr": "U64"}
# The words of C and C++ that Python allows as names, and those that each function starts with.
_RESERVED = frozenset(
    """alignas alignof asm auto bitand bitor bool case catch char compl concept const consteval constexpr constinit
    decltype default delete do double enum explicit export extern false float friend goto inline int linux long main
    mutable namespace new noexcept nullptr operator private protected public register requires restrict short signed
    sizeof static struct switch template this throw true typedef typeid typename typeof union unix unsigned using
    virtual void volatile xor stream grid_x grid_y grid_z NULL I""".split()
)
MARK = "/* Written by tilepy export."
_PRELUDE = """\
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
"""
_ADVICE = """\
/* Each function launches its kernel in the current CUDA context, and returns a CUresult: 0; CUDA_ERROR_INVALID_VALUE if
 * no specialization suits the arguments; CUDA_ERROR_NO_BINARY_FOR_GPU; or the driver's error. Link with -lcuda. */"""


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _RESERVED:
        raise ValueError(f"{name!r} cannot name a C function; give the kernels in a dict, by other names")


def _comment(text: str) -> str:
    return text.encode("unicode_escape").decode().replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")


def _declaration(name: str, function: dict[str, Any], names: Iterable[str]) -> str:
    kinds = ["void *" if kind.startswith("*") else _TYPES[kind] + " " for _, kind in function["parameters"]]
    parameters = ["struct CUstream_st *stream", *(f"unsigned grid_{axis}" for axis in "xyz")]
    return f"int {name}({', '.join(parameters + [kind + own for kind, own in zip(kinds, names, strict=True)])})"


def _parameter_names(function: dict[str, Any]) -> list[str]:
    names: list[str] = []
    for name, _ in function["parameters"]:
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        while name in _RESERVED or name in names or name.endswith("_t"):
            name += "_"
        names.append(name)
    return names


def _description(function: dict[str, Any]) -> str:
    lines = [", ".join(f"{name} = {value}" for name, value in function["constants"].items())]
    for one in function["specializations"]:
        facts = zip(function["parameters"], one["multiples"], strict=True)
        texts = [f"{name}: {kind}" + {0: "=1", 1: ""}.get(multiple, f":{multiple}") for (name, kind), multiple in facts]
        lines.append(f"{one['target']}: {', '.join(texts)}")
    return "/* " + "\n * ".join(map(_comment, filter(None, lines))) + " */"


def header(stem: str, functions: Functions) -> str:
    guard = "TILEPY_" + re.sub(r"\W", "_", stem).upper() + "_H"
    parts = [f"{MARK} */\n#ifndef {guard}\n#define {guard}"]
    parts += ["#include <stdbool.h>\n#include <stdint.h>", '#ifdef __cplusplus\nextern "C" {\n#endif']
    parts += ["struct CUstream_st; /* behind CUstream and cudaStream_t */", _ADVICE]
    for name, function in functions.items():
        parts.append(f"{_description(function)}\n{_declaration(name, function, _parameter_names(function))};")
    return "\n\n".join([*parts, "#ifdef __cplusplus\n}\n#endif", "#endif\n"])


def _braces(items: Iterable[object]) -> str:
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def _wide(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else f"INT64_C({value})"


def _plan(plan: dict[str, Any]) -> str:
    nodes = [_braces([f"PLAN_{op.upper()}", bits, x, y, _wide(value)]) for op, bits, x, y, value in plan["nodes"]]
    guards = [_braces([feature, node, _braces(map(_wide, bounds))]) for feature, node, *bounds in plan["guards"]]
    maps = []
    for one in plan["maps"]:
        scalar, swizzle = "NV_MAP_" + _MAP_TYPES.get(one["scalar"], "U8"), one["swizzle"]
        axes = [_braces(one[name]) for name in ("extent", "stride", "box")]
        maps.append(_braces([len(one["box"]), scalar, f"NV_SWIZZLE_{swizzle}" if swizzle else 0, one["base"], *axes]))
    fields = [f".{name} = {int(value)}" for name, value in plan.items() if isinstance(value, int)]
    for name, rows in (("node", nodes), ("guard", guards), ("map", maps)):
        fields += [f"\n        .{name}_count = {len(rows)}, .{name}s = {_braces(rows)}"] if rows else []
    return _braces(fields)


def _array(file: str) -> str:
    return "image_" + file.replace(".", "_")


def _image(file: str, content: bytes) -> str:
    content += b"\0"
    rows = (",".join(map(str, content[at : at + 32])) for at in range(0, len(content), 32))
    return f"_Alignas(16) static const unsigned char {_array(file)}[] = {{\n" + ",\n".join(rows) + "};"


def _definition(index: int, name: str, function: dict[str, Any], images: dict[str, bytes]) -> str:
    rows = []
    for one in function["specializations"]:
        for variant in one["variants"]:
            cubin, ptx = (f"{variant['image']}.{suffix}" for suffix in ("cubin", "ptx"))
            code = f'"{variant["symbol"]}"', _array(cubin) if cubin in images else "NULL", _array(ptx)
            facts = f"(const uint8_t[]){_braces(one['multiples'])}", int(one["cooperative"])
            rows.append("\n    " + _braces([one["target"][3:], *code, *facts, _plan(variant["plan"]), "NULL"]))
    names = [f"p{at}" for at in range(len(function["parameters"]))]
    copies = "".join(f"    memcpy(&arguments[{at}], &{own}, sizeof {own});\n" for at, own in enumerate(names))
    return (
        f"static Variant variants_{index}[] = {_braces(rows)};\n\n"
        f'{_declaration(f"function_{index}", function, names)} __asm__("{name}");\n'
        f"{_declaration(f'function_{index}', function, names)} {{\n"
        f"    uint64_t arguments[{len(names) + 1}] = {{0}};\n{copies}"
        f"    return launch(variants_{index}, {len(rows)}, stream, (unsigned[]){{grid_x, grid_y, grid_z}}, arguments, "
        f"{len(names)});\n}}"
    )


def source(stem: str, functions: Functions, images: dict[str, bytes]) -> str:
    """The functions get their names from the assembler, and the helpers a prefix, so no name can clash."""
    launcher = re.sub(r'#include ".*\n', "", _core.standalone_text())
    launcher = re.sub(r"^(?=\w+ plan_\w+\()", "static ", launcher, flags=re.MULTILINE)
    launcher = launcher.replace("typedef __int128", "__extension__ typedef __int128")
    helpers = dict.fromkeys(re.findall(r"^static .*?(\w+)\(", launcher, flags=re.MULTILINE))
    renames = "".join(f"#define {helper} tilepy_{helper}\n" for helper in helpers)
    parts = [f"{MARK} {stem}.h declares its functions. */\n{_PRELUDE}{renames}", launcher]
    parts += ["struct CUstream_st;", *(_image(file, content) for file, content in images.items())]
    parts += [_definition(index, name, function, images) for index, (name, function) in enumerate(functions.items())]
    return "\n\n".join(parts) + "\n"
