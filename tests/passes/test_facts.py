"""Every rule of the index facts holds for all values of 8-bit operands, negative and wrapping ones included."""

import itertools
import re

import numpy as np
import pytest
from ir_text import BINARY, ORDERS, PREDICATES, kernel, signed

from tilepy import _core

SIZE = 8
EVERY = np.arange(256, dtype=np.int32)[:, None]

# A tile is `(parameter op constant) * factor + start + position * step`; None keeps the parameter as it is.
SHAPES = [
    (None, 1, 0, 1),
    (None, 8, 0, 1),
    (None, 4, 2, -1),
    (None, 16, 5, 2),
    (None, 2, 0, 32),
    (("and", 7), 8, 0, 1),
    (("and", 15), 1, 0, 3),
    (("and", 3), 16, -64, 1),
    (("ashr", 5), 8, 0, 1),
    (("and", 0), 1, 0, 1),
    (None, 1, 0, 0),
    (None, 4, 0, 0),
    (("and", 3), 1, 1, 0),
    (("and", 7), 8, 8, 0),
    *((("and", 0), 1, constant, 0) for constant in (-128, -8, -1, 2, 3, 7, 8)),
]


class Tiles:
    """Writes IR, and keeps for each value the distinct tiles that it can be, as unsigned numbers."""

    def __init__(self):
        self.lines, self.checks = [], []

    def add(self, kind, text):
        self.lines.append(f"%v{len(self.lines)}: {kind} = {text}")
        return f"%v{len(self.lines) - 1}"

    def tile(self, text, scalar="i8"):
        return self.add(f"{scalar}[{SIZE}]", text)

    def constant(self, number):
        return self.tile(f"splat {self.add('i8', f'const {number}')}")

    def operand(self, parameter, narrowing, factor, start, step):
        name, values = self.tile(f"splat {parameter}"), EVERY
        if narrowing:
            code, by = narrowing
            name, values = self.tile(f"{code} {name}, {self.constant(by)}"), apply(code, values, by)
        positions = self.tile(f"mul {self.tile('trunc ' + self.tile('range', 'i32'))}, {self.constant(step)}")
        name = self.tile(f"add {self.tile(f'mul {name}, {self.constant(factor)}')}, {self.constant(start)}")
        values = values * factor + start + np.arange(SIZE, dtype=np.int32) * step & 255
        return self.tile(f"add {name}, {positions}"), np.unique(values, axis=0)

    def expect(self, name, values, bits=8):
        self.lines.append(f'print {name} "x"')
        self.checks.append((values, bits))

    def check(self):
        found = facts_of("\n".join(self.lines), "%x: i8, %y: i8")
        assert len(found) == len(self.checks)
        for number, (fact, (values, bits)) in enumerate(zip(found, self.checks)):
            assert holds(fact, values() if callable(values) else values, bits), (number, fact)
        return found


def facts_of(body, parameters):
    return re.findall(r'"(range .*?)"', _core.opt(kernel(body, parameters), ["show_facts"]))


def holds(fact, tiles, bits):
    """Each row of `tiles` is one value that the tile may have."""
    _, least, most, _, rest, _, rest_bits, _, *steps = fact.split()
    numbers = tiles if bits == 1 else signed(tiles, bits)
    if not tiles.size:
        return True
    index, known, right = np.arange(tiles.shape[1]), 0, int(least) <= numbers.min() and numbers.max() <= int(most)
    for bit, step in enumerate(steps):
        if step != "?":
            known |= 1 << bit
            lower = index[index >> bit & 1 == 0]
            right &= not ((tiles[:, lower | 1 << bit] - tiles[:, lower] - int(step)) & (1 << bits) - 1).any()
    return right and not ((numbers[:, index & known == 0] - int(rest)) & (1 << int(rest_bits)) - 1).any()


def apply(code, x, y):
    if code in PREDICATES:
        return ORDERS[code[-2:]](*((x, y) if code[0] == "u" else (signed(x, 8), signed(y, 8)))).astype(np.int32)
    if code in ("shl", "lshr", "ashr"):
        y = np.minimum(y, 8)
    return BINARY[code](x, y, signed(x, 8), signed(y, 8)) & 255


def all_pairs(code, x, y):
    y = y[y.all(1)] if code[1:] in ("div", "rem") else y
    return apply(code, x[:, None], y[None]).reshape(-1, SIZE)


@pytest.mark.parametrize("code", [*BINARY, *PREDICATES])
def test_rules_of_two_operands(code):
    t = Tiles()
    left, right = ([t.operand(parameter, *shape) for shape in SHAPES] for parameter in ("%x", "%y"))
    for (x, xs), (y, ys) in itertools.product(left, right):
        name = t.tile(f"cmp {x}, {y} predicate={code}", "i1") if code in PREDICATES else t.tile(f"{code} {x}, {y}")
        t.expect(name, lambda xs=xs, ys=ys: all_pairs(code, xs, ys), 1 if code in PREDICATES else 8)
    assert sum("?" not in fact for fact in t.check()) > len(SHAPES) ** 2 // 4


