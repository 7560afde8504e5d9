"""A slice of the fuzzer for each width of vector. `--target=cpu` runs more, and the whole language suite."""

import pytest
from on_cpu import LEVELS, native, width  # noqa: F401

from fuzz.execute import check
from fuzz.families import generate

SLICE = {"statements": 40, "matmul": 4, "boxes": 6, "attention": 2, "recurrence": 1, "rows": 4, "passes": 12}


@pytest.mark.parametrize("family", SLICE)
def test_random_kernels(family, width):  # noqa: F811
    first = 1000 * LEVELS.index(width)
    cases = [generate(seed, family, "cpu") for seed in range(first, first + SLICE[family])]
    outcomes = [check(case) for case in cases]
    assert not [f"{o.detail}\n{case.dumps()}" for case, o in zip(cases, outcomes, strict=True) if o.failed]
    assert any(outcome.kind == "passed" for outcome in outcomes)
