"""The HIP path, against a stand-in for the runtime that runs the kernels in the simulator, and against the real one."""

import ctypes
import gc
import os
import re
import runpy
import shutil
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mock_cuda
import mock_hip
import tilepy
import tilepy.language as tl
from processes import ROOT, python
from support import TARGET
from tilepy import _cli, _core, _cuda, _hip
from tilepy.backends.compiler import GPUTarget
from tilepy.runtime import driver
from tilepy.runtime.errors import CheckError

pytestmark = pytest.mark.skipif(TARGET == "hip", reason="a process has one runtime")
STREAM = 0x5000


@pytest.fixture
def hip(tmp_path_factory, monkeypatch):
    mock = mock_hip.runtime(tmp_path_factory.mktemp("hip"))
    monkeypatch.setenv("TILEPY_HIP_LIBRARY", mock.path)
    monkeypatch.delenv("TILEPY_SIMULATE", raising=False)
    monkeypatch.setattr(_cuda, "is_available", lambda: False)  # another test may have loaded its stand-in
    mock.take()
    yield mock
    mock.device, mock.simulates, mock.captured, mock.failures = 0, True, None, {}
    assert not mock.last_error


def zeros(device=0):
    return tilepy.to_device(np.zeros(32, np.int32), f"hip:{device}")


@tilepy.jit
def fill(out, value, SALT: tl.constexpr = 0):
    """A new SALT gives new code."""
    tl.store(out + tl.arange(0, 32), value + SALT)


@tilepy.jit
def copy(out, x):
    tl.store(out + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)))


@pytest.mark.parametrize("device, name", [(0, "gfx942"), (1, "gfx1100")])
def test_the_script_for_a_first_run(hip, capsys, device, name):
    driver.active.set_current_device(device)
    runpy.run_path(str(ROOT / "scripts/try_hip.py"), run_name="__main__")
    assert re.findall(rf"(\w+) is right on {name}", capsys.readouterr().out) == [
        "add",
        "softmax",
        "matmul",
        "attention",
    ]


def test_the_bytes_of_arguments_and_the_shape_of_a_launch(hip):
    @tilepy.jit
    def mixed(flag, out, small: tl.int8, wide, half: tl.float16, real, double: tl.float64, number, N: tl.constexpr):
        values = (flag, small, wide, half, real, double, number, tl.num_programs(2))
        for i in tl.static_range(N):
            tl.store(out + i, values[i])

    out = tilepy.to_device(np.zeros(8), "hip")
    mixed[(2, 3, 4)](True, out, -3, 1 << 40, 1.5, 0.25, 0.1, -7, 8, num_warps=2)
    (launch,) = hip.take("launch")
    assert [len(value) for value in launch["params"]] == [1, 8, 1, 8, 2, 4, 8, 4]
    assert b"".join(launch["params"]) == struct.pack("<?Qbqefdi", 1, out.data_ptr(), -3, 1 << 40, 1.5, 0.25, 0.1, -7)
    assert (launch["name"], launch["grid"], launch["threads"], launch["stream"]) == ("mixed", (2, 3, 4), 128, 0)
    assert out.numpy().tolist() == [1, -3, 1 << 40, 1.5, 0.25, 0.1, -7, 4]


def test_each_device_loads_its_own_code_once_and_the_current_one_stays(hip):
    outs = [zeros(device) for device in (0, 1, 2)]
    targets = [fill[(1,)](out, 5, 101).metadata.target.arch for out in outs * 2]
    assert targets == ["gfx942", "gfx1100", "gfx942"] * 2
    assert [call["device"] for call in hip.take("load")] == [0, 1, 2]
    assert hip.device == 0 and all((out.numpy() == 106).all() for out in outs)


def test_tensors_in_the_wrong_places(hip):
    with pytest.raises(ValueError, match="'out' on hip:0, 'x' on hip:1"):
        copy[(1,)](zeros(0), zeros(1))
    with pytest.raises(ValueError, match="'out' on hip:0, 'x' on the host"):
        copy[(1,)](zeros(0), np.zeros(32, np.int32))
    with pytest.raises(RuntimeError, match="hip:3 is a gfx1030, and the AMD GPUs that tilepy knows are gfx90a"):
        fill[(1,)](zeros(3), 2)
    with pytest.raises(RuntimeError, match=r"hipSetDevice failed.*\(101\)"):
        zeros(9)


def test_pinned_memory_is_reached(hip):
    address, out = _hip.ask(0, "hipHostMalloc", 128, 0), zeros()
    pinned = np.ctypeslib.as_array((ctypes.c_int32 * 32).from_address(address))
    pinned[:] = range(32)
    copy[(1,)](out, pinned)
    assert out.numpy().tolist() == list(range(32))


