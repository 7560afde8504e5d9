import io
import json
import re
from pathlib import Path

import numpy as np
import pytest

import mock_cuda
import tilepy
import tilepy.language as tl
from processes import python, write_files
from tilepy._cli import main


@tilepy.jit
def copy(x, out):
    tl.store(out + tl.arange(0, 64), tl.load(x + tl.arange(0, 64)))


def test_opt_runs_passes_on_a_file_or_standard_input(tmp_path, capsys, monkeypatch):
    text = copy.compile(*np.zeros((2, 64), np.float32), target="sm_90").asm["ttir"]
    (tmp_path / "copy.ir").write_text(text)
    assert main(["opt", str(tmp_path / "copy.ir"), "-p", "cse,dce", "-p", "simplify"]) == 0
    from_file = capsys.readouterr().out
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    assert main(["opt", "--passes", "cse,dce,simplify"]) == 0
    assert capsys.readouterr().out == from_file and "store" in from_file
    assert main(["opt", "--list"]) == 0
    assert "licm" in capsys.readouterr().out.split()


@pytest.mark.parametrize(
    "arguments, message", [(["absent.ir"], "absent.ir"), (["bad.ir"], "tilepy opt: "), (["bad.ir", "-p", "zz"], "zz")]
)
def test_opt_reports_bad_input(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("bad.ir").write_text("this is no IR")
    assert main(["opt", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_cache_shows_and_clears(tmp_path):
    script = """
        import numpy as np, tilepy, tilepy.language as tl
        @tilepy.jit
        def one(out):
            tl.store(out, 1)
        one.compile(np.zeros(1), target="sm_90")
    """
    result, mine = f"cache/tuning/k-{'0' * 32}.json", ["cache/mine.txt", "cache/tuning/config.json"]
    write_files(tmp_path, {"one.py": script} | dict.fromkeys([result, *mine], json.dumps({})))
    env = {"TILEPY_CACHE_DIR": str(tmp_path / "cache")}
    python(tmp_path / "one.py", env=env)
    assert "compiled kernels  1," in python("-m", "tilepy", "cache", env=env)
    assert "removed 1 compiled" in python("-m", "tilepy", "cache", "clear", env=env)
    assert (tmp_path / result).exists()
    assert "removed 0 compiled" in python("-m", "tilepy", "cache", "clear", "--tuning", env=env)
    assert not (tmp_path / result).exists() and all((tmp_path / name).exists() for name in mine)


def test_flags_are_not_abbreviated(capsys):
    with pytest.raises(SystemExit):
        main(["opt", "--lis"])
    assert "unrecognized arguments: --lis" in capsys.readouterr().err


def test_info_works_without_a_driver():
    text = python("-m", "tilepy", "info", env={"TILEPY_SIMULATE": "", "TILEPY_CUDA_LIBRARY": "/absent/libcuda.so"})
    rows = dict(line.split(maxsplit=1) for line in text.splitlines() if len(line.split()) > 1)
    assert "needs NVIDIA's driver" in rows["cuda"] and "sm_90" in rows["targets"]
    assert rows["tilepy"].startswith(tilepy.__version__)


def test_info_lists_the_devices(tmp_path):
    text = python("-m", "tilepy", "info", env={"TILEPY_CUDA_LIBRARY": mock_cuda.build(tmp_path)})
    assert re.search(r"^cuda +driver for CUDA \d+\.\d$", text, re.M)
    assert re.search(r"^cuda:1 +.+, sm_\d+, \d+ processors$", text, re.M)
