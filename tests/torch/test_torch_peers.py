"""tilepy beside the real PyTorch, Triton and kernel libraries."""

from importlib.util import find_spec

import pytest

from processes import ROOT, python, write_files
from support import SIMULATED, TARGET

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
DEVICE = "cpu" if SIMULATED else "cuda"


def needs(*modules):
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {', '.join(modules)}")


@needs("triton")
def test_pytorchs_compiler_keeps_triton_under_tilepy_run(tmp_path):
    script = f"""
        import sys, torch, triton, triton.language as tl, tilepy
        from torch._inductor.runtime import triton_helpers

        @triton.jit
        def double(x):
            tl.store(x + tl.arange(0, 8), 2 * tl.load(x + tl.arange(0, 8)))

        x = torch.compile(lambda x: x + 1, backend="aot_eager", fullgraph=True)(torch.ones(8, device="{DEVICE}"))
        double[(1,)](x)
        print(x.sum().item(), tilepy.stats()["launches"], triton_helpers.triton is sys.modules["triton"] is not triton)
    """
    write_files(tmp_path, {"script.py": script})
    assert python("-m", "tilepy", "run", tmp_path / "script.py").split() == ["32.0", "1", "True"]


def test_the_tiny_yardstick():
    run = ROOT / "benchmarks/yardstick/run.py"
    assert "28 of 28 right" in python(run, "--impl", "tilepy", "--device", DEVICE, "--tiny", timeout=600)


@needs("triton", "liger_kernel", "fla")
@pytest.mark.skipif(not SIMULATED, reason="on a GPU this is a benchmark of its own")
def test_libraries_agree_with_tritons_interpreter():
    assert "64 of 64 right" in python(ROOT / "benchmarks/libraries/run.py", "--device", "cpu", timeout=600)


def test_the_tiny_rewordings_are_right_and_load_by_tma():
    run = ROOT / "benchmarks/rewordings.py"
    only = "wrapped$|blocks|fused|groups|weights|varlen|descriptors|odd_k"
    printed = python(run, "--impl", "tilepy", "--device", DEVICE, "--tiny", "--only", only, timeout=600)
    assert "9 of 9 right" in printed
    assert TARGET != "sm_90" or all("TMA" in line and "cp.async" not in line for line in printed.splitlines()[1:10])
