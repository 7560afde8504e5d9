"""Products with few rows or columns reach the tensor cores."""

import ml_dtypes
import numpy as np
import pytest
from products import launch, on_gpus, remarked, run_attend, run_matmul, small

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


@pytest.mark.parametrize(("rows", "columns"), [(1, 128), (3, 32), (8, 64), (64, 1), (128, 3), (32, 4)])
def test_in_a_loop(rows, columns):
    compiled = run_matmul(2 * rows - 1, columns + 1, 208, (rows, columns, 64))
    assert not remarked(compiled, "multiply-add")


@pytest.mark.parametrize("queries", [1, 4, 8])
def test_few_queries(queries):
    assert not remarked(run_attend(128, d=64, tile=(queries, 32)), "multiply-add")


def batched(a, b, c, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(a + tl.arange(0, 2 * M * 32)).reshape(2, M, 32)
    y = tl.load(b + tl.arange(0, 2 * 32 * N)).reshape(2, 32, N)
    at = c + tl.arange(0, 2 * M * N).reshape(2, M, N)
    tl.store(at, tl.dot(x, y, tl.load(at), out_dtype=c.dtype.element_ty))


@pytest.mark.parametrize(("rows", "columns"), [(2, 32), (32, 2)])
@pytest.mark.parametrize(
    ("operand", "result"), [(np.int8, np.int32), (np.float16, np.float16), (ml_dtypes.float8_e4m3fn, np.float32)]
)
def test_batches_and_accumulators_of_each_type(rows, columns, operand, result):
    a, b, before = small(2, rows, 32), small(2, 32, columns), small(2, rows, columns)
    c = dev(before.astype(result))
    compiled = launch(batched, (1,), dev(a.astype(operand)), dev(b.astype(operand)), c, rows, columns)
    np.testing.assert_array_equal(host(c), a @ b + before)
    assert remarked(compiled, "repeated to fill the tensor cores")
