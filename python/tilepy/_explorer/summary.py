"""How notebooks show a compiled kernel."""

from __future__ import annotations

from html import escape

from .._source import line_of
from ..compiler import CompiledKernel

_LEFT = 'style="text-align:left"'


def _figures(kernel: CompiledKernel) -> dict[str, int]:
    if kernel._request.on_cpu:
        return {}
    figures = {"threads": kernel.metadata.threads, "shared bytes": kernel.metadata.shared}
    if kernel._assembled.registers:
        figures |= {"registers": kernel.n_regs, "spilled words": kernel.n_spills}
    return figures


def summary(kernel: CompiledKernel) -> str:
    figures = "".join(f" · {count:,} {name}" for name, count in _figures(kernel).items())
    remarks = "".join(
        f"<tr><td>{line or ''}</td><td {_LEFT}><code>{escape(line_of(file, line).strip())}</code></td>"
        f"<td {_LEFT}>{escape(text)}</td></tr>"
        for file, line, text in sorted(kernel.remarks, key=lambda remark: remark[:2])
    )
    stages = "".join(
        f"<details><summary>{name}</summary><pre style='max-height:24em;overflow:auto'>{escape(text)}</pre></details>"
        for name, text in kernel.asm.items()
        if isinstance(text, str)
    )
    title = f"<b>{escape(kernel.name)}</b> for {kernel._request.target}{figures}"
    return f"<div><p>{title}</p><table>{remarks}</table>{stages}</div>"
