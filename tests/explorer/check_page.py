"""Drives the page in Chromium. `make test-explorer` installs that and runs this file."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from browser import CHROMIUM, Browser
from explored import data_of, product, product_arguments, scale

FORMAT_1 = Path(__file__).with_name("format_1.html")


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    assert CHROMIUM, "these tests need chromium"
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(chromium):
    chromium.errors.clear()
    yield chromium
    assert chromium("1") and not chromium.errors


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "product.html"
    product.explore(*product_arguments(), grid=(1,), target=["sm_90", "sm_80", "gfx942", "cpu_avx2"]).save(path)
    return path


@pytest.fixture
def page(browser, saved):
    browser.open(saved)
    return browser


def marked(page, stage):
    """All marked lines, also those out of sight; at least one of them must be on the screen."""
    pane = f"app.view.panes.find(pane => pane.node.dataset.stage === '{stage}')"
    lines = page(f"[...{pane}.marked].map(row => plainText({pane}.lines[row]).trim())")
    assert bool(lines) == bool(page.texts(f"[data-stage={stage}] .row:is(.marked, .chosen)"))
    return lines


def chosen(page, stage):
    (text,) = page.texts(f"[data-stage={stage}] .chosen")
    return text


def show(page, *stages):
    for stage in stages:
        if not page.texts(f"[data-stage={stage}]"):
            page.click(f"[data-chip={stage}]")


def test_it_is_offline_and_source_stays_text(page, saved):
    assert [url for url in page.requests if not url.startswith(("data:", "blob:"))] == [saved.as_uri()]
    comment = '# </script><img src=x onerror="window.injected = 1"> <!-- {{data}} é 表'
    assert any(comment in row for row in page.texts("[data-stage=python] .row"))
    assert page("[window.injected, document.images.length]") == [None, 0]
    assert "def" in [text.strip() for text in page.texts("[data-stage=python] .tk")]


def test_selection_follows_ops_in_every_direction(page):
    show(page, "ttir", "llir")
    row = next(at for at, text in enumerate(page.texts("[data-stage=python] .row")) if "tl.exp2" in text)
    page.click(f"[data-stage=python] [data-row='{row}']")
    for stage, names in {"ttir": "exp2 sqrt", "ttgir": "exp2 sqrt", "llir": "ex2 sqrt", "ptx": "ex2 sqrt"}.items():
        text = "\n".join(marked(page, stage))
        assert all(name in text for name in names.split()) and "mma" not in text
    page.find("ptx", "sqrt.")  # one op of that line, without the other
    assert [line.split()[0] for line in marked(page, "python")] == ["return", "tl.store(out"]
    for stage in ("ttir", "ttgir"):
        (line,) = marked(page, stage)
        assert " = sqrt " in line
    assert not any("ex2" in line for line in marked(page, "llir") + marked(page, "ptx"))
    page.find("ttir", " = dot ")  # passes have made other ops of it
    assert marked(page, "python") == ["total = tl.dot(left, right, total)"]
    assert any(" = mma " in line for line in marked(page, "ttgir"))
    page.find("ptx", "wgmma.mma_async")
    (line,) = marked(page, "ttir")
    assert " = dot " in line


def test_the_keyboard(page):
    page.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp")
    assert "def squash" in chosen(page, "python")
    page.press("ArrowDown", "ArrowRight")
    focused = page("document.activeElement.closest('.pane').dataset.stage")
    assert focused in ("ttir", "ttgir") and " = exp2 " in chosen(page, focused)  # without SASS, both are open
    page.press("t", "t")
    assert page.texts("#targets [aria-pressed=true]") == ["gfx942"]
    assert any("v_exp_f32" in line for line in marked(page, "amdgcn"))
    page.press("t")
    assert any("vsqrtps" in line for line in marked(page, "asm"))
    page.press("Escape")
    assert not page.texts(".row.marked, .row.chosen")
    light = page("getComputedStyle(document.body).backgroundColor")
    page.press("d", "?")
    assert page("getComputedStyle(document.body).backgroundColor") != light and page("keys.open")


def test_passes_and_their_diffs(page):
    page.press("2")
    assert "exits" in page.texts(".unchanged b") and "layouts" not in page.texts(".unchanged b")
    page.click("[data-pass=dce]")
    page.find("pass", " = fmul ")
    assert " = fmul " in page.texts(".row.removed.chosen")[0]
    assert marked(page, "python") == ["unused = total * 77.0"]
    page.click("[data-pass=coalesce]")
    page.press("]")
    assert page.texts("[data-stage=pass] h2") == ["After dots"]
    page.press("Escape")
    page.find("pass", " = mma ")
    assert page.texts(".row.added.chosen") and any(" = dot " in text for text in page.texts(".row.removed.marked"))


def test_diffs_rebuild_both_sides_and_are_shortest(page):
    pairs = page("align([...'abcabba'], [...'cbabac'])")
    assert [i for i, _ in pairs if i >= 0] == list(range(7)) and [j for _, j in pairs if j >= 0] == list(range(6))
    assert ["abcabba"[i] == "cbabac"[j] for i, j in pairs if min(i, j) >= 0] == [True] * 4
    assert page("align(upTo(9000), upTo(9000).map(at => at % 100 ? at : -1).concat(-2)).length") == 9091


def test_comparing_targets_and_a_page_of_format_1(page, tmp_path):
    page.press("4")
    page.click("[data-chip=ttir]")
    assert not page.texts(".row.added, .row.removed")
    page.click("[data-chip=ptx]")
    counts = page("[...document.querySelectorAll('.counts tr')].map(row => [...row.cells].map(c => c.textContent))")
    counts = {name: sides for name, *sides in counts}
    assert counts["wgmma"][1] == counts["mma"][0] == "0" and int(counts["mma"][1]) > 0
    page.press("n")
    assert page.texts("[data-stage=a] .removed") and page.texts("[data-stage=b] .added")

    def add(path):
        node = page.call("Runtime.evaluate", expression="document.querySelector('[type=file]')")["result"]
        page.call("DOM.setFileInputFiles", files=[str(path)], objectId=node["objectId"])

    add(FORMAT_1)
    page.wait_for("document.querySelector('[aria-label=B]').selectedOptions[0].text.includes('tilepy 0.1.0')")
    page.click("[data-chip=python]")
    assert any("def scale" in text for text in page.texts("[data-stage=b] .added"))
    (tmp_path / "other.html").write_text("<p>")
    add(tmp_path / "other.html")
    page.wait_for("notes.textContent.includes('not a page')")


def test_every_view_opens_format_1(browser, tmp_path):
    scale.explore(np.float32, 128, target="sm_80").compare(FORMAT_1).save(tmp_path / "both.html")
    browser.open(tmp_path / "both.html")
    browser.press("4")
    assert "BLOCK128256" in browser.texts(".counts tr")
    browser("app.change({at: 1})")
    for key, selector in {"1": "[data-stage=ptx] .row", "2": "[data-pass]", "3": "canvas"}.items():
        browser.press(key)
        assert browser.texts(selector)


def test_pictures(page, saved):
    page.press("3")
    assert {"Producer", "Consumers"} <= set(page.texts("[data-picture=pipeline] b"))
    page.click(".step.product")
    assert marked(page, "python") == ["total = tl.dot(left, right, total)"]
    page.point("canvas", 3.5 / 64, 25.5 / 64)  # PTX ISA, the accumulator of wgmma
    assert "[25, 3] is in register 17 of thread 37 (warp 1, lane 5)" in page.texts(".reading")[0]
    page.click("[data-picture=memory] g rect")
    assert "tl.load" in marked(page, "python")[0]
    page.press("t")
    assert "No bank conflicts" in page.texts("[data-picture=banks] p")[0]
    moves = [move for each in data_of(saved.read_text())["compilations"][:2] for move in each["pictures"]["moves"]]
    moves.append({"laneBits": [128, 256, 4, 8, 16], "span": 4, "bytes": 4, "matrix": False, "conflicts": 4})
    for move in moves:
        given = {name: value if name == "laneBits" else int(value) for name, value in move.items() if name != "name"}
        assert page(f"Math.max(...bankPasses({given}, 32).map(pass => pass.depth)) + 1") == move["conflicts"]


def test_a_failed_kernel_on_a_narrow_screen(browser, tmp_path):
    failing = scale.explore(np.float32, 512, target="sm_80")
    failing.compare(scale.explore(np.float32, 128, target="sm_80")).save(tmp_path / "failed.html")
    browser.open(tmp_path / "failed.html", width=400, height=800, dark=True)
    for key in "2341":
        browser.press(key)
        assert "the block is too large" in browser.texts(".error")[0]
        assert browser("document.documentElement.scrollWidth") <= 400
    assert "static_assert" in browser.texts(".fault")[0]


def test_it_works_in_a_notebooks_frame(browser, tmp_path):
    frame = scale.explore(np.float32, 128, target="sm_80")._repr_html_()
    probe = "&lt;script&gt;app.change({view: `Passes`}).then(() =&gt; parent.postMessage(app.view.panes.length, `*`))"
    frame = frame.replace("&lt;/body&gt;", probe + "&lt;/script&gt;")
    listener = "<meta charset=utf-8><script>onmessage = event => window.panes = event.data</script>"
    (tmp_path / "notebook.html").write_text(listener + frame)
    browser.open(tmp_path / "notebook.html", until="window.panes === 2")


def test_serving_follows_the_file(browser, tmp_path):
    script = tmp_path / "script.py"
    text = "import numpy, tilepy, tilepy.language as tl\n@tilepy.jit\ndef put(x):\n    tl.store(x, 1111)\n"
    text += "put[1,](numpy.zeros(1))\n"
    script.write_text(text)
    command = [sys.executable, "-m", "tilepy", "explore", script, "--serve"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TILEPY_PTXAS": "none"}
    ) as server:
        try:
            url = server.stdout.readline().split()[0]
            assert url.startswith("http://127.0.0.1:")
            browser.open(url, until="document.querySelector('main').textContent.includes('1111')")
            browser.press("2")
            script.write_text("def (")
            browser.wait_for("notes.textContent.includes('SyntaxError')")
            script.write_text(text.replace("1111", "2222"))
            browser.wait_for("document.querySelector('main').textContent.includes('2222')")
            assert browser.texts("nav [aria-pressed=true]") == ["Passes"]
            for request, status in [(Request(url, headers={"Host": "elsewhere"}), 403), (url + "script.py", 404)]:
                with pytest.raises(HTTPError, match=str(status)):
                    build_opener(ProxyHandler({})).open(request)
        finally:
            server.terminate()
