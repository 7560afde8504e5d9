"""Accesses through one argument need no barrier if they miss each other, and get one if they may share a byte."""

import numpy as np
import pytest
from products import launch, on_gpus, ops

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus
START = 4096


def two_stores(x, stride, FIRST: tl.constexpr, SECOND: tl.constexpr):
    row, column = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
    first = x + 4096 + FIRST[0] + row * (FIRST[1] or stride) + column * FIRST[2]
    tl.store(first, tl.full((4, 64), 1, tl.int16))
    tl.store(x + 4096 + (row * (SECOND[1] or stride) + SECOND[0] + column * SECOND[2]), tl.full((4, 64), 2, tl.int16))


def places(offset, row_step, column_step, stride):
    return (START + offset + np.arange(4)[:, None] * (row_step or stride) + np.arange(64) * column_step).ravel()


def has_barrier(first, second, stride=160):
    x, want = dev(np.zeros(2 * START, np.int16)), np.zeros(2 * START, np.int16)
    compiled = launch(two_stores, (1,), x, stride, first, second)
    want[places(*first, stride)] = 1
    want[places(*second, stride)] = 2
    np.testing.assert_array_equal(host(x), want)
    return bool(ops(compiled, "barrier"))


@pytest.mark.parametrize(
    ("first", "second", "meets"),
    [
        ((0, 128, 1), (64, 128, 1), False),
        ((0, 128, 1), (63, 128, 1), True),
        ((0, 128, 1), (65, 128, 1), True),
        ((0, 64, 1), (256, 64, 1), False),
        ((0, 64, 1), (-255, 64, 1), True),
        ((0, 128, 1), (127, 128, -1), False),
        ((0, 128, 1), (126, 128, -1), True),
        ((0, None, 2), (1, None, 2), False),
        ((0, None, 1), (64, None, 1), True),
    ],
)
def test_halves_rows_and_interleaved_elements(first, second, meets):
    assert has_barrier(first, second) == meets


def test_an_odd_stride_mixes_even_and_odd_elements():
    assert has_barrier((0, None, 2), (1, None, 2), stride=127)


def test_accesses_that_meet_always_get_a_barrier():
    rng, dropped = np.random.default_rng(0), 0
    for _ in range(40):
        steps = int(rng.choice([128, 256, -256, 192])), int(rng.choice([1, -1, 2]))
        first, second = (0, *steps), (int(rng.choice([1, 32, 63, 64, -64, 65, 128, 384, 1024])), *steps)
        if not has_barrier(first, second):
            dropped += 1
            assert not set(places(*first, 0)) & set(places(*second, 0))
    assert dropped >= 5


def shifted(x, step, STEP: tl.constexpr):
    for start in tl.range(0, 1024, STEP or step, num_stages=1):
        at = x + start + tl.arange(0, 128)
        tl.store(at + 128, tl.load(at) + 1)


@pytest.mark.parametrize(("step", "constant"), [(128, True), (64, True), (128, False)])
def test_a_later_trip_may_read_what_this_one_wrote(step, constant):
    x, want = dev(np.zeros(1280, np.int32)), np.zeros(1280, np.int32)
    compiled = launch(shifted, (1,), x, step, step if constant else None)
    for start in range(0, 1024, step):
        want[start + 128 : start + 256] = want[start : start + 128] + 1
    np.testing.assert_array_equal(host(x), want)
    assert (step, constant) == (128, True) or ops(compiled, "barrier")
