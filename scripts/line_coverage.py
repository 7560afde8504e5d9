"""Sums up gcov's counts in a build folder, and lists the lines that never ran in FOLDER/missed.txt."""

import json
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

SHOWN = 25


def counts(build: Path) -> dict[str, dict[int, int]]:
    notes = [path for path in build.glob("*/*.gcno") if Path("csrc", path.parent.name, path.stem + ".c").exists()]
    output = subprocess.run(["gcov", "--json-format", "--stdout", *notes], capture_output=True, check=True).stdout
    files: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for file in (file for unit in output.splitlines() for file in json.loads(unit)["files"]):
        for line in file["lines"] if file["file"].startswith("csrc/") else ():
            files[file["file"]][line["line_number"]] += line["count"]
    return files


def missed_ranges(lines: dict[int, int]) -> str:
    runs = [list(run) for ran, run in groupby(sorted(lines), lambda number: lines[number] > 0) if not ran]
    return " ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def main(build: Path) -> None:
    files = counts(build)
    missed = {name: list(lines.values()).count(0) for name, lines in files.items()}

    def row(label: str, names: list[str]) -> None:
        total, left = sum(len(files[name]) for name in names), sum(missed[name] for name in names)
        print(f"{1 - left / total:7.1%} {left:7} {total:7}  {label}")

    print("covered  missed   lines")
    for name in sorted(files, key=lambda name: -missed[name])[:SHOWN]:
        row(name, [name])
    print()
    for folder, names in groupby(sorted(files), lambda name: name.rpartition("/")[0]):
        row(folder, list(names))
    row("csrc", list(files))
    listing = (f"{name}: {missed_ranges(files[name])}\n" for name in sorted(files) if missed[name])
    (build / "missed.txt").write_text("".join(listing))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
