"""A stand-in for the HIP runtime. Its library hands every call to `Runtime`, which runs kernels in the simulator.

A launch takes the sizes of its arguments from the code object's metadata, as HIP does, and runs the LLVM IR that the
code object was made from.
"""

import ctypes
import os
import re
import struct
import subprocess
import time
import traceback
from pathlib import Path

import numpy as np

from tilepy import _cache, _core
from tilepy.runtime.errors import InterpreterError

INVALID_VALUE, OUT_OF_MEMORY, INVALID_GRID, INVALID_DEVICE = 1, 2, 9, 101
NO_BINARY, NOT_FOUND, BAD_ADDRESS = 209, 500, 700
ARCHITECTURES = ["gfx942:sramecc+:xnack-", "gfx1100", "gfx942:sramecc+:xnack-", "gfx1030"]
_MACHINES = {"gfx942": 0x4C, "gfx1100": 0x41}  # in an ELF header's flags
_HOST = -1
_HANDLER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def _put(address, layout, *values):
    ctypes.memmove(address, struct.pack(layout, *values), struct.calcsize(layout))


def _argument_sizes(image):
    """Each argument is a MessagePack map with sorted keys, and sizes are small enough for one byte."""
    found = re.findall(rb"\xa5\.size(.)(?:\xaa\.type_name.*?)?\xab\.value_kind.(hidden)?", image, re.DOTALL)
    return [size[0] for size, hidden in found if not hidden]


