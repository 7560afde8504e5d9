"""What each target-independent pass achieves, and what it must leave alone."""

import pytest
from ir_text import optimized

CONSTANTS = "%true: i1 = const 1; %zero: i32 = const 0; %one: i32 = const 1;"
LOAD = "load %p, %true, %zero"


def after(passes, body):
    return optimized(CONSTANTS + body, passes)


def in_loop(body, options=""):
    return f"for ^loop %zero, %x, %one {options} (%i: i32) {{ %at: ptr = addptr %q, %i scale=4; {body}; next }}"


def tile(name, shape, scalar="f32", mask="%true", other=0):
    return f"""{name}p: ptr[{shape}] = splat %p; {name}m: i1[{shape}] = splat {mask}
        {name}k: {scalar} = const {other}; {name}o: {scalar}[{shape}] = splat {name}k
        {name}: {scalar}[{shape}] = load {name}p, {name}m, {name}o;"""


# ---- exits ----


def test_early_returns_become_nested_branches():
    top = after(
        "exits",
        """if %c { exit ^top } else { exit }; store %p, %true, %x; %d: i1 = cmp %x, %y predicate=lt
        if %d { if %c { exit ^top } else { exit }; store %q, %true, %x; exit } else { exit }; store %p, %true, %y""",
    )
    assert all(end.target is end.owner for end in top.all("exit"))
    assert all(store.owner.code == "if" for store in top.all("store"))


def test_continue_goes_and_break_stays():
    top = after("exits", in_loop("if %c { next ^loop } else { exit }; store %at, %true, %i"))
    assert top.one("next").owner is top.one("for")
    top = after("exits", in_loop("if %c { exit ^loop } else { exit }; store %at, %true, %i"))
    assert any(end.target is top.one("for") for end in top.all("exit"))


# ---- simplify ----


@pytest.mark.parametrize(
    "stop, step, loops, stores", [(0, 1, 0, 0), (1, 1, 0, 1), (2, 1, 1, 1), (-1, -1, 0, 1), (0, 0, 1, 1)]
)
def test_loops_that_constants_decide(stop, step, loops, stores):
    top = after(
        "simplify",
        f"%n: i32 = const {stop}; %s: i32 = const {step}; for %zero, %n, %s (%i: i32) {{ store %p, %true, %i; next }}",
    )
    assert (len(top.all("for")), len(top.all("store"))) == (loops, stores)


@pytest.mark.parametrize("text, branches", [("add %x, %y", 0), (LOAD, 1)])
def test_only_pure_branches_become_selects(text, branches):
    top = after("simplify", f"%r: i32 = if %c {{ %v: i32 = {text}; exit %v }} else {{ exit %y }}; store %q, %true, %r")
    assert (len(top.all("if")), len(top.all("select"))) == (branches, 1 - branches)


def test_accesses_that_are_masked_off():
    top = after("simplify", "%no: i1 = const 0; %v: i32 = load %p, %no, %y; store %p, %no, %x; store %q, %true, %v")
    assert not top.all("load") and top.one("store").operands[2] == list(top.arguments)[3]


# ---- cse ----


@pytest.mark.parametrize("code, left", [("add", 1), ("sub", 2)])
def test_operands_swap_only_if_they_commute(code, left):
    assert len(after("cse", f"%a: i32 = {code} %x, %y; %b: i32 = {code} %y, %x").all(code)) == left


def test_attributes_and_branches_keep_ops_apart():
    assert len(after("cse", "%a: i1 = cmp %x, %y predicate=lt; %b: i1 = cmp %x, %y predicate=ult").all("cmp")) == 2
    assert len(after("cse", "if %c { %a: i32 = abs %x; exit } else { %b: i32 = abs %x; exit }").all("abs")) == 2


@pytest.mark.parametrize(
    "between, options, left",
    [
        ("", "", 1),
        ("", "volatile=1", 2),
        ("store %q, %true, %x", "", 2),
        ("if %c { store %p, %true, %x; exit } else { exit }", "", 2),
        ("%old: i32 = atomic %q, %true, %x", "", 2),
        ("barrier", "", 2),
    ],
)
def test_loads_merge_while_memory_stands_still(between, options, left):
    assert len(after("cse", f"%a: i32 = {LOAD} {options}; {between}; %b: i32 = {LOAD} {options}").all("load")) == left


@pytest.mark.parametrize("second, left", [("fadd", 1), ("fmax", 2)])
def test_reductions_merge_if_their_regions_agree(second, left):
    reductions = [
        f"%r{n}: f32 = reduce %t (%a{n}: f32, %b{n}: f32) {{ %s{n}: f32 = {code} %a{n}, %b{n}; exit %s{n} }}"
        for n, code in enumerate(("fadd", second))
    ]
    assert len(after("cse", tile("%t", 8) + ";".join(reductions)).all("reduce")) == left


# ---- dce ----


def test_a_dead_cycle_leaves_its_loop():
    top = after(
        "dce",
        """%a: i32, %b: i32 = for %zero, %x, %one, %x, %y (%i: i32, %dead: i32, %live: i32) {
            %d: i32 = mul %dead, %live; %l: i32 = add %live, %i; next %d, %l }; store %p, %true, %b""",
    )
    assert len(top.one("for").results) == 1 and not top.all("mul")


@pytest.mark.parametrize(
    "text, stays",
    [
        (LOAD, False),
        (f"{LOAD} volatile=1", True),
        ("atomic %p, %true, %x", True),
        ('asm pure=1 pack=1 "=r"', False),
        ('asm pack=1 "=r"', True),
    ],
)
def test_unused_results_with_effects(text, stays):
    assert bool(after("dce", f"%v: i32 = {text}").all(text.split()[0])) == stays


