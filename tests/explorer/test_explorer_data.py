"""What kernel.explore records."""

import re
import sys

import numpy as np
import pytest
from explored import data_of, product, product_arguments, scale, text_of

import tilepy
import tilepy.language as tl
from processes import python
from tilepy import _tools
from tilepy._explorer import highlight
from tilepy._explorer.resources import _occupancy

TARGETS = {"sm_90": "ptx", "sm_80": "ptx", "gfx942": "amdgcn", "cpu_avx2": "asm"}


@pytest.fixture(scope="module")
def compilations():
    data = data_of(product.explore(*product_arguments(), grid=(1,), target=list(TARGETS)).html)
    return {compilation["target"]: compilation for compilation in data["compilations"]}


def instructions(lines):
    return [" ".join(line.split()) for line in lines if re.match(r"\s+[a-z@]\S*(?<!:)(\s|$)", line)]


@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
def test_the_page_shows_the_code_that_would_run(compilations, target):
    kernel, shown = product.compile(*product_arguments(), grid=(1,), target=target), compilations[target]
    for stage in ("ttir", "ttgir"):
        assert text_of(shown, stage) == kernel.asm[stage].splitlines()
    assert instructions(text_of(shown, "ptx")) == instructions(kernel.asm["ptx"].splitlines())
    assert not re.search(r"!dbg|!DI|\.loc\b|@#", "\n".join(text_of(shown, "llir") + text_of(shown, "ptx")))
    assert shown["figures"]["shared"] == kernel.metadata.shared
    assert {remark["text"] for remark in shown["remarks"]} == {remark.text for remark in kernel.remarks}
    if _tools.find_ptxas():
        assert shown["figures"]["registers"] == kernel.n_regs


@pytest.mark.parametrize(
    ("target", "stage", "instruction", "op"),
    [
        ("sm_90", "ptx", "wgmma.mma_async", "mma"),
        ("sm_90", "ptx", "ex2.approx", "exp2"),
        ("sm_90", "llir", "call.*sqrt", "sqrt"),
        ("sm_80", "ptx", "mma.sync", "mma"),
        ("sm_80", "sass", "MUFU.EX2", "exp2"),
        ("gfx942", "amdgcn", "v_mfma", "mma"),
        ("gfx942", "amdgcn", "v_exp_f32", "exp2"),
        ("cpu_avx2", "asm", "vsqrtps", "sqrt"),
        ("cpu_avx2", "asm", "vfmadd231ps", "dot"),
    ],
)
def test_instructions_know_their_ops(compilations, target, stage, instruction, op):
    shown = compilations[target]
    if stage == "sass" and not (_tools.find_program("nvdisasm") and _tools.find_ptxas()):
        pytest.skip("no nvdisasm")
    ir = dict(zip(shown["stage"]["ttgir"]["ops"], text_of(shown, "ttgir")))
    lines = zip(text_of(shown, stage), shown["stage"][stage]["ops"])
    stamps = {stamp for line, stamp in lines if re.search(instruction, line)}
    assert stamps and all(f" = {op} " in ir[stamp] for stamp in stamps)


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx942"])
def test_live_areas_do_not_overlap_and_fill_the_plan(compilations, target):
    shown = compilations[target]
    areas, position = shown["pictures"]["areas"], shown["stage"]["ttgir"]["ops"].index
    assert max(area["offset"] + area["bytes"] for area in areas) == shown["figures"]["shared"]
    for x in areas:
        for y in areas:
            if x is not y and x["offset"] <= y["offset"] < x["offset"] + x["bytes"]:
                assert position(x["last"]) < position(y["first"]) or position(y["last"]) < position(x["first"])


def test_roles_and_amd_figures(compilations):
    roles = {role["name"]: role for role in compilations["sm_90"]["pictures"]["roles"]}
    names = {name: {step["name"] for step in role["steps"]} for name, role in roles.items()}
    assert "box_load" in names["Producer"] - names["Consumers"] and "mma" in names["Consumers"] - names["Producer"]
    assert roles["Producer"]["first"] == roles["Consumers"]["warps"] == 4
    assert compilations["gfx942"]["figures"]["registers"] > 16 and compilations["gfx942"]["figures"]["waves"] >= 1