@pytest.mark.parametrize("function", ["hipModuleLoadData", "hipModuleGetFunction", "hipModuleLaunchKernel"])
@pytest.mark.parametrize("error, kind", [(2, MemoryError), (719, RuntimeError)])
def test_a_failure_names_its_call_and_leaves_no_trace(hip, function, error, kind):
    out, salt = zeros(2), error + len(function)
    hip.failures[function] = error
    with pytest.raises(kind, match=rf"HIP: {function} failed: .*\({error}\)"):
        fill[(1,)](out, 2, salt)
    assert hip.device == 0
    fill[(1,)](out, 2, salt)
    assert (out.numpy() == 2 + salt).all()


def test_large_grids(hip):
    hip.simulates = False
    fill[(2, 70000)](zeros(), 2)
    assert hip.take("launch")[0]["grid"] == (140000, 1, 1)
    with pytest.raises(ValueError, match=r"HIP takes 2\*\*32 - 1 threads"):
        fill[(1 << 24,)](zeros(), 2)


def test_a_cooperative_launch_on_a_chosen_stream(hip):
    out = zeros()
    fill.warmup(out, 2, grid=(1,), launch_cooperative_grid=True)[(1,)](out, 2, stream=STREAM)
    calls = [call for call in hip.take() if call["call"] != "load"]
    assert [call["call"] for call in calls] == ["cooperate", "launch"] and calls[1]["stream"] == STREAM


def test_prints_and_assertions(hip, capsys):
    @tilepy.jit(debug=True)
    def talk(x, limit):
        value = tl.load(x + tl.arange(0, 2))
        tl.device_print("100% of", value - 3)
        tl.device_assert(value < limit, "too large")

    x = zeros()
    talk[(1,)](x, 5)
    assert capsys.readouterr().out == "".join(f"pid (0, 0, 0) idx ({i}) 100% of: -3\n" for i in range(2))
    held = len(hip.memory)
    with pytest.raises(RuntimeError, match=r"test_hip_runtime.py:\d+: device assertion failed: too large"):
        talk[(1,)](x, -5)
    assert len(hip.memory) <= held


def test_checked_launches(hip, monkeypatch):
    monkeypatch.setenv("TILEPY_CHECK", "1")
    with pytest.raises(CheckError, match="'x'"):
        copy[(1,)](zeros(), tilepy.to_device(np.zeros(31, np.int32), "hip"))


def test_dlpack_both_ways(hip):
    out, asked = zeros(1), []

    class Foreign:
        def __dlpack_device__(self):
            return out.__dlpack_device__()

        def __dlpack__(self, **options):
            asked.append(options["stream"])
            return out.__dlpack__(**options)

    fill[(1,)](Foreign(), 9)
    assert out.__dlpack_device__() == (10, 1) and asked == [0] and (out.numpy() == 9).all()
    assert [call["call"] for call in hip.take()][-2:] == ["launch", "synchronize"]
    address = out.data_ptr()
    out = None
    gc.collect()
    assert address not in hip.memory


def test_an_exchange_table_gives_the_tensor_and_its_stream(hip):
    out, shape = zeros(2), ctypes.c_int64(32)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def borrow(_, tensor):
        ctypes.memmove(
            tensor, struct.pack("<QiiiBBHQQQ", out.data_ptr(), 10, 2, 1, 0, 32, 1, ctypes.addressof(shape), 0, 0), 48
        )
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
    def current_stream(kind, device, stream):
        stream[0] = STREAM + 16 * kind + device
        return 0

    functions = [ctypes.cast(function, ctypes.c_void_p).value for function in (borrow, current_stream)]
    table = (ctypes.c_uint64 * 7)(1 | 3 << 32, 0, 0, 0, 0, *functions)
    members = {"__dlpack_c_exchange_api__": mock_cuda.table_capsule(ctypes.addressof(table))}
    tensor, other = type("Tensor", (), members)(), zeros(2)
    fill[(1,)](tensor, 4)
    assert hip.take("launch")[0]["stream"] == STREAM + 162
    copy[(1,)](other, tensor)
    waits = [(call["stream"], call["for"]) for call in hip.take("wait")]
    assert waits == [(STREAM + 162, 0), (0, STREAM + 162)] and (other.numpy() == 4).all()


def test_pytorch_for_rocm_calls_its_gpu_cuda(hip, monkeypatch):
    out = zeros()

    class Tensor:
        dtype, is_cuda, data_ptr = out.dtype, True, staticmethod(out.data_ptr)
        numel, get_device = staticmethod(lambda: 32), staticmethod(lambda: 0)
        element_size, is_contiguous = staticmethod(lambda: 4), staticmethod(lambda: True)

    cuda, internals = (
        SimpleNamespace(is_initialized=lambda: True),
        SimpleNamespace(_cuda_getCurrentRawStream=lambda _: STREAM),
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda, _C=internals))
    monkeypatch.setitem(sys.modules, "torch.version", SimpleNamespace(hip="6.3"))
    fill[(1,)](Tensor(), 6)
    assert hip.take("launch")[0]["stream"] == driver.active.get_current_stream() == STREAM
    assert (out.numpy() == 6).all()


