"""The disk cache: what it is keyed on, and that no state of it gives a wrong result or an error."""

import marshal
import os
import random
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilepy
from processes import python
from support import dev, host
from tilepy import _cache

SOURCE = "def fill(out, N: tl.constexpr):\n    tl.store(out, N)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def compiles(number=7, source=SOURCE, **options):
    """Launches a kernel as a new process would, checks the result, and says whether code was emitted."""
    _cache._in_memory.clear()
    out, before = dev(np.zeros(1, np.int32)), tilepy.stats()["compiles"]
    tilepy.from_source(source, "fill")[1,](out, number, **options)
    assert host(out)[0] == number
    return tilepy.stats()["compiles"] > before


@pytest.fixture(autouse=True)
def one_file_name(monkeypatch):
    """Code for the simulator holds its source's name."""
    monkeypatch.setattr(tilepy._source, "_generated_count", iter(lambda: 1, None))


def test_the_key_covers_what_decides_the_code(folder, monkeypatch):
    assert [compiles(), compiles()] == [True, False]
    assert len(list(folder.iterdir())) == 1
    assert compiles(8)
    assert compiles(source=SOURCE + "\n    tl.store(out, N)\n    tl.debug_barrier()")
    for options in ({"num_warps": 1}, {"maxnreg": 64}, {"debug": True}, {"enable_fp_fusion": False}):
        assert compiles(**options)
    monkeypatch.setattr(tilepy._core, "BUILD_ID", "another build")
    assert compiles()


def test_a_damaged_or_foreign_entry_is_a_miss_and_is_mended(folder):
    compiles(8)
    (other,) = folder.iterdir()
    compiles()
    (entry,) = set(folder.iterdir()) - {other}
    good, rng = entry.read_bytes(), random.Random(0)
    flipped = [bytearray(good) for _ in range(6)]
    for at, copy in zip([0, 20, len(good) - 1, *rng.sample(range(len(good)), 3)], flipped, strict=True):
        copy[at] ^= 1 << rng.randrange(8)
    sealed_nonsense = [_cache._sealed(entry.stem, payload) for payload in (b"", b"\xff", marshal.dumps((1, 2)))]
    older = good.replace(b"kernel 1", b"kernel 0")
    for bad in [b"", good[:10], good[:-1], good + b"\0", bytes(len(good)), other.read_bytes(), older, *flipped]:
        entry.write_bytes(bad)
        assert [compiles(), compiles()] == [True, False]
    for bad in sealed_nonsense:
        entry.write_bytes(bad)
        assert compiles()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("/dev/zero", path)])
def test_an_entry_that_is_not_a_file_is_a_miss(folder, make):
    compiles()
    (entry,) = folder.iterdir()
    entry.unlink()
    make(entry)
    assert compiles()
    assert list(folder.iterdir()) == [entry]


def test_a_folder_that_cannot_be_used_costs_only_time(folder, monkeypatch):
    compiles()
    shutil.rmtree(folder.parent)
    assert [compiles(), compiles()] == [True, False]
    for unusable in ("/proc/no/such/folder", os.devnull):
        monkeypatch.setenv("TILEPY_CACHE_DIR", unusable)
        assert [compiles(), compiles()] == [True, True]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setenv("TILEPY_PTXAS", "none")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        emitted = [compiles(), compiles()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert emitted == [True, True]
    assert not list(folder.iterdir())


def test_the_least_recently_used_make_room(folder, monkeypatch):
    compiles(100)
    (first,) = folder.iterdir()
    most = int(first.stat().st_size * 4.9)
    monkeypatch.setenv("TILEPY_CACHE_MB", str(most / 2**20))
    stranger, abandoned = folder / "notes.txt", folder / "left.partial"
    for path in (stranger, abandoned):
        path.touch()
    for number in range(101, 110):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 3600))
        assert not compiles(100)
        assert compiles(number)
        assert sum(size for _, size in _cache.entries()) <= most
    assert (stranger.exists(), abandoned.exists(), len(_cache.entries())) == (True, False, 4)
    assert not compiles(108)


def test_a_limit_of_zero_stores_nothing_and_a_bad_one_is_named(folder, monkeypatch):
    monkeypatch.setenv("TILEPY_CACHE_MB", "0")
    assert compiles()
    assert not folder.exists()
    monkeypatch.setenv("TILEPY_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="TILEPY_CACHE_MB must be a number"):
        compiles()


SHARING = """
import builtins, os, random, signal, numpy as np, tilepy, tilepy.language as tl

@tilepy.jit
def fill(out, N: tl.constexpr):
    tl.store(out, N)

class Doomed:
    def __init__(self, *args): self.file = builtins.open(*args, buffering=0)
    def __enter__(self): return self
    def __exit__(self, *error): pass
    def write(self, content):
        self.file.write(content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

def work(numbers):
    out = np.zeros(1, np.int32)
    for number in numbers:
        fill[1,](out, number)
        assert out[0] == number

work([-1])
children = []
for index in range(16):
    if not (child := os.fork()):
        numbers = random.Random(index).sample(range(6), 6)
        work(numbers[:index % 3])
        if index % 4 == 0:
            tilepy._cache.open = lambda path, mode, **more: (Doomed if "x" in mode else open)(path, mode, **more)
            numbers.append(100)
        work(numbers)
        os._exit(0)
    children.append(child)
print(*[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
work(range(6))
print(tilepy.stats()["compiles"] - 1)
work([100])
"""


def test_sixteen_processes_share_it_while_some_are_killed_as_they_write(folder):
    statuses, compiled_again = python("-c", SHARING, env={"TILEPY_SIMULATE": "sm_90"}).splitlines()
    assert (statuses.split(), compiled_again) == (["-9", "0", "0", "0"] * 4, "0")
    assert len(list(folder.glob("*.partial"))) == 4
    assert all(_cache._load(Path(path).stem) for path, _ in _cache.entries())
    _cache.clear()
    assert not list(folder.iterdir())
