"""Works out a recorded launch once, while it is traced; and carries it out each time that the graph runs."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from .. import _arguments, _core, language
from ..compiler.errors import CompilationError, CompileTimeAssertionFailure
from ..runtime.autotuner import Autotuner, Heuristics
from ..runtime.jit import MockTensor, TensorWrapper
from ..tools.tensor_descriptor import TensorDescriptor
from . import tokens

Settings = tuple[tuple[str, Any], ...]
Builder = Callable[[Sequence[Any]], Any]
_FORMAT = 1  # of the text, which graphs on disk hold


def _builder(template: Sequence[Any], starts: dict[str, Sequence[int]]) -> Builder:
    """A function from the operands, in one list, to the value. `starts` has each operand's position by its kind."""
    kind, *rest = template
    if kind in starts:
        position = starts[kind][rest[0]]
        return lambda operands: operands[position]
    if kind == "tuple":
        items = [_builder(item, starts) for item in rest[1]]
        named = tokens.object_of(rest[0]) if rest[0] else tuple
        return lambda operands: tuple.__new__(named, [item(operands) for item in items])
    if kind in ("descriptor", "reinterpret", "constexpr"):
        make: Any = {"descriptor": _descriptor, "reinterpret": TensorWrapper, "constexpr": language.constexpr}[kind]
        parts = [_builder(("value", part) if isinstance(part, str) else part, starts) for part in rest]
        return lambda operands: make(*[part(operands) for part in parts])
    value = language.dtype(rest[0]) if kind == "dtype" else tokens.object_of(rest[0]) if kind == "object" else rest[0]
    return lambda operands: value


def _descriptor(base: Any, shape: Any, strides: Any, block_shape: Any, padding: str) -> TensorDescriptor:
    """It was checked when it was traced, and may now hold stand-ins."""
    descriptor = object.__new__(TensorDescriptor)
    vars(descriptor).update(base=base, shape=shape, strides=strides, block_shape=list(block_shape), padding=padding)
    return descriptor


def _tensors_in(template: Sequence[Any]) -> set[int]:
    if template[0] == "tensor":
        return {template[1]}
    inner = (
        template[2] if template[0] == "tuple" else template[1:2] if template[0] in ("descriptor", "reinterpret") else ()
    )
    return {index for part in inner for index in _tensors_in(part)}


def _choices(kernel: Any, given: set[str]) -> list[Settings]:
    """All the values that the kernel's tuners may give to the parameters that nothing else sets."""
    layers = tokens.layers_of(kernel)
    given = given.union(*[layer.values for layer in layers if isinstance(layer, Heuristics)])
    open_names = [name for name in layers[-1].arg_names if name not in given]
    found = {}
    for configs in itertools.product(*[layer.configs for layer in layers if isinstance(layer, Autotuner)]):
        values = {name: value for config in configs for name, value in config.all_kwargs().items()}
        settings = tuple((name, values[name]) for name in open_names if name in values)
        found[repr(settings)] = settings
    return list(found.values())


def outline(kernel: Any, count: int, keywords: tuple[str, ...]) -> tuple[Any, ...]:
    """The parameters' names, those of them that take run-time values, their defaults, and the tuners' choices."""
    function = tokens.layers_of(kernel)[-1]
    names = tuple(function.arg_names)
    if count > len(names):
        raise TypeError(f"{function.__name__}() takes {len(names)} positional arguments but {count} were given")
    run_time = tuple(p.name for p in function.params if not p.is_constexpr)
    defaults = tuple((p.name, p.default) for p in function.params if p.has_default)
    return names, run_time, defaults, tuple(_choices(kernel, {*names[:count], *keywords}))


def token(kernel: Any) -> str:
    return tokens.token_of(kernel)


def _written_names(function: Any, given: dict[str, Any]) -> set[str] | None:
    """None if the kernel cannot be analysed, as when a wrapper adds arguments or a hook changes them."""
    try:
        descriptions = function._describe(*function._key_for(**given))
        flags = _core.usage(function, tuple(descriptions))
    except CompileTimeAssertionFailure:  # so this choice is never launched
        return set()
    except (CompilationError, TypeError):
        return None
    owners = _arguments.owners(function.arg_names, descriptions)
    return {name for name, flag in zip(owners, flags, strict=True) if flag}


