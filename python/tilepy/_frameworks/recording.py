"""Takes a launch apart while a framework traces it: into tensors and numbers, and a template that refers to them.

PyTorch's compiler interprets this file's bytecode, with symbols for the numbers. So it is written plainly, and asks
the functions that are marked `_run_while_tracing` for all that it need not see.

A template is one of:
    ("tensor" | "int" | "float", index)        ("value", literal)        ("dtype", name)        ("object", token)
    ("tuple", token of a named tuple's class or None, templates)
    ("descriptor", base, shape, strides, block shape, padding)        ("reinterpret", base, dtype)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..language import constexpr, dtype
from ..runtime.autotuner import Heuristics
from ..runtime.jit import KernelInterface, TensorWrapper, _run_while_tracing
from ..tools.tensor_descriptor import TensorDescriptor
from . import tokens

Template = tuple[Any, ...]


@_run_while_tracing
def _token_of(value: object) -> str:
    return tokens.token_of(value)


@_run_while_tracing
def _token_if_named(kind: type) -> str | None:
    return tokens.token_of(kind) if hasattr(kind, "_fields") else None


class Operands:
    """Collects what the graph computes. A subclass says what its framework's tensors and numbers are."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.ints: list[Any] = []
        self.floats: list[Any] = []

    def is_tensor(self, value: object) -> bool:
        raise NotImplementedError

    def number(self, value: Any, fixed: bool) -> Template | None:
        """`fixed`: the kernel is compiled for this very value."""
        raise NotImplementedError

    def _tensor(self, tensor: Any) -> Template:
        for index, known in enumerate(self.tensors):
            if known is tensor:  # a graph would make two arguments of it into two tensors
                return "tensor", index
        self.tensors.append(tensor)
        return "tensor", len(self.tensors) - 1

    def template(self, value: Any, fixed: bool) -> Template:
        if self.is_tensor(value):
            return self._tensor(value)
        if value is None or isinstance(value, str):
            return "value", value
        number = self.number(value, fixed)
        if number is not None:
            return number
        if isinstance(value, (tuple, list)):
            kind = None if type(value) in (tuple, list) else _token_if_named(type(value))
            return "tuple", kind, tuple([self.template(item, fixed) for item in value])
        if isinstance(value, constexpr):
            return "constexpr", self.template(value.value, True)
        if isinstance(value, TensorDescriptor):
            axes = self.template(value.shape, False), self.template(value.strides, False)
            return (
                "descriptor",
                self.template(value.base, False),
                *axes,
                self.template(value.block_shape, True),
                value.padding,
            )
        if isinstance(value, TensorWrapper):
            return "reinterpret", self.template(value.base, False), self.template(value.dtype, True)
        if type(value) is dtype:
            return "dtype", value.name
        if isinstance(value, KernelInterface):
            return "object", _ask(value, "token")
        return "object", _token_of(value)


def _ask(kernel: Any, question: str, *details: Any) -> Any:
    id(kernel)  # makes PyTorch check that it is still this kernel
    return kernel._answer_tracer(question, *details)


def record(
    kernel: Any,
    grid: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    operands: Operands,
    fresh: Callable[[], Operands],
) -> tuple[str, tuple[bool | None, ...]]:
    """The launch as text for `replaying`; and for each tensor whether the kernel writes to it, or None if it may."""
    names, run_time, defaults, choices = _ask(kernel, "outline", len(args), tuple(kwargs))
    positional = tuple([operands.template(value, names[at] not in run_time) for at, value in enumerate(args)])
    keywords = tuple([(name, operands.template(value, name not in run_time)) for name, value in kwargs.items()])

    rules = [layer.values for layer in tokens.layers_of(kernel) if isinstance(layer, Heuristics)]
    given = {**dict(defaults), **dict(zip(names, args)), **kwargs}  # noqa: B905
    grids, derived = [], []
    for settings in choices if rules or callable(grid) else ():
        known, computed = {**given, **dict(settings)}, []
        for values in rules:
            for name, compute in values.items():
                known[name] = compute(known)
                computed.append((name, fresh().template(known[name], name not in run_time)))
        derived.append(tuple(computed))
        if callable(grid):
            grids.append(operands.template(grid(known), False))
    if not callable(grid):
        grids.append(operands.template(grid, False))

    dtypes = tuple([str(tensor.dtype) for tensor in operands.tensors])
    counts = len(operands.ints), len(operands.floats)
    details = positional, keywords, tuple(grids), callable(grid), tuple(derived), dtypes, counts
    return _ask(kernel, "launch", *details)  # type: ignore[no-any-return]
