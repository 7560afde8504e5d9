"""Folding keeps every value, and finds the forms that later passes rely on."""

import itertools
import random

import numpy as np
import pytest
from ir_text import BINARY, PREDICATES, Interpreter, optimized

EDGES = (0, 1, -1, 2, 4, 3, 7, 127, -128, 64)
SHIFTS, DIVISIONS = ("shl", "lshr", "ashr"), ("sdiv", "udiv", "srem", "urem")


class RandomArithmetic:
    """Leans on recent values and on constants, as the rules do. Nothing divides by zero or shifts too far."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.known = {"i8": ["%x", "%y"], "i1": [], "i16": []}
        self.add("i1", "cmp %x, %y predicate=lt")
        self.add("i16", "sext %x")

    def add(self, kind, text, keep=True):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name}: {kind} = {text}")
        self.known[kind] += [name] * keep
        return name

    def constant(self, kind, choices=EDGES):
        number = self.random.choice(choices)
        return self.add(kind, f"const {number & 1 if kind == 'i1' else number}", keep=False)

    def operand(self, kind):
        known = self.known[kind]
        return self.constant(kind) if self.random.random() < 0.3 else self.random.choice(known[-3:] + known[:1])

    def grow(self, codes):
        kind, code = self.random.choice(["i8", "i8", "i8", "i16", "i1"]), self.random.choice(codes)
        x, y = self.operand(kind), self.operand(kind)
        if code == "cast":
            to = self.random.choice([other for other in self.known if other != kind])
            return self.add(
                to, f"{'trunc' if int(to[1:]) < int(kind[1:]) else self.random.choice(['sext', 'zext'])} {x}"
            )
        if code == "cmp":
            return self.add("i1", f"cmp {x}, {y} predicate={self.random.choice(PREDICATES)}")
        if code == "select":
            return self.add(kind, f"select {self.operand('i1')}, {x}, {y}")
        if code in SHIFTS:
            y = self.constant(kind, (0,) if kind == "i1" else (0, 1, 3, 7))
        if code in DIVISIONS:
            y = self.constant(kind, (1,) if kind == "i1" else EDGES[1:])
        return self.add(kind, f"abs {x}" if code == "abs" else f"{code} {x}, {y}")

    def body(self):
        codes = self.random.sample([*BINARY, "abs", *["cast", "cmp", "select"] * 3], 5)
        for _ in range(40):
            self.grow(codes)
        stores = []
        for kind, names in self.known.items():
            for name in names[:]:
                stores.append(f"store %p, %true, {self.add('i8', f'zext {name}', False) if kind == 'i1' else name}")
        return ";".join(["%true: i1 = const 1", *self.lines, *stores])


def test_integer_rules_hold_for_all_pairs_of_bytes():
    arguments = [0, np.arange(256)[:, None], np.arange(256)[None, :]]
    for seed in range(120):
        body = RandomArithmetic(seed).body()
        before, after = (optimized(body, passes, "%p: ptr, %x: i8, %y: i8") for passes in ("", "simplify cse simplify"))
        pairs = zip(Interpreter(before, arguments).stores, Interpreter(after, arguments).stores, strict=True)
        assert all(np.all(wanted == got) for (_, wanted), (_, got) in pairs), seed


def stored(body):
    """The op that makes %r, after folding; or the parameter's position."""
    top = optimized(f"{body}; %true: i1 = const 1; store %p, %true, %r", "simplify cse dce")
    name = top.all("store")[-1].operands[2]
    return list(top.arguments).index(name) if name in top.arguments else top.maker(name)


@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_float_constants_round_as_the_type_does(kind):
    dtype = np.dtype(f"float{kind[1:]}")
    info, bits = np.finfo(dtype), f"uint{kind[1:]}"
    numbers = np.array(
        [0.0, -0.0, 1, -3, 0.1, 1 + info.eps, info.max, info.tiny, info.smallest_subnormal, np.inf], dtype
    )
    functions = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}
    lines = ["%true: i1 = const 1", *(f"%k{i}: {kind} = const {hex(n)}" for i, n in enumerate(numbers.view(bits)))]
    wanted = []
    for code, i, j in itertools.product(functions, range(len(numbers)), range(len(numbers))):
        with np.errstate(all="ignore"):
            result = functions[code](numbers[i], numbers[j])
        if not np.isnan(result):
            lines.append(f"%r{len(wanted)}: {kind} = {code} %k{i}, %k{j}; store %p, %true, %r{len(wanted)}")
            wanted.append(int(result.view(bits)))
    top = optimized(";".join(lines), "simplify")
    constants = {name: op.attributes["bits"] for op in top.all("const") for name in op.results}
    assert [constants[store.operands[2]] for store in top.all("store")] == wanted


@pytest.mark.parametrize(
    "text, bits, becomes",
    [
        ("fadd %f, %k", 0x00000000, "fadd"),  # -0.0 + 0.0 is 0.0
        ("fadd %f, %k", 0x80000000, None),
        ("fsub %f, %k", 0x00000000, None),
        ("fmul %f, %k", 0x00000000, "fmul"),
        ("fmul %k, %f", 0x3F800000, None),
        ("fsub %f, %f", 0, "fsub"),
        ("fdiv %f, %k", 0x40800000, "fmul"),
        ("fdiv %f, %k", 0x40400000, "fdiv"),
        ("fdiv %f, %k", 0x00000001, "fdiv"),  # its inverse overflows
    ],
)
def test_only_exact_float_rules(text, bits, becomes):
    result = stored(f"%k: f32 = const {hex(bits)}; %r: f32 = {text}")
    assert result.code == becomes if becomes else result == 5


def test_a_narrowed_float_stays_narrowed():
    assert stored("%h: f16 = fcast %f; %r: f32 = fcast %h").code == "fcast"
    assert stored("%d: f64 = fcast %f; %r: f32 = fcast %d") == 5


def test_offsets_that_may_wrap_are_not_joined():
    top = optimized(
        "%a: ptr = addptr %p, %x scale=4; %b: ptr = addptr %a, %y scale=4; store %b, %c, %x;"
        "%k: i32 = const 2147483647; %d: ptr = addptr %q, %k scale=4; %e: ptr = addptr %d, %k scale=4;"
        " store %e, %c, %x",
        "simplify dce",
    )
    assert len(top.all("addptr")) == 3 and not top.all("add")
    assert top.one("const").attributes["bits"] == 2**32 - 2


def test_arithmetic_happens_before_stretching():
    top = optimized(
        "%r: i32[8] = range; %column: i32[8,1] = reshape %r; %wide: i32[8,4] = broadcast %column;"
        "%xs: i32[8,4] = splat %x; %ys: i32[8,4] = splat %y; %product: i32[8,4] = mul %xs, %ys;"
        '%sum: i32[8,4] = add %wide, %product; %t: i32[4,8] = trans %sum order=0x01; print %t ""',
        "simplify dce",
    )
    assert list(top.one("mul").results.values()) == ["i32"]
    assert list(top.one("add").results.values()) == ["i32[8,1]"]
    assert not top.all("trans")


@pytest.mark.parametrize("start, limit, folds", [(0, 8, True), (0, 7, False), (8, 8, True), (2**31 - 4, 0, False)])
def test_masks_that_constants_decide(start, limit, folds):
    body = f"""%r: i32[8] = range; %s: i32 = const {start}; %ss: i32[8] = splat %s; %at: i32[8] = add %r, %ss
        %n: i32 = const {limit}; %ns: i32[8] = splat %n; %m: i1[8] = cmp %at, %ns predicate=lt; print %m "" """
    assert (not optimized(body, "simplify dce").all("cmp")) == folds
