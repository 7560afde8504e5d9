"""`tilepy explore`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile

from . import Exploration, highlight, page
from .launches import target_names
from .script import explore_script


def _command(args: argparse.Namespace, script: str, output: str, compared: list[str]) -> list[str]:
    """Each script runs in a process of its own."""
    words = [sys.executable, "-m", "tilepy", "explore", f"--output={output}", f"--max-configs={args.max_configs}"]
    words += [f"--target={target}" for target in args.target] + [f"--compare={path}" for path in compared]
    return [*words, os.path.abspath(script), "--", *args.program]


def _other(args: argparse.Namespace, path: str) -> Exploration | str:
    if not path.endswith(".py"):
        page.read(path)
        return path
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "page.html")
        if subprocess.run(_command(args, path, output, []), stdout=subprocess.DEVNULL).returncode:
            raise ValueError(f"{path} gave nothing to compare with")
        return Exploration(os.path.basename(path), page.read(output)["compilations"])


def explore(args: argparse.Namespace) -> int:
    args.target = target_names(args.target)
    if args.max_configs < 1:
        raise ValueError("--max-configs must be at least 1")
    output = os.path.abspath(args.output or os.path.splitext(os.path.basename(args.file))[0] + ".html")
    if os.path.realpath(output) == os.path.realpath(args.file) or output.endswith(".py"):
        raise ValueError(f"the page would overwrite a script: {output}")
    if not os.path.isdir(os.path.dirname(output)):
        raise ValueError(f"there is no folder {os.path.dirname(output)}")
    if not (args.output or args.serve) and os.path.isfile(output) and not page.is_page(output):
        raise ValueError(f"{output} is not a page of the explorer; name another file, or this one, with --output")
    args.compare = [os.path.abspath(path) for path in args.compare]  # the script may change the directory
    if args.serve:
        from .serve import serve

        return serve(args.file, args.port, lambda path: _command(args, args.file, path, args.compare), args.output)
    others = [_other(args, path) for path in args.compare]
    exploration = explore_script(args.file, args.program, args.target, args.max_configs)
    for note in exploration._notes:
        print(f"tilepy explore: {note}", file=sys.stderr)
    if not exploration._compilations:
        raise ValueError(f"{args.file} launched no kernel")
    if not highlight.is_available():
        print("tilepy explore: for colours, pip install 'tilepy[explorer]'", file=sys.stderr)
    for other in others:
        exploration = exploration.compare(other)
    exploration.save(output)
    count, failed = len(exploration._compilations), sum(bool(c["error"]) for c in exploration._compilations)
    print(f"{output}: {count} compilation{'s' * (count != 1)}{f', {failed} failed' if failed else ''}")
    return 0