def test_rules_of_one_operand_and_views():
    t = Tiles()
    for shape in SHAPES:
        x, xs = t.operand("%x", *shape)
        t.expect(x, xs)
        t.expect(t.tile(f"abs {x}"), abs(signed(xs, 8)) & 255)
        t.expect(t.tile(f"zext {x}", "i16"), xs, 16)
        wide = t.tile(f"sext {x}", "i16")
        t.expect(wide, signed(xs, 8) & 0xFFFF, 16)
        t.expect(t.tile(f"trunc {t.tile(f'mul {wide}, {wide}', 'i16')}"), xs * xs & 255)
        t.expect(t.tile(f"trunc {x}", "i1"), xs & 1, 1)
        grid = t.add("i8[4,2]", f"reshape {x}")
        t.expect(t.add("i8[2,4]", f"trans {grid} order=0x01"), xs.reshape(-1, 4, 2).swapaxes(1, 2).reshape(-1, SIZE))
        t.expect(t.add("i8[8,2]", f"broadcast {t.add('i8[8,1]', f'reshape {x}')}"), xs.repeat(2, 1))
        joined = t.add("i8[8,2]", f"join {x}, {t.tile(f'add {x}, {t.constant(3)}')}")
        t.expect(joined, np.stack([xs, xs + 3 & 255], 2).reshape(-1, 2 * SIZE))
        t.lines.append(f"{grid}a: i8[4], {grid}b: i8[4] = split {grid}")
        t.expect(f"{grid}a", xs[:, 0::2])
        t.expect(f"{grid}b", xs[:, 1::2])
    t.check()


@pytest.mark.parametrize("seed", range(2))
def test_chains_of_rules(seed):
    """Facts that no shape above has, as rules leave them. Both operands come from one parameter here."""
    random, t = np.random.default_rng(seed), Tiles()
    known = [(t.tile("splat %x"), EVERY.repeat(SIZE, 1))]
    known.append((t.tile(f"trunc {t.tile('range', 'i32')}"), np.tile(np.arange(SIZE, dtype=np.int32), (256, 1))))
    known += [(t.constant(n), np.full((256, SIZE), n & 255, np.int32)) for n in (1, 2, 3, 4, 6, 8, 16, 31, -1, -4, -16)]
    first = list(known)
    for step in range(2000):
        known = known if step % 12 else first[:2]
        (x, xs), (z, zs) = (known[-1 - min(i, len(known) - 1)] for i in random.geometric(0.5, 2) - 1)
        y, ys = first[random.integers(len(first))] if random.random() < 0.7 else (z, zs)
        code = random.choice([*BINARY, "add", "add", "mul", "select"])
        if code == "select":
            predicate = random.choice(PREDICATES)
            condition = t.tile(f"cmp {x}, {y} predicate={predicate}", "i1")
            made = t.tile(f"select {condition}, {z}, {x}"), np.where(apply(predicate, xs, ys), zs, xs)
        elif code[1:] in ("div", "rem") and not ys.all():
            continue
        else:
            made = t.tile(f"{code} {x}, {y}"), apply(code, xs, ys)
        t.expect(*made)
        known = [*known, made]
    t.check()


@pytest.mark.parametrize("step", [1, 4, 24, -1, -8, 127])
def test_loops(step):
    t = Tiles()
    start = t.add("i8", f"mul {t.add('i8', 'ashr %x, ' + t.add('i8', 'const 2'))}, {t.add('i8', 'const 4')}")
    stop = t.add("i8", f"ashr %y, {t.add('i8', 'const 1')}")
    first, gain = t.tile(f"trunc {t.tile('range', 'i32')}"), t.constant(16)
    t.lines.append(
        f"%last: i8[8] = for {start}, {stop}, {t.add('i8', f'const {step}')}, {first} (%i: i8, %c: i8[8]) {{"
    )
    runs = [range(a, b, step) for a in range(-128, 128, 4) for b in range(-64, 64)]
    t.expect("%i", np.array(sorted(set().union(*runs)))[:, None] & 255)
    carried = np.arange(max(map(len, runs)) + 1)[:, None] * 16 + np.arange(SIZE) & 255
    t.expect("%c", carried[:-1])
    t.lines.append(f"next {t.tile(f'add %c, {gain}')} }}")
    t.expect("%last", carried)
    assert t.check()[1].endswith("rest 0 bits 4 steps 1 2 4")


def test_what_coalescing_relies_on_is_proved():
    body = """%id: i32 = program_id; %size: i32 = const 8; %first: i32 = mul %id, %size; %firsts: i32[8] = splat %first
        %range: i32[8] = range; %index: i32[8] = add %firsts, %range; %ns: i32[8] = splat %n
        %live: i1[8] = cmp %index, %ns predicate=lt; print %live "x"
        %ps: ptr[8] = splat %p; %at: ptr[8] = addptr %ps, %index scale=2; print %at "x"
        %odd: i32[8] = splat %id; %anywhere: i32[8] = add %odd, %range
        %there: ptr[8] = addptr %ps, %anywhere scale=2; print %there "x"
        %rest: i32[8] = srem %index, %ns; print %rest "x"
    """
    live, at, there, rest = facts_of(body, "%p: ptr multiple_of=16, %n: i32 multiple_of=4")
    assert live.endswith("steps 0 0 ?") and at.endswith("rest 0 bits 4 steps 2 4 8")
    assert there.endswith("steps ? ? ?")  # the index may wrap
    assert rest.endswith("steps ? ? ?")  # and may then be negative


def test_an_assumption_holds_only_where_it_is_reached():
    promise = "%zero: i32 = const 0; %holds: i1 = cmp %x, %zero predicate=gt; assume %holds"
    show, parameters = 'print %x "x"', "%x: i32, %c: i1"
    assert facts_of(f"{promise}; {show}", parameters)[0].startswith("range 1 ")
    for body in (f"if %c {{ {promise}; exit }} else {{ exit }}", f"if %c {{ exit ^top }} else {{ exit }}; {promise}"):
        assert facts_of(f"{show}; {body}", parameters)[0].startswith("range -2147483648 ")
