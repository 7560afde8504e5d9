"""A seeded slice of the fuzzer, the cases that once failed, and the fuzzer's own parts."""

import collections
import dataclasses
from pathlib import Path

import pytest

from support import TARGET

from .case import Case, read_cases
from .execute import Outcome, check
from .families import generate
from .shrink import shrink
from .worker import Worker

REGRESSIONS = read_cases(Path(__file__).with_name("regressions.txt").read_text())
SLICE = {"statements": 120, "matmul": 50, "boxes": 50, "attention": 25, "recurrence": 20, "rows": 25, "views": 40}
SLICE |= {"networks": 40, "passes": 80, "bands": 12}
# Remarks that some kernels of a family must get.
REMARKS = {"passes": ("starts early", "still in registers", "unrolled, so", "share out"), "bands": ("in bands",)}
# By default each case has a simulated GPU of its own choice.
FORCED = {"sm_90": None, "mock": "cuda"}.get(TARGET, TARGET)


def outcome_of(case):
    outcome = check(case)
    assert not outcome.failed, f"{outcome.detail}\n{case.dumps()}"
    return outcome


@pytest.mark.parametrize("family", SLICE)
def test_random_kernels(family):
    outcomes = [outcome_of(generate(seed, family, FORCED)) for seed in range(SLICE[family])]
    assert sum(outcome.kind == "passed" for outcome in outcomes) >= 0.9 * len(outcomes)
    if family == "matmul" and not FORCED:
        reached = collections.Counter(path for outcome in outcomes for path in outcome.paths)
        assert all(reached[path] >= 3 for path in ("mma.sync", "wgmma", "cp.async", "TMA load", "TMA store", "roles"))
    for words in () if FORCED else REMARKS.get(family, ()):
        assert any(words in remark for outcome in outcomes for remark in outcome.remarks), words


@pytest.mark.skipif(FORCED is not None, reason="the target is chosen")
@pytest.mark.parametrize("target", ["cpu", "gfx942", "gfx1100"])
def test_other_back_ends(target):
    assert sum(outcome_of(generate(seed, target=target)).kind == "passed" for seed in range(25)) >= 20


@pytest.mark.parametrize("number", range(len(REGRESSIONS)))
def test_regression(number):
    case = REGRESSIONS[number]
    assert outcome_of(dataclasses.replace(case, target=FORCED or case.target)).kind == "passed"


def plain_case(body):
    return Case(body, {"n": 3}, {"x0": ("int32", 0), "y1": ("int32", 0)}, [2], 4, 3, "", FORCED or "sm_90")


@pytest.mark.parametrize(
    "body, reason",
    [
        ("tl.store(y1, tl.program_id(0))", "programs race"),
        ("tl.store(y1 + tl.program_id(0), n // (n - 3))", "division overflows"),
        ("tl.store(y1 + tl.program_id(0), tl.load(x0 - 1))", "out of bounds"),
    ],
)
def test_a_kernel_without_one_right_answer_is_skipped(body, reason):
    assert check(plain_case(body)) == Outcome("skipped", reason)


def test_a_difference_is_noticed():
    """The reference has no `tl.constexpr`, so the two store different values."""
    body = "tl.store(y1 + tl.program_id(0), n + (1 if hasattr(tl, 'constexpr') else 0))"
    assert check(plain_case(body)).kind == "mismatch"


def test_shrinking_keeps_the_symptom():
    def pretend(case):
        return Outcome("mismatch" if "tl.dot(" in case.body else "passed")

    case = generate(0, "matmul")
    small, _ = shrink(case, pretend(case), pretend, seconds=30)
    assert "tl.dot(" in small.body and len(small.body) < len(case.body) / 3
    assert read_cases(small.dumps())[0].source() == small.source()


def test_a_worker_outlives_its_process():
    case = plain_case("tl.store(y1 + tl.program_id(0), n)")
    with Worker(timeout=60) as worker:
        assert worker.check(case).kind == "passed"
        worker.timeout = 0
        assert worker.check(generate(0, "attention", FORCED)).kind == "timeout"
        worker.timeout = 60
        assert worker.check(case).kind == "passed"
