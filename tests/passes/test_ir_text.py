"""The IR's text reads back as it was written, and text that breaks a rule is refused with its line."""

import os
import random
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from ir_text import kernel

import tilepy
from fuzz.families import generate
from fuzz.tiles import DTYPES
from tilepy import _core


def stages_of(seed):
    case = generate(seed)
    values = case.scalars | {name: np.zeros(16, DTYPES[dtype]) for name, (dtype, _) in case.buffers.items()}
    values |= {name: values[whole] for name, (whole, _) in case.views.items()}
    function = tilepy.from_source(case.source(), "kernel", {"jit": tilepy.jit})
    with mock.patch.dict(os.environ, TILEPY_SIMULATE=case.target):  # which spares ptxas
        compiled = function.warmup(*[values[name] for name in case.parameters()], grid=(2,))
    return compiled.asm["ttir"], compiled.asm["ttgir"]


@pytest.fixture(scope="module")
def texts():
    return [text for seed in range(8) for text in stages_of(seed)]


def test_every_stage_reads_back(texts):
    for text in texts:
        body, again = (each[each.index('kernel "') :] for each in (text, _core.opt(text, [])))
        assert again == body


def test_strings_and_positions_read_back():
    text = 'source 0 "a \\22b\\22.py" "f"\n' + kernel('print %x "\\c3\\a9 \\0a\\5c %d" @0:3:4:9 @0:7:0:2')
    printed = _core.opt(text, [], locations=True)
    assert '"\\c3\\a9 \\0a\\5c %d" @0:3:4:9 @0:7:0:2' in printed and '"a \\22b\\22.py"' in printed
    assert _core.opt(printed, [], locations=True) == printed


def test_damaged_text_is_read_or_refused(texts):
    chooser, refused = random.Random(0), 0
    for _ in range(600):
        words = re.findall(r"\w+|\W", chooser.choice(texts))
        at = chooser.randrange(len(words))
        words[at : at + chooser.choice([0, 1, 1, 1, 9])] = chooser.choice([[], [chooser.choice(words)], ["4294967296"]])
        try:
            printed = _core.opt("".join(words), [])
        except tilepy.CompilationError as error:
            refused += 1
            assert re.search(r"line \d+: ", str(error))
        else:
            assert _core.opt(printed, []) == printed
    assert 200 < refused < 600


@pytest.mark.parametrize(
    "body, complaint",
    [
        ("%a: i32 = add %x, %nowhere", "%nowhere is not defined"),
        ("%x: i32 = const 1", "%x is defined twice"),
        ("%a: i32 = frobnicate %x", "'frobnicate' is not an op"),
        ("%a: i32 = add %x, %y colour=1", "add has no attribute 'colour'"),
        ("%a: i32 = add %x", "wrong number of operands"),
        ("%a: i32 = add %x, %f", "the operands must have one type"),
        ("%a: f32 = add %f, %f", "takes integers"),
        ("%a: i8 = const 200", "the bits must fit the type"),
        ("%a: i64 = trunc %x", "narrows an integer"),
        ("%a: i1 = cmp %x, %y predicate=12", "an attribute is out of range"),
        ("if %x { exit } else { exit }", "the condition must be a scalar i1"),
        ("if %c { %a: i32 = abs %x; exit } else { exit }; %b: i32 = abs %a", "must be defined earlier"),
        ("%a: i32 = block { exit }", "needs one operand for each result"),
        ("block { next }", "the target must be a loop"),
        ("block { barrier }", "a region must end in exit or next"),
        ("block ^over { exit }; block { exit ^over }", "the target must be an op around it"),
        (
            "%a: i32 = for %x, %y, %x, %f (%i: i32, %s: i32) { next %s }",
            "an initial value must have its argument's type",
        ),
        ("%t: i32[8] = range; %a: i32[2,8] = reshape %t", "must keep a tile's size"),
        ("%t: i32[8] = range; %a: i32[16] = broadcast %t", "stretches only axes of size 1"),
        ("%t: i32[4,4] = splat %x; %a: i32[4,4] = trans %t order=0x11", "the order must be a permutation"),
        ("%t: f32[16,32] = splat %f; %a: f32[16,32] = dot %t, %t, %t", "M x K, K x N and M x N"),
        ("%t: i32[8] = range; %a: i32 = reduce %t axis=1 (%l: i32, %r: i32) { exit %l }", "no such axis"),
        ("%t: i32[8] = range; %a: i32 = reduce %t (%l: i32, %r: i32) { exit ^top }", "must not leave the region"),
        ("store %p, %c, %c", "memory holds no i1"),
        ("%t: i32[8]<3: 0 0> = range", "select different index bits"),
        ("%t: i32[8]<4: 0 1> = range", "a layout must cover its tile's index bits"),
        ("block {" * 600, "regions nest more than"),
    ],
    ids=lambda text: text[:40],
)
def test_refusals(body, complaint):
    with pytest.raises(tilepy.CompilationError, match=rf"line \d+: .*{re.escape(complaint)}"):
        _core.opt(kernel(body), [])


LAYOUT, OTHER = "<7: 0 1 2 3 4 5 6>", "<7: 1 0 2 3 4 5 6>"


@pytest.mark.parametrize(
    "body, complaint",
    [
        (f"%a: i32[128]{OTHER} = abs %t", "the operands must be in the result's layout"),
        (f"%a: i32[2,64]{OTHER} = reshape %t", "in the image of the result's layout"),
        (f"%a: i32[128]{OTHER} = block {{ exit %t }}", "in the layout of the target's result"),
        (f"store %ps, %cs, %t {OTHER}", "the operands must be in the op's layout"),
        (f"%a: i32[128] = load %ps, %cs, %t {LAYOUT}", "a result needs a layout"),
    ],
)
def test_refusals_of_layouts(body, complaint):
    tiles = "%ps: ptr[128] = splat %p; %cs: i1[128] = splat %c; %r: i32[128] = range;"
    text = kernel(f"{tiles} %t: i32[128]{LAYOUT} = load %ps, %cs, %r {LAYOUT}; {body}")
    with pytest.raises(tilepy.CompilationError, match=complaint):
        _core.opt(text.replace('"k"', '"k" stage=laid_out'), [])


def test_the_example_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "ir.md").read_text()
    nested = _core.opt(re.search(r"```text\n(kernel.*?)```", manual, re.DOTALL)[1], ["exits", "simplify", "dce"])
    assert "select" in nested and "^" not in nested
