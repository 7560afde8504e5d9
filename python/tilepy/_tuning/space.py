"""Turns `tl.tunable` annotations into configs, and the tuner's `buckets` into functions."""

from __future__ import annotations

import bisect
import copy
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any

from .._tunable import tunable
from .config import Arguments, Config

Axes = dict[str, tuple[Any, ...]]
Bucket = Callable[[Any], Any]

_OPTIONS: Axes = {"num_warps": (1, 2, 4, 8, 16), "num_stages": (2, 3, 4, 5)}
_MOST_CONFIGS = 20_000
_REMEMBERED_VALUES = 4096


def declared(function: FunctionType) -> Axes:
    """The values of each tunable parameter. Under `from __future__ import annotations` an annotation is text."""
    axes = {}
    for name, annotation in function.__annotations__.items():
        if isinstance(annotation, str) and "tunable(" in annotation:
            try:
                annotation = eval(annotation, function.__globals__)
            except NameError as error:
                raise NameError(
                    f"{function.__name__}(), parameter {name!r}: {error}; an annotation that is text sees only globals"
                ) from None
        if isinstance(annotation, tunable):
            axes[name] = annotation.values
    return axes


def option_axes(given: Mapping[str, int | Iterable[int] | None]) -> Axes:
    axes = {}
    for name, value in given.items():
        values = _OPTIONS[name] if value is None else tuple(value) if isinstance(value, Iterable) else (value,)
        if not values or any(type(item) is not int or item < 0 for item in values):
            raise ValueError(f"autotune's {name} is a count or several counts, not {value!r}")
        axes[name] = values
    return axes


def _set(config: Config, values: Arguments) -> Config:
    """A copy with these values; an option that is None is left to the launch."""
    config = copy.copy(config)
    config.kwargs = config.kwargs | {name: value for name, value in values.items() if name not in _OPTIONS}
    vars(config).update({name: value for name, value in values.items() if name in _OPTIONS})
    return config


def expand(configs: Sequence[Config], axes: Axes) -> list[Config]:
    """Each config with every combination of the values that it does not set; a seeded sample if those are too many."""
    expanded = []
    for config in configs:
        free = {name: values for name, values in axes.items() if name not in config.kwargs}
        count, room = math.prod(map(len, free.values())), max(_MOST_CONFIGS // len(configs), 1)
        draw = random.Random(0)
        numbers = range(count) if count <= room else sorted({draw.randrange(count) for _ in range(room)})
        for number in numbers:
            chosen, weight = {}, count
            for name, values in free.items():
                weight //= len(values)
                chosen[name] = values[number // weight % len(values)]
            expanded.append(_set(config, chosen))
    return expanded


def pinned(configs: Sequence[Config], pins: Arguments) -> list[Config]:
    """The configs that remain different once a launch has fixed some values."""
    return list({str(fixed): fixed for fixed in (_set(config, pins) for config in configs)}.values())


def without(config: Config, pins: Arguments) -> Config:
    config = _set(config, dict.fromkeys(pins))
    config.kwargs = {name: value for name, value in config.kwargs.items() if name not in pins}
    return config


def bucket(name: str, rule: Bucket | Iterable[float]) -> Bucket:
    """It remembers its answers, so that a launch runs no Python for a value that it has seen."""
    if callable(rule):
        return lru_cache(_REMEMBERED_VALUES)(rule)
    edges = sorted(rule) if isinstance(rule, Iterable) else []
    if not edges or not all(isinstance(edge, int | float) for edge in edges):
        raise TypeError(f"the bucket of {name!r} is a function, or a list of upper bounds; got {rule!r}")
    bounds = [*edges, math.inf]
    return lru_cache(_REMEMBERED_VALUES)(lambda value: bounds[bisect.bisect_left(edges, value)])
