"""Makes a failing case smaller while it fails in the same way and still has one right answer."""

import ast
import copy
import dataclasses
import time

from .reference import evaluate
from .tiles import Tile, Undefined

SMALL_ENOUGH = 12  # nodes of an expression that is not worth replacing by a constant


def size(node):
    return sum(isinstance(each, ast.expr | ast.stmt) for each in ast.walk(node))


def span(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def places(tree, kind):
    """(holder, field, index or None, node) of all nodes of that kind, each before those inside it."""
    for holder in ast.walk(tree):
        for field, content in ast.iter_fields(holder):
            for index, node in enumerate(content) if isinstance(content, list) else [(None, content)]:
                if isinstance(node, kind):
                    yield holder, field, index, node


def edited(tree, place, replacement):
    """The text of the tree with a node, or a list of nodes, in that place."""
    holder, field, index, _ = place
    old = getattr(holder, field)
    new = replacement if index is None else [*old[:index], *replacement, *old[index + 1 :]]
    setattr(holder, field, [ast.Pass()] if field == "body" and not new else new)
    text = ast.unparse(tree)
    setattr(holder, field, old)
    return text


def types_in(case):
    """(dtype, shape) of each expression that the reference evaluates to a tile, by its span."""
    tree, found = ast.parse(case.body), {}

    def note(where, value):
        if isinstance(value, Tile):
            found[where] = value.dtype, value.data.shape
        return value

    for holder, field, index, node in reversed(list(places(tree, ast.Name | ast.Call | ast.BinOp | ast.Compare))):
        if isinstance(getattr(node, "ctx", None), ast.Store) or isinstance(holder, ast.For):
            continue
        noted = ast.Call(ast.Name("note"), [ast.Constant(span(node)), node], [])
        if index is None:
            setattr(holder, field, noted)
        else:
            getattr(holder, field)[index] = noted
    evaluate(dataclasses.replace(case, body=ast.unparse(tree)), note=note)
    return found


def fewer_statements(case):
    tree = ast.parse(case.body)
    for place in reversed(list(places(tree, ast.stmt))):
        node = place[-1]
        if not isinstance(node, ast.Pass) or len(getattr(place[0], place[1])) > 1:
            yield {"body": edited(tree, place, [])}
        for inner in filter(None, [getattr(node, "body", None), getattr(node, "orelse", None)]):
            yield {"body": edited(tree, place, inner)}


def stand_ins(node, types):
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("load", "store", "dot", "range"):
        plain = copy.copy(node)
        plain.keywords, plain.args = [], node.args if node.keywords else node.args[:-1]
        yield plain
    if (kind := types.get(span(node))) is None:
        return
    alike = [inner for inner in ast.walk(node) if isinstance(inner, ast.expr) and types.get(span(inner)) == kind]
    yield from sorted(alike[1:], key=size)[:3]
    if size(node) > SMALL_ENOUGH:
        yield ast.parse(f"tl.full({kind[1]}, 1, tl.{kind[0]})").body[0].value


def smaller_expressions(case):
    tree, types = ast.parse(case.body), types_in(case)
    for place in sorted(places(tree, ast.expr), key=lambda place: -size(place[-1])):
        for other in stand_ins(place[-1], types):
            yield {"body": edited(tree, place, other if place[2] is None else [other])}


def plainer_settings(case):
    plain = {"disabled": "", "grid": [1], "num_warps": 4, "num_stages": 1, "checked": False, "options": {}}
    plain["buffers"] = {name: (dtype, 0) for name, (dtype, _) in case.buffers.items()}
    plain["target"] = "sm_90" if case.target.startswith("sm_") else case.target
    yield from ({name: value} for name, value in plain.items() if getattr(case, name) != value)


def is_defined(case):
    try:
        evaluate(case)
    except Undefined:
        return False
    return True


def shrink(case, outcome, check, seconds):
    """The smallest case found in that time, and its outcome."""
    deadline, tried, before = time.monotonic() + seconds, set(), None
    while case != before:
        before = case
        for changes_of in (fewer_statements, plainer_settings, smaller_expressions):
            changes, at = list(changes_of(case)), 0
            while at < len(changes) and time.monotonic() < deadline:
                candidate = dataclasses.replace(case, **changes[at])
                text = candidate.dumps()
                result = check(candidate) if text not in tried and is_defined(candidate) else None
                tried.add(text)
                if result and result.symptom == outcome.symptom:
                    case, outcome = candidate, result
                    changes, at = list(changes_of(case)), max(at - 2, 0)
                else:
                    at += 1
    return case, outcome
