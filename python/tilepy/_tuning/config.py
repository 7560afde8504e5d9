"""One candidate of the tuner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Arguments = dict[str, Any]


class Config:
    """One candidate for `autotune`: values for compile-time parameters, and launch options.

    `pre_hook(arguments)` runs before every launch with this config, and gets all arguments by name.
    """

    __module__ = "tilepy.runtime.autotuner"  # where pickles look for it

    def __init__(
        self,
        kwargs: Arguments,
        num_warps: int | None = 4,
        num_stages: int | None = 3,
        num_ctas: int | None = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[Arguments], object] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self.ir_override = maxnreg, pre_hook, ir_override

    def all_kwargs(self) -> Arguments:
        """The keywords that this config adds to a launch."""
        options = ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override")
        return {**self.kwargs, **{name: value for name in options if (value := getattr(self, name)) is not None}}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        return self.all_kwargs() == other.all_kwargs() and self.pre_hook == other.pre_hook

    def __hash__(self) -> int:
        return hash((frozenset(self.all_kwargs().items()), self.pre_hook))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        return f"Config({self})"
