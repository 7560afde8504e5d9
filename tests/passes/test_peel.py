"""A loop is split where a mask holds on its first trips, for any bound."""

import numpy as np
import pytest
from remarks import needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia
MASKS = {
    "length": lambda rows, keys, bound: keys < bound,
    "left": lambda rows, keys, bound: keys % 32 <= bound - keys // 32 * 32,
    "causal": lambda rows, keys, bound: (rows // 3 + bound >= keys) & (keys < 150),
    "window": lambda rows, keys, bound: rows - keys < bound,
}


@tilepy.jit(do_not_specialize=["first", "stop", "bound"])
def masked_sums(x, out, first, stop, bound, FORM: tl.constexpr):
    rows, near = tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :]
    total, ones = tl.zeros((64, 32), tl.float32), tl.full((64, 32), 1, tl.float16)
    for start in range(first, stop, 32):
        keys = start + near
        if FORM == "length":
            live = keys < bound
        elif FORM == "left":
            live = near <= bound - start
        elif FORM == "causal":
            live = (rows // 3 + bound >= keys) & (keys < 150)
        else:
            live = rows - keys < bound
        scores = tl.dot(ones, tl.load(x + (start - first + near) * 32 + tl.arange(0, 32)[:, None]))
        total += tl.where(live, scores, 1000.0)
    tl.store(out + rows * 32 + near, total)


@pytest.mark.parametrize("form", MASKS)
def test_every_bound_gives_the_same_sums(form):
    x = np.random.default_rng(0).integers(-3, 4, (192, 32))
    cases = [(0, 192, bound) for bound in (-5, 0, 30, 31, 32, 33, 95, 96, 500, 2**31 - 9, -(2**31) + 9)]
    for first, stop, bound in [*cases, (0, 0, 70), (64, 0, 70), (-64, 100, 0), (2**31 - 96, 2**31 - 1, 2**31 - 40)]:
        out, want = dev(np.zeros((64, 32), np.float32)), np.zeros((64, 32))
        compiled = masked_sums[(1,)](dev(x.astype(np.float16)), out, first, stop, bound, form)
        for start in range(first, stop, 32):
            rows, keys = np.arange(64, dtype=np.int32)[:, None], np.int32(start) + np.arange(32, dtype=np.int32)
            want += np.where(MASKS[form](rows, keys, np.int32(bound)), x[start - first :][:32].sum(1), 1000)
        np.testing.assert_array_equal(host(out), want, f"{first}, {stop}, {bound}")
    assert bool(said(compiled, "tested only on the last trips")) == (form != "window")
