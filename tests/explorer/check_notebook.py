"""Runs the tutorial notebook on a real Jupyter kernel. `make test-explorer` installs one and runs this file."""

import html

import nbformat
from explored import data_of, text_of
from nbclient import NotebookClient

from processes import ROOT


def test_the_tutorial_notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEPY_SIMULATE", "0")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "tutorials/11_notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = {cell.id: cell.outputs[-1] for cell in notebook.cells if cell.get("outputs")}
    assert outputs["define"].text == outputs["redefine"].text == "True\n"
    assert "<b>softmax</b> for sm_90" in outputs["compiled"].data["text/html"]
    assert "<th>num_warps</th>" in outputs["tune"].data["text/html"]
    (message,) = outputs["error"].traceback
    assert "CompilationError" in message and "tl.arange(0, 8) + tl.arange(0, 16)" in message and "^^^" in message
    shown = data_of(html.unescape(outputs["explore"].data["text/html"]))["compilations"]
    assert [compilation["target"] for compilation in shown] == ["sm_90", "gfx942"]
    assert any("tl.exp2" in line for line in text_of(shown[0], "python"))
