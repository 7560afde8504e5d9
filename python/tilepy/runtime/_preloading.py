"""A specialization as JSON, which the compile hooks are given and `JITFunction.preload` takes.

The fields are Triton's, so what Triton recorded serves too. Users store this text: docs/host-api.md describes it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any

from .. import _arguments
from ..tools.tensor_descriptor import TensorDescriptor
from ._stand_ins import MockTensor

if TYPE_CHECKING:
    from ..compiler._build import Request
    from .jit import JITFunction

_FORMAT = 1


def _full_name(function: JITFunction[Any]) -> str:
    return f"{function.module}.{function.__qualname__}"


def _written(value: Any) -> Any:
    from ..language import constexpr, dtype

    if type(value) is str:  # bare, it could be the name of a type
        return {"constexpr": value}
    if isinstance(value, constexpr):
        return _written(value.value)
    if type(value) is tuple:
        return list(map(_written, value))
    if type(value) is dtype:
        return value.name
    return value if value is None or type(value) in (bool, int, float) else {"object": repr(value)}


def _read(value: Any) -> Any:
    from ..language import dtype

    if isinstance(value, list):
        return tuple(map(_read, value))
    if isinstance(value, dict):
        if "constexpr" not in value:
            raise ValueError(f"text cannot hold the constant {[*value.values()][0]}; call warmup with it")
        return value["constexpr"]
    return dtype(value) if isinstance(value, str) and dtype.is_dtype(value) else value


def _descriptors(path: tuple[int, ...], description: _arguments.Description) -> Iterator[list[Any]]:
    """What a descriptor is specialized on, beyond what its type says."""
    if description[0] == "tuple":
        for at, item in enumerate(description[2]):
            yield from _descriptors((*path, at), item)
    elif description[0] == "descriptor":
        _, base, shape, strides, _, padding = description
        yield [path, base[2], [*map(_example, shape)], [*map(_example, strides)], padding]


def text_of(request: Request, options: Mapping[str, Any]) -> str:
    from ..compiler.compiler import _source_of

    source = _source_of(request, least_multiple=2)
    data = {"format": _FORMAT, "name": _full_name(request.function), "signature": source.signature}
    data |= {"constant_keys": list(source.constants), "constant_vals": list(map(_written, source.constants.values()))}
    data |= {"attrs_keys": list(source.attrs), "attrs_vals": list(source.attrs.values())}
    data["descriptors"] = [row for at, given in enumerate(request.arguments) for row in _descriptors((at,), given)]
    return json.dumps(data | {"options": options})


class _Pointer(MockTensor):
    def __init__(self, dtype: str, address: int) -> None:
        super().__init__(dtype)
        self._address = address

    @property
    def _reading(self) -> _arguments.Reading:
        return self._address, *super()._reading[1:]


def _example(description: _arguments.Description) -> Any:
    """An argument that is specialized in this way."""
    match description:
        case ("constexpr", value):
            return value
        case ("tuple", _, items):
            return tuple(map(_example, items))
        case ("descriptor", base, shape, strides, block, padding):
            descriptor = object.__new__(TensorDescriptor)
            axes = {"shape": [*map(_example, shape)], "strides": [*map(_example, strides)]}
            vars(descriptor).update(axes, base=_example(base), block_shape=list(block), padding=padding)
            return descriptor
        case ("value", "u1", _):
            return True
        case ("value", kind, multiple) if kind.startswith("*"):
            return _Pointer(kind.removeprefix("*").removeprefix("k"), multiple)
        case ("value", kind, multiple) if kind[0] in "iu":
            return {"i64": 1 << 32, "u64": 1 << 63}.get(kind, 0) + 3 * multiple
    return 1 if description[0] == "one" else 0.5


def _nested(kind: Any) -> Any:
    return tuple(map(_nested, kind)) if isinstance(kind, list) else kind


def _arguments_of(function: JITFunction[Any], data: dict[str, Any]) -> list[Any]:
    from ..compiler import ASTSource

    constants = dict(zip(map(tuple, data["constant_keys"]), map(_read, data["constant_vals"]), strict=True))
    attrs = dict(zip(map(tuple, data["attrs_keys"]), data["attrs_vals"], strict=True))
    source = ASTSource(function, {name: _nested(kind) for name, kind in data["signature"].items()}, constants, attrs)
    values = [_example(source._describe((at,), source.signature[name])) for at, name in enumerate(function.arg_names)]
    for path, multiple, shape, strides, padding in data.get("descriptors", ()):
        descriptor: Any = reduce(getitem, path, values)
        vars(descriptor).update(shape=shape, strides=strides, padding=padding)
        descriptor.base._address = multiple
    return values


def launch_of(function: JITFunction[Any], text: str) -> dict[str, Any]:
    """The arguments and options, by name, of a launch that needs the specialization."""
    from ..compiler._build import Options

    try:
        data = json.loads(text)
        if data.get("format", _FORMAT) > _FORMAT:
            raise RuntimeError("the specialization data is from a later version of tilepy")
        if data["name"] != _full_name(function):
            raise RuntimeError(f"Specialization data is for {data['name']}, and not for {_full_name(function)}")
        options = {name: value for name, value in data["options"].items() if name in Options._fields}
        return options | dict(zip(function.arg_names, _arguments_of(function, data), strict=True))
    except (LookupError, AttributeError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"this is no specialization data for {function.__name__}: {error!r}") from None