def launch(
    kernel: Any,
    positional: tuple[Any, ...],
    keywords: Settings,
    grids: tuple[Any, ...],
    grid_is_function: bool,
    derived: tuple[Settings, ...],
    dtypes: tuple[str, ...],
    counts: tuple[int, int],
) -> tuple[str, tuple[bool | None, ...]]:
    function = tokens.layers_of(kernel)[-1]
    templates = dict(zip(function.arg_names, positional, strict=False)) | dict(keywords)
    choices = _choices(kernel, set(templates))

    # The numbers that stand in are not special to the compiler. A heuristic's operands are numbered from 0 again.
    stand_ins = [*map(MockTensor, dtypes), 3, 0.5]
    starts: Any = {"tensor": range(len(dtypes)), "int": defaultdict(lambda: -2), "float": defaultdict(lambda: -1)}
    found: list[set[str] | None] = []
    for settings, computed in itertools.zip_longest(choices, derived, fillvalue=()):
        if any(_tensors_in(template) for _, template in computed):  # it may be a view of any other
            found.append(None)
            continue
        given = {name: _builder(template, starts)(stand_ins) for name, template in (*templates.items(), *computed)}
        found.append(_written_names(function, dict(settings) | given))
    names = set().union(*filter(None, found))
    indices = {index for name in names & templates.keys() for index in _tensors_in(templates[name])}
    written = tuple(index in indices or (None if None in found else False) for index in range(len(dtypes)))

    tuned = sorted({name for settings in choices for name, _ in settings})
    defaults = {p.name: p.default for p in function.params}
    keys = [_grid_key(defaults | dict(settings), tuned) for settings in choices] if grid_is_function and tuned else []
    described = {"format": _FORMAT, "kernel": tokens.token_of(kernel), "args": positional, "kwargs": keywords}
    described |= {"written": [flag is not False for flag in written], "counts": counts, "grids": grids}
    return json.dumps(described | {"tuned": tuned, "keys": keys}, separators=(",", ":")), written


def _grid_key(arguments: dict[str, Any], names: list[str]) -> str:
    return repr([arguments[name] for name in names])


class Replay:
    """Called with the operands in one list: the tensors that are only read, those that are written, ints, floats."""

    def __init__(self, text: str, advice: str) -> None:
        self.advice = advice  # for a kernel that writes to a tensor that the graph holds constant
        described = json.loads(text)
        if described["format"] != _FORMAT:
            raise RuntimeError("the graph was recorded by a later version of tilepy")
        self.kernel = tokens.object_of(described["kernel"])
        self.function = tokens.layers_of(self.kernel)[-1]
        written, (ints, floats) = described["written"], described["counts"]
        order, first = sorted(range(len(written)), key=written.__getitem__), len(written)
        starts: dict[str, Sequence[int]] = {
            "tensor": [order.index(index) for index in range(first)],
            "int": range(first, first + ints),
            "float": range(first + ints, first + ints + floats),
        }
        self.args = [_builder(template, starts) for template in described["args"]]
        self.kwargs = [(name, _builder(template, starts)) for name, template in described["kwargs"]]
        grids = [_builder(template, starts) for template in described["grids"]]
        self.grid, self.grids = grids[0], dict(zip(described["keys"], grids, strict=False))
        self.tuned = described["tuned"]
        templates = (*zip(self.function.arg_names, described["args"], strict=False), *described["kwargs"])
        self.only_read = {name for name, template in templates if not all(written[i] for i in _tensors_in(template))}
        self.checked: object = None

    def _grid_for(self, arguments: dict[str, Any]) -> Builder:
        key = _grid_key(arguments, self.tuned)
        if key not in self.grids:
            raise RuntimeError(f"{self.function.__name__} was traced without the config {self.tuned} = {key}")
        return self.grids[key]

    def __call__(self, operands: Sequence[Any]) -> None:
        grid = (lambda arguments: self._grid_for(arguments)(operands)) if self.grids else self.grid(operands)
        args, kwargs = [arg(operands) for arg in self.args], {name: arg(operands) for name, arg in self.kwargs}
        compiled = self.kernel.run(*args, grid=grid, warmup=False, **kwargs)
        if compiled is not self.checked:
            if unforeseen := self.only_read & getattr(compiled, "_written", set()):
                raise RuntimeError(f"{self.function.__name__} writes to {min(unforeseen)!r}, {self.advice}")
            self.checked = compiled
