"""TILEPY_CHECK: the record that an instrumented kernel fills in (csrc/passes/check.h), and what its findings mean."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _arguments, _core, _dtypes, _failures
from ._device_array import DeviceArray
from .runtime.errors import CheckError

_FIELDS, _CELL_WORDS, _SITE_BITS = 6, 6, 20
_NONE = 2**64 - 1
_MOST_CELLS = 2**21  # for each tensor; they take 96 MB
_MOST_SHOWN = 8


class _Site(NamedTuple):
    frames: list[_failures.Frame]
    access: str
    parameter: int
    size: int


@dataclass
class _Tensor:
    name: str
    address: int
    element_bytes: int
    extent: range | None  # its addresses, if they are known

    def element(self, distance: int) -> str:
        index, rest = divmod(distance, self.element_bytes)
        return f"byte {distance}" if rest else f"index {index}"

    def bounds(self) -> str:
        if not self.extent:
            return "which is empty"
        first, last = ((at - self.address) // self.element_bytes for at in (self.extent[0], self.extent[-1]))
        return f"whose indices are {first} to {last}"


@dataclass
class _Shadow:
    """Of tensors that overlap, one of which is stored to."""

    parameters: list[int]
    watched: range  # one address for each cell
    word: int


def _reach(tensor: Any) -> tuple[int, int] | None:
    """From the first to past the last byte of a view, counted from its address."""
    if _arguments._is_a(tensor, "tilepy.runtime.jit", "TensorWrapper"):
        tensor = tensor.base
    if _arguments._is_a(tensor, "torch", "Tensor"):
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
    elif hasattr(tensor, "strides") and hasattr(getattr(tensor, "dtype", None), "itemsize"):
        size, strides = tensor.dtype.itemsize, tensor.strides
    elif hasattr(tensor, "__dlpack__"):
        low, high = _core.dlpack_read(_arguments._export(tensor))[4:6]
        return low, high
    else:
        return None
    return _arguments.byte_span(tensor.shape, strides, size)


def _values(name: str, description: _arguments.Description, given: Any) -> Iterator[tuple[str, str, Any]]:
    """The name, type and object of each of the kernel's parameters that an argument makes."""
    if description[0] == "value":
        yield name, description[1], given
    elif description[0] == "tuple":
        for at, (item, value) in enumerate(zip(description[2], given, strict=True)):
            yield from _values(f"{name}[{at}]", item, value)
    elif description[0] == "descriptor":
        yield name, description[1][1], given.base
        yield from [(name, "i64", None)] * (_arguments.value_count(description) - 1)


def _tensors(kernel: Any, arguments: tuple[Any, ...], addresses: memoryview) -> dict[int, _Tensor]:
    described = zip(kernel._request.function.arg_names, kernel._request.arguments, arguments, strict=True)
    tensors = {}
    for at, (name, kind, given) in enumerate(value for argument in described for value in _values(*argument)):
        if kind.startswith("*"):
            address, reach = addresses[at], _reach(given)
            size = _dtypes.size_of(_dtypes.NAMES.index(kind.lstrip("*k")))
            tensors[at] = _Tensor(name, address, size, range(address + reach[0], address + reach[1]) if reach else None)
    return tensors


def _overlapping(tensors: dict[int, _Tensor]) -> list[tuple[range, list[int]]]:
    groups: list[tuple[range, list[int]]] = []
    for start, stop, at in sorted((t.extent.start, t.extent.stop, at) for at, t in tensors.items() if t.extent):
        if groups and start < groups[-1][0].stop:
            extent, members = groups[-1]
            groups[-1] = range(extent.start, max(extent.stop, stop)), [*members, at]
        else:
            groups.append((range(start, stop), [at]))
    return groups


