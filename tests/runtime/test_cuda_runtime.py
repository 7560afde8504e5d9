"""The CUDA path, against a stand-in for the driver that runs the kernels in the simulator."""

import ctypes
import gc
import os
import re
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import mock_cuda
import tilepy
import tilepy.language as tl
from processes import ROOT, python
from support import TARGET
from tilepy import _cuda
from tilepy.runtime.errors import PTXASError

pytestmark = pytest.mark.skipif(TARGET == "cuda", reason="a process has one driver")
OUT_OF_MEMORY, LAUNCH_FAILED = 2, 719
STREAM = 0x5000


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return mock_cuda.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setenv("TILEPY_CUDA_LIBRARY", library)
    monkeypatch.setenv("TILEPY_PTXAS", "none")
    monkeypatch.delenv("TILEPY_SIMULATE", raising=False)
    mock = mock_cuda.Driver(library)
    _cuda.set_current_device(0)
    mock.take()
    yield mock
    mock.set(simulates=1, captured=0, thread_limit=1024)
    mock.fail("", 0)


def on(device, array):
    return tilepy.to_device(array, f"cuda:{device}")


def zeros(device=0, count=32):
    return on(device, np.zeros(count, np.int32))


@tilepy.jit
def fill(out, value, SALT: tl.constexpr = 0):
    """A new SALT gives new code."""
    tl.store(out + tl.arange(0, 32), value + SALT)


@tilepy.jit
def copy(out, x):
    tl.store(out + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)))


@tilepy.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K))
        y = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N))
        total = tl.dot(x, y, total)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


def test_our_declarations_agree_with_the_header(tmp_path):
    folders = [Path(root) / "include" for root in tilepy._tools._toolkits()]
    folder = next((folder for folder in folders if (folder / "cuda.h").exists()), None)
    if not folder:
        pytest.skip("needs cuda.h")
    fields = {"grid": "gridDimX", "block": "blockDimX", "shared_bytes": "sharedMemBytes", "stream": "hStream"}
    fields |= {"attributes": "attrs", "attribute_count": "numAttrs"}
    facts = [f"offsetof(CudaConfig, {ours}) == offsetof(CUlaunchConfig, {theirs})" for ours, theirs in fields.items()]
    facts += [
        "sizeof(CudaConfig) == sizeof(CUlaunchConfig)",
        "sizeof(CudaAttribute) == sizeof(CUlaunchAttribute)",
        "offsetof(CudaAttribute, value) == offsetof(CUlaunchAttribute, value)",
        "sizeof(CUtensorMap) == 128 && _Alignof(CUtensorMap) <= 128",
        f"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL == {_cuda._DEVICE_ORDINAL}",
    ]
    lines = ["#include <cuda.h>", '#include "launcher/cuda_api.h"']
    lines += ["#define X(name, theirs, value) _Static_assert(theirs == value, #name);", "CUDA_CONSTANTS(X)", "#undef X"]
    lines += [f'_Static_assert({fact}, "");' for fact in facts]
    lines += ["#define X(symbol, ...) @symbol@#symbol@__VA_ARGS__@", "#ifdef LIST", "CUDA_FUNCTIONS(X)", "#endif"]
    command = ["cc", f"-I{folder}", f"-I{ROOT / 'csrc'}", "-xc", "-"]
    text = "\n".join(lines)
    subprocess.run([*command, "-fsyntax-only"], input=text, text=True, check=True)
    expanded = subprocess.run([*command, "-E", "-P", "-DLIST"], input=text, text=True, capture_output=True).stdout
    functions = re.findall(r'@(\w+)@"(\w+)"@([^@]*)@', expanded)
    assert len(functions) > 20
    for current, ours, parameters in functions:
        assert current == ours, "the header has a later version of it"
        theirs = re.search(rf"CUresult\s+{ours}\(([^)]*)\)", expanded)[1]
        assert theirs.count(",") == parameters.count(","), ours


