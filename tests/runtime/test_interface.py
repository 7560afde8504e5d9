"""What has been public stays so, and nothing becomes public by accident.

interface.txt lists it all. Run this file to add what is new; a released line is never removed.
"""

import argparse
import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import tilepy
from tilepy import _cli, _core, knobs
from tilepy._explorer import Exploration
from tilepy._export.bundle import ExportedKernel
from tilepy._tuning.report import Trial, Tuning, TuningReport
from tilepy.compiler.compiler import CompiledKernel, KernelMetadata, Remark
from tilepy.runtime.jit import KernelParam

KEPT = Path(__file__).with_name("interface.txt")
ROOT = Path(__file__).parents[2]
RESULTS = Exploration, ExportedKernel, KernelMetadata, Remark, Trial, Tuning, TuningReport  # which users do not import
NOT_MADE_BY_USERS = CompiledKernel, tilepy.FutureKernel, KernelParam


def parameters(value):
    """`x=` has a default; those after a `*` are keywords."""
    if isinstance(value, enum.EnumType) or any(value is kind for kind in NOT_MADE_BY_USERS):
        return []
    try:
        given = inspect.signature(value.fn if isinstance(value, tilepy.JITFunction) else value).parameters.values()
    except (TypeError, ValueError):
        return []
    words = []
    for p in given:
        words += ["*"] * (p.kind == p.KEYWORD_ONLY and "*" not in words)
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind)
        words += [stars or p.name + "=" * (p.default is not p.empty)] * (p.name[0] != "_" and p.name != "self")
    return words


def members(name, kind):
    own = [kind, *(base for base in kind.__bases__ if base.__module__ == _core.__name__)]
    names = {member for base in own for member in vars(base) if member[0] != "_"}
    found = {member: inspect.getattr_static(kind, member) for member in names}
    return {
        f"{name}.{member}": parameters(value) if callable(value) else []
        for member, value in found.items()
        if type(value).__name__ != "Absent"
    }


def python_names():
    found, seen = {}, set()
    modules = [info.name for info in pkgutil.walk_packages(tilepy.__path__, "tilepy.") if "._" not in info.name]
    modules.remove("tilepy.tools.mxfp")  # it needs PyTorch
    for module in map(importlib.import_module, sorted(["tilepy", *modules])):
        found[module.__name__] = []
        for name in getattr(module, "__all__", ()):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            first = id(value) not in seen and not inspect.ismodule(value)
            seen.add(id(value))
            found[path] = parameters(value) if first and callable(value) else []
            found |= members(path, value) if first and inspect.isclass(value) else {}
    for kind in RESULTS:
        found |= members(kind.__name__, kind)
    for group in set(knobs.__all__) - {"HookChain"}:
        found |= {f"tilepy.knobs.{group}.{name}": [] for name in dir(getattr(knobs, group))}
    return found


def flags():
    (commands,) = [action for action in _cli._parser()._actions if isinstance(action, argparse._SubParsersAction)]
    actions = [(name, action) for name, parser in commands.choices.items() for action in parser._actions[1:]]
    return {
        f"command:{name}:{flag}": [] for name, one in actions for flag in (*one.option_strings, *(one.choices or ()))
    }


def variables():
    files = [*(ROOT / "csrc").rglob("*.c"), *Path(tilepy.__file__).parent.rglob("*.py")]
    text = "".join(file.read_text() for file in files)
    return {name for name in re.findall(r'"((?:TILEPY|TRITON)_[A-Z0-9_]+)[" ]', text) if "NUMEL" not in name}


def current():
    return python_names() | flags() | {f"variable:{name}": [] for name in variables()}


def switches():
    return {f"switch:{name}": [] for name in _core.FEATURES}


def kept():
    return {name: words for name, *words in map(str.split, KEPT.read_text().splitlines())}


def takes_every_call_of(old, new):
    def split(words):
        at = next((at for at, word in enumerate(words) if word.startswith("*")), len(words))
        return [word.rstrip("=") for word in words[:at]], {word.rstrip("=") for word in words}

    (old_order, old_names), (order, names) = split(old), split(new)
    required = {word for word in new if word[-1] not in "=*"}
    return order[: len(old_order)] == old_order and old_names <= names and required <= set(old)


def test_what_was_public_still_is():
    now = current() | switches()
    assert not [name for name, old in kept().items() if name not in now or not takes_every_call_of(old, now[name])]


def test_what_is_public_is_listed():
    listed = kept()
    assert not [name for name, words in current().items() if listed.get(name) != words], "run this file to add them"


def test_every_variable_is_documented():
    text = (ROOT / "docs" / "host-api.md").read_text()
    assert not [name for name in variables() if name not in text]


def test_the_rule_for_signatures():
    old = ["x", "y=", "*", "z="]
    assert takes_every_call_of(old, ["x=", "y=", "w=", "*", "v=", "z="])
    for new in ("y= x * z=", "x y * z=", "x y= * z= v", "x y=", "x * y= z="):
        assert not takes_every_call_of(old, new.split())


if __name__ == "__main__":
    lines = (kept() if KEPT.exists() else {}) | current() | switches()
    KEPT.write_text("".join(" ".join([name, *words]) + "\n" for name, words in sorted(lines.items())))
