"""The swizzles derived for conversions, judged by counting what each bank is asked for."""

import random
import re
from collections import Counter

import numpy as np
import pytest
from laid_out import NAMES, Kernel, bits_of, random_layout

from tilepy import _core


def span_of(basis):
    addresses = [0]
    for vector in basis:
        addresses += [address ^ vector for address in addresses]
    return addresses


def conflicts(span, lane_basis):
    """The most words that one bank must serve for the lanes that are served together."""
    together = span_of(lane_basis)[: 128 // max(span, 4)]
    words = {(address + byte) // 4 for address in together for byte in range(span)}
    return max(Counter(word % 32 for word in words).values())


def staging(dtype, shape, source, target, gpu="sm_90"):
    """For the store and the load: bytes a thread moves with one instruction, and their conflicts."""
    k = Kernel(1 << len(source) - 5)
    k.op(f"convert {k.load(np.zeros(shape, dtype), source)}", k.type(NAMES[dtype], shape, target))
    basis, *moves = _core.staging(k.text(), gpu)
    size, used = np.dtype(dtype).itemsize, [vector for vector in basis if vector]
    assert sorted(span_of(used)) == list(range(0, size << len(used), size))
    counted = [(moved, conflicts(span, lanes)) for moved, span, lanes in moves]
    (remark,) = [text for text in k.remarks(gpu) if text.startswith("convert")]
    told = [(int(moved), int(ways or 1)) for moved, ways in re.findall(r"s of (\d+) bytes with(?: (\d+)-way)?", remark)]
    assert told == counted or "inside each warp" in remark
    return counted


ACCUMULATOR = [1, 2, 7, 8, 9, 11, 12]  # of a tile 128 wide


@pytest.mark.parametrize(
    ("dtype", "shape", "source", "target", "gpu", "widths"),
    [
        ("float16", (64, 64), [3, 4, 5, 6, 7, 8, 9], [9, 10, 11, 0, 1, 2, 3], "sm_90", [16, 16]),
        ("float16", (64, 64), [3, 4, 5, 6, 7, 8, 9], [9, 10, 11, 0, 1, 2, 3], "sm_80", [16, 16]),
        ("float16", (128, 128), [3, 4, 5, 6, 7, 8, 9, 10], [10, 11, 12, 13, 0, 1, 2, 3], "sm_90", [16, 16]),
        ("float16", (64, 128), ACCUMULATOR, [3, 4, 5, 6, 7, 8, 9], "sm_90", [16, 16]),
        ("float16", (64, 128), [3, 4, 5, 6, 7, 8, 9], ACCUMULATOR, "sm_80", [16, 16]),
        ("float16", (64, 128), ACCUMULATOR, [10, 11, 12, 0, 1, 2, 3], "sm_90", [16, 16]),
        ("float32", (64, 128), ACCUMULATOR, [2, 3, 4, 5, 6, 7, 8], "sm_90", [16, 8]),
    ],
)
def test_common_conversions_are_wide_and_free_of_conflicts(dtype, shape, source, target, gpu, widths):
    assert staging(dtype, shape, source, target, gpu) == [(width, 1) for width in widths]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_any_conversion_costs_no_more_than_single_elements_without_conflicts(dtype):
    rng, size = random.Random(dtype), np.dtype(dtype).itemsize
    for _ in range(150):
        shape = (1 << rng.randint(5, 12),)
        source, target = (random_layout(rng, bits_of(shape), 7) for _ in range(2))
        moves = staging(dtype, shape, source, target)
        passes = single = 0
        for layout, (moved, ways) in zip((source, target), moves, strict=True):
            held = shape[0] >> 7 - layout.count(None)
            passes += held * size // moved * (0.5 + max(moved // 4, 1) * ways)  # an instruction is half a pass
            single += held * (0.5 + max(size // 4, 1))
        assert passes <= single, (source, target, moves)