def test_arguments_arrive_as_their_bytes(driver):
    @tilepy.jit
    def many(out, flag, small, large, real, wide: tl.float64, half: tl.float16, byte: tl.int8, one, nothing, pair):
        tl.store(out, flag + small + large + real + wide + half + byte + one + pair[0] + pair[1])

    out = on(0, np.zeros(1))
    many[3, 2, 5](out, True, -7, 2**40, 0.5, 0.25, 1.5, -3, 1, None, (16, 2.0), num_warps=2)
    (launch,) = driver.take("launch")
    values = zip("Q?iqfdebif", (out.data_ptr(), True, -7, 2**40, 0.5, 0.25, 1.5, -3, 16, 2.0), strict=True)
    assert launch["params"] == [struct.pack(code, value).hex() for code, value in values]
    assert (launch["name"], launch["grid"], launch["threads"], launch["stream"]) == ("many", [3, 2, 5], 64, 0)
    assert out.numpy()[0] == pytest.approx(2**40, rel=1e-6)


@pytest.mark.parametrize("device", [0, 1])
def test_a_matmul_gets_its_shared_memory_tensor_maps_and_grid(driver, device):
    rng = np.random.default_rng(0)
    M, N, K = 250, 520, 192
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((M, K), (K, N)))
    tensors = on(device, a), on(device, b), on(device, np.zeros((M, N), np.float32))
    launch = lambda *tensors: matmul[2, 5](*tensors, M, N, K, 128, 128, 64, num_stages=4)
    plan = launch(*tensors).metadata
    np.testing.assert_array_equal(tensors[2].numpy(), a.astype(np.float32) @ b.astype(np.float32))
    calls = driver.take()
    first = calls[-1]
    assert plan.target.arch == (90, 80)[device]
    assert first["shared"] == plan.shared > 48 << 10
    assert (first["threads"], first["cluster"] or 1) == (plan.threads, plan.cluster)
    assert first["grid"] == ([3 if plan.cluster == 1 else 2 * plan.cluster, 1, 1] if plan.persistent else [2, 5, 1])
    assert sum(call["call"] == "encode" for call in calls) == plan.tensor_maps
    assert (plan.tensor_maps >= 2) == (device == 0)

    driver.set(simulates=0)
    other = on(device, a)
    for x in (tensors[0], other, tensors[0], other):
        launch(x, *tensors[1:])
    calls = driver.take()
    assert [call["base"] for call in calls if call["call"] == "encode"] == [other.data_ptr()] * (device == 0)
    launches = [call for call in calls if call["call"] == "launch"]
    assert launches[0] == launches[2] == first != launches[1] == launches[3]


def test_launch_attributes(driver):
    for device, dependent in ((0, 1), (1, 0)):  # sm_80 has no dependent launch
        fill[1,](zeros(device), 2, launch_pdl=True)
        fill[1,](zeros(device), 2, launch_cooperative_grid=True)
        fill[1,](zeros(device), 2)
        found = [(launch["dependent"], launch["cooperative"]) for launch in driver.take("launch")]
        assert found == [(dependent, 0), (0, 1), (dependent, 0)]


def test_a_row_that_is_spread_runs_as_a_cluster(driver):
    @tilepy.jit
    def centre(x, N: tl.constexpr):
        at = tl.program_id(0) * N + tl.arange(0, N)
        row = tl.load(x + at)
        tl.store(x + at, row - tl.max(row))

    data = np.arange(2 << 17, dtype=np.float32).reshape(2, -1)
    x = on(0, data)
    plan = centre[2,](x, 1 << 17, num_warps=16).metadata
    (launch,) = driver.take("launch")
    assert launch["cluster"] == plan.cluster == plan.spread > 1
    assert launch["grid"] == [2 * plan.spread, 1, 1]
    np.testing.assert_array_equal(x.numpy(), data - data.max(1, keepdims=True))


def test_the_arguments_decide_the_device_and_the_current_one_stays(driver):
    before = driver.current_context()
    for device in (2, 1, 0, 4, 2):
        out = zeros(device)
        arch = fill[1,](out, device + 2, SALT=100).metadata.target.arch
        assert arch == {0: 90, 1: 80, 2: 90, 4: 86}[device]
        assert set(out.numpy()) == {device + 102}
        assert driver.current_context() == before
    calls = driver.take()
    assert [call["device"] for call in calls if call["call"] == "launch"] == [2, 1, 0, 4, 2]
    assert [call["device"] for call in calls if call["call"] == "load"] == [2, 1, 0, 4]


