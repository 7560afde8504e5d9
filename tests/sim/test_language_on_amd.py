"""The parts of the language suite that lean most on the back end. `make test TARGET=gfx942` runs them all."""

import pytest

from processes import ROOT, python


@pytest.mark.parametrize("target, parts", [("gfx942", ["collectives"]), ("gfx1100", ["indexing", "memory"])])
def test_the_language_suite_passes_on_amd_gpus(target, parts):
    files = [ROOT / f"tests/language/test_{name}.py" for name in parts]
    assert " passed" in python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--target={target}", *files, timeout=600
    )
