"""The parts of the language suite that lean most on the back end. `make test TARGET=cpu` runs them all."""

import pytest

from processes import ROOT, python
from support import TARGET


@pytest.mark.skipif(TARGET == "cpu", reason="the suite itself runs on the CPU")
def test_the_language_suite_passes_on_the_cpu():
    files = [ROOT / f"tests/language/test_{name}.py" for name in ("collectives", "dot", "indexing", "memory", "random")]
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--target=cpu", *files, timeout=600)