def test_a_wait_for_another_program_stays():
    body = f"%v: i32 = {LOAD}; %d: i1 = cmp %v, %one predicate=eq; if %d {{ exit ^wait }} else {{ exit }}; next"
    assert after("dce", f"loop ^wait {{ {body} }}").all("load")


# ---- combine ----


@pytest.mark.parametrize(
    "factor, total, use, merges",
    [
        ("f16", "f32", "", True),
        ("f16", "f16", "", False),
        ("f8e4m3", "f32", "", False),
        ("f16", "f32", 'print %d ""', False),
    ],
)
def test_an_addition_becomes_an_accumulator_only_at_full_precision(factor, total, use, merges):
    kind = f"{total}[32,32]"
    body = f'%d: {kind} = dot %a, %a, %to; %s: {kind} = fadd %t, %d; print %s ""; {use}'
    top = after("combine", tile("%a", "32,32", factor) + tile("%t", "32,32", total) + body)
    assert (not top.all("fadd")) == merges


@pytest.mark.parametrize(
    "mask, use, merges", [("%c", "", True), ("%true", "", False), ("%c", "store %p, %true, %v", False)]
)
def test_a_select_becomes_what_masked_elements_read(mask, use, merges):
    top = after(
        "combine", f"%v: i32 = load %p, {mask}, %zero; %r: i32 = select %c, %v, %one; store %q, %true, %r; {use}"
    )
    assert (not top.all("select")) == merges
    assert top.maker(top.one("load").operands[2]).attributes["bits"] == merges


# ---- unroll ----


def test_unrolling_leaves_a_loop_for_the_rest():
    top = after("unroll", in_loop("store %at, %true, %i", "unroll=4 stages=2"))
    assert [(len(loop.all("store")), loop.attributes) for loop in top.all("for")] == [
        (n, {"stages": "2"}) for n in (4, 1)
    ]


def test_unrolling_has_a_limit():
    assert len(after("unroll", in_loop("store %at, %true, %i", "unroll=1000000")).all("store")) == 1


# ---- licm ----


@pytest.mark.parametrize(
    "before, options, moves",
    [
        ("", "", True),
        ("", "no_hoist=1", False),
        ("%own: ptr = addptr %p, %i scale=4; store %own, %true, %i", "", False),
        ("store %q, %true, %i", "", False),  # both parameters may name one array
        ("%old: i32 = atomic %at, %true, %i order=acquire", "", False),
        ("barrier", "", False),
        ("if %c { exit ^loop } else { exit }", "", False),
    ],
)
def test_invariant_loads(before, options, moves):
    top = after("licm", in_loop(f"{before}; %v: i32 = {LOAD}; store %at, %true, %v", options))
    assert (top.one("load").owner is top) == moves


def test_a_hoisted_load_reads_nothing_if_the_loop_is_empty():
    top = after("licm", in_loop(f"%v: i32 = {LOAD}; store %at, %true, %v"))
    assert top.maker(top.one("load").operands[1]).code == "cmp"


def test_arithmetic_leaves_nested_loops():
    top = after("licm", in_loop("for %zero, %y, %one (%j: i32) { %a: i32 = abs %y; %b: i32 = mul %a, %i; next }"))
    assert top.one("abs").owner is top and top.one("mul").owner is top.all("for")[0]


# ---- pad ----


def test_every_size_becomes_a_power_of_two():
    top = after("pad", tile("%t", "3,24") + "store %tp, %tm, %t")
    assert list(top.one("load").results.values()) == ["f32[4,32]"]
    assert [top.maker(top.one(code).operands[1]).code for code in ("load", "store")] == ["and", "and"]


@pytest.mark.parametrize("code, bits", [("fadd", 0x80000000), ("fmul", 0x3F800000), ("fmax keep_nan=1", 0xFF800000)])
def test_padding_is_the_identity_of_a_reduction(code, bits):
    code, _, options = code.partition(" ")
    top = after(
        "pad",
        tile("%t", 6) + f"%r: f32 = reduce %t (%a: f32, %b: f32) {{ %s: f32 = {code} %a, %b {options}; exit %s }}",
    )
    filling = top.maker(top.maker(top.one("reduce").operands[0]).operands[2])
    assert top.maker(filling.operands[0]).attributes["bits"] == bits


def test_a_reduction_without_an_identity_carries_a_flag():
    top = after("pad", tile("%t", 6) + "%r: f32 = reduce %t (%a: f32, %b: f32) { exit %b }")
    assert list(top.one("reduce").results.values()) == ["f32", "i1"]


@pytest.mark.parametrize("other, selects", [(0, 0), (0x3C00, 2)])
def test_a_dot_gets_zeros_along_k(other, selects):
    factors = tile("%a", "16,24", "f16", "%c", other) + tile("%b", "24,16", "f16", "%c", other)
    assert len(after("pad", factors + tile("%t", "16,16") + "%d: f32[16,16] = dot %a, %b, %t").all("select")) == selects


@pytest.mark.parametrize("shape, gathers", [("3,2,4", 0), ("24", 0), ("8,3", 1), ("2,12", 1)])
def test_a_reshape_moves_elements_only_if_the_padding_differs(shape, gathers):
    assert len(after("pad", tile("%t", "3,8") + f"%r: f32[{shape}] = reshape %t").all("gather")) == gathers
