"""Threads, forks, Ctrl-C and exhausted memory: each leaves a process that goes on working."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from processes import python
from support import dev, host

KERNEL = """
import itertools, os, sys, numpy as np, tilepy, tilepy.language as tl

@tilepy.jit
def total(out, x, pair, SALT: tl.constexpr, KIND: tl.constexpr):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 64))) + pair[0] + pair[1] + SALT)

salts, x, out = itertools.count(1000), np.arange(64, dtype=np.int32), np.zeros(1, np.int32)

def launch(salt=None):
    salt = salt or next(salts)
    total[lambda given: (1,)](out, x, (500, 600), salt, KIND="any", num_warps=2)
    assert out[0] == 3116 + salt
"""
SIMULATING = {"TILEPY_SIMULATE": "sm_90", "TILEPY_CACHE_MB": "0"}
sanitized = pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer owns the memory")


@tilepy.jit
def add_number(x, number, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) + number)


def test_threads_compile_and_launch_one_kernel_at_once():
    def work(index):
        x = dev(np.zeros(256, np.int32))
        together.wait()
        for turn in range(24):
            block = 32 << (index + turn) % 4
            kernel[256 // block,](x, index + 100, block)
        return set(host(x))

    source = add_number.src.replace("add_number", "shared_by_threads")
    kernel = tilepy.jit(do_not_specialize=["number"])(tilepy.from_source(source, "shared_by_threads"))
    together, before, interval = threading.Barrier(8), tilepy.stats(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, range(8))) == [{24 * (index + 100)} for index in range(8)]
    finally:
        sys.setswitchinterval(interval)
    assert [tilepy.stats()[name] - before[name] for name in ("compiles", "launches")] == [4, 8 * 24]


@sanitized
def test_a_fork_at_any_time_can_compile_and_launch():
    program = """
import signal, threading
def in_child():
    if not (child := os.fork()):
        signal.alarm(20)
        launch(7)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
in_child()
launch()
in_child()
def keep_compiling():
    while running:
        total.compile(out, x, (2, 3), next(salts), None, target="sm_90")
running = True
thread = threading.Thread(target=keep_compiling)
thread.start()
try:
    for _ in range(20):
        in_child()
finally:
    running = False
"""
    python("-W", "ignore", "-c", KERNEL + program, env=SIMULATING)


@pytest.fixture
def interrupt():
    """Arranges for Ctrl-C after a delay."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_stops_a_long_compilation(interrupt):
    @tilepy.jit
    def long(x, TURNS: tl.constexpr):
        value = tl.load(x + tl.arange(0, 1024))
        for turn in tl.static_range(TURNS):
            value = tl.sin(value * turn)
        tl.store(x + tl.arange(0, 1024), value)

    compiles = tilepy.stats()["compiles"]
    for delay in (0.002, 0.02, 0.1):
        with pytest.raises(KeyboardInterrupt):
            interrupt(delay)
            long.compile(np.float32, 5000, target="sm_90")
    assert tilepy.stats()["compiles"] == compiles
    assert long.compile(np.float32, 1, target="sm_90").name == "long"


def test_ctrl_c_ends_an_assembler_that_hangs(interrupt, tmp_path, monkeypatch):
    program = tmp_path / "ptxas"
    program.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\ncat > /dev/null\nexec sleep 600\n")
    program.chmod(0o755)
    monkeypatch.setenv("TILEPY_PTXAS", str(program))

    def interrupt_once_it_runs():
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        interrupt(0.1)

    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        add_number.compile(np.int32, 2, 32, target="sm_90")
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


@sanitized
def test_any_allocation_in_the_extension_may_fail(tmp_path):
    library = tmp_path / "failing_malloc.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("failing_malloc.c")], check=True)
    program = """
import ctypes
names = "watched_begin", "watched_end", "until_failure"
begin, end, left = (ctypes.c_long.in_dll(ctypes.CDLL(None), name) for name in names)
code = next(line for line in open("/proc/self/maps") if "_core.abi3" in line and " r-x" in line)
launch()
begin.value, end.value = (int(bound, 16) for bound in code.split()[0].split("-"))
launch()
count, failures = -left.value, 0
for position in [*range(1, 40), *range(40, count - 40, count // 200), *range(count - 40, count)]:
    left.value = position
    try:
        launch()
    except MemoryError:
        failures += 1
left.value = 0
launch()
print(failures)
"""
    assert int(python("-c", KERNEL + program, env=SIMULATING | {"LD_PRELOAD": str(library)})) > 250


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="Python frees a function's code twice if it cannot make it")
def test_any_allocation_by_python_may_fail():
    pytest.importorskip("_testcapi")
    program = """
from _testcapi import remove_mem_hooks, set_nomemory
def fails(position, salt):
    try:
        set_nomemory(position, position + 1)
        launch(salt)
    except MemoryError:
        return True
    except (SystemError, RuntimeError, ValueError):  # what NumPy and Python themselves make of some failures
        return False
    finally:
        remove_mem_hooks()
    return False
launch(7)
print(sum(fails(position, 7) for position in range(60)), sum(fails(position, None) for position in range(700)))
launch()
"""
    warm, compiling = map(int, python("-c", KERNEL + program, env=SIMULATING).split())
    assert warm > 10 and compiling > 100


@sanitized
def test_a_limit_on_the_address_space():
    program = """
import resource
for megabytes in (0, 1, 2, 4, 8, 9, 10, 12, 16, 256):
    if not (child := os.fork()):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))
        try:
            launch()
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
            launch()
            os._exit(12)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    statuses = python("-c", KERNEL + program, env=SIMULATING).split()
    assert (statuses[0], statuses[-1], set(statuses)) == ("12", "0", {"12", "0"})


def test_a_launch_keeps_no_reference():
    tuned = tilepy.autotune([tilepy.Config({"BLOCK": n}) for n in (32, 64)], key=["number"])(add_number)
    derived = tilepy.heuristics({"BLOCK": lambda given: 32})(add_number)
    x, number, grid = dev(np.zeros(64, np.int32)), 123456, (1,)
    compiled = add_number[grid](x, number, 32)

    def launches():
        add_number[lambda given: grid](x, number=number, BLOCK=32, num_warps=4)
        tuned[grid](x, number)
        derived[grid](x, number=number)
        compiled[grid](x, number)
        for wrong in ({"BLOCK": 32, "unknown": x}, {"BLOCK": "text"}, {}):
            with pytest.raises((TypeError, tilepy.CompilationError)):
                add_number[grid](x, number, **wrong)
        gc.collect()
        return [sys.getrefcount(value) for value in (x, number, grid, compiled, add_number, tuned, tuned.best_config)]

    assert launches() == launches()


def test_a_kernel_that_is_dropped_frees_its_code():
    kernel = tilepy.from_source("def dropped(x):\n    tl.store(x, 1)", "dropped")
    compiled = kernel[1,](x := dev(np.zeros(1, np.int32)))
    compiled[1,](x)
    held = [weakref.ref(value) for value in (kernel, compiled, compiled._code)]
    del kernel, compiled
    gc.collect()
    assert [reference() for reference in held] == [None] * 3
