"""Generated code, kept in memory and on disk under the digest of all that it depends on.

An entry on disk is one file: a header with the format's version, a checksum of the digest and the payload, and the
payload. Whatever else is found there is a miss, and a folder that cannot be written costs only time.
"""

from __future__ import annotations

import _thread
import marshal
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

try:
    from _blake2 import blake2b  # what hashlib gives too, after it has spent milliseconds on loading OpenSSL
except ImportError:
    from hashlib import blake2b

Fields = tuple[str, str, str, bytes, str, int, int]  # as _core.emit returns them

_HEADER = b"tilepy kernel 1\n"
_CHECKSUM_BYTES = 16
_SUFFIX = ".kernel"
_DEFAULT_MEGABYTES = 1024
_TRIMS_PER_FILL = 16  # how often the folder is measured while as much as the limit is written
_ABANDONED_SECONDS = 3600
_LARGEST_ENTRY = 1 << 28


class Code:
    """What a compilation emits. Specializations with the same optimized IR share one."""

    def __init__(self, digest: str, fields: Fields) -> None:
        self.digest = digest
        self.symbol, self.llir, self.ptx, self.cubin, self.log, self.registers, self.spill_bytes = fields
        self.parsed: object = None  # by the simulator

    def images(self) -> tuple[str, bytes, str]:
        return self.symbol, self.cubin, self.ptx


counts = {"compiles": 0, "cache_hits": 0}
_in_memory: WeakValueDictionary[str, Code] = WeakValueDictionary()
_being_made: dict[str, _thread.RLock] = {}
os.register_at_fork(after_in_child=_being_made.clear)


def folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TILEPY_CACHE_DIR") or os.path.join(home, "tilepy")


def limit() -> int:
    """In bytes."""
    text = os.environ.get("TILEPY_CACHE_MB") or _DEFAULT_MEGABYTES
    try:
        return max(int(float(text) * 2**20), 0)
    except (ValueError, OverflowError):
        raise ValueError(f"TILEPY_CACHE_MB must be a number, not {text!r}") from None


def digest_of(*parts: Any) -> str:
    return blake2b(marshal.dumps(parts, 2), digest_size=20).hexdigest()  # version 2 does not depend on object identity


def _path(digest: str) -> str:
    return os.path.join(folder(), "kernels", digest + _SUFFIX)


def _sealed(digest: str, payload: bytes) -> bytes:
    return _HEADER + blake2b(digest.encode() + payload, digest_size=_CHECKSUM_BYTES).digest() + payload


def _load(digest: str) -> Code | None:
    try:
        # A pipe or a device in the entry's place has no size, and must not be waited for.
        with open(_path(digest), "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_ENTRY))
        payload = content[len(_HEADER) + _CHECKSUM_BYTES :]
        if content != _sealed(digest, payload):
            return None
        code = Code(digest, marshal.loads(payload))
    except (OSError, ValueError, EOFError, TypeError):
        return None
    with suppress(OSError):
        os.utime(_path(digest))  # the least recently used go first
    return code


def _store(digest: str, fields: Fields) -> None:
    content, path, most = _sealed(digest, marshal.dumps(fields, 2)), _path(digest), limit()
    if len(content) > min(most, _LARGEST_ENTRY):
        return
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial, "xb") as file:
            file.write(content)
        os.replace(partial, path)
    except OSError:
        _remove(partial)
        return
    # The digest serves as a dice, so that short-lived processes take their turns too.
    if int(digest[:8], 16) * most < _TRIMS_PER_FILL * len(content) << 32:
        _trim(most)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _files(suffix: str) -> list[tuple[str, os.stat_result]]:
    found = []
    with suppress(OSError), os.scandir(os.path.join(folder(), "kernels")) as listing:
        for entry in listing:
            with suppress(OSError):
                if entry.name.endswith(suffix) and entry.is_file():
                    found.append((entry.path, entry.stat()))
    return found


def _trim(most: int) -> None:
    room = most - most // _TRIMS_PER_FILL
    for path, status in sorted(_files(_SUFFIX), key=lambda file: -file[1].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            _remove(path)
    for path, status in _files(".partial"):
        if status.st_mtime < time.time() - _ABANDONED_SECONDS:
            _remove(path)


def entries() -> list[tuple[str, int]]:
    """Each entry's path and size."""
    return [(path, status.st_size) for path, status in _files(_SUFFIX)]


def clear() -> None:
    for path, _ in _files(_SUFFIX) + _files(".partial"):
        _remove(path)


def fetch(digest: str, emit: Callable[[], Fields], afresh: bool = False) -> Code:
    """Of the threads that want one digest at once, one compiles."""
    with _being_made.setdefault(digest, _thread.RLock()):
        try:
            code = None if afresh else _in_memory.get(digest) or _load(digest)
            if code:
                counts["cache_hits"] += 1
            else:
                fields = emit()
                counts["compiles"] += 1
                code = Code(digest, fields)
                _store(digest, fields)
            _in_memory[digest] = code
            return code
        finally:
            _being_made.pop(digest, None)
