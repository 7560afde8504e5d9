"""The rough peak rates from which libraries' performance models prune configs. `testing` exports them."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable
from typing import Any

from . import _dtypes
from .runtime.driver import driver


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """What `nvidia-smi` says of the first GPU, for fields such as "clocks.max.sm"."""
    command = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return list(map(int, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(",")))


def get_dram_gbps(device: Any = None) -> float:
    """Gigabytes a second, from the memory's clock and the width of its bus."""
    facts = driver.active.get_device_properties(device)
    if not facts["mem_clock_rate"]:
        raise RuntimeError("only a real GPU states the speed of its memory")
    return 2 * facts["mem_clock_rate"] * facts["mem_bus_width"] / 8e6


def _teraflops(per_clock: dict[str, int], dtype: Any, kilohertz: float, device: Any) -> float:
    """`per_clock` has the operations of one multiprocessor, by type."""
    name = _dtypes.NAMES[_dtypes.elements[dtype]]
    if name not in per_clock:
        raise RuntimeError(f"no peak rate is known for {dtype}, only for {', '.join(per_clock)}")
    return per_clock[name] * driver.active.get_device_properties(device)["multiprocessor_count"] * kilohertz / 1e9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    """At a clock in kHz. As in Triton, whose figures the models expect, later GPUs count as having an A100's cores."""
    names = {1024: "fp32 i32", 2048: "fp16 bf16 i16", 4096: "i8 fp8e4nv fp8e4b15 fp8e5"}
    return _teraflops({name: rate for rate in names for name in names[rate].split()}, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    """The same without tensor cores."""
    return _teraflops({"fp32": 128, "fp16": 256, "bf16": 256}, dtype, clock_rate, device)
