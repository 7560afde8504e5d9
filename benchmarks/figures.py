"""Makes the table and the chart of docs/performance.md from a run of the yardstick or of serving.py.

python benchmarks/yardstick/run.py --json run.json
python benchmarks/figures.py run.json docs/speed.svg
"""

from __future__ import annotations

import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any

Cases = dict[str, dict[str, Any]]
LEFT, DOUBLING, ROW, TOP = 250, 120, 20, 50  # pixels
STYLE = """text { font: 12px system-ui, sans-serif; fill: #24292f } line { stroke: #d0d7de } rect { fill: #2f7de1 }
circle { fill: #e8710a } @media (prefers-color-scheme: dark) { text { fill: #d1d9e0 } line { stroke: #3d444d } }"""


def ratio(case: dict[str, Any], side: str, peer: str, key: str = "seconds") -> float | None:
    return case[peer][key] / case[side][key] if side in case and peer in case else None


def table(cases: Cases) -> str:
    def cell(value: float | None, form: str) -> str:
        return format(value, form) if value else "-"

    lines = ["| Case | Unit | tilepy | Triton | Library | / Triton | / library | Compile, ms | Triton's |"]
    lines.append("|---|---|" + "--:|" * 7)
    for name, case in cases.items():
        rates = [cell(case.get(side, {}).get("rate"), ".4g") for side in ("tilepy", "triton", "library")]
        ratios = [cell(ratio(case, "tilepy", peer), ".2f") for peer in ("triton", "library")]
        compiling = [cell(case[side]["compile_s"] * 1e3, ".0f") for side in ("tilepy", "triton")]
        lines.append("| " + " | ".join([f"`{name}`", case["tilepy"]["unit"], *rates, *ratios, *compiling]) + " |")
    speed, compiling = (
        statistics.geometric_mean(ratio(case, "tilepy", "triton", key) for case in cases.values())
        for key in ("seconds", "compile_s")
    )
    return "\n".join([*lines, f"| **Geometric mean** | | | | | **{speed:.2f}** | | **{compiling:.1f}x as fast** | |"])


def chart(cases: Cases) -> str:
    def x_of(speed: float) -> float:
        return round(LEFT + DOUBLING * math.log2(max(speed, 0.5)), 1)

    bottom = TOP + ROW * len(cases)
    parts = ['<text x="10" y="16">Speed as a multiple of Triton\'s. Bars: tilepy. Dots: cuBLAS or cuDNN.</text>']
    for mark in (1, 2, 4, 8, 16):
        parts.append(f'<line x1="{x_of(mark)}" x2="{x_of(mark)}" y1="{TOP - 6}" y2="{bottom}"/>')
        parts.append(f'<text x="{x_of(mark)}" y="{TOP - 12}" text-anchor="middle">{mark}x</text>')
    ranked = sorted(cases, key=lambda name: -ratio(cases[name], "tilepy", "triton"))
    for y, name in zip(range(TOP, bottom, ROW), ranked, strict=True):
        speed, library = (ratio(cases[name], side, "triton") for side in ("tilepy", "library"))
        start, width = min(x_of(speed), LEFT), max(abs(x_of(speed) - LEFT), 1)
        parts.append(f'<text x="160" y="{y + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<text x="210" y="{y + 12}" text-anchor="end">{speed:.2f}x</text>')
        parts.append(f'<rect x="{start}" y="{y + 1}" width="{width:.1f}" height="14" rx="2"/>')
        if library and cases[name]["tilepy"]["unit"] == "TFLOP/s" and name != "shift_conv":  # whose peer does less
            parts.append(f'<circle cx="{x_of(library)}" cy="{y + 8}" r="4"/>')
    size = f'width="{x_of(16) + 30}" height="{bottom + 10}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', f"<style>{STYLE}</style>", *parts, "</svg>\n"]
    )


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())["cases"]
    print(table(measured))
    if len(sys.argv) > 2:
        Path(sys.argv[2]).write_text(chart(measured))
