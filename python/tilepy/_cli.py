"""The `tilepy` command."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from . import __version__, _cache, _core, _cuda, _hip, _tools
from ._tuning import store
from .errors import TritonError
from .runtime.driver import CudaDriver


def run(args: argparse.Namespace) -> int:
    """Becomes a new interpreter, so that the program starts exactly as under `python`."""
    if not args.program:
        raise ValueError("name a script, or a module after -m")
    for package in args.only:
        if not all(map(str.isidentifier, package.split("."))):
            raise ValueError(f"{package!r} is not the name of a package")
    folders = [str(Path(__file__).with_name("_site")), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PYTHONPATH": os.pathsep.join(folders),
        "_TILEPY_RUN_PACKAGES": " ".join(args.only),
        "_TILEPY_RUN_VERSION": args.triton_version,
    }
    os.execve(sys.executable, [sys.executable, *args.program], os.environ | settings)


def opt(args: argparse.Namespace) -> int:
    if args.list:
        print(*_core.pass_names(), sep="\n")
        return 0
    text = sys.stdin.read() if args.file == "-" else Path(args.file).read_text()
    passes = [name for names in args.passes for name in names.split(",") if name]
    print(_core.opt(text, passes, args.target, args.num_warps, args.num_stages), end="")
    return 0


def export(args: argparse.Namespace) -> int:
    from . import _export
    from ._export.command import compiled_kernels

    kernels = compiled_kernels(args.kernel, args.signature, args.target[0])
    name = args.name or kernels[0]._request.function.__name__
    print(*_export.export(args.output or name, {name: kernels}, args.target), sep="\n")
    return 0


def explore(args: argparse.Namespace) -> int:
    from ._explorer import command

    return command.explore(args)


def cache(args: argparse.Namespace) -> int:
    tunings = store.files()
    if args.action == "clear":
        count = len(_cache.entries())
        _cache.clear()
        print(f"removed {count} compiled kernels")
        if args.tuning:
            for path in tunings:
                path.unlink(missing_ok=True)
            print(f"removed {len(tunings)} tuning results")
        return 0
    entries = _cache.entries()
    used, limit = sum(size for _, size in entries) / 2**20, _cache.limit() / 2**20
    print(f"folder            {_cache.folder()}")
    print(f"compiled kernels  {len(entries)}, {used:.1f} of {limit:.0f} MiB")
    print(f"tuning results    {len(tunings)}")
    return 0


def _assembler() -> str:
    path = _tools.find_ptxas()
    if not path:
        return "not found, so the driver assembles; pip install 'tilepy[cuda]' or set TILEPY_PTXAS"
    try:
        lines = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=10).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{path} does not run: {error}"
    return f"{path} ({next((line.rpartition(', ')[2] for line in lines if 'release' in line), 'unknown version')})"


def _cuda_rows() -> dict[str, str]:
    try:
        major, minor = divmod(_cuda.ask(None, "cuDriverGetVersion"), 1000)
        rows = {"cuda": f"driver for CUDA {major}.{minor // 10}"}
        gpus = CudaDriver()
        for device in range(_cuda.ask(None, "cuDeviceGetCount")):
            arch = "sm_{}{}".format(*gpus.get_device_capability(device))
            processors = gpus.get_device_properties(device)["multiprocessor_count"]
            rows[f"cuda:{device}"] = f"{_cuda.device_name(device)}, {arch}, {processors} processors"
        return rows
    except (TritonError, RuntimeError, OSError) as error:
        return {"cuda": f"none; an NVIDIA GPU needs NVIDIA's driver: {error}"}


def _hip_rows() -> dict[str, str]:
    try:
        devices = range(_hip.ask(None, "cuDeviceGetCount") if _hip.is_available() else 0)
        return {f"hip:{device}": _hip.device_name(device) for device in devices}
    except RuntimeError as error:
        return {"hip": f"none: {error}"}


def info(args: argparse.Namespace) -> int:
    rows = {
        "tilepy": f"{__version__}, build {_core.BUILD_ID[:12]}, in {Path(__file__).parent}",
        "python": f"{sys.version.split()[0]}, {sys.executable}",
        "targets": " ".join([*_core.targets(), *_core.cpu_facts()[1]]),
        **_cuda_rows(),
        **_hip_rows(),
        "cpu": "{0}, {2} threads".format(*_core.cpu_facts()),
        "ptxas": _assembler(),
        "libdevice": _tools.find_libdevice() or "not found; tl.extra.libdevice needs pip install 'tilepy[cuda]'",
        "cache": _cache.folder(),
    }
    rows |= {name: value for name, value in sorted(os.environ.items()) if name.startswith("TILEPY_")}
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:{width}}  {value}")
    return 0


def _parser() -> argparse.ArgumentParser:
    strict = partial(argparse.ArgumentParser, allow_abbrev=False)  # a new flag could make an abbreviation ambiguous
    parser = strict(prog="tilepy", description="A GPU kernel compiler that runs Triton source.")
    parser.add_argument("--version", action="version", version=f"tilepy {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command", parser_class=cast(Any, strict))

    sub = commands.add_parser(
        "run",
        help="run a Python program in which `import triton` gives tilepy",
        usage="tilepy run [--only PACKAGE] [--triton-version VERSION] (script | -m module | -c code) [argument ...]",
    )
    sub.add_argument("--only", action="append", default=[], metavar="PACKAGE", help="switch just this one; may repeat")
    sub.add_argument("--triton-version", default="3.7.1", metavar="VERSION", help="what triton.__version__ reports")
    sub.set_defaults(action_of=run)

    sub = commands.add_parser("opt", help="run passes on IR text and print the result")
    sub.add_argument("file", nargs="?", default="-", help="standard input by default")
    sub.add_argument("-p", "--passes", action="append", default=[], metavar="NAME,NAME", help="in order; may repeat")
    sub.add_argument("--list", action="store_true", help="print the names of the passes")
    sub.add_argument("--target", default="sm_90")
    sub.add_argument("--num-warps", type=int, default=4)
    sub.add_argument("--num-stages", type=int, default=3)
    sub.set_defaults(action_of=opt)

    sub = commands.add_parser("export", help="compile a kernel ahead of time, for C and for Python")
    sub.add_argument("kernel", metavar="FILE:KERNEL")
    text = "a type or a constant for each parameter, then options: '*fp16:16, i32:16, i32=1, 128, num_warps=8'"
    sub.add_argument("-s", "--signature", action="append", required=True, help=text + "; may repeat")
    sub.add_argument("-t", "--target", action="append", required=True, help="such as sm_90; may repeat")
    sub.add_argument("--name", help="of the function; by default, the kernel's")
    sub.add_argument("-o", "--output", metavar="PATH", help="writes PATH.h, PATH.c and PATH.tilepy")
    sub.set_defaults(action_of=export)

    text = "write a page of what the compiler does to the kernels that a script launches"
    sub = commands.add_parser("explore", help=text, epilog="Arguments after -- go to the script.")
    sub.add_argument("file", help="the script; it needs no GPU, and no kernel runs")
    sub.add_argument("-t", "--target", action="append", help="such as sm_90, gfx942 or cpu; may repeat")
    sub.add_argument("-o", "--output", metavar="PATH", help="by default the script's name with .html, in this folder")
    text = "another script, or a saved page, whose kernels join the page; may repeat"
    sub.add_argument("--compare", action="append", default=[], metavar="PATH", help=text)
    sub.add_argument("--max-configs", type=int, default=32, metavar="N", help="of each tuned launch; 32 by default")
    sub.add_argument("--serve", action="store_true", help="serve the page on 127.0.0.1, and rebuild it on each save")
    sub.add_argument("--port", type=int, default=0, help="for --serve; by default a free one")
    sub.set_defaults(action_of=explore)

    sub = commands.add_parser("cache", help="show or clear the disk cache")
    sub.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    sub.add_argument("--tuning", action="store_true", help="with clear: remove tuning results too")
    sub.set_defaults(action_of=cache)

    commands.add_parser("info", help="say which device and tools were found").set_defaults(action_of=info)
    return parser


def _split_program(words: list[str]) -> tuple[list[str], list[str]]:
    """All after `run` and its own options belongs to the program, whatever it looks like."""
    if words[:1] == ["explore"] and "--" in words:
        return words[: words.index("--")], words[words.index("--") + 1 :]
    if words[:1] != ["run"]:
        return words, []
    end = 1
    while end < len(words) and (words[end].startswith("--") or words[end] == "-h"):
        end += 2 if words[end] in ("--only", "--triton-version") else 1
    return words[:end], words[end:]


def main(argv: Sequence[str] | None = None) -> int:
    ours, program = _split_program(list(sys.argv[1:] if argv is None else argv))
    args = _parser().parse_args(ours, argparse.Namespace(program=program))
    try:
        return int(args.action_of(args))
    except (TritonError, OSError, ValueError) as error:
        print(f"tilepy {ours[0]}: {error}", file=sys.stderr)
        return 1
