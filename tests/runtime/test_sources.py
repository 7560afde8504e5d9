"""Source as people save it: each form gives what a clean file gives."""

import codecs
import importlib.util
import itertools
import linecache
import py_compile
import sys
import textwrap
import zipfile

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from processes import python
from support import SIMULATED, dev, host

HEAD = "import tilepy\nimport tilepy.language as tl\n"
CLEAN = """
@tilepy.jit
def kernel(out):
    value = 40
    if tl.program_id(0) == 0:
        value += 2
    tl.store(out, value)
"""
INDENTED = textwrap.indent(CLEAN, "    ")
FORMS = {
    "crlf": (HEAD + CLEAN).replace("\n", "\r\n").encode(),
    "cr": (HEAD + CLEAN).replace("\n", "\r").encode(),
    "tabs": HEAD + CLEAN.replace("    ", "\t"),
    "no last newline": HEAD + CLEAN.rstrip(),
    "form feeds": HEAD + "\f\n" + CLEAN.replace("    tl.store", "\f\n    tl.store"),
    "line separators in a comment": HEAD + "# \u2028 \x0b \x1c \x85\n" + CLEAN,
    "bom": codecs.BOM_UTF8 + (HEAD + CLEAN).encode(),
    "latin-1": ("# -*- coding: latin-1 -*-\n" + HEAD + CLEAN.replace("value", "größe")).encode("latin-1"),
    "shift-jis": ("#!python\n# coding=shift_jis\n" + HEAD + CLEAN.replace("value", "表")).encode("shift_jis"),
    "names": HEAD + CLEAN.replace("kernel", "ядро").replace("out", "出力").replace("value", "ﬁµ") + "kernel = ядро",
    "margin": HEAD + "if 1:" + INDENTED.replace("= 40\n", '= (\n40)\n# def kernel():\n        """\ndef x():\n"""\n'),
    "continuation": HEAD + "if 1:" + INDENTED.replace("(out, value)", "(out, \\\nvalue\n)"),
    "one line": HEAD + "@tilepy.jit\ndef kernel(out): x = 40; tl.store(out, x + 2)\n",
    "decorators": HEAD
    + "@tilepy.heuristics({\n# def kernel(out):\n})\n\n@tilepy.autotune([tilepy.Config({})], key=[])"
    + CLEAN.replace("jit", "jit(\ndebug=False)\n@(lambda f: f)"),
    "nested": HEAD + "def make():" + INDENTED + "    return kernel\nkernel = make()",
    "class": HEAD + "class Kernels:\n    @staticmethod" + INDENTED + "kernel = Kernels.kernel",
    "same name twice": HEAD + "if 1:" + INDENTED + "else:" + INDENTED.replace("40", "0"),
    "defined again": HEAD + CLEAN.replace("40", "0") + CLEAN,
    "postponed annotations": "from __future__ import annotations\n"
    + HEAD
    + CLEAN.replace("(out):", "(out: Unknown, N: tl.constexpr = 2) -> None:").replace("+= 2", "+= N"),
}
numbers = itertools.count()


def result(kernel):
    out = dev(np.zeros(1, np.int32))
    kernel[1,](out)
    return host(out)[0]


def load(path):
    spec = importlib.util.spec_from_file_location(f"saved_{next(numbers)}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path)


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, tmp_path):
    assert result(saved(tmp_path / "module.py", FORMS[form]).kernel) == 42


def test_an_error_points_at_its_column_in_any_script(tmp_path):
    text = HEAD + "@tilepy.jit\r\ndef kernel(out):\r\n\t表 = 'é' and unknown\r\n"
    with pytest.raises(tilepy.CompilationError) as caught:
        result(saved(tmp_path / "module.py", text).kernel)
    assert caught.value.lineno == 5
    assert "\n    表 = 'é' and unknown\n" + " " * 17 + "^^^^^^^" in str(caught.value)


def test_a_file_that_is_edited_or_removed_after_import(tmp_path):
    path = tmp_path / "module.py"
    text = HEAD + CLEAN + "def make():" + INDENTED + "    return kernel"
    first = saved(path, text)
    second = saved(path, "\n" + text.replace("40", "50"))
    path.unlink()
    kernels = first.kernel, first.make(), second.kernel, second.make()
    assert [result(kernel) for kernel in kernels] == [42, 42, 52, 52]


