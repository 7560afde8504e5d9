"""A launch as a custom call in XLA's programs. The handler is csrc/launcher/xla.c."""

from __future__ import annotations

import ctypes
import enum
import json
import math
from functools import cache
from typing import Any

import jax
import numpy as np

from .. import _core, _cuda
from .._device_array import DeviceArray
from . import tokens
from .recording import Operands, Template, record
from .replaying import Replay

_TARGET = "tilepy_launch"
_ADVICE = "but JAX's arrays do not change; name it in `inout` to get an updated one"
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(True), platform="CUDA")


class _Slot:
    """An array of which the kernel gets a buffer of its own, whichever other arguments are the same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name)


class _JaxOperands(Operands):
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, _Slot | jax.Array | np.ndarray)

    def number(self, value: Any, fixed: bool) -> Template | None:
        value = value.item() if isinstance(value, np.generic) else value
        return ("value", value) if isinstance(value, int | float) and not isinstance(value, enum.Enum) else None


def _with_slots(value: Any, updated: bool) -> Any:
    """Marks the arrays that the kernel may write to."""

    def mark(leaf: Any) -> Any:
        is_output = isinstance(leaf, jax.ShapeDtypeStruct) or (updated and isinstance(leaf, jax.Array | np.ndarray))
        return _Slot(leaf) if is_output else leaf

    if hasattr(value, "block_shape"):
        return type(value)(mark(value.base), value.shape, value.strides, value.block_shape, value.padding)
    return jax.tree.map(mark, value)


def call(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inout: list[str]) -> Any:
    function = tokens.layers_of(kernel)[-1]
    names = function.arg_names
    if strangers := [name for name in inout if name not in (*names[: len(args)], *kwargs)]:
        raise TypeError(f"{function.__name__}(): `inout` names {strangers[0]!r}, which is not an argument")
    args = tuple(_with_slots(value, at < len(names) and names[at] in inout) for at, value in enumerate(args))
    kwargs = {name: _with_slots(value, name in inout) for name, value in kwargs.items()}
    operands = _JaxOperands()
    text, flags = record(kernel, grid, args, kwargs, operands, _JaxOperands)

    tensors = operands.tensors
    described = json.loads(text) | {"written": [isinstance(tensor, _Slot) for tensor in tensors]}
    for tensor, written in zip(tensors, flags, strict=True):
        if written and not isinstance(tensor, _Slot):
            given = (*zip(names, args, strict=False), *kwargs.items())
            name = next((name for name, value in given if value is tensor), "an input")
            raise TypeError(f"{function.__name__} writes to {name!r}, {_ADVICE}")
    read = [tensor for tensor in tensors if not isinstance(tensor, _Slot)]
    outputs = [tensor.value for tensor in tensors if isinstance(tensor, _Slot)]
    if not outputs:
        raise TypeError(
            f"{function.__name__}() has no output: give a jax.ShapeDtypeStruct, or name an array in `inout`"
        )
    updated = [at for at, output in enumerate(outputs) if not isinstance(output, jax.ShapeDtypeStruct)]
    types = [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in (*read, *outputs)]
    described["types"] = [(kind.shape, kind.dtype.name) for kind in types]
    aliases = {len(read) + position: at for position, at in enumerate(updated)}
    operation = jax.ffi.ffi_call(_TARGET, types[len(read) :], vmap_method="sequential", input_output_aliases=aliases)
    results = operation(*read, *[outputs[at] for at in updated], launch=json.dumps(described))
    return results[0] if len(results) == 1 else tuple(results)


@cache
def _prepared(text: str) -> tuple[Replay, list[tuple[tuple[int, ...], np.dtype[Any]]]]:
    return Replay(text, _ADVICE), [(tuple(shape), np.dtype(name)) for shape, name in json.loads(text)["types"]]


def _view(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> Any:
    if device >= 0:
        return DeviceArray(shape, dtype, device, borrowed=address)
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory)


def execute(text: str, inputs: tuple[int, ...], outputs: tuple[int, ...], device: int, stream: int) -> str | None:
    """Runs in one of XLA's threads. Returns what went wrong."""
    try:
        replay, types = _prepared(text)
        addresses = *inputs[: len(types) - len(outputs)], *outputs
        with _cuda.StreamOfCaller(device, stream):
            replay([_view(address, *kind, device) for address, kind in zip(addresses, types, strict=True)])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
