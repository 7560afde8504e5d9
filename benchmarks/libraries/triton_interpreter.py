"""Fills the gaps in Triton 3.6's interpreter that the libraries fall into, so that it can be the reference on a CPU."""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import itertools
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
    triton.backends.backends["nvidia"].driver.is_active = lambda: True
    tl.dtype.value = property(lambda self: self)  # compiled code passes types as constexpr, and FlagGems unwraps them
    _add_functions()
    _type_values()
    _combine_masks()


def _add_functions() -> None:
    def lifted(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], Any]:
        return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.handle.dtype), x.type)

    functions = {"tanh": np.tanh, "log1p": np.log1p, "expm1": np.expm1, "rsqrt": lambda x: 1 / np.sqrt(x)}
    for module, (name, function) in itertools.product(("extra", "extra.cuda"), functions.items()):
        setattr(importlib.import_module(f"triton.language.{module}.libdevice"), name, lifted(function))
    # The builtins are swapped only while a kernel runs, which misses FLA's `gather = tl.gather`.
    for name in ("gather", "exp"):
        setattr(tl, name, functools.partial(getattr(tl, name), _semantic=interpreter.interpreter_semantic))
    assembly = {f"{name}.approx.f32 $0, $1;": lifted(getattr(np, name)) for name in ("sin", "cos", "tanh")}
    tl.inline_asm_elementwise = lambda asm, constraints, args, **_: assembly[asm](*args)
    builder = interpreter.interpreter_builder
    precisions = (*builder.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
    builder.options = dataclasses.replace(builder.options, allowed_dot_input_precisions=precisions)


def _type_values() -> None:
    """Float and bool arguments, loop indices and comparisons get the types that they have in compiled code."""
    convert, patch_tensor = interpreter._implicit_cvt, interpreter._patch_lang_tensor
    binary = interpreter.InterpreterBuilder.binary_op

    def convert_floats_too(value: Any) -> Any:
        if isinstance(value, float):
            return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
        if isinstance(value, bool):
            return tl.tensor(TensorHandle(np.array([value]), tl.int1), tl.int1)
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


def _combine_masks() -> None:
    """`and` and `or` work on each element of a tile."""

    def combine(both: bool, first: Callable[[], Any], *others: Callable[[], Any]) -> Any:
        value = first()
        for other in others:
            if isinstance(value, tl.tensor):
                value = (value != 0) & (other() != 0) if both else (value != 0) | (other() != 0)
            elif bool(value) == both:
                value = other()
        return value

    def visit_boolean(self: Any, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        parts = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), value) for value in node.values]
        return ast.Call(ast.Name("_combine", ast.Load()), [ast.Constant(isinstance(node.op, ast.And)), *parts], [])

    assign = interpreter.ASTTransformer.visit_Assign  # it does not look inside the value
    interpreter.ASTTransformer.visit_Assign = lambda self, node: assign(self, self.generic_visit(node))
    interpreter._combine, interpreter.ASTTransformer.visit_BoolOp = combine, visit_boolean