def test_the_active_driver_times_and_tunes(hip):
    active, out = driver.active, zeros()
    assert active.get_current_target() == GPUTarget("hip", "gfx942", 64) and tl.target_info.is_hip_cdna3()
    assert active.get_device_capability() == (9, 4) and active.get_device_capability(1) == (11, 0)
    wanted = {"arch": "gfx1100", "warpSize": 32, "multiprocessor_count": 3, "max_shared_mem": 65536}
    assert active.get_device_properties(1).items() >= wanted.items()
    assert tilepy.testing.do_bench(lambda: fill[(1,)](out, 3), warmup=1, rep=2) > 0

    @tilepy.autotune([tilepy.Config({}, num_warps=n) for n in (1, 2)], [], restore_value=["x"], warmup=1, rep=1)
    @tilepy.jit
    def increment(x):
        tl.atomic_add(x + tl.arange(0, 32), 1)

    hip.take()
    increment[(1,)](out)
    assert {launch["threads"] for launch in hip.take("launch")} == {64, 128} and (out.numpy() == 4).all()


def test_info_lists_the_devices(hip, capsys):
    assert _cli.main(["info"]) == 0
    assert re.search(r"hip:1 +Mock Instinct \(gfx1100\)", capsys.readouterr().out)


def first_use(setup="", **env):
    program = f"{setup}\nimport tilepy\ntilepy.to_device([1.0], 'hip')"
    return python("-c", program, env={"TILEPY_SIMULATE": "0", "TILEPY_HIP_LIBRARY": ""} | env, status=1)


def test_a_library_that_is_missing_or_is_not_hip():
    assert re.search("cannot be loaded.*/no/such.so.*TILEPY_HIP_LIBRARY", first_use(TILEPY_HIP_LIBRARY="/no/such.so"))
    assert "the HIP runtime lacks hip" in first_use(TILEPY_HIP_LIBRARY="libm.so.6")


def test_a_loaded_library_comes_before_an_installed_one(hip, tmp_path):
    loaded, installed = tmp_path / "libamdhip64.so.7", tmp_path / "lib/libamdhip64.so"
    shutil.copy(hip.path, loaded)
    installed.parent.mkdir()
    installed.touch()
    program = f"""
import ctypes, sys
from tilepy import _hip
print(b'{installed}' in _hip.library_paths())
ctypes.CDLL('{loaded}')
print(_hip.library_paths() == [b'{loaded}'])"""
    assert python("-c", program, env={"TILEPY_HIP_LIBRARY": "", "ROCM_PATH": str(tmp_path)}).split() == ["True"] * 2


REAL = sorted(Path(os.environ.get("ROCM_PATH", "/opt/rocm")).glob("lib/libamdhip64.so*"))
needs_rocm = pytest.mark.skipif(not REAL, reason="needs ROCM_PATH to hold HIP, such as conda-forge's hip-runtime-amd")


@needs_rocm
def test_the_real_runtime_has_every_function_that_is_used():
    sources = [ROOT / "csrc/launcher/hip.h", Path(_hip.__file__)]
    used = {name for source in sources for name in re.findall(r'["(*](hip[A-Z]\w+)', source.read_text())}
    assert len(used) > 25 and used - {"hipGetErrorString"} <= set(dir(mock_hip.Runtime))
    python("-c", f"import ctypes\nhip = ctypes.CDLL('{REAL[0]}')\nfor name in {used}: getattr(hip, name)")


@needs_rocm
@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="there is a GPU")
def test_the_real_runtime_without_a_gpu():
    error = first_use(f"import ctypes; ctypes.CDLL('{REAL[0]}')")  # before NumPy brings in the system's libstdc++
    assert re.search(r"RuntimeError: HIP: hipInit failed: .*\(10[01]\)", error)


@needs_rocm
def test_the_real_runtime_reads_a_code_object_for_each_target(tmp_path):
    targets = [name for name in _core.targets() if name.startswith("gfx")]
    for name in targets:
        (tmp_path / name).mkdir()
        image = fill.compile(tl.int32, 3, target=name).asm["hsaco"]
        (tmp_path / name / "fill.hsaco").write_bytes(image)
    assert python(ROOT / "tests/code_objects.py", tmp_path).count("1 valid") == len(targets)
    (tmp_path / "gfx942" / "other.hsaco").write_bytes(image)
    assert "other.hsaco" in python(ROOT / "tests/code_objects.py", tmp_path, status=1)
