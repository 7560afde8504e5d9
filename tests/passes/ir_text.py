"""Runs passes on IR text, reads the result, and interprets the part of the IR that has scalar integers."""

import dataclasses
import re

import numpy as np

from tilepy import _core

PARAMETERS = "%p: ptr, %q: ptr, %x: i32, %y: i32, %c: i1, %f: f32"
LINE = re.compile(r"(?:(%.*?) = )?(\w+)(?: \^(\w+))?(.*?)(?: \((%.*)\))?( \{)?")


def kernel(body, parameters=PARAMETERS):
    """A semicolon ends a line too."""
    lines = body.replace(";", "\n").replace("{", "{\n").replace("}", "\n}")
    return f'kernel ^top "k" ({parameters}) {{\n{lines}\nexit\n}}\n'


def optimized(body, passes, parameters=PARAMETERS):
    return Op.parse(_core.opt(kernel(body, parameters), passes.split()))


@dataclasses.dataclass(eq=False)
class Op:
    code: str
    results: dict  # name: type
    operands: list
    attributes: dict
    arguments: dict  # of its region
    target: "Op | None" = None
    owner: "Op | None" = None
    regions: list = dataclasses.field(default_factory=list)

    @classmethod
    def parse(cls, text):
        def definitions(part):
            return dict(re.findall(r"(%\w+): (\w+(?:\[.*?\])?)", part or ""))

        owner, labels = None, {}
        for line in map(str.strip, text[text.index("kernel") :].splitlines()):
            if line == "} else {":
                owner.regions.append([])
            elif line == "}":
                owner = owner.owner or owner
            else:
                results, code, label, rest, arguments, opens = LINE.fullmatch(line).groups()
                attributes = {"bits": int(rest, 0)} if code == "const" else dict(re.findall(r"(\w+)=(\S+)", rest))
                op = cls(code, definitions(results), re.findall(r"%\w+", rest), attributes, definitions(arguments))
                op.owner, op.target = owner, labels.get(label, owner) if code in ("exit", "next") else None
                if owner:
                    owner.regions[-1].append(op)
                if opens:
                    op.regions, labels[label or op], owner = [[]], op, op
        return owner

    def all(self, code=None):
        inside = [each for region in self.regions for op in region for each in (op, *op.all())]
        return [op for op in inside if code in (None, op.code)]

    def one(self, code):
        (op,) = self.all(code)
        return op

    def maker(self, name):
        return next(op for op in self.all() if name in op.results)


def width(kind):
    return int(kind[1:])


def signed(x, bits):
    return (x ^ 1 << bits - 1) - (1 << bits - 1)


def quotient(x, y):
    return np.sign(x) * np.sign(y) * (abs(x) // np.maximum(abs(y), 1))


# Each takes its operands as unsigned numbers, then as signed ones.
BINARY = {
    "add": lambda x, y, sx, sy: x + y,
    "sub": lambda x, y, sx, sy: x - y,
    "mul": lambda x, y, sx, sy: sx * sy,
    "sdiv": lambda x, y, sx, sy: quotient(sx, sy),
    "udiv": lambda x, y, sx, sy: quotient(x, y),
    "srem": lambda x, y, sx, sy: sx - quotient(sx, sy) * sy,
    "urem": lambda x, y, sx, sy: x - quotient(x, y) * y,
    "and": lambda x, y, sx, sy: x & y,
    "or": lambda x, y, sx, sy: x | y,
    "xor": lambda x, y, sx, sy: x ^ y,
    "shl": lambda x, y, sx, sy: x << y,
    "lshr": lambda x, y, sx, sy: x >> y,
    "ashr": lambda x, y, sx, sy: sx >> y,
    "smin": lambda x, y, sx, sy: np.minimum(sx, sy),
    "smax": lambda x, y, sx, sy: np.maximum(sx, sy),
    "umin": lambda x, y, sx, sy: np.minimum(x, y),
    "umax": lambda x, y, sx, sy: np.maximum(x, y),
}
ORDERS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
ORDERS |= {"gt": np.greater, "ge": np.greater_equal}
PREDICATES = (*ORDERS, "ult", "ule", "ugt", "uge")


class Interpreter:
    """Values are unsigned numbers, or arrays of them where no control flow depends on them."""

    def __init__(self, top, arguments):
        self.values = dict(zip(top.arguments, arguments, strict=True))
        self.types = {name: kind for op in (top, *top.all()) for name, kind in (op.results | op.arguments).items()}
        self.memory, self.stores = {}, []
        self.run(top.regions[0])

    def signed(self, name):
        return signed(self.values[name], width(self.types[name]))

    def compute(self, op, x):
        match op.code:
            case "const":
                return op.attributes["bits"]
            case "addptr":
                return x[0] + self.signed(op.operands[1]) * int(op.attributes["scale"])
            case "load":
                return self.memory.get(x[0], x[0] % 7) if x[1] else x[2]
            case "select":
                return np.where(*x)[()]
            case "trunc" | "zext":
                return x[0]
            case "sext":
                return self.signed(op.operands[0])
            case "abs":
                return abs(self.signed(op.operands[0]))
            case "cmp":
                predicate = op.attributes["predicate"]
                return 1 * ORDERS[predicate[-2:]](*(x if predicate[0] == "u" else map(self.signed, op.operands)))
        return BINARY[op.code](*x, *map(self.signed, op.operands))

    def loop(self, op, x):
        indices = range(*map(self.signed, op.operands[:3])) if op.code == "for" else range(2**62)
        carried = x[3:] if op.code == "for" else x
        for index in indices:
            self.values.update(zip(op.arguments, [index % 2**32] * (op.code == "for") + carried, strict=True))
            end, carried = self.run(op.regions[0])
            if end.code == "exit" or end.target is not op:
                return end, carried
        return Op("exit", {}, [], {}, {}, op), carried

    def run(self, region):
        """The terminator that ended it, and the values that it sent."""
        for op in region:
            x = [self.values[name] for name in op.operands]
            if op.target:
                return op, x
            if op.code == "store":
                if x[1]:
                    self.memory[x[0]] = x[2]
                    self.stores.append((x[0], x[2]))
            elif op.regions:
                is_loop = op.code in ("for", "loop")
                end, sent = self.loop(op, x) if is_loop else self.run(op.regions[op.code == "if" and not x[0]])
                if end.target is not op:
                    return end, sent
                self.values.update(zip(op.results, sent, strict=True))
            else:
                ((name, kind),) = op.results.items()
                self.values[name] = self.compute(op, x) & (2**62 - 1 if kind == "ptr" else 2 ** width(kind) - 1)
        raise AssertionError("a region has no terminator")
