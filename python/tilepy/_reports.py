"""Reads the prints and failed assertions that a kernel for an AMD GPU has recorded: see csrc/backend_amd/report.h."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Iterator, Sequence

from .runtime.errors import InterpreterError

_HEADER = struct.Struct("<IHH")
_PRINT = 1
_CONVERSION = re.compile(r"%([-+ #0-9.]*)(l*)([a-zA-Z%])")


def _records(data: bytes) -> Iterator[tuple[int, tuple[int, ...], list[str]]]:
    at = 0
    while at + _HEADER.size <= len(data):
        size, kind, count = _HEADER.unpack_from(data, at)
        if not size:
            return
        text = data[at + _HEADER.size + 8 * count : at + size].decode(errors="replace")
        yield kind, struct.unpack_from(f"<{count}Q", data, at + _HEADER.size), text.split("\0")
        at += size


def _formatted(text: str, values: Sequence[int]) -> str:
    remaining = iter(values)

    def convert(match: re.Match[str]) -> str:
        options, long, kind = match.groups()
        if kind == "%":
            return kind
        raw = next(remaining).to_bytes(8, "little")
        if kind in "fFeEgG":
            return f"%{options}{kind}" % struct.unpack("<d", raw)
        value = int.from_bytes(raw if long or kind == "p" else raw[:4], "little", signed=kind in "di")
        return hex(value) if kind == "p" else f"%{options}{kind}" % value

    return _CONVERSION.sub(convert, text)


def deliver(data: bytes, overflowed: bool, failed: bool, simulated: bool) -> None:
    failure = ""
    for kind, values, texts in _records(data):
        if kind == _PRINT:
            print(_formatted(texts[0], values), end="")
        elif not failure:
            message, file, function = texts[:3]
            failure = f"{file}:{values[0]}: device assertion failed: {message}\n  in program {values[1:]} of {function}"
    if failed:
        raise (InterpreterError if simulated else RuntimeError)(failure or "device assertion failed")
    if overflowed:
        warnings.warn("the kernel printed more than one launch can hold, and the rest is lost", stacklevel=2)
