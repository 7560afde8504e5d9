"""A kernel of Inductor's as plain data, from which either compiler builds it again without PyTorch's compiler running.

`record.py FOLDER/NAME.json` compiles a saved kernel for sm_90, without a GPU, and writes both PTX files beside it.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def plain_source(text: str) -> str:
    """The module without the decorator that hands its kernel to Inductor's tuner."""
    lines = text.splitlines(keepends=True)
    for function in reversed(ast.parse(text).body):
        for decorator in getattr(function, "decorator_list", ()):
            if ast.unparse(decorator).startswith("triton_heuristics."):
                del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "".join(line for line in lines if "triton_helpers.set_driver_to_" not in line)


def save(stem: Path, source: str, record: Record) -> None:
    stem.with_suffix(".py").write_text(plain_source(source))
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1, default=str))


def build(stem: Path, impl: str, capability: int | None = None) -> Any:
    """Compiles with the types, alignments and options that Inductor gave Triton."""
    record = json.loads(stem.with_suffix(".json").read_text())
    spec = importlib.util.spec_from_file_location(stem.name, stem.with_suffix(".py"))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    compiler = importlib.import_module(f"{impl}.compiler")
    target = (
        importlib.import_module(f"{impl}.backends.compiler").GPUTarget("cuda", capability, 32) if capability else None
    )
    function = importlib.import_module(impl).jit(getattr(module, record["name"]).fn)
    signature = record["signature"] | dict.fromkeys(record["constants"], "constexpr")
    attrs = {(function.arg_names.index(name),): found for name, found in record["attributes"].items()}
    options = record["options"] | ({"sanitize_overflow": False} if impl == "triton" else {})
    return compiler.compile(compiler.ASTSource(function, signature, record["constants"], attrs), target, options)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        for impl in ("tilepy", "triton"):
            kernel = build(path.with_suffix(""), impl, 90)
            path.with_suffix(f".{impl}.ptx").write_text(kernel.asm["ptx"])
            print(path.with_suffix(f".{impl}.ptx"), *getattr(kernel, "remarks", ()), sep="\n  ")