def test_a_launch_without_tensors_uses_the_current_device(driver):
    @tilepy.jit
    def through(address):
        tl.store(address.to(tl.pointer_type(tl.int32)), 9)

    out = zeros(2)
    tilepy.runtime.driver.active.set_current_device(2)
    through[1,](out.data_ptr())
    assert out.numpy()[0] == 9
    assert driver.take("launch")[0]["device"] == 2


def test_a_context_of_the_callers_own_is_used(driver):
    out = zeros()
    fill[1,](out, 2)
    own = ctypes.c_void_p()
    assert driver.library.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
    fill[1,](out, 3)
    assert driver.library.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0
    fill[1,](out, 5)
    primary = driver.current_context()
    assert [launch["context"] for launch in driver.take("launch")] == [primary, own.value, primary]


@pytest.mark.parametrize("device", [0, 2])
def test_a_thread_without_a_context(driver, device):
    out, after = zeros(device), []
    thread = threading.Thread(target=lambda: (fill[1,](out, 7), after.append(_cuda.current_device())))
    thread.start()
    thread.join()
    assert set(out.numpy()) == {7}
    assert after == [0]


def test_tensors_in_the_wrong_place(driver):
    with pytest.raises(ValueError, match="different devices: 'out' on cuda:0, 'x' on cuda:2"):
        copy[1,](zeros(0), zeros(2))
    with pytest.raises(ValueError, match="different devices: 'out' on cuda:0, 'x' on the host"):
        copy[1,](zeros(0), np.zeros(32, np.int32))
    with pytest.raises(RuntimeError, match=r"compute capability 7\.5"):
        zeros(3)
    with pytest.raises(RuntimeError, match="cuDeviceGet failed"):
        zeros(9)
    assert not driver.take("launch")


def test_pinned_host_memory_is_taken(driver):
    address = _cuda.ask(0, "cuMemAllocHost_v2", 128)
    pinned = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_int32)), (32,))
    copy[1,](pinned, on(0, np.arange(32, dtype=np.int32)))
    np.testing.assert_array_equal(pinned, np.arange(32))


class Table(ctypes.Structure):
    Borrow = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    Stream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
    _fields_ = [("version", ctypes.c_uint32 * 2), ("unused", ctypes.c_void_p * 4), ("borrow", Borrow), ("ask", Stream)]


def borrow(tensor, out):
    """A DLTensor of int32 without axes, whose address is split between `data` and `byte_offset`."""
    layout = struct.pack("QiiiBBHQQQ", tensor.array.data_ptr() - 64, 2, tensor.array._device, 0, 0, 32, 1, 0, 0, 64)
    ctypes.memmove(out, layout, len(layout))
    return 0


def current_stream(kind, device, out):
    out[0] = Exchanged.stream + device
    return 0


class Producer:
    def __init__(self, array):
        self.array = array


class Exchanged(Producer):
    """Like a PyTorch tensor."""

    stream = STREAM
    table = Table((1, 3), borrow=Table.Borrow(borrow), ask=Table.Stream(current_stream))
    __dlpack_c_exchange_api__ = mock_cuda.table_capsule(ctypes.addressof(table))
    data_ptr = dtype = __dlpack__ = None  # the table comes first


def test_the_frameworks_current_stream_is_asked_at_each_launch(driver, monkeypatch):
    out = zeros(2)
    compiled = fill[1,](Exchanged(out), 3)
    monkeypatch.setattr(Exchanged, "stream", 2 * STREAM)
    copy[1,](Exchanged(zeros(2)), Exchanged(out))
    compiled[1,](Exchanged(out), 5, stream=3 * STREAM)
    assert [call["stream"] for call in driver.take() if "stream" in call] == [STREAM + 2, 2 * STREAM + 2, 3 * STREAM]
    assert set(out.numpy()) == {5}


def test_a_dlpack_producer_is_ordered_before_the_kernel_and_waited_for(driver):
    class Plain(Producer):
        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, stream=None):
            asked.append(stream)
            return self.array.__dlpack__()

    asked, out = [], zeros()
    fill[1,](Plain(out), 3)
    assert asked == [1]
    assert [(call["call"], call["stream"]) for call in driver.take()[-2:]] == [("launch", 0), ("synchronize", 0)]
    assert set(out.numpy()) == {3}


class Interfaced(Producer):
    def __init__(self, array, stream):
        super().__init__(array)
        described = {"shape": (32,), "typestr": "<i4", "data": (array.data_ptr(), False), "version": 3}
        self.__cuda_array_interface__ = described | {"stream": stream}


