"""The classes of run-time values. Python sees instances only when a kernel hands one to a plain function."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ._constexpr import constexpr
from ._declare import Tile, primitive


class _RunTimeValue:
    def __init__(self, handle: int, type: Any) -> None:
        self.handle, self.type = handle, type

    def __repr__(self) -> str:
        return "a run-time value" if self.type is None else str(self.type)

    def _refuse(self, *operands: object) -> NoReturn:
        raise TypeError("a plain Python function cannot compute with a run-time value; decorate it with @jit")

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "only `for i in range(...)` itself loops at run time; to iterate in any other way, use tl.static_range, a "
            "tuple or a list"
        )

    __reversed__ = __iter__
    __bool__ = __index__ = __float__ = __neg__ = __invert__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __and__ = __or__ = __xor__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rand__ = __ror__ = _refuse
    __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


class tensor(_RunTimeValue):
    """A run-time scalar or tile. It has `dtype`, `shape`, `type`, `numel` and `T`, and Python's operators.

    Most functions of one tile are also methods: `x.sum(0)` is `tl.sum(x, 0)`. `x.to` is `tl.cast`.
    """

    def __init__(self, handle: int, type: Any) -> None:
        super().__init__(handle, type)
        self.dtype, self.shape, self.numel = type.scalar, getattr(type, "shape", ()), getattr(type, "numel", 1)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class tensor_descriptor(_RunTimeValue):
    """A tensor in memory that is read and written in blocks. It has `shape`, `strides`, `block_shape` and `dtype`.

    Elements outside the tensor read as the padding and are not written. The offset on the last axis must be a multiple
    of 16 bytes. `atomic_add`, `atomic_min`, `atomic_max`, `atomic_and`, `atomic_or` and `atomic_xor` are like `store`.
    """

    def __init__(self, handle: int, type: Any) -> None:
        super().__init__(handle, type)
        self.block_type = type.block_type
        self.dtype, self.block_shape = self.block_type.element_ty, self.block_type.shape

    @primitive
    def load(self, offsets: Sequence[Tile]) -> Tile:
        """The block that starts at `offsets`."""

    @primitive
    def store(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Writes the block that starts at `offsets`."""

    @primitive
    def gather(self, x_offsets: Tile, y_offset: Tile) -> Tile:
        """The rows that `x_offsets` lists, each from column `y_offset` on. The block must be one row."""

    @primitive
    def scatter(self, value: Tile, x_offsets: Tile, y_offset: Tile) -> None:
        """Writes the rows that `gather` would read."""

    @primitive
    def atomic_add(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Adds `value` to the block."""

    @primitive
    def atomic_min(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Lowers the block to at most `value`."""

    @primitive
    def atomic_max(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Raises the block to at least `value`."""

    @primitive
    def atomic_and(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Keeps the block's bits that `value` has."""

    @primitive
    def atomic_or(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Sets the block's bits that `value` has."""

    @primitive
    def atomic_xor(self, offsets: Sequence[Tile], value: Tile) -> None:
        """Flips the block's bits that `value` has."""


class tuple:
    """Makes a tuple of a list. In a kernel, tuples and lists are the same immutable thing."""

    def __new__(cls, args: Iterable[Any], type: object = None) -> Any:
        return builtins.tuple(args)


class slice:
    """Python's `slice`, for indexing."""

    def __new__(cls, start: int | None, stop: int | None, step: int | None) -> Any:
        return builtins.slice(start, stop, step)


class _Aggregate:
    _fields: builtins.tuple[str, ...] = ()
    _constants: frozenset[str] = frozenset()

    def __init__(self, *args: object, **kwargs: object) -> None:
        given = dict(zip(self._fields, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys() or kwargs.keys() - set(self._fields):
            raise TypeError(f"{type(self).__name__} takes one value for each of its fields: {', '.join(self._fields)}")
        vars(self).update(given, **kwargs)

    @classmethod
    def _make(cls, values: Iterable[object]) -> _Aggregate:
        """A copy for plain methods, which find fields wrapped as they are annotated."""
        made = object.__new__(cls)
        for name, value in zip(cls._fields, values, strict=True):
            bare = name not in cls._constants or isinstance(value, _RunTimeValue | _Aggregate | builtins.tuple | None)
            vars(made)[name] = value if bare else constexpr(value)
        vars(made)["_is_copy"] = True
        return made

    def __setattr__(self, name: str, value: object) -> None:
        if "_is_copy" in vars(self):
            raise TypeError(f"a {type(self).__name__} cannot be changed once it is made; return a new one")
        super().__setattr__(name, value)


def _aggregate(cls: type) -> type:
    """Makes a class with annotated fields an immutable record for kernels, with its @jit functions as methods."""
    parents = [parent for parent in reversed(cls.__mro__) if parent is not _Aggregate]
    fields = {name: kind for parent in parents for name, kind in getattr(parent, "__annotations__", {}).items()}
    constants = frozenset(name for name, kind in fields.items() if "constexpr" in str(kind))
    members: dict[str, Any] = {"_fields": builtins.tuple(fields), "_constants": constants}
    members |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    if hasattr(initializer := vars(cls).get("__init__", cls), "_is_python"):
        members["__init__"] = initializer.fn  # only Python can set fields
    return type(cls.__name__, (cls,) if issubclass(cls, _Aggregate) else (cls, _Aggregate), members)
