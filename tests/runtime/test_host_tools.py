import inspect
import os
from contextvars import Context
from pathlib import Path

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy import testing
from tilepy.backends import backends
from tilepy.runtime import _allocation, driver
from tilepy.runtime.cache import FileCacheManager
from tilepy.tools.ragged_tma import atomic_add_ragged, create_ragged_descriptor, load_ragged, store_ragged
from tilepy.tools.tensor_descriptor import TensorDescriptor


def test_a_descriptor_counts_strides_in_elements():
    described = TensorDescriptor.from_tensor(np.zeros((4, 6, 32), np.float16)[:, ::2, :20], [1, 2, 16])
    assert (described.shape, described.strides) == ([4, 3, 20], [192, 64, 1])
    assert TensorDescriptor.from_tensor(dev(np.zeros((4, 8), np.float32)), [4, 8], "nan").strides == [8, 1]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([4, 8], [8, 1], [4]), "one length"),
        (([4, 8], [1, 4], [4, 8]), "contiguous"),
        (([], [], []), "1 to 5 axes"),
        (([4, 8], [8, 1], [0, 8]), "positive"),
        (([4, 8], [8, 1], [4, 8], "ones"), "padding must be"),
        (([4, 8], [8, 1], [4, 8], "nan"), "floating-point"),
    ],
)
def test_bad_descriptors(arguments, message):
    with pytest.raises(ValueError, match=message):
        TensorDescriptor(np.zeros((4, 8), np.int32), *arguments)


def test_the_file_store():
    store = FileCacheManager("some-key")
    assert store.get_file("a") is None and store.get_group("g") is None
    group = {"a": store.put(b"\0\1", "a"), "b": store.put(12, "b", binary=False)}
    store.put_group("g", group)
    again = FileCacheManager("some-key")
    assert Path(again.get_file("a")).read_bytes() == b"\0\1" and Path(again.get_file("b")).read_text() == "12"
    assert again.cache_dir.startswith(os.environ["TILEPY_CACHE_DIR"])
    os.unlink(group["b"])
    assert again.get_group("g") == {"a": group["a"]}
    assert not FileCacheManager("another-key").has_file("a")


def test_one_backend_is_active():
    active = [name for name, backend in backends.items() if backend.driver.is_active()]
    assert active == [{"cuda": "nvidia", "hip": "amd", "cpu": "cpu"}[driver.active.get_current_target().backend]]
    assert driver.active.is_active()


def test_a_parameter_without_a_default_has_the_one_of_inspect():
    kernel = tilepy.from_source("def kernel(a, b=None): pass", "kernel")
    assert [p.default for p in kernel.params] == [inspect.Parameter.empty, None]


def test_libraries_can_see_the_allocator():
    def check():
        assert isinstance(_allocation._allocator.get(), _allocation.NullAllocator)
        tilepy.set_allocator(print)
        assert _allocation._allocator.get() is print

    Context().run(check)


def test_peak_rates_of_an_a100(monkeypatch, tmp_path):
    facts = {"multiprocessor_count": 108, "mem_clock_rate": 1_215_000, "mem_bus_width": 5120}
    monkeypatch.setattr(type(driver.active), "get_device_properties", lambda self, device: facts)
    (tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\n[ "$2" = --query-gpu=clocks.max.sm,clocks.mem ] && echo 1410, 1215'
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    megahertz, _ = testing.nvsmi(["clocks.max.sm", "clocks.mem"])
    assert round(testing.get_dram_gbps()) == 1555
    assert round(testing.get_max_tensorcore_tflops(tl.bfloat16, megahertz * 1e3)) == 312
    assert round(testing.get_max_simd_tflops(np.dtype(np.float32), megahertz * 1e3), 1) == 19.5
    with pytest.raises(RuntimeError, match="no peak rate"):
        testing.get_max_simd_tflops(tl.int64, 1e6)


@tilepy.jit
def move_run(source, target, start, rows, AXIS: tl.constexpr, ADDS: tl.constexpr):
    for row in range(0, 24, 8):
        at = [row, 0] if AXIS == 0 else [1, row, 0]
        block = load_ragged(source, start, rows, at, AXIS)
        write: tl.constexpr = atomic_add_ragged if ADDS else store_ragged
        write(target, start + 1, rows + 1, at, block + 1, AXIS)


@pytest.mark.parametrize("axis, adds", [(0, False), (0, True), (1, False)])
@pytest.mark.parametrize("start, rows", [(3, 13), (0, 0), (22, 16)])
def test_a_ragged_descriptor_ends_with_its_run(axis, adds, start, rows):
    x = np.arange(2 * 40 * 32, dtype=np.float32).reshape(2, 40, 32)
    x = x if axis else x[0]
    out, block = dev(-x), [1] * axis + [8, 32]
    descriptors = [create_ragged_descriptor(tensor, block, axis) for tensor in (dev(x), out)]
    move_run[(1,)](*descriptors, start, rows, axis, adds)
    want = -x
    run = (want[1] if axis else want)[start + 1 : start + rows + 2]
    run[:] = run * adds + 1
    run[:-1] += (x[1] if axis else x)[start : start + rows]
    np.testing.assert_array_equal(host(out), want)