class Record:
    """For one launch. `device` is a GPU's ordinal, or -1 for the host."""

    def __init__(self, kernel: Any, arguments: tuple[Any, ...], values: bytes, grid: tuple[int, ...], device: int):
        addresses = memoryview(values).cast("Q")
        self._sites = [_Site(*site) for site in kernel._outputs["check_sites"]]
        self._tensors, self._grid = _tensors(kernel, arguments, addresses), grid
        self._low_bits = 63 - math.prod(grid).bit_length()
        self._first_finding = 1 + _FIELDS * len(addresses)
        self._shadows, size = self._place_shadows(self._first_finding + len(self._sites))
        self._words = np.zeros(size, np.uint64)
        self._fill_in()
        kind = "hip" if kernel._request.on_amd else "cuda"
        self._on_gpu = None if device < 0 else DeviceArray(self._words.shape, self._words.dtype, device, kind=kind)
        if self._on_gpu is not None:
            self._on_gpu._copy_from(self._words)
        address = self._words.ctypes.data if self._on_gpu is None else self._on_gpu.data_ptr()
        self.argument = "the record of TILEPY_CHECK", self._words, address

    def _place_shadows(self, word: int) -> tuple[list[_Shadow], int]:
        shadows = []
        for extent, parameters in _overlapping(self._tensors) if math.prod(self._grid) > 1 else ():
            sites = [site for site in self._sites if site.parameter in parameters]
            if any(site.access == "store" for site in sites):
                shadows.append(_Shadow(parameters, extent[:: min(site.size for site in sites)][:_MOST_CELLS], word))
                word += _CELL_WORDS * len(shadows[-1].watched)
        return shadows, word

    def _fill_in(self) -> None:
        self._words[0] = self._low_bits
        fields = self._words[1 : self._first_finding].view(np.int64).reshape(-1, _FIELDS)
        for at, tensor in self._tensors.items():
            extent = range(-(2**62), 2**62) if tensor.extent is None else tensor.extent
            fields[at, :2] = extent.start, extent.stop
        for shadow in self._shadows:
            cells = shadow.watched
            fields[shadow.parameters, 2:] = (
                cells.start,
                len(cells) * cells.step,
                shadow.word,
                cells.step.bit_length() - 1,
            )
        self._words[self._first_finding :][: len(self._sites)] = _NONE

    def _program(self, number: int) -> str:
        x, y, _ = self._grid
        return f"program ({number % x}, {number // x % y}, {number // x // y})"

    def _bad_access(self, site: _Site, finding: int) -> tuple[int, str]:
        """How far it is from the tensor, and the message."""
        half = 1 << self._low_bits - 2
        program, unwrapped, distance = finding >> self._low_bits, finding & 2 * half, finding % (2 * half) - half
        tensor, who = self._tensors.get(site.parameter), self._program(program)
        wrapped = f"32-bit overflow: the offset of this {site.access} wraps in {who}"
        advice = "Compute it in 64 bits from the start, as in tl.program_id(0).to(tl.int64) * stride"
        if tensor is None:
            return 0, f"{wrapped}. {advice}"
        place = f"{tensor.element(distance)}{' or beyond' * (distance in (-half, half - 1))} of '{tensor.name}'"
        if unwrapped:
            return abs(distance), f"out-of-bounds {site.access}: {who} reaches {place}, {tensor.bounds()}"
        return abs(distance), f"{wrapped}, where it should reach {place}. {advice}"

    def _bad_accesses(self, words: np.ndarray[Any, Any]) -> Iterator[str]:
        """One for each place in the source, with the tensor that is nearest."""
        found: dict[object, list[tuple[int, str]]] = {}
        for site, finding in zip(self._sites, words[self._first_finding :][: len(self._sites)].tolist(), strict=True):
            if finding != _NONE:
                distance, message = self._bad_access(site, finding)
                key = *site.frames, site.access
                found.setdefault(key, []).append((distance, _failures._located(message, site.frames)))
        return (min(messages)[1] for messages in found.values())

    def _race(self, shadow: _Shadow, cell: int, writer: int, other: int) -> str:
        (store, storing), (access, accessing) = (
            (self._sites[who % 2**_SITE_BITS], self._program((who >> _SITE_BITS) - 1)) for who in (writer, other)
        )
        tensor = self._tensors[store.parameter]
        place = f"{tensor.element(shadow.watched[cell] - tensor.address)} of '{tensor.name}'"
        verb = {"store": "stores another value there", "load": "loads it"}.get(access.access, "updates it atomically")
        first = f"race between programs: {storing} stores to {place}, and {accessing} {verb}, in no fixed order"
        return f"{_failures._located(first, store.frames)}\n{_failures._located(f'by {accessing}', access.frames)}"

    def _races(self, words: np.ndarray[Any, Any]) -> Iterator[str]:
        """The first in each shadow. Programs may all store one value, and then any of them may also load it."""
        for shadow in self._shadows:
            cells = words[shadow.word :][: _CELL_WORDS * len(shadow.watched)].reshape(-1, 3, 2)
            (last_writer, last_value, last_other), (writer, value, other) = cells[..., 0].T, ~cells[..., 1].T
            one_writer = (last_writer ^ writer) >> _SITE_BITS == 0
            rivals = (last_writer != 0) & ~one_writer & (last_value != value)
            onlooker = np.where((other ^ writer) >> _SITE_BITS != 0, other, last_other)
            racing = rivals | one_writer & (last_other != 0) & ((onlooker ^ writer) >> _SITE_BITS != 0)
            if racing[cell := int(racing.argmax())]:
                yield self._race(
                    shadow, cell, int(writer[cell]), int((last_writer if rivals[cell] else onlooker)[cell])
                )

    def raise_findings(self) -> None:
        words = self._words if self._on_gpu is None else self._on_gpu.numpy()
        found = [*self._bad_accesses(words), *self._races(words)]
        if len(found) > _MOST_SHOWN:
            found[_MOST_SHOWN:] = [f"({len(found) - _MOST_SHOWN} more are not shown)"]
        if found:
            raise CheckError("\n".join(found))
