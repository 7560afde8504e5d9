"""Runs one case on tilepy, in this process, and compares what it leaves in memory with the reference."""

import dataclasses
import os
import re
import types
from unittest import mock

import numpy as np

import tilepy

from .reference import evaluate
from .tiles import Undefined

ALIGNMENT = 256
MARGIN = 0x5A  # fills the bytes between a GPU's buffers
# What a campaign counts, to show that its kernels reach the passes: the text that gives each away in the laid-out IR.
PATHS = {
    "mma.sync": r"= mma .*unit=(1|warp)\b",
    "wgmma": r"= mma .*unit=(2|warpgroup)",
    "cp.async": r"copy_async",
    "TMA load": r"box_load",
    "TMA store": r"box_store",
    "roles": r"roles\b",
    "persistent": r"persistent=1",
    "cluster": r"cluster=",
    "spread": r"spread=",
    "unsigned division": r"\] = u(div|rem)",
}


@dataclasses.dataclass
class Outcome:
    kind: str  # passed, skipped, mismatch, error, crash or timeout
    detail: str = ""
    paths: tuple = ()
    remarks: frozenset = frozenset()  # without their numbers

    @property
    def failed(self):
        return self.kind not in ("passed", "skipped")

    @property
    def symptom(self):
        """What stays the same while a failure is shrunk."""
        if self.kind == "mismatch":
            return self.kind
        first_line = re.sub(r"<source .*?>|\b[a-z]\d+\b|0x\w+|-?\d+", "", self.detail.split("\n")[0])
        return f"{self.kind} {re.sub(r'[^a-zA-Z_.]+', ' ', first_line)[:110]}"


class View:
    """Part of a device array."""

    def __init__(self, address, dtype, size):
        self.address, self.dtype, self.size = address, dtype, size

    def __getitem__(self, rest):
        """As an array that tells its length, or the launch could not know what it overlaps."""
        data = self.address + rest.start * self.dtype.itemsize, False
        interface = {"data": data, "shape": (self.size - rest.start,), "typestr": self.dtype.str, "version": 3}
        return types.SimpleNamespace(__cuda_array_interface__=interface)

    def data_ptr(self):
        return self.address


class HostMemory:
    """Each array is known to the simulator with its exact bounds."""

    def __init__(self, arrays, shifts):
        self.arguments = {}
        for name, array in arrays.items():
            room = bytearray(array.nbytes + 2 * ALIGNMENT)
            start = -np.frombuffer(room, np.uint8).ctypes.data % ALIGNMENT + shifts[name] * array.itemsize
            self.arguments[name] = np.frombuffer(room, array.dtype, array.size, start)
            self.arguments[name][:] = array

    def read(self):
        return self.arguments


class DeviceMemory:
    """One allocation, because processes that share a GPU wait long for each transfer."""

    def __init__(self, arrays, shifts, device):
        self.places, end = {}, 0
        for name, array in arrays.items():
            start = (end // ALIGNMENT + 2) * ALIGNMENT + shifts[name] * array.itemsize
            end = start + array.nbytes
            self.places[name] = (slice(start, end), array.dtype)
        image = np.full(end + ALIGNMENT, MARGIN, np.uint8)
        for name, (place, _) in self.places.items():
            image[place] = arrays[name].view(np.uint8)
        self.whole = tilepy.to_device(image, device)
        base = self.whole.data_ptr()
        self.arguments = {
            name: View(base + place.start, dtype, arrays[name].size) for name, (place, dtype) in self.places.items()
        }

    def read(self):
        image, arrays = self.whole.numpy(), {}
        for name, (place, dtype) in self.places.items():
            arrays[name] = image[place].copy().view(dtype)
            image[place] = MARGIN
        if (image != MARGIN).any():
            raise IndexError("the kernel wrote outside its buffers")
        return arrays


def launch(case, buffers):
    arrays = {name: buffer.poison() for name, buffer in buffers.items()}
    shifts = {name: case.buffers[name][1] for name in arrays}
    memory = DeviceMemory(arrays, shifts, case.target) if case.target in ("cuda", "hip") else HostMemory(arrays, shifts)
    views = {name: memory.arguments[whole][start:] for name, (whole, start) in case.views.items() if name in case.words}
    values = case.scalars | memory.arguments | views
    kernel = tilepy.from_source(case.source(), "kernel", {"jit": tilepy.jit})
    options = {"num_warps": case.num_warps, "num_stages": case.num_stages} | case.options
    compiled = kernel[tuple(case.grid)](*[values[name] for name in case.parameters()], **options)
    return compiled, memory.read()


def difference(name, wanted, got):
    if wanted.tobytes() == got.tobytes():
        return ""
    wide = np.int64 if wanted.dtype.kind in "iu" else np.float64
    wanted, got = wanted.astype(wide), got.astype(wide)
    wrong = np.flatnonzero((wanted != got) & ((wanted == wanted) | (got == got)))
    if not wrong.size:
        return ""
    shown = wrong[:8]
    return f"{name}: {wrong.size} of {got.size} differ; at {shown}: wanted {wanted[shown]}, got {got[shown]}"


def describe(error):
    reason = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {reason}" + (f"\n{error}" if reason != str(error) else "")


def check(case):
    try:
        buffers = evaluate(case)
    except Undefined as reason:
        return Outcome("skipped", str(reason))
    settings = {"TILEPY_DISABLE": case.disabled, "TILEPY_VERIFY": "1", "TILEPY_CACHE_MB": "0"}
    settings["TILEPY_SIMULATE"] = "0" if case.target in ("cuda", "hip", "cpu") else case.target
    settings["TILEPY_CHECK"] = str(int(case.checked))
    settings["TILEPY_SIMULATE_SEED"] = str(len(case.body))
    try:
        with mock.patch.dict(os.environ, settings):
            compiled, results = launch(case, buffers)
    except tilepy.OutOfResources as error:
        return Outcome("skipped", f"out of {error.name}")
    except Exception as error:
        return Outcome("error", describe(error))
    differences = [text for name in buffers if (text := difference(name, buffers[name].data, results[name]))]
    laid_out = compiled.asm.get("ttgir", "")
    paths = tuple(path for path, sign in PATHS.items() if re.search(sign, laid_out))
    remarks = frozenset(re.sub(r"\b[fi]?\d+\b|bf16|f8\w+", "N", remark.text)[:100] for remark in compiled.remarks)
    return Outcome("mismatch" if differences else "passed", "\n".join(differences), paths, remarks)
