"""ptxas takes the yardstick's matmul and attention kernels, at its sizes, with no spill and no lost overlap."""

import importlib.util
from pathlib import Path

import pytest

import tilepy
import tilepy.language as tl

spec = importlib.util.spec_from_file_location("kernels", Path(__file__).parents[2] / "benchmarks/yardstick/kernels.py")
kernels = importlib.util.module_from_spec(spec)
vars(kernels).update(triton=tilepy, tl=tl)
spec.loader.exec_module(kernels)

HALF, FLOAT, SIDE = tl.bfloat16, tl.float32, 4096


def matmul(dtype, *tile):
    b_strides = (SIDE, 1) if dtype is HALF else (1, SIDE)
    return kernels.matmul, dtype, dtype, FLOAT if dtype is FLOAT else HALF, *[SIDE] * 4, 1, *b_strides, *tile


def attention(d, causal, *tile):
    return kernels.attention, *[HALF] * 4, FLOAT, SIDE, 0.1, d, causal, *tile


CASES = {
    "matmul": (8, matmul(HALF, 128, 256, 64)),
    "matmul_tall": (8, matmul(HALF, 256, 128, 64)),
    "matmul_paired": (4, matmul(HALF, 128, 128, 64)),
    "matmul_tf32": (8, matmul(FLOAT, 128, 256, 32)),
    "matmul_fp8": (8, matmul(tl.float8e4nv, 128, 256, 128)),
    "attention_64": (8, attention(64, False, 128, 128)),
    "attention_64_small": (4, attention(64, False, 64, 64)),
    "attention_128": (8, attention(128, False, 128, 128)),
    "attention_128_few_warps": (4, attention(128, False, 128, 64)),
    "attention_causal": (8, attention(128, True, 128, 128)),
    "attention_dkdv": (8, (kernels.attention_dkdv, *[HALF] * 4, FLOAT, FLOAT, HALF, HALF, SIDE, 0.1, 128, 64, 128)),
}


@pytest.mark.parametrize(("name", "target"), [*((name, "sm_90") for name in CASES), ("matmul", "sm_80")])
def test_no_spill_and_no_serialised_wgmma(name, target):
    warps, (kernel, *arguments) = CASES[name]
    compiled = kernel.compile(*arguments, target=target, num_warps=warps)
    assert "registers" in compiled._assembler_log
    assert "C75" not in compiled._assembler_log
    assert compiled.n_spills == 0
    assert ("wgmma.mma_async" if target == "sm_90" else "mma.sync") in compiled.asm["ptx"]
