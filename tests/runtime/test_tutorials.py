import re

import pytest

from processes import ROOT, python


@pytest.mark.parametrize("script", sorted((ROOT / "tutorials").glob("[0-9]*.py")), ids=lambda path: path.stem)
def test_tutorial_checks_its_result(script):
    assert " is right " in python(script)


@pytest.mark.parametrize("script", sorted((ROOT / "tutorials").glob("0[1-3]*.py")), ids=lambda path: path.stem)
def test_the_demo_runs_natively(script):
    assert re.search(" is right on the [CG]PU", python(script, env={"TILEPY_SIMULATE": "0"}))


def test_the_readme_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    assert python(tmp_path / "example.py", env={"TILEPY_SIMULATE": "0"}).strip() == "True"
