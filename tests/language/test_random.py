"""Philox, against its published answers and a plain Python version."""

import numpy as np
import pytest
from tiles import check


def philox(counter, key, rounds=10):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(rounds):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def test_known_answers():
    """Random123's vectors for a zero counter and key."""
    narrow = np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    wide = np.uint64([0x16554D9ECA36314C, 0xDB20FE9D672D0FDC, 0xD7E772CEE186176B, 0x7E68B68AEC7BA23B])
    expected = {"tl.stack(tl.philox(0, a, a, a, a))": narrow, "tl.stack(tl.philox(0, b, b, b, b))": wide}
    check(expected | {"tl.stack(tl.randint4x(0, 0))": narrow}, a=np.int32(0), b=np.int64(0))


@pytest.mark.parametrize(
    ("seed", "offsets"),
    [
        (np.int32(42), np.arange(-8, 24, dtype=np.int32)),
        (np.int32(-3), np.arange(8) * 2**31),
        (2**40 + 1, np.arange(8)),
    ],
)
def test_streams(seed, offsets):
    key = divmod(int(seed) % 2**64, 2**32)[::-1]
    counters = [(*divmod(int(at) % 2 ** (8 * offsets.itemsize), 2**32)[::-1], 0, 0) for at in offsets]
    words = np.uint32([philox(counter, key) for counter in counters]).T
    signed = words.view(np.int32)
    uniform = np.float32(np.where(signed < 0, ~signed, signed)) * np.float32(4.6566127342e-10)
    exact = {
        "tl.stack(tl.randint4x(seed, at))": words,
        "tl.randint(seed, at, n_rounds=7)": np.uint32([philox(counter, key, 7)[0] for counter in counters]),
        "tl.rand(seed, at)": uniform[0],
        "tl.stack(tl.rand4x(seed, at))": uniform,
    }
    check(exact, seed=seed, at=offsets)
    radius, angle = np.sqrt(-2 * np.log(np.maximum(uniform[::2], 1e-7))), np.float32(2 * np.pi) * uniform[1::2]
    normal = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(4, -1)
    check({"tl.randn(seed, at)": normal[0], "tl.stack(tl.randn4x(seed, at))": normal}, atol=3e-6, seed=seed, at=offsets)


def test_uniform_numbers_stay_below_one():
    expected = {f"tl.uint_to_uniform_float({name}) < 1": [True] * 3 for name in "ab"}
    check(expected, a=np.uint32([2**31 - 1, 2**31, 0]), b=np.uint64([2**63 - 1, 2**63, 0]))