class Runtime:
    """A process has one: see `runtime`."""

    def __init__(self, folder):
        self.path = str(Path(folder) / "libmock_hip.so")
        functions = "-DFUNCTIONS=" + " ".join(f"X({name})" for name in dir(self) if name.startswith("hip"))
        command = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", functions, "-o", self.path]
        subprocess.run([*command, Path(__file__).with_name("forward.c")], check=True)
        self.device = self.last_error = 0
        self.simulates, self.captured = True, None
        self.calls, self.failures, self.memory, self.handles, self.codes = [], {}, {}, [None], {}
        self._handler = _HANDLER(self._dispatch)
        ctypes.CDLL(self.path).mock_connect(self._handler)
        self._fetch, _cache.fetch = _cache.fetch, self._note_code

    def _note_code(self, *args, **kwargs):
        code = self._fetch(*args, **kwargs)
        if code.cubin and "amdgpu_kernel" in code.llir:
            self.codes[code.cubin] = code.llir, code.symbol
        return code

    def _dispatch(self, name, words):
        name = name.decode()
        function = getattr(self, name)
        try:
            error = self.failures.pop(name, 0) or function(*words[: function.__code__.co_argcount - 1]) or 0
        except Exception:
            traceback.print_exc()
            error = INVALID_VALUE
        if error and name != "hipGetLastError":
            self.last_error = error
        return error

    def take(self, kind=None):
        """The calls since this was last asked, or those of one kind."""
        calls, self.calls = self.calls, []
        return [entry for entry in calls if kind in (None, entry["call"])]

    def _new_handle(self, result, **fields):
        self.handles.append(fields | {"device": self.device})
        _put(result, "Q", len(self.handles) - 1)

    def _allocate(self, result, size, device):
        if size > 1 << 30:
            return OUT_OF_MEMORY
        block = np.empty(size + 256, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.memory[address] = size, device, block
        return _put(result, "Q", address)

    def _holds(self, address, size=1, on_host=False):
        places = self.memory.items()
        return any(at <= address <= at + n - size and (where == _HOST) == on_host for at, (n, where, _) in places)

    def _copy(self, to, source, size, on_device):
        if not all(self._holds(address, size) for address in on_device):
            return INVALID_VALUE
        ctypes.memmove(to, source, size)

    def hipInit(self, flags):
        return INVALID_VALUE if flags & 0xFFFFFFFF else 0

    def hipGetLastError(self):
        error, self.last_error = self.last_error, 0
        return error

    def hipGetDeviceCount(self, result):
        _put(result, "i", len(ARCHITECTURES))

    def hipGetDevice(self, result):
        _put(result, "i", self.device)

    def hipSetDevice(self, device):
        device &= 0xFFFFFFFF
        if device >= len(ARCHITECTURES):
            return INVALID_DEVICE
        self.device = device

    def hipGetDevicePropertiesR0600(self, result, device):
        if device >= len(ARCHITECTURES):
            return INVALID_DEVICE
        name = ARCHITECTURES[device]
        _put(result, "296sQii", b"Mock Instinct", 65536, 65536, 64 if name.startswith("gfx9") else 32)
        _put(result + 388, "i", 3)
        _put(result + 1160, "312s", name.encode())

    def hipMalloc(self, result, size):
        return self._allocate(result, size, self.device)

    def hipHostMalloc(self, result, size):
        return self._allocate(result, size, _HOST)

    def hipFree(self, address):
        return 0 if self.memory.pop(address, None) else INVALID_VALUE

    hipHostFree = hipFree

    def hipHostGetDevicePointer(self, result, address):
        return _put(result, "Q", address) if self._holds(address, on_host=True) else INVALID_VALUE

    def hipMemcpyHtoD(self, to, source, size):
        return self._copy(to, source, size, [to])

    def hipMemcpyDtoH(self, to, source, size):
        return self._copy(to, source, size, [source])

    def hipMemcpyDtoD(self, to, source, size):
        return self._copy(to, source, size, [to, source])

    def hipMemsetD8Async(self, to, value, size):
        """Only the ends are written, since the one use is to fill a large buffer that nobody reads."""
        if not self._holds(to, size):
            return INVALID_VALUE
        for address in (to, to + size - 1):
            _put(address, "B", value)

    def hipDeviceSynchronize(self):
        """Launches are over when they return."""

    def hipStreamSynchronize(self, stream):
        self.calls.append({"call": "synchronize", "stream": stream})

    def hipStreamIsCapturing(self, stream, result):
        _put(result, "i", stream == self.captured)

    def hipEventCreateWithFlags(self, result, flags):
        self._new_handle(result, timed=not flags & 2)

    def hipEventRecord(self, event, stream):
        self.handles[event].update(time=time.perf_counter(), stream=stream)

    def hipEventSynchronize(self, event):
        return 0 if self.handles[event] else INVALID_VALUE

    def hipEventElapsedTime(self, result, start, end):
        start, end = self.handles[start], self.handles[end]
        return _put(result, "f", 1e3 * (end["time"] - start["time"])) if start["timed"] else INVALID_VALUE

    def hipEventDestroy(self, event):
        self.handles[event] = None

    def hipStreamWaitEvent(self, stream, event):
        self.calls.append({"call": "wait", "stream": stream, "for": self.handles[event]["stream"]})

    def hipModuleLoadData(self, result, address):
        kind, sections_at, flags, sections = struct.unpack("<16xH22xQB11xH2x", ctypes.string_at(address, 64))
        target = ARCHITECTURES[self.device].partition(":")[0]
        if kind != 3 or flags != _MACHINES.get(target):
            return NO_BINARY
        self.calls.append({"call": "load", "device": self.device})
        self._new_handle(result, image=ctypes.string_at(address, sections_at + 64 * sections), target=target)

    def hipModuleGetFunction(self, result, module, name):
        ir, symbol = self.codes[self.handles[module]["image"]]
        if ctypes.string_at(name).decode() != symbol:
            return NOT_FOUND
        self._new_handle(result, **self.handles[module], ir=ir, name=symbol)

    def hipModuleLaunchKernel(self, function, x, y, z, threads, height, depth, shared, stream, params, extra):
        x, y, z, threads, height, depth, shared = (n & 0xFFFFFFFF for n in (x, y, z, threads, height, depth, shared))
        kernel = self.handles[function]
        if not x * y * z or x * threads >> 32 or max(y, z) > 65536:
            return INVALID_GRID
        if extra or (height, depth) != (1, 1) or shared > 65536 or kernel["device"] != self.device:
            return INVALID_VALUE
        places = ctypes.cast(params, ctypes.POINTER(ctypes.c_void_p))
        values = tuple(ctypes.string_at(places[i], size) for i, size in enumerate(_argument_sizes(kernel["image"])))
        shape = {"grid": (x, y, z), "threads": threads, "shared": shared, "stream": stream, "device": self.device}
        self.calls.append({"call": "launch", "name": kernel["name"], "params": values, **shape})
        places = [(at, size) for at, (size, device, _) in self.memory.items() if device in (_HOST, self.device)]
        spans = [("device memory", at, at + size, True) for at, size in places]
        try:
            if self.simulates:
                _core.simulate(kernel["ir"], (x, y, z), threads, 1, shared, values, spans, 0, False, kernel["target"])
        except InterpreterError:
            traceback.print_exc()
            return BAD_ADDRESS

    def hipModuleLaunchCooperativeKernel(self, function, x, y, z, threads, height, depth, shared, stream, params):
        self.calls.append({"call": "cooperate"})
        return self.hipModuleLaunchKernel(function, x, y, z, threads, height, depth, shared, stream, params, 0)


_made = []


def runtime(folder):
    """The process's one stand-in, built in `folder` if there is none yet."""
    if not _made:
        _made.append(Runtime(folder))
    return _made[0]
