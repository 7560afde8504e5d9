"""`tilepy explore`."""

from explored import data_of, text_of

from processes import ROOT, python, write_files

SCRIPT = """
import sys
import numpy as np
import triton
import triton.language as tl
import tilepy

@triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64, 128, 256)], key=["n"])
@triton.jit
def fill(x, n, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 7, tl.arange(0, BLOCK) < n)

if __name__ == "__main__":
    for dtype in sys.argv[1:]:
        x = tilepy.to_device(np.zeros(64, dtype), "cuda")
        triton.testing.do_bench(lambda: fill[lambda meta: (1,)](x, 64))
        compiled = fill.fn.warmup(x, 64, BLOCK=32, grid=(1,))
        compiled._init_handles()
        compiled[1, 1, 1](x, 64)
        np.testing.assert_allclose(x.numpy(), 7)
        assert not x.numpy().any() and fill.best_config
    raise KeyError("the end")
"""


def explore(*words, cwd, status=0):
    return python("-m", "tilepy", "explore", *words, cwd=cwd, status=status, env={"TILEPY_SIMULATE": "0"})


def test_launches_are_captured_and_compared(tmp_path):
    write_files(tmp_path, {"one.py": SCRIPT, "two.py": SCRIPT.replace(", 7, ", ", 8, ")})
    words = "one.py -t sm_80 --max-configs 2 --compare two.py -- int32 int32 int8".split()
    assert "one.html: 8 compilations" in explore(*words, cwd=tmp_path)
    data = data_of((tmp_path / "one.html").read_text())
    found = [(c.get("origin"), c["settings"]["x"], c["settings"]["BLOCK"]) for c in data["compilations"]]
    assert found == [(o, x, size) for o in (None, "two.py") for x in ("*i32:16", "*i8:16") for size in ("32", "128")]
    assert ", 8, " in text_of(data["compilations"][-1], "python")[-1]
    assert "fill has 4 configs" in data["notes"][0]
    assert "one.py stopped at line 22" in data["notes"][1] and "the end" in data["notes"][1]


def test_mistakes_lose_no_file(tmp_path):
    write_files(tmp_path, {"broken.py": "def (", "broken.html": "kept"})
    assert "SyntaxError" in explore("broken.py", "-o", "broken.html", cwd=tmp_path, status=1)
    assert "No such file" in explore("absent.py", cwd=tmp_path, status=1)
    assert "would overwrite" in explore("broken.py", "-o", "broken.py", cwd=tmp_path, status=1)
    assert (tmp_path / "broken.html").read_text() == "kept" and (tmp_path / "broken.py").read_text() == "def ("


def test_attention_on_three_targets_is_small(tmp_path):
    targets = "-t sm_90 -t gfx942 -t cpu_avx2".split()
    assert explore(ROOT / "tutorials/06_flash_attention.py", *targets, cwd=tmp_path).endswith(": 3 compilations\n")
    assert (tmp_path / "06_flash_attention.html").stat().st_size < 1_000_000
    assert not data_of((tmp_path / "06_flash_attention.html").read_text())["notes"]


def test_a_file_of_the_users_is_replaced_only_if_it_is_named(tmp_path):
    write_files(tmp_path, {"one.py": SCRIPT, "one.html": "<p>mine"})
    assert "is not a page of the explorer" in explore("one.py", "--", "int8", cwd=tmp_path, status=1)
    assert "there is no folder" in explore("one.py", "-o", "absent/one.html", cwd=tmp_path, status=1)
    assert (tmp_path / "one.html").read_text() == "<p>mine"
    for words in (["-o", "one.html"], []):
        assert "1 compilation" in explore("one.py", "--max-configs=1", *words, "--", "int8", cwd=tmp_path)
