"""The annotation that declares a parameter's search space."""

from __future__ import annotations

from typing import Any


class tunable:
    """Marks a compile-time parameter whose value `autotune` chooses: `BLOCK: tl.tunable(64, 128, 256)`.

    In the kernel it is a `tl.constexpr`. A launch that passes it fixes it, and without `autotune` it must be passed.
    """

    def __init__(self, *values: Any) -> None:
        if not values:
            raise ValueError("tl.tunable needs at least one value, as in tl.tunable(64, 128)")
        for value in values:
            if isinstance(value, list | range | set | dict):
                raise TypeError(f"tl.tunable takes each value as an argument; write tl.tunable(*{value!r})")
        self.values = tuple({repr(value): value for value in values}.values())

    def __repr__(self) -> str:
        return f"tunable({', '.join(map(repr, self.values))})"
