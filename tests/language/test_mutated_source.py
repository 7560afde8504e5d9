"""Damaged kernels compile or are refused; none crashes the compiler. TILEPY_TEST_ROUNDS=n tries n times as many."""

import ast
import copy
import os
import random

import pytest
from test_errors import MISTAKES
from tiles import kernel_of
from type_table import MIXED

import tilepy
import tilepy.language as tl

HEAD = "m, at, f, z = x > 0, p + i + x.to(tl.int32), 1.5 * n, lambda dtype: tl.zeros([4, 8], dtype)\n"
STATEMENTS = [
    "y = x\nfor j in tl.range(0, n, 2, num_stages=2):\n if j > 3: break\n y += tl.load(p + j)\ntl.store(at, y)",
    "t = (n, [x, i])\nwhile t[0] > 0:\n if n & 1: continue\n t = (t[0] - 1, t[1])\ntl.store(q + i, t[1][1])",
    "for k, v in enumerate([x, x * 2]):\n if n == k: return\n x[k, ::2] = v[-1, 1::2]\ntl.store(at, x, m)",
    "b = tl.make_block_ptr(p, (n, 8), (8, 1), (0, 0), (4, 8), (1, 0))\nif n: b = b.advance((1, 0))\ntl.store(b, x)",
    "d = tl.make_tensor_descriptor(p, [n, 8], [8, 1], [4, 8])\nd.atomic_max([0, 0], d.load([n, 0]) @ (x.T @ x))",
    "a, b = tl.reduce((x, i), 1, lambda a, b, c, d: (a + c, min(b, d)), keep_dims=True)\ntl.store(at, a + b)",
    "s = [v for v in (x, n, None) if v is not None]\ns.append(f'{x.dtype!r:>9}')\nprint(s[2], *s[:2], hex=True)",
    "tl.store(at, tl.scatter(x, tl.cat([i[None]] * 4), tl.associative_scan(x, 0, tl.add, True), 1))",
    "tl.store(q + i, tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [i], tl.int32, True, 1))",
    "tl.store(at, tl.map_elementwise(lambda u, v: u if u > v else -v, x, f))\ntl.device_assert(m, 'text')",
]
EXPRESSIONS = [text.strip() for line in MIXED.strip().splitlines() for text in line.split(";")]
SOURCES = STATEMENTS * 12 + [*MISTAKES] + [f"y = {text}\nprint('', y)" for text in EXPRESSIONS]
ODD = (
    "None () [] 0 -1 1 2 33 2**31 2**63 -2**63 1e400 True '' 'é' ... x i n p m at tl tl.int1 tl.void tl.float8e5 tl.sum"
)
ODD += " (x,) (n,n) [[x]] {} range(n) x.type p.dtype z x[0,0] i[:1] x[:3,:5] x.to slice(1) tl.tensor tl.constexpr"
TREES = [ast.parse(source) for source in SOURCES]
PARTS = [node for tree in TREES for node in ast.walk(tree)]
VALUES = [node for node in PARTS if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", 0), ast.Store)]
ODD_VALUES = [ast.parse(text, mode="eval").body for text in ODD.split()]


def mutate(tree, chooser):
    node = chooser.choice([node for node in ast.walk(tree) if node._fields])
    field = chooser.choice(node._fields)
    old = getattr(node, field, None)

    def another(like):
        if isinstance(like, ast.expr):
            return copy.deepcopy(chooser.choice(chooser.choice([VALUES, ODD_VALUES, ODD_VALUES])))
        family = next((kind for kind in (ast.stmt, ast.operator, ast.cmpop) if isinstance(like, kind)), None)
        return copy.deepcopy(chooser.choice([part for part in PARTS if isinstance(part, family)])) if family else like

    if field == "attr":
        node.attr = chooser.choice([*tl.__all__, "shape", "dtype", "T", "type", "to", "load", "value"])
    elif isinstance(old, list) and old:
        at = chooser.randrange(len(old))
        old[at : at + 1] = chooser.choice([[], [another(old[at])], [another(old[at])], [old[at], another(old[at])]])
    else:
        setattr(node, field, another(old))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(10 * int(os.environ.get("TILEPY_TEST_ROUNDS", 1))))
def test_mutants(seed):
    chooser, outcomes = random.Random(seed), set()
    for _ in range(200):
        tree = copy.deepcopy(chooser.choice(TREES))
        for _ in range(chooser.randint(1, 3)):
            mutate(tree, chooser)
        try:
            text = HEAD + ast.unparse(ast.fix_missing_locations(tree))
            kernel = kernel_of(text, {"libdevice": tl.extra.libdevice})
        except (SyntaxError, ValueError, IndexError):
            continue
        print(text, end="\n\n", flush=True)
        try:
            kernel.compile(tl.float32, tl.int32, 7, target="sm_90", debug=True)
            outcomes.add("compiled")
        except tilepy.TritonError as error:
            assert "internal error" not in str(error), text
            assert "kernel" in str(error), text
            outcomes.add("refused")
    assert outcomes == {"compiled", "refused"}
