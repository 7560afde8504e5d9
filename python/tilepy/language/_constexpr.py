"""The wrapper that marks a value as known at compile time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any


class constexpr:
    """As an annotation: the parameter or variable is a compile-time value, and each value gets its own code.

    As a call, it wraps a global for kernels. On the host the wrapper behaves like its `value`.
    """

    def __init__(self, value: Any) -> None:
        self.value: Any = _unwrap_if_constexpr(value)

    def __class_getitem__(cls, item: object) -> type[constexpr]:
        return cls

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[_unwrap_if_constexpr(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def logical_and(self, other: object) -> constexpr:
        return constexpr(self.value and other)

    def logical_or(self, other: object) -> constexpr:
        return constexpr(self.value or other)


class constexpr_type:
    """The type of a `constexpr`, which is its value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, constexpr_type) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"constexpr_type[{self.value}]"


def _unwrap_if_constexpr(o: Any) -> Any:
    if type(o) in (list, tuple):
        return type(o)(map(_unwrap_if_constexpr, o))
    return o.value if isinstance(o, constexpr) else o


def _forwarded(function: Callable[..., Any], order: int = 1) -> Callable[..., constexpr]:
    return lambda *operands: constexpr(function(*map(_unwrap_if_constexpr, operands[::order])))


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    setattr(constexpr, f"__{_name}__", _forwarded(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _forwarded(getattr(operator, f"__{_name}__"), -1))
for _name in "eq ne lt le gt ge neg pos invert abs".split():
    setattr(constexpr, f"__{_name}__", _forwarded(getattr(operator, _name)))
