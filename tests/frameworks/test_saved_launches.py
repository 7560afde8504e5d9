"""The text by which a saved graph describes a launch still runs. It needs no framework."""

from typing import NamedTuple

import numpy as np

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy._frameworks.replaying import Replay

FORMAT_1 = """
{"format": 1, "kernel": "test_saved_launches:saved", "args": [["tensor", 0], ["descriptor", ["tensor", 1], ["tuple",
null, [["int", 0], ["int", 1]]], ["tuple", null, [["int", 2], ["int", 3]]], ["tuple", null, [["value", 2], ["value",
16]]], "zero"], ["reinterpret", ["tensor", 2], ["dtype", "uint32"]], ["int", 4], ["tuple", "test_saved_launches:Pair",
[["float", 0], ["int", 5]]]], "kwargs": [["KIND", ["dtype", "fp32"]], ["ACT", ["object",
"test_saved_launches:double"]]], "written": [true, false, false], "counts": [8, 1], "grids": [["tuple", null, [["int",
6]]], ["tuple", null, [["int", 7]]]], "tuned": ["BLOCK"], "keys": ["[4]", "[8]"]}
"""


class Pair(NamedTuple):
    factor: float
    offset: int


@tilepy.jit
def double(x):
    return 2 * x


@tilepy.autotune(key=["n"], num_warps=1, num_stages=2, cache_results=False)
@tilepy.jit
def saved(out, rows, bits, n, pair, KIND: tl.constexpr, ACT: tl.constexpr, BLOCK: tl.tunable(4, 8)):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.sum(rows.load([0, 0])) * pair.factor + pair.offset + tl.load(bits + i, i < n).to(KIND)
    tl.store(out + i, ACT(value), i < n)


def test_a_launch_of_format_1_still_runs():
    out, x, bits = dev(np.zeros(13, np.float32)), dev(np.ones((2, 16), np.float32)), dev(np.arange(13, dtype=np.int32))
    Replay(FORMAT_1, "")([x, bits, out, 2, 16, 16, 1, 13, 3, 4, 2, 0.5])
    np.testing.assert_array_equal(host(out), 2 * (16 + 3 + np.arange(13)))