def test_the_array_interface_names_its_stream(driver):
    out = zeros(2)
    fill[1,](Interfaced(out, STREAM), 3)
    launch = driver.take()[-1]
    assert (launch["call"], launch["stream"], launch["device"]) == ("launch", STREAM, 2)
    assert set(out.numpy()) == {3}


def test_tensors_on_other_streams_are_ordered_around_the_kernel(driver):
    copy[1,](zeros(), zeros())
    driver.take()
    copy[1,](Exchanged(zeros()), Interfaced(zeros(), 2 * STREAM))
    calls = [(call["call"], call["stream"]) for call in driver.take()]
    assert calls == [("wait", STREAM), ("launch", STREAM), ("wait", 2 * STREAM)]


def test_the_first_launch_can_be_captured_in_a_graph(driver):
    out = Exchanged(zeros())
    driver.set(captured=STREAM)
    fill[1,](out, 2, SALT=200)
    assert [call["call"] for call in driver.take()] == ["load", "launch"]
    with pytest.raises(RuntimeError, match="cuMemAlloc"):  # so the thread's capture mode is as it was
        zeros()


def test_a_cubin_comes_first_and_the_ptx_if_that_is_refused(driver, monkeypatch):
    monkeypatch.delenv("TILEPY_PTXAS")
    if not tilepy._tools.find_ptxas():
        pytest.skip("needs ptxas")
    fill[1,](zeros(), 2, SALT=300)
    driver.set(simulates=0)
    fill[1,](zeros(), 2, SALT=301)
    assert [load["image"] for load in driver.take("load")] == ["ptx", "cubin"]


def test_without_ptxas_the_driver_assembles_and_counts_registers(driver):
    @tilepy.jit
    def broken(out):
        tl.store(out, tl.inline_asm_elementwise("no_such_instruction $0;", "=r", [], tl.int32, False, 1))

    with pytest.raises(PTXASError, match="Not a name of any known instruction"):
        broken[1,](zeros())
    compiled = fill[1,](zeros(), 2, SALT=400)
    assert (compiled.n_regs, compiled.n_spills) == (42, 0)
    with pytest.raises(KeyError, match="no ptxas"):
        compiled.asm["cubin"]


