"""Autotuning: let measurements choose tile sizes and launch options.

This kernel updates its argument in place. Tuning runs it many times on your arrays and then puts them back, so even the
first call has the effect of exactly one launch. Results are kept on disk, so a second run of this file times nothing.
Lesson 9 declares the candidates in the signature instead of listing them.
"""

import numpy as np
from target import ON_GPU, SIMULATED, check, to_target

import tilepy
import tilepy.language as tl


# The candidates compile side by side and are timed whenever `rows`, `columns` or a dtype is new.
@tilepy.autotune(
    [tilepy.Config({"BM": m, "BN": n}, num_warps=warps) for m, n, warps in ((16, 16, 1), (32, 32, 4), (64, 64, 8))],
    key=["rows", "columns"],
)
# A heuristic computes a parameter from the others, those of the config included.
@tilepy.heuristics({"WHOLE": lambda args: args["rows"] % args["BM"] == 0 and args["columns"] % args["BN"] == 0})
@tilepy.jit
def add_transpose(total, x, rows, columns, BM: tl.constexpr, BN: tl.constexpr, WHOLE: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    c = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inside = None if WHOLE else (r < rows) & (c < columns)
    here = total + r * columns + c
    tl.store(here, tl.load(here, inside) + tl.load(x + c * rows + r, inside), inside)


rows, columns = (4096, 6000) if ON_GPU else (64, 96)
random = np.random.default_rng(0)
TOTAL, X = random.standard_normal((rows, columns), np.float32), random.standard_normal((columns, rows), np.float32)
total, x = to_target(TOTAL), to_target(X)


def grid(args):
    """The grid depends on the config, so it is a function."""
    return tilepy.cdiv(rows, args["BM"]), tilepy.cdiv(columns, args["BN"])


add_transpose[grid](total, x, rows, columns)
check("the call that tunes", total, TOTAL + X.T, 0)
add_transpose[grid](total, x, rows, columns)
check("the next call", total, TOTAL + X.T + X.T, 0)

print(add_transpose.tuning_report())
if SIMULATED:
    print("These are the simulator's times, which say nothing about a GPU.")
