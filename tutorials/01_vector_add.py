"""Vector addition: programs, tiles and masks.

A kernel describes one *program*. A launch starts a grid of them, and each works on whole *tiles*: small arrays that the
compiler spreads over a block of GPU threads.
"""

import numpy as np
from target import ON_CPU, SIMULATED, check, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    # An array arrives as a pointer to its first element. A constexpr is known while compiling, as tile sizes must be.
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # The last program reaches past the end, so it masks those elements off.
    inside = i < n
    tl.store(out + i, tl.load(x + i, inside) + tl.load(y + i, inside), inside)


n = 5000 if SIMULATED else 5_000_000 if ON_CPU else 50_000_000
a, b = np.random.default_rng(0).standard_normal((2, n), np.float32)
x, y, out = to_target(a), to_target(b), zeros(n, np.float32)

# The first launch compiles for these types and constants. Later ones reuse the code.
grid = (tilepy.cdiv(n, 1024),)
compiled = add[grid](x, y, out, n, BLOCK=1024)
check("add", out, a + b, 0)

if not ON_CPU:
    loads = [line.strip() for line in compiled.asm["ptx"].splitlines() if "ld.global" in line]
    print(f"a thread runs {len(loads)} loads, such as: {loads[0]}")
if not SIMULATED:
    ms = tilepy.testing.do_bench(lambda: add[grid](x, y, out, n, BLOCK=1024))
    print(f"{3 * a.nbytes / ms / 1e6:.0f} GB/s")
