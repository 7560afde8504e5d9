"""`tilepy export`: from a file and signatures to compiled kernels."""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from .. import _dtypes, compat, language
from ..compiler import ASTSource, CompiledKernel, compile
from ..compiler._build import Options
from ..runtime.jit import JITFunction


def _literal(text: str) -> Any:
    if text.startswith("tl.") and isinstance(dtype := getattr(language, text[3:], None), language.dtype):
        return dtype
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"{text!r} is neither a type, such as *fp16:16 or i32, nor a constant") from None


def _is_type(word: str) -> bool:
    kind = word.partition(":")[0].lstrip("*").removesuffix("=1")
    return not word.startswith(("tl.", "'", '"')) and _dtypes.element_named(kind) is not None


def _compiled(kernel: JITFunction[Any], signature: str, target: str) -> CompiledKernel:
    words = [word.strip() for word in signature.split(",") if word.strip()]
    settings = [word.partition("=") for word in words if word.partition("=")[0] in Options._fields]
    words = [word for word in words if word.partition("=")[0] not in Options._fields]
    if stranger := next((word for word in words if re.match(r"\w+=", word) and not _is_type(word)), None):
        raise ValueError(f"{stranger!r} is no launch option; give parameters in order and without their names")
    if len(words) > len(kernel.params):
        raise ValueError(f"{kernel.__name__} has {len(kernel.params)} parameters, and the signature {len(words)}")
    source = ASTSource(kernel, {})
    types: dict[str, str] = {}
    for at, (name, word) in enumerate(zip(kernel.arg_names, words, strict=False)):
        kind, _, multiple = word.partition(":")
        if not _is_type(word):
            source.constants[at,] = _literal(word)
        elif multiple not in ("", "1", "2", "4", "8", "16"):
            raise ValueError(f"in {word!r}, what divides the value must be a power of two up to 16")
        else:
            types[name], source.attrs[at,] = kind, [("tt.divisibility", int(multiple or 1))]
    source.signature = types
    return compile(source, target, {name: _literal(value) for name, _, value in settings})


def compiled_kernels(place: str, signatures: Sequence[str], target: str) -> list[CompiledKernel]:
    """`place` is "file.py:kernel". The file runs as an imported module would, and may be written for Triton."""
    file, _, name = place.rpartition(":")
    if not file:
        raise ValueError(f"name the kernel as FILE:NAME, not {place!r}")
    compat.install()
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    scope = {"__name__": os.path.splitext(os.path.basename(file))[0], "__file__": file}
    with open(file, "rb") as text:
        exec(builtins.compile(text.read(), file, "exec", dont_inherit=True), scope)
    kernel: Any = scope.get(name)
    while not isinstance(kernel, JITFunction):
        if not hasattr(kernel, "fn"):
            raise ValueError(f"{file} has no kernel named {name!r}")
        kernel = kernel.fn
    try:
        return [_compiled(kernel, signature, target) for signature in signatures]
    except TypeError as error:
        raise ValueError(str(error)) from None
