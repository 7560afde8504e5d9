"""A launch as one opaque operator in PyTorch's graphs, `torch.ops.tilepy.launch`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true

from .recording import Operands, Template, record
from .replaying import Replay


@cache
def _replay_of(text: str) -> Replay:
    return Replay(text, "which it did not when the graph was traced; compile the graph again")


def _run(text: str, read: list[Any], written: list[Any], ints: list[int], floats: list[float]) -> None:
    _replay_of(text)([*read, *written, *ints, *floats])


# The kernel is given strides as numbers, so the compiler must not choose others.
_library = torch.library.Library("tilepy", "DEF")
_library.define(
    "launch(str text, Tensor[] read, Tensor(a!)[] written, SymInt[] ints, float[] floats) -> ()",
    tags=(getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order),),
)
_library.impl("launch", _run, "CompositeExplicitAutograd")
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("tilepy::launch", lambda *operands: None, lib=_library)


class _TorchOperands(Operands):
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def number(self, value: Any, fixed: bool) -> Template | None:
        if isinstance(value, (bool, torch.SymBool)):
            return "value", True if value else False
        if isinstance(value, enum.Enum):
            return None
        if isinstance(value, (int, torch.SymInt)):
            if fixed or statically_known_true(value >= 2**63):
                return "value", guard_scalar(value)
            self.ints.append(value)
            return "int", len(self.ints) - 1
        if isinstance(value, (float, torch.SymFloat)):
            if fixed:
                return "value", guard_scalar(value)
            self.floats.append(value)
            return "float", len(self.floats) - 1
        return None


def launch(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> None:
    operands = _TorchOperands()
    text, flags = record(kernel, grid, args, kwargs, operands, _TorchOperands)
    read = [tensor for at, tensor in enumerate(operands.tensors) if flags[at] is False]
    written = [tensor for at, tensor in enumerate(operands.tensors) if flags[at] is not False]
    torch.ops.tilepy.launch.default(text, read, written, operands.ints, operands.floats)


def _is_being_traced() -> bool:
    if torch.compiler.is_compiling():
        return True
    return bool(torch._C._len_torch_dispatch_stack() or torch._ops._len_torch_dispatch_stack_pre_dispatch())


class Traceable:
    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(launch, self.kernel, grid) if _is_being_traced() else self.kernel[grid]
