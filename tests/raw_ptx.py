"""Runs PTX text, or LLVM IR for an AMD GPU, in the simulator, without the compiler."""

import struct

import numpy as np

from tilepy import _core

MAP_ELEMENTS = "uint8 uint16 uint32 int32 uint64 int64 float16 float32 - float64 bfloat16".split()


def aligned(array, alignment=256):
    """A copy at an address that a GPU's allocator might give."""
    array = np.asarray(array)
    raw = np.zeros(array.nbytes + alignment, np.uint8)
    copy = raw[-raw.ctypes.data % alignment :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def tensor_map(address, element, shape, strides, box, swizzle=0, nan_fill=False):
    """The bytes of csrc/sim/tensor_map.h. Axes come outermost first, and strides and the swizzle in bytes."""

    def axes(values, count):
        return [*reversed(values), *[0] * count][:count]

    fields = [address, *axes(strides[:-1], 4), *axes(shape, 5), *axes(box, 5), *[1] * 5]
    fields += [len(shape) - 1, MAP_ELEMENTS.index(element), 0, nan_fill, (swizzle // 32).bit_length()]
    return struct.pack("<10Q5I10B18x", *fields)


def parameter(value):
    if isinstance(value, np.ndarray):
        value = value.ctypes.data
    if isinstance(value, int):
        return (value % 2**64).to_bytes(8, "little")
    return struct.pack("<f", value) if isinstance(value, float) else value


def simulate(ptx, arguments, *, grid=(1,), threads=32, cluster=1, shared=0, spans=(), seed=0, early=False, amd=None):
    """The kernel may touch the arrays among the arguments, named arg0 and so on, and the (name, begin, end) spans."""
    arrays = [(f"arg{i}", a) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)]
    memory = [(name, a.ctypes.data, a.ctypes.data + a.nbytes, a.flags.writeable) for name, a in arrays]
    memory += [(*span, True) for span in spans]
    _core.simulate(
        ptx, (*grid, 1, 1)[:3], threads, cluster, shared, tuple(map(parameter, arguments)), memory, seed, early, amd
    )