def test_a_file_that_changed_before_it_was_first_read(tmp_path):
    path = tmp_path / "module.py"
    module = saved(path, text := HEAD + "def make():" + INDENTED + "    return kernel")
    path.write_text(text.replace("40", "50"))
    with pytest.raises(tilepy.CompilationError, match="has changed since it was imported"):
        result(module.make())
    path.write_text("# only moved\n" + text)
    assert result(module.make()) == 42


def test_a_zip_import(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "kernels.zip", "w") as archive:
        archive.writestr("zipped_kernels.py", FORMS["crlf"])
    monkeypatch.syspath_prepend(tmp_path / "kernels.zip")
    assert result(importlib.import_module("zipped_kernels").kernel) == 42
    del sys.modules["zipped_kernels"]


def test_notebook_cells(monkeypatch):
    def run_cell(text):
        monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, text.splitlines(True), "<cell>"))
        exec(compile(text, "<cell>", "exec"), scope)

    scope = {"__name__": "__main__"}
    helper = "@tilepy.jit\ndef helper():\n    return {}\n"
    run_cell(HEAD + helper.format(40))
    run_cell(CLEAN.replace("40", "helper()"))
    assert result(scope["kernel"]) == 42
    run_cell(helper.format(50))
    assert result(scope["kernel"]) == 52


def test_a_command_line():
    launch = "import numpy\nprint('42' in kernel.compile(numpy.int32, target='sm_90').asm['ttir'])"
    assert python("-c", HEAD + CLEAN + launch, "-c", "argument") == "True\n"


def test_without_source_the_message_points_to_from_source(tmp_path):
    exec(HEAD + CLEAN, scope := {})
    (tmp_path / "gone.py").write_text(HEAD + CLEAN)
    py_compile.compile(tmp_path / "gone.py", tmp_path / "kept.pyc")
    (tmp_path / "gone.py").unlink()
    for kernel in (scope["kernel"], load(tmp_path / "kept.pyc").kernel):
        with pytest.raises(tilepy.CompilationError, match=r"tilepy\.from_source"):
            result(kernel)
    assert result(tilepy.from_source(INDENTED, "kernel")) == 42
    with pytest.raises(ValueError, match="does not define 'other'"):
        tilepy.from_source(CLEAN, "other")


TEXT = '%s %n %d {0} $0 "quoted" \\ \n */ ; } é 表'


@pytest.mark.parametrize("name", ["ядро", "_", "WARP_SZ", "vprintf", "__nv_sinf"])
def test_users_text_stays_text(name, tmp_path, monkeypatch, capsys):
    folder = tmp_path / 'a "folder" \\ %s é\n'
    folder.mkdir()
    monkeypatch.setenv("TILEPY_LINE_INFO", "1")
    monkeypatch.setenv("TILEPY_ASSEMBLE", "1")
    monkeypatch.setenv("TILEPY_DUMP", str(folder))
    body = f"    tl.device_print({TEXT!r}, 7)\n    tl.device_assert(tl.load(out) == 0, {TEXT!r})\n    tl.store(out, 42)"
    kernel = getattr(saved(folder / "m.py", f"{HEAD}@tilepy.jit(debug=True)\ndef {name}(out):\n{body}"), name)
    assert result(kernel) == 42
    assert any(folder.glob("*.ll"))
    if SIMULATED:
        assert TEXT in capsys.readouterr().out
        with pytest.raises(tilepy.TritonError) as caught:
            kernel[1,](np.ones(1, np.int32))
        assert TEXT in str(caught.value) + capsys.readouterr().out


def test_a_name_that_is_set_by_hand_stays_a_name(tmp_path, monkeypatch):
    @tilepy.jit
    def kernel(out):
        tl.store(out, 42)

    monkeypatch.setenv("TILEPY_DUMP", str(tmp_path / "dump"))
    kernel.__name__ = kernel.fn.__name__ = "../out side.%s"
    assert result(kernel) == 42
    assert [path.name for path in tmp_path.iterdir()] == ["dump"]
