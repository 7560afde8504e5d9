"""Names for kernels and other objects, by which a graph refers to them.

Graphs are cached on disk, and may run in a process that never traced them. So an object that a module holds is named
by its place. Any other can be found only in a process that has traced it.
"""

from __future__ import annotations

import enum
import importlib
import sys
from typing import Any

from .._cache import digest_of
from ..runtime.jit import JITFunction, KernelInterface

_objects: dict[str, Any] = {}  # kept alive, as a graph may run at any time
_tokens: dict[int, str] = {}


def layers_of(kernel: Any) -> list[Any]:
    """The kernel's wrappers from the outside in, and then the JITFunction."""
    layers = [kernel]
    while not isinstance(layers[-1], JITFunction):
        layers.append(layers[-1].fn)
    return layers


def _place(value: Any) -> str | None:
    origin = layers_of(value)[-1] if isinstance(value, KernelInterface) else value
    module = getattr(origin, "__module__", None) or type(origin).__module__
    for name, held in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
        if held is value:
            return f"{module}:{name}"
        if isinstance(value, enum.Enum) and held is type(value):
            return f"{module}:{name}.{value.name}"
    return None


def _description(value: Any) -> str:
    if not isinstance(value, KernelInterface):
        return getattr(value, "__qualname__", None) or repr(value)
    layers = layers_of(value)
    kinds = [(type(layer).__name__, repr(getattr(layer, "configs", None))) for layer in layers]
    return f"{layers[-1].__qualname__}@{digest_of(layers[-1].cache_key, kinds)[:12]}"


def token_of(value: Any) -> str:
    if id(value) not in _tokens:
        token = _place(value)
        if token is None or token in _objects:  # the name may have been given to another since
            description = _description(value)
            token = f"{description}#{sum(known.startswith(description + '#') for known in _objects)}"
        _objects[token], _tokens[id(value)] = value, token
    return _tokens[id(value)]


def object_of(token: str) -> Any:
    if token not in _objects:
        if "#" in token:
            raise RuntimeError(f"the graph needs {token}, which no module holds and this process has not traced")
        module, _, path = token.partition(":")
        value = importlib.import_module(module)
        for name in path.split("."):
            value = getattr(value, name)
        _objects[token] = value
        _tokens.setdefault(id(value), token)
    return _objects[token]
