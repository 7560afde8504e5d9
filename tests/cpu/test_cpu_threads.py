"""The pool, atomics and waiting between programs, failures, and what holds for a whole process."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from on_cpu import LEVELS, NATIVE, native  # noqa: F401

import tilepy
import tilepy.language as tl
from processes import python, write_files


@pytest.fixture(params=["1", "3"])
def threads(request, monkeypatch):
    monkeypatch.setenv("TILEPY_NUM_THREADS", request.param)


@tilepy.jit
def count_visits(visits):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = visits + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(at, tl.load(at) + 1)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("grid", [(1, 1, 1), (2, 1, 1), (1, 1, 7), (37, 11, 5), (3, 70000, 2)])
def test_each_program_runs_once(grid):
    visits = np.zeros(np.prod(grid), np.int32)
    for _ in range(3):  # the first launch's time decides how the next are divided
        count_visits[grid](visits)
    assert (visits == 3).all()


def test_python_threads_launch_at_once(monkeypatch):
    monkeypatch.setenv("TILEPY_NUM_THREADS", "3")

    def launch_often(visits):
        for _ in range(30):
            count_visits[(len(visits),)](visits)

    visits = np.zeros((4, 20000), np.int32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(launch_often, visits))
    assert (visits == 30).all()


@pytest.mark.parametrize("scope", ["gpu", "sys"])
def test_atomics_lose_nothing(scope, monkeypatch):
    monkeypatch.setenv("TILEPY_NUM_THREADS", "4")

    @tilepy.jit
    def kernel(sums, tickets, seen, SCOPE: tl.constexpr):
        i = tl.arange(0, 2048)
        tl.atomic_add(sums + i, 1.0, i < 2000, scope=SCOPE)
        tl.atomic_add(sums + tl.arange(0, 16) % 4 * 500, 1.0, scope=SCOPE)
        tl.store(seen + tl.atomic_add(tickets, 1, scope=SCOPE), 1)

    sums, tickets, seen = np.zeros(2051, np.float32)[3:], np.zeros(1, np.int32), np.zeros(3000, np.int8)
    kernel[(3000,)](sums, tickets, seen, scope)
    i = np.arange(2048)
    assert_array_equal(sums, np.where(i < 2000, np.where(i % 500, 3000, 15000), 0))
    assert seen.all()


@pytest.mark.usefixtures("threads")
def test_locks_and_barriers_between_programs():
    @tilepy.jit
    def kernel(state, totals, out):
        i = tl.arange(0, 64)
        while tl.atomic_cas(state, 0, 1) != 0:
            pass
        tl.store(totals + i, tl.load(totals + i) + i)
        tl.atomic_xchg(state, 0)
        tl.atomic_add(state + 1, 1)
        while tl.load(state + 1, volatile=True) < tl.num_programs(0):
            pass
        tl.store(out + tl.program_id(0), tl.sum(tl.load(totals + i)))

    out = np.zeros(12, np.int32)
    kernel[(12,)](np.zeros(2, np.int32), np.zeros(64, np.int32), out)
    assert (out == 12 * 2016).all()


def test_python_runs_beside_a_kernel():
    @tilepy.jit
    def await_answer(flags):
        tl.atomic_xchg(flags, 1)
        while tl.load(flags + 1, volatile=True) == 0:
            pass

    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=await_answer[(1,)], args=(flags,))
    thread.start()
    while thread.is_alive() and not flags[0]:
        thread.join(0.001)
    flags[1] = 1
    thread.join()
    assert flags.all()


@pytest.mark.usefixtures("threads")
def test_a_failure_ends_the_programs_that_wait(monkeypatch):
    @tilepy.jit(debug=True)
    def kernel(flag, step):
        for _ in range(0, 1, step):
            tl.device_assert(tl.arange(0, 32) + tl.program_id(0) < 35, "too far")
        while tl.load(flag, volatile=True) == 0:
            pass

    with pytest.raises(tilepy.InterpreterError, match=r"test_cpu_threads.py:\d+.*too far, in program \(4, 0, 0\)"):
        kernel[(5,)](np.zeros(1, np.int32), 2)
    with pytest.raises(tilepy.InterpreterError, match="the step of this loop is 0"):
        kernel[(5,)](np.zeros(1, np.int32), 0)


@pytest.mark.usefixtures("threads")
def test_printing_is_in_order(capsys):
    @tilepy.jit
    def kernel(unused):
        tl.device_print("x", (tl.arange(0, 2) + tl.program_id(0)).to(tl.float16))

    kernel[(3000,)](np.zeros(1))  # with no array, it would go to a GPU if there is one
    want = [f"pid ({p}, 0, 0) idx ({i}) x: {(p + i) + 0.0:f}" for p in range(2000) for i in range(2)]
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4000] == want and len(lines) == 6000


def test_checking_finds_the_line(monkeypatch):
    monkeypatch.setenv("TILEPY_CHECK", "1")
    with pytest.raises(tilepy.CheckError, match=r"test_cpu_threads.py.*out-of-bounds load: program \(5, 0, 0\)"):
        count_visits[(6,)](np.zeros(5, np.int32))


def test_bad_settings_are_named(monkeypatch):
    monkeypatch.setenv("TILEPY_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="TILEPY_NUM_THREADS must be a positive integer, not 'many'"):
        count_visits[(100000,)](np.zeros(100000, np.int16))
    monkeypatch.setenv("TILEPY_CPU", "z80")
    with pytest.raises(ValueError, match=r"TILEPY_CPU is 'z80', but this processor runs .*baseline"):
        count_visits[(1,)](np.zeros(1, np.int32))


def test_tuning_and_timing():
    @tilepy.autotune([tilepy.Config({"TRIPS": trips}) for trips in (2000000, 1)], key=[])
    @tilepy.jit
    def kernel(x, TRIPS: tl.constexpr):
        for _ in range(TRIPS):
            tl.load(x, volatile=True)
        tl.store(x, tl.load(x) + 1)

    x = np.zeros(1, np.int32)
    kernel[(1,)](x)
    assert (kernel.best_config.kwargs, x[0]) == ({"TRIPS": 1}, 1)
    assert 0 < tilepy.testing.do_bench(lambda: kernel[(1,)](x), warmup=1, rep=1) < 100


PRELUDE = """
import os, signal, numpy as np, pytest, tilepy, tilepy.language as tl

