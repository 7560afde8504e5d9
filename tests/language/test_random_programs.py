"""Random nests of branches, loops, exits and calls give what Python gives. TILEPY_TEST_ROUNDS=n runs more."""

import itertools
import os
import random

import numpy as np
import pytest
from tiles import each_row

import tilepy
from support import dev, host

NAMES = ["a", "b", "c"]


class Writer:
    """Every value stays in 0..1023, where Python's arithmetic and int32's agree."""

    def __init__(self, seed):
        self.random, self.helpers, self.counters = random.Random(seed), [], itertools.count()

    def value(self, names, depth=2):
        pick, kind = self.random.choice, self.random.randrange(10)
        if depth == 0 or kind < 3:
            return pick([*names, str(self.random.randrange(5))])
        x, y = self.value(names, depth - 1), self.value(names, depth - 1)
        if kind == 3:
            return f"({x} if {self.test(names, depth - 1)} else {y})"
        if kind == 4 and self.helpers:
            return f"{pick(self.helpers)}({x}, {y}, {pick(names)})"
        return f"pair[{kind % 2}]" if kind < 6 else f"(({x} {pick('+-*^')} {y}) & 1023)"

    def test(self, names, depth=1):
        x, y = self.value(names, depth), self.value(names, 0)
        return self.random.choice([f"{x} < {y}", f"{x} & 1", f"{x} % 3 == 0", f"({x} > 2 and {y} != 1)", "True", "0"])

    def block(self, names, depth, in_loop):
        count = self.random.randint(1, 3)
        lines = [line for _ in range(count) for line in self.statement(names, depth, in_loop)]
        if self.random.random() < 0.3:
            lines.append(self.random.choice([f"return {self.value(names)}", *["break", "continue"] * (2 * in_loop)]))
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        pick, kind = self.random.choice, self.random.randrange(10 if depth else 3)
        if kind < 2:
            return [f"{pick([*NAMES, 'pair[0]', 'pair[1]'])} = {self.value(names)}"]
        if kind == 2:
            return [f"{', '.join(self.random.sample(NAMES, 2))} = {pick(names)}, {self.value(names)}"]
        if kind < 7:
            lines = [f"if {self.test(names)}:", *self.block(names, depth - 1, in_loop)]
            return lines + (["else:", *self.block(names, depth - 1, in_loop)] if kind < 5 else [])
        index, bound = f"i{next(self.counters)}", f"{self.value(names, 1)} & 3"
        heads = {
            7: [f"for {pick([index, 'a'])} in range({pick([bound, f'{bound}, 0, -1'])}):"],
            8: [f"for {index} in ({pick(names)}, 2):"],
            9: [
                f"{index} = 0",
                f"while {pick([f'{index} < {bound}', 'True'])}:",
                f"    {index} += 1",
                f"    if {index} > 3: break",
            ],
        }
        return heads[kind] + self.block(names + [index] * (index in heads[kind][0]), depth - 1, True)

    def function(self, name, depth):
        body = [line for _ in range(3) for line in self.statement(NAMES, depth, False)]
        self.helpers.append(name)
        body = ["pair = [a, 1]", *body, "return (a + 3 * b + 9 * c + pair[0] + 5 * pair[1]) & 1023"]
        return f"@jit\ndef {name}(a, b, c):\n" + "".join(f"    {line}\n" for line in body)


@pytest.mark.parametrize("seed", range(100 * int(os.environ.get("TILEPY_TEST_ROUNDS", 1))))
def test_like_python(seed):
    writer = Writer(seed)
    text = writer.function("helper", 1 + seed % 2) + writer.function("main", 3)
    exec(text, plain := {"jit": lambda function: function})
    rows = list(itertools.product([0, 3, 10], repeat=3))
    out = dev(np.zeros(len(rows), np.int32))
    each_row[(len(rows),)](tilepy.from_source(text, "main", {"jit": tilepy.jit}), dev(np.int32(rows)), out, num_warps=1)
    assert host(out).tolist() == [plain["main"](*row) for row in rows], text