def test_occupancy():
    assert _occupancy("sm_90", 8, 168, 1024) == {"blocks": 1, "occupancy": 0.125, "limitedBy": "registers"}
    assert _occupancy("sm_80", 4, 32, 48 << 10) == {"blocks": 3, "occupancy": 0.1875, "limitedBy": "shared memory"}
    assert _occupancy("sm_86", 8, 24, 0) == {"blocks": 6, "occupancy": 1.0, "limitedBy": "warps"}


def test_each_config_is_shown_and_nothing_runs():
    configs = [tilepy.Config({"WIDE": wide}, num_warps=2) for wide in (64, 512)]

    @tilepy.autotune(configs, key=[])
    @tilepy.heuristics({"BLOCK": lambda named: named["WIDE"] * 2})
    @tilepy.jit
    def outer(x, WIDE: tl.constexpr, BLOCK: tl.constexpr):
        scale(x, BLOCK)

    x, launches = np.ones(1024, np.float32), tilepy.stats()["launches"]
    good, bad = data_of(outer.explore(x, target="sm_80").html)["compilations"]
    assert (x == 1).all() and tilepy.stats()["launches"] == launches and not outer.cache
    assert (good["settings"]["BLOCK"], good["settings"]["num_warps"], good["error"]) == ("128", "2", None)
    assert "the block is too large" in bad["error"]["text"]
    assert "static_assert" in text_of(bad, "python")[bad["error"]["row"]]


def test_a_failure_keeps_the_stages_that_it_reached():
    @tilepy.jit
    def huge(a, out):
        i, k = tl.arange(0, 128), tl.arange(0, 1024)
        left, right = tl.load(a + i[:, None] * 1024 + k[None, :]), tl.load(a + k[:, None] * 128 + i[None, :])
        tl.store(out + i[:, None] * 128 + i[None, :], tl.dot(left, right))

    @tilepy.jit
    def foreign(x):
        tl.store(x, tl.inline_asm_elementwise("nonsense $0;", "=r", [], tl.int32, False, 1))

    (shown,) = data_of(huge.explore(np.float16, np.float32, target="sm_86").html)["compilations"]
    assert "OutOfResources" in shown["error"]["text"]
    assert list(shown["stage"]) == ["python", "ttir", "ttgir", "metadata"]
    assert sum(area["bytes"] for area in shown["pictures"]["areas"]) > 99 * 1024  # what sm_86 has
    if _tools.find_ptxas():
        (shown,) = data_of(foreign.explore(np.int32, target="sm_80").html)["compilations"]
        assert "PTXASError" in shown["error"]["text"] and any("nonsense" in line for line in text_of(shown, "ptx"))


def test_bad_requests(tmp_path):
    with pytest.raises(ValueError, match="unknown target 'sm_1'"):
        scale.explore(np.float32, 64, target="sm_1")
    with pytest.raises(TypeError, match="missing the argument 'BLOCK'"):
        scale.explore(np.float32, target="sm_80")
    with pytest.raises(ValueError, match="num_warps=32 is left out for gfx942"):
        scale.explore(np.float32, 64, num_warps=32, target="gfx942")
    page, path = scale.explore(np.float32, 64, target="sm_80"), tmp_path / "page.html"
    for text, message in [("<p>", "not a page"), (page.html.replace('"format": 1', '"format": 2'), "has format 2")]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            page.compare(path)


def test_without_pygments_the_text_is_plain(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygments.lexer", None)
    monkeypatch.setattr(highlight, "_lexer", highlight._lexer.__wrapped__)
    (shown,) = data_of(scale.explore(np.float32, 64, target="sm_80").html)["compilations"]
    assert "    i = tl.arange(0, BLOCK)" in shown["stage"]["python"]["lines"]


def test_importing_tilepy_leaves_the_explorer_out():
    assert python("-c", "import sys, tilepy; print('tilepy._explorer' in sys.modules)").strip() == "False"


def test_a_compiled_kernel_shows_itself():
    html = product.compile(*product_arguments(), grid=(1,), target="sm_90")._repr_html_()
    assert "<b>product</b> for sm_90" in html and "dot: wgmma" in html and "&lt;12: " in html
