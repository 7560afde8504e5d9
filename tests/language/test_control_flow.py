"""Control flow means what it means in Python, so each function here is its own reference."""

import itertools

import numpy as np
import pytest
from tiles import check, each_row, numbered, small_ints

import tilepy
import tilepy.language as tl
from support import dev, host

PROGRAMS = []
LIMIT = 20
WEIGHTS = [3, 5, 7]


def program(function):
    PROGRAMS.append(function)
    return function


@program
def ranges(a, b, c):
    digits = 0
    j = -5
    for j in range(a, b, c - 3 if c != 3 else 4):
        digits = (digits * 7 + j) & 0xFFFFF
    return digits * 16 + j


@program
def loop_variable_assigned(a, b, c):
    total = 0
    for i in range(a):
        i = i * b
        total += i
        a = c
    return total + a


@program
def break_and_continue(a, b, c):
    total = 0
    for i in range(10):
        if i == a:
            continue
        total += i
        if i > b:
            total *= 2
            break
        elif i == c:
            total -= 100
            continue
        total += 1
    return total


@program
def nested_exits(a, b, c):
    total = 0
    for i in range(a):
        j = 0
        while True:
            j += 1
            if j > b:
                break
            if (i + j) & 1:
                continue
            if i * j == c + 2:
                return -total
            total += i * j
        total += j
    return total


@program
def endless_loop_that_returns(a, b, c):
    while True:
        a += 2
        if a > b:
            return a * c


@program
def swapping(a, b, c):
    while c > 0 and a < LIMIT:
        a, b = b, a + b
        c -= 1
    return a * 100 + b


@program
def early_returns(a, b, c):
    if a < b:
        if b < c:
            return 1
        a = c
    elif a == b:
        return 2
    else:
        b = 9
    return a * 10 + b


@program
def unrolled_with_run_time_exits(a, b, c):
    total = 0
    for k, (weight, value) in enumerate(zip(WEIGHTS, (a, b, c))):
        if value == 1:
            continue
        if value > 5:
            break
        if value < 0:
            return k
        total += weight * value
    return total


@program
def unrolled_inside_a_loop(a, b, c):
    total = 0
    for i in range(a):
        for weight in reversed(WEIGHTS):
            for other in (1, 2):
                if total > 30 + b:
                    break
                if other == c:
                    continue
                total += weight * other
            if i == b:
                break
            if total == 21:
                return 1000
        if i == c:
            break
    return total


@program
def comparisons(a, b, c):
    same = int((a, (b, 1)) == (c, (a, 1))) - int((a, b) != (a, b, c))
    return 16 * same + (a < b <= c) + 2 * int(a in (1, b, 7)) + 4 * int(c not in [0, 3]) + 8 * int(not a or b > c)


@program
def choices(a, b, c):
    x = y = a if b > c else -a if c else 4
    return (a and b) + (b or c) * 10 + x * y + (z := abs(c - 4)) * z + min(a, b, c) + max((a, 3))


@program
def lists(a, b, c):
    items = []
    for weight in WEIGHTS:
        items.append(weight * a)
    items.extend([b, c])
    for _ in range(b):
        items[0] += items[-1]
        if items[0] > 20:
            items[1] = c
    first, *rest = items + [1] * 2
    return first * 1000 + sum(x * x for x in rest if x is not None) + len(rest) + int(any([a > 5, b > 5]))


@program
def lambdas_and_powers(a, b, c):
    scaled = lambda x: x * b  # noqa: E731
    return scaled(a) + a**2 + b**3 + c**0 + 2 ** abs(c) + abs(b) ** abs(c) + divmod(abs(a), 3)[1]


@program
def tuples_through_branches(a, b, c):
    state = (a, (b, 0))
    for i in range(c):
        if i & 1:
            state = (state[1][0], (state[0] + i, state[1][1] + 1))
    return state[0] * 100 + state[1][0] * 10 + state[1][1]


@program
def constant_that_a_loop_changes(a, b, c):
    total = 0
    for step in (1, 2):
        for _ in range(a):
            step = step + b
        total += step
    return total


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_like_python(function):
    rows = list(itertools.product([-2, 0, 1, 3, 7], repeat=3))
    out = dev(np.zeros(len(rows), np.int32))
    each_row[(len(rows),)](tilepy.jit(function), dev(np.int32(rows)), out, num_warps=1)
    assert dict(zip(rows, host(out).tolist())) == {row: function(*row) for row in rows}


def test_tiles_through_exits():
    x = small_ints((64, 32), low=0)
    setup = """
        total = tl.zeros_like(x)
        for step in range(100):
            if step % 3 == 1:
                continue
            total += x * step
            if tl.sum(total) > limit:
                break
        count = 0
        while tl.max(x) > 0:
            x >>= 1
            count += 1
    """
    check({"total": x * 10, "count": np.int32(3)}, setup, x=x, limit=np.int32(x.sum() * 6))


def test_a_kernel_returns_from_inside_a_loop():
    @tilepy.jit
    def kernel(out):
        for j in range(4):
            if j > tl.program_id(0):
                return
            tl.store(out + tl.program_id(0) * 4 + j, 1)

    out = dev(np.zeros((4, 4), np.int32))
    kernel[(4,)](out)
    np.testing.assert_array_equal(host(out), np.tri(4))


def test_indices_never_wrap():
    setup = """
        near_end, narrow, wide, unsigned = 0, 0, 0, 0
        for j in range(top - 5, top, 3):
            near_end += 1
        for k in range(small - small, small, small // 2):
            narrow += k
        for m in range(top.to(tl.int64) * 4, 0, -top):
            wide += 1
        for u in range(top.to(tl.uint32) - 1, top.to(tl.uint32) + 3):
            unsigned += 1
    """
    counts = {"near_end": 2, "narrow": 63 + 126, "wide": 4, "unsigned": 4}
    check({name: np.int32(n) for name, n in counts.items()}, setup, top=np.int32(2**31 - 1), small=np.int8(127))


def test_loop_options_change_no_result():
    options = ["num_stages=1", "num_stages=4", "loop_unroll_factor=3", "flatten=True, disable_licm=True"]
    options += ["warp_specialize=True, disallow_acc_multi_buffer=True"]
    setup = "".join(
        f"y{k} = x * 0\nfor j in tl.range(0, n, {option}):\n    y{k} += tl.load(x_ + j) * x\n"
        for k, option in enumerate(options)
    )
    x = numbered(16)
    check({f"y{k}": x * x[:7].sum(dtype=np.int32) for k in range(len(options))}, setup, x=x, n=np.int32(7))


def test_the_untaken_side_of_a_constant_branch_is_not_looked_at():
    setup = """
        MODE: tl.constexpr = "b"
        if MODE == "a" and tl.no_such_function():
            raise NotImplementedError
        elif hasattr(tl, "dot") and MODE in ("b", "c"):
            y = x + 1 if x.dtype.is_int() else undefined_name
        for k in tl.static_range(3, 0, -1):
            SIZE: tl.constexpr = 2**k
            y += tl.sum(tl.full([SIZE], 1, tl.int32))
    """
    check({"y": numbered(8) + 15}, setup, x=numbered(8))
