"""Sums release nothing where nobody can acquire it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, on_gpus
from remarks import NVIDIA, said

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


def add_up(sums, other, SIZE: tl.constexpr, BESIDE: tl.constexpr, SEM: tl.constexpr, SCOPE: tl.constexpr):
    if BESIDE == "store":
        tl.store(other + tl.program_id(0), 1)
    tl.atomic_add(sums + tl.arange(0, SIZE), 2, sem=SEM, scope=SCOPE)
    if BESIDE == "ticket":
        tl.store(other + 1 + tl.atomic_add(other, 1), 1)
    if BESIDE == "flag":
        tl.atomic_add(other + tl.arange(0, 2), 1)


@pytest.mark.parametrize(
    ("dtype", "size", "beside", "sem", "scope", "relaxed"),
    [
        (np.float32, 512, "store", None, None, True),
        (np.float32, 1, "store", None, None, True),
        (np.int32, 512, "", None, None, True),
        (np.int32, 1, "", None, None, False),
        (np.int32, 512, "store", None, None, False),
        (np.int32, 512, "flag", None, None, False),
        (np.float32, 512, "ticket", None, None, False),
        (np.float32, 512, "store", "release", None, False),
        (np.float32, 512, "store", None, "sys", False),
    ],
)
def test_only_what_may_signal_keeps_its_fence(dtype, size, beside, sem, scope, relaxed):
    sums = dev(np.zeros(size, dtype))
    compiled = launch(add_up, (3,), sums, dev(np.zeros(4, np.int32)), size, beside, sem, scope)
    assert_array_equal(host(sums), 6)
    assert said(compiled, "no fence") == relaxed
    assert not NVIDIA or any(word in compiled.asm["ptx"] for word in ("acq_rel", ".release")) != relaxed
