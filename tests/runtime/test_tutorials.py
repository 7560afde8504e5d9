import re

import pytest

from processes import ROOT, python


@pytest.mark.parametrize("script", sorted((ROOT / "tutorials").glob("[0-9]*.py")), ids=lambda path: path.stem)
def test_tutorial_checks_its_result(script):
    assert " is right " in python(script)


def test_the_readme_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    assert python(tmp_path / "example.py", env={"TILEPY_SIMULATE": "sm_90"}).strip() == "True"