def test_every_driver_error_is_raised_and_the_next_launch_works(driver):
    out, before = zeros(2), driver.current_context()
    symbols = ["cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPushCurrent_v2", "cuThreadExchangeStreamCaptureMode"]
    symbols += ["cuModuleLoadDataEx", "cuModuleGetFunction", "cuFuncGetAttribute", "cuLaunchKernelEx"]
    for salt, symbol in enumerate(symbols, 500):
        launches = tilepy.stats()["launches"]
        driver.fail(symbol, LAUNCH_FAILED)
        with pytest.raises(RuntimeError, match=rf"CUDA: {symbol} failed: the mock refuses \(CUDA_ERROR_MOCK, 719\)"):
            fill[1,](out, 2, SALT=salt)
        assert (driver.current_context(), tilepy.stats()["launches"]) == (before, launches)
        fill[1,](out, 2, SALT=salt)
        assert set(out.numpy()) == {2 + salt}
    driver.fail("cuModuleLoadDataEx", OUT_OF_MEMORY)
    with pytest.raises(MemoryError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        fill[1,](out, 2, SALT=599)
    driver.fail("cuLaunchKernelEx", 12345)
    with pytest.raises(RuntimeError, match="unknown error"):
        fill[1,](out, 2, SALT=599)


def test_too_many_threads_for_the_registers(driver):
    driver.set(thread_limit=128)
    with pytest.raises(tilepy.OutOfResources, match="threads, Required: 256, Hardware limit: 128"):
        fill[1,](zeros(), 2, SALT=600, num_warps=8)


def test_device_arrays_are_copies_and_are_freed(driver):
    gc.collect()
    held = driver.library.mock_allocation_count()
    data = np.arange(24, dtype=">i2").reshape(4, 6).T
    array = tilepy.to_device(data)
    assert (array.shape, array.dtype, array.strides) == ((6, 4), np.int16, (8, 2))
    np.testing.assert_array_equal(array.numpy(), data)
    capsule = array.__dlpack__(max_version=(1, 0))
    del array
    assert driver.library.mock_allocation_count() == held + 1
    del capsule
    assert driver.library.mock_allocation_count() == held
    assert tilepy.to_device(np.zeros((0, 3))).numpy().shape == (0, 3)
    with pytest.raises(MemoryError):
        tilepy.to_device(np.broadcast_to(np.int8(0), 2**40))
    with pytest.raises(TypeError, match="complex"):
        tilepy.to_device(np.zeros(3, complex))
    with pytest.raises(ValueError, match="cuda:N"):
        tilepy.to_device(data, "cuda:x")


def test_what_libraries_ask_the_driver(driver):
    active = tilepy.runtime.driver.active
    assert (active.get_current_device(), active.get_current_stream(0)) == (0, 0)
    assert active.get_current_target() == ("cuda", 90, 32)
    assert active.get_device_capability(1) == (8, 0)
    properties = active.utils.get_device_properties(1)
    assert (properties["max_shared_mem"], properties["multiprocessor_count"]) == (166912, 3)
    out = zeros()
    assert tilepy.testing.do_bench(lambda: fill[1,](out, 2), warmup=1, rep=2) > 0


def test_tuning_stays_on_the_device_and_stream_of_the_arguments(driver):
    tuned = tilepy.autotune([tilepy.Config({"SALT": salt}) for salt in (700, 701)], key=["value"], cache_results=False)
    kernel, out = tuned(fill), zeros(2)
    kernel[1,](out, 2)
    assert {(launch["device"], launch["stream"]) for launch in driver.take("launch")} == {(2, 0)}
    with _cuda.StreamOfCaller(2, STREAM):  # as under JAX
        kernel[1,](out, 3)
    assert {(launch["device"], launch["stream"]) for launch in driver.take("launch")} == {(2, STREAM)}
    assert set(out.numpy()) == {3 + kernel.best_config.kwargs["SALT"]}


PROGRAM = """
import os, numpy as np, tilepy, tilepy.language as tl
@tilepy.jit
def fill(out): tl.store(out, 7)
"""


def test_nothing_touches_the_driver_before_a_launch_and_a_fork_is_explained(driver):
    program = """
assert "libmock_cuda" not in open("/proc/self/maps").read()
fill.compile(np.int32, target="sm_90")
assert "libmock_cuda" not in open("/proc/self/maps").read()
def attempt():
    try:
        out = tilepy.to_device(np.zeros(1, np.int32))
        fill[1,](out)
        print(out.numpy()[0], flush=True)
    except RuntimeError as error:
        print(error, flush=True)
for _ in range(2):
    if not os.fork():
        attempt()
        os._exit(0)
    os.wait()
    attempt()
"""
    lines = python("-c", PROGRAM + program).splitlines()
    assert lines[:2] + lines[3:] == ["7"] * 3
    assert "forked after CUDA was first used" in lines[2]


def test_an_older_driver_gets_no_dependent_launch(driver):
    program = f"""
import mock_cuda
driver = mock_cuda.Driver({driver.path!r})
driver.set(version=12020)
fill[1,](tilepy.to_device(np.zeros(1, np.int32)), launch_pdl=True)
print(driver.take("launch")[0]["dependent"])
"""
    assert python("-c", PROGRAM + program, path=[ROOT / "tests"]) == "0\n"


@pytest.mark.parametrize("path, message", [(os.devnull + "/none", "cannot be loaded"), ("libm.so.6", "lacks cu")])
def test_no_usable_driver(driver, path, message):
    error = python("-c", PROGRAM + "tilepy.to_device(np.zeros(1))", env={"TILEPY_CUDA_LIBRARY": path}, status=1)
    assert f"RuntimeError: the CUDA driver {message}" in error


def test_asking_for_tritons_interpreter_warns_only_on_a_gpu(driver, monkeypatch, recwarn):
    @tilepy.jit
    def put(out, VALUE: tl.constexpr):
        tl.store(out, VALUE)

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    put[(1,)](np.zeros(1, np.int32), 1)
    assert not recwarn
    out = tilepy.to_device(np.zeros(1, np.int32))
    put[(1,)](out, 3)
    assert ["no interpreter" in str(one.message) for one in recwarn] == [True] and out.numpy()[0] == 3
