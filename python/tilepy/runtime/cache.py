"""Triton's file store, for libraries that subclass it or keep their own files in it. Compiled kernels do not use it."""

from __future__ import annotations

import json
import os
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from .. import _cache

__all__ = ["CacheManager", "FileCacheManager", "get_cache_manager"]


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(prefix=".partial-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.chmod(partial, path.parent.stat().st_mode & 0o666)  # as shared as its folder
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise


class CacheManager(ABC):
    """Named files that belong to one key. A group is a named set of such files."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key

    @abstractmethod
    def get_file(self, filename: str) -> str | None: ...

    @abstractmethod
    def put(self, data: object, filename: str, binary: bool = True) -> str: ...

    @abstractmethod
    def get_group(self, filename: str) -> dict[str, str] | None: ...

    @abstractmethod
    def put_group(self, filename: str, group: dict[str, str]) -> str: ...


class FileCacheManager(CacheManager):
    """Keeps a key's files in a folder of their own under the cache folder."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key)
        self.cache_dir = os.path.join(_cache.folder(), "dump" if dump else "override" if override else "files", key)
        self.lock_path = self._make_path("lock")
        os.makedirs(self.cache_dir, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        """The file's path, if it is there."""
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        """Stores bytes as they are and anything else as text, and returns the path."""
        path = self._make_path(filename)
        _write_atomically(Path(path), data if isinstance(data, bytes) else str(data).encode())
        return path

    def get_group(self, filename: str) -> dict[str, str] | None:
        """The paths of the group's files that still exist, by name."""
        try:
            group = json.loads(Path(self._make_path(f"{filename}.group")).read_text())
            return {name: path for name, path in group.items() if os.path.exists(path)}
        except (OSError, ValueError, AttributeError):
            return None

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps(group), f"{filename}.group", binary=False)


def get_cache_manager(key: str) -> CacheManager:
    return FileCacheManager(key)
