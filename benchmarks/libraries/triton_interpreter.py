"""Fills the gaps in Triton 3.6's interpreter that the libraries fall into, so that it can be the reference on a CPU."""

from __future__ import annotations

import ast
import dataclasses
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle


def complete(processors: int, shared_bytes: int) -> None:
    sizes = {"multiprocessor_count": processors, "max_shared_mem": shared_bytes}
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            utils=SimpleNamespace(get_device_properties=lambda index: sizes),
        )
    )
    _add_functions()
    _type_values()


def _add_functions() -> None:
    def lifted(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], Any]:
        return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.handle.dtype), x.type)

    functions = {"tanh": np.tanh, "log1p": np.log1p, "expm1": np.expm1, "rsqrt": lambda x: 1 / np.sqrt(x)}
    for name, function in functions.items():
        setattr(importlib.import_module("triton.language.extra.libdevice"), name, lifted(function))
    # The builtins are swapped only while a kernel runs, which misses FLA's `gather = tl.gather`.
    gather = tl.gather
    tl.gather = lambda *args, **kwargs: gather(*args, **kwargs, _semantic=interpreter.interpreter_semantic)
    builder = interpreter.interpreter_builder
    precisions = (*builder.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
    builder.options = dataclasses.replace(builder.options, allowed_dot_input_precisions=precisions)


def _type_values() -> None:
    """Float arguments, loop indices and comparisons get the types that they have in compiled code."""
    convert, patch_tensor = interpreter._implicit_cvt, interpreter._patch_lang_tensor
    binary = interpreter.InterpreterBuilder.binary_op

    def convert_floats_too(value: Any) -> Any:
        if isinstance(value, float):
            return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
        return convert(value)

    def patch_index_too(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))  # for NumPy 2.4 and later

    def typed_binary(self: Any, *args: Any) -> Any:
        result = binary(self, *args)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def visit_for(self: Any, node: ast.For) -> ast.For:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) in ("range", "tl.range"):
            node.iter = ast.Call(ast.Name("map", ast.Load()), [ast.Name("_implicit_cvt", ast.Load()), node.iter], [])
        return node

    interpreter._implicit_cvt, interpreter._patch_lang_tensor = convert_floats_too, patch_index_too
    interpreter.InterpreterBuilder.binary_op = typed_binary
    interpreter.ASTTransformer.visit_For = visit_for
