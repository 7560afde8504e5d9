"""Random nests of branches, loops and early exits store the same values, in the same order, after any passes."""

import dataclasses
import random

from ir_text import Interpreter, kernel, optimized

from tilepy import _core

PARAMETERS = "%p: ptr, %q: ptr, %x: i32, %y: i32"
PASSES = ("exits", "simplify", "cse", "dce", "combine", "induction", "unroll", "licm")
PIPELINE = "exits simplify cse dce combine induction unroll simplify licm cse dce"


@dataclasses.dataclass
class Target:
    label: str
    count: int  # of the values that it takes
    ways: tuple  # the terminators that may name it
    carried: tuple = ()


class RandomControl:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), ["%true: i1 = const 1"]
        self.known, self.targets, self.names = ["%x", "%y"], [Target("top", 0, ("exit",))], 0

    def name(self):
        self.names += 1
        return f"%v{self.names}"

    def add(self, kind, text):
        self.lines.append(f"{(name := self.name())}: {kind} = {text}")
        return name

    def constant(self, *choices):
        return self.add("i32", f"const {self.random.choice(choices)}")

    def value(self):
        return (
            self.random.choice(self.known[-6:] + self.known) if self.random.random() < 0.85 else self.constant(0, 1, 3)
        )

    def small(self):
        return self.add("i32", f"srem {self.value()}, {self.constant(3, 5)}")

    def condition(self):
        if self.random.random() < 0.15:
            return self.add("i1", f"const {self.random.randint(0, 1)}")
        return self.add(
            "i1", f"cmp {self.small()}, {self.constant(0, 1, 2)} predicate={self.random.choice(['lt', 'ne'])}"
        )

    def access(self):
        offset = self.small() if self.random.random() < 0.5 else self.constant(0, 1)
        place = self.add("ptr", f"addptr {self.random.choice(['%p', '%q'])}, {offset} scale=4")
        return f"{place}, {self.condition() if self.random.random() < 0.3 else '%true'}, {self.value()}"

    def leave(self, target, way):
        sent = [self.value() for _ in range(target.count)]
        for at, carried in enumerate(target.carried):
            if self.random.random() < 0.4:
                sent[at] = self.add("i32", f"{self.random.choice(['add', 'sub'])} {carried}, %y")
        self.lines.append(f"{way} ^{target.label} {', '.join(sent)}")

    def region(self, target, way, arguments=()):
        outer = len(self.known)
        self.known += arguments
        self.targets.append(target)
        self.statements(self.random.randint(0, 4))
        if self.random.random() < 0.3:
            target = self.random.choice(self.targets + self.targets[-3:])
            way = self.random.choice(target.ways)
        self.leave(target, way)
        self.targets.pop()
        del self.known[outer:]

    def structure(self, code):
        results, label = [self.name() for _ in range(self.random.randint(0, 2))], self.name()[1:]
        head = f"{', '.join(f'{name}: i32' for name in results)}{' =' * bool(results)} {code} ^{label}"
        target = Target(label, len(results), ("exit", "next", "next") if code == "for" else ("exit",))
        if code == "for":
            arguments = [self.name() for _ in range(1 + len(results))]
            target.carried = arguments[1:]
            bounds = [self.small() if self.random.random() < 0.6 else self.constant(0, 0, 1, 2, 5) for _ in range(2)]
            step = self.constant(1, 1, 1, 2, -1, -2) if self.random.random() < 0.8 else self.odd()
            operands = ", ".join([*bounds, step, *[self.value() for _ in results]])
            unroll = self.random.choice([0, 0, 2, 3])
            self.lines.append(f"{head} {operands} unroll={unroll} ({', '.join(f'{a}: i32' for a in arguments)}) {{")
            self.region(target, "next", arguments)
        else:
            self.lines.append(f"{head} {self.condition() if code == 'if' else ''} {{")
            self.region(target, "exit")
        if code == "if":
            self.lines.append("} else {")
            self.region(target, "exit")
        self.lines.append("}")
        self.known += results

    def odd(self):
        return self.add("i32", f"or {self.small()}, {self.constant(1)}")

    def statements(self, count):
        for _ in range(count):
            nests = ["if", "if", "if", "for", "for", "block"] * (len(self.targets) < 5 and len(self.lines) < 120)
            code = self.random.choice(["add", "add", "add", "sub", "mul", "load", "load", "store", "store", *nests])
            if code in nests:
                self.structure(code)
            elif code == "store":
                self.lines.append(f"store {self.access()}")
            else:
                operands = self.access() if code == "load" else f"{self.value()}, {self.value()}"
                self.known.append(self.add("i32", f"{code} {operands}"))

    def body(self):
        self.statements(8)
        return "\n".join(self.lines + [f"store %p, %true, {name}" for name in self.known[-4:]])


def behaviour(top):
    return [Interpreter(top, [0, 4096, x % 2**32, y % 2**32]).stores for x, y in ((0, 4), (4, -2), (-1, 1), (8, 3))]


def check(seed):
    writer = RandomControl(seed)
    body = writer.body()
    wanted = behaviour(optimized(body, "", PARAMETERS))
    for passes in (PIPELINE, " ".join(writer.random.choices(PASSES, k=4))):
        assert behaviour(optimized(body, passes, PARAMETERS)) == wanted, (seed, passes)


def test_passes_keep_the_stores():
    for seed in range(300):
        check(seed)


def test_the_text_reads_back():
    for seed in range(100):
        text = _core.opt(kernel(RandomControl(seed).body(), PARAMETERS), ["exits"])
        assert _core.opt(text, []) == text
