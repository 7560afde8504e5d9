"""Takes the stamps out of each stage's text. What is left is what an ordinary compilation gives."""

from __future__ import annotations

import re
import subprocess
import tempfile

from .. import _tools

Listing = list[tuple[str, int]]  # each line, with the stamp of its op or 0

_STAMP = re.compile(r' @#(\d+)(?=(?:[^"]*"[^"]*")*[^"]*$)')
_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.M)
_ATTACHMENT = re.compile(r",? !dbg !(\d+)")
_DEBUG_METADATA = re.compile(r'!llvm\.dbg\.|!\d+ = (distinct )?!DI|!\d+ = .*"Debug Info Version"')
_DEBUG_LINE = re.compile(r"\s*\.(file|cfi_\w+)\b|(\$L__|\.L)(tmp|func_begin)\d+:|\s*(//|#|;) (begin|end) inline asm")
_SASS_LINE = re.compile(r'\s*//## File ".*", line (\d+)')
_SASS_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(.*?) ?;")


def of_ir(text: str) -> Listing:
    lines = []
    for line in text.splitlines():
        found = _STAMP.search(line)
        lines.append((line[: found.start()] + line[found.end() :], int(found[1])) if found else (line, 0))
    return lines


def of_llvm(text: str) -> Listing:
    stamps = {node: int(line) for node, line in _LOCATION.findall(text)}
    lines = []
    for line in text.splitlines():
        if found := _ATTACHMENT.search(line):
            lines.append((line[: found.start()] + line[found.end() :], stamps.get(found[1], 0)))
        elif not _DEBUG_METADATA.match(line):
            lines.append((line, 0))
    return lines


def of_assembly(text: str) -> Listing:
    """PTX, AMDGCN and the host's assembly all have `.loc` directives."""
    lines: Listing = []
    stamp, in_debug_section = 0, False
    for line in text.splitlines():
        words = line.split()
        if words[:1] in ([".section"], [".text"], [".amdgpu_metadata"]):
            stamp, in_debug_section = 0, ".debug_" in line
        if words[:1] == [".loc"]:
            stamp = int(words[2])
        elif not (in_debug_section or _DEBUG_LINE.match(line) or (not words and lines and not lines[-1][0])):
            is_instruction = words and words[0][0] not in "./#;" and not words[0].endswith(":")
            lines.append((line.expandtabs(4).rstrip(), stamp if is_instruction else 0))
    return lines


def of_cubin(cubin: bytes) -> Listing | None:
    """None without a disassembler that can read it."""
    program = _tools.find_program("nvdisasm")
    if not program:
        return None
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        try:
            text = subprocess.run([program, "-c", "-g", file.name], capture_output=True, text=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return None
    lines: Listing = []
    stamp = 0
    for line in text.splitlines():
        if found := _SASS_LINE.match(line):
            stamp = int(found[1])
        elif found := _SASS_INSTRUCTION.match(line):
            lines.append((f"/*{found[1]}*/  {found[2]};", stamp))
        elif line.endswith(":"):
            lines.append((line.strip(), 0))
    return lines
