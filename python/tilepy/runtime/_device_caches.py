"""`JITFunction.device_caches`: the dispatcher's specializations, arranged as Triton keeps them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from .._absent import Absent
from .driver import driver


class _Kernels(Mapping[bytes, Any]):
    def __init__(self, dispatcher: _core.Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __getitem__(self, key: bytes) -> Any:
        return self._dispatcher.programs()[key]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._dispatcher.programs())

    def __len__(self) -> int:
        return len(self._dispatcher.programs())

    def clear(self) -> None:
        self._dispatcher.forget()


class DeviceCaches(Mapping[int, tuple[Any, ...]]):
    """Devices share their compiled kernels, so each has them all, and only the current one is listed."""

    def __init__(self, function: Any) -> None:
        self._function, self._kernels = function, _Kernels(function._dispatcher)

    def _bind(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        """The arguments by name, what the kernel is specialized on for each, and the options."""
        function = self._function
        specialization = function._describe(*function._key_for(*args, **kwargs))
        given = dict(zip(function.arg_names, args, strict=False)) | kwargs
        return {p.name: given.pop(p.name, p.default) for p in function.params}, specialization, given

    def __getitem__(self, device: int) -> tuple[Any, ...]:
        backend = Absent("backend", "every target is compiled by one pipeline in C")
        return self._kernels, {}, driver.active.get_current_target(), backend, self._bind

    def __contains__(self, device: object) -> bool:
        return bool(self._kernels)

    def __iter__(self) -> Iterator[int]:
        return iter([driver.active.get_current_device()] if self._kernels else [])

    def __len__(self) -> int:
        return int(bool(self._kernels))

    def __delitem__(self, device: int) -> None:
        self.clear()

    def clear(self) -> None:
        self._kernels.clear()