@tilepy.jit
def fill(out, distance):
    tl.store(out + tl.program_id(0) * distance.to(tl.int64) + tl.arange(0, 64), 1)

def fills():
    out = np.zeros(64 * 50000, np.int32)
    fill[(50000,)](out, 64)
    return out.all()

OTHERS = len(os.listdir("/proc/self/task")) - 1  # an emulator has a thread of its own

def threads():
    return len(os.listdir("/proc/self/task")) - OTHERS
"""


def run_script(folder, text, status=0, **settings):
    write_files(folder, {"prelude.py": PRELUDE, "script.py": text})
    settings = NATIVE | {"OPENBLAS_NUM_THREADS": "1", "TILEPY_NUM_THREADS": "3"} | settings
    return python("script.py", cwd=folder, env=settings, status=status).split()


def test_forks_interruptions_and_wild_addresses(tmp_path):
    text = """
        from prelude import *

        @tilepy.jit
        def forever(out):
            i = tl.load(out)
            while i != 1:
                i += 2
            tl.store(out, i)

        assert fills() and threads() == 3
        if not os.fork():
            os._exit(0 if threads() == 1 and fills() and threads() == 3 else 1)
        assert os.wait()[1] == 0

        forever[(1,)](np.ones(1, np.int32))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for programs in (1, 5):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                forever[(programs,)](np.zeros(1, np.int32))

        with pytest.raises(tilepy.InterpreterError, match="out-of-bounds access.*TILEPY_CHECK=1"):
            fill[(40,)](np.zeros(64, np.int32), 2**50)
        assert fills()

        import ctypes
        ctypes.string_at(8)  # a fault outside a kernel is as fatal as ever
    """
    run_script(tmp_path, text, status=-signal.SIGSEGV)


def test_threads_follow_the_affinity(tmp_path):
    text = """
        from prelude import *
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(fills(), threads())
    """
    assert run_script(tmp_path, text, TILEPY_NUM_THREADS="") == ["True", "1"]


def test_the_disk_cache_is_keyed_on_the_instruction_set(tmp_path):
    text = """
        from prelude import *
        print(fills(), tilepy.stats()["compiles"])
    """
    levels = [LEVELS[0], LEVELS[0], "baseline"]
    found = [run_script(tmp_path, text, TILEPY_CACHE_DIR=os.fspath(tmp_path), TILEPY_CPU=level) for level in levels]
    assert found == [["True", "1"], ["True", "0"], ["True", str(int(len(LEVELS) > 1))]]


@tilepy.jit
def poll(flags, HOW: tl.constexpr):
    if HOW == "cas":
        return tl.atomic_cas(flags, -1, -1)
    elif HOW == "add":
        return tl.atomic_add(flags, 0)
    else:
        return tl.min(tl.atomic_max(flags + tl.arange(0, 16), 0))


@pytest.mark.parametrize("how", ["cas", "add", "tile"])
def test_an_atomic_that_polls_undoes_no_plain_store(how, monkeypatch):
    monkeypatch.setenv("TILEPY_NUM_THREADS", "2")

    @tilepy.jit
    def kernel(flags, undone, n, HOW: tl.constexpr):
        if tl.program_id(0) == 0:
            while poll(flags, HOW) < n and tl.load(flags + 32, volatile=True) == 0:
                tl.store(flags + 48, 1)
        else:
            while tl.load(flags + 48, volatile=True) == 0:
                pass
            count = 0
            for value in range(1, n):
                tl.store(flags, value)
                count += tl.load(flags, volatile=True) != value
            tl.store(undone, count)
            tl.atomic_xchg(flags + 32, 1)

    undone = np.ones(1, np.int32)
    kernel[(2,)](np.zeros(64, np.int32), undone, 30_000_000, how)
    assert undone[0] == 0
