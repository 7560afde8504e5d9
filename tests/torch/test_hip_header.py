"""What tilepy assumes of HIP's interface, against the header that comes with Triton."""

import re
import subprocess
from pathlib import Path

import pytest

from processes import ROOT
from tilepy import _hip

triton = pytest.importorskip("triton")


def compile_after_header(source):
    include = Path(triton.__file__).parent / "backends/amd/include"
    command = ["cc", "-fsyntax-only", "-Werror=implicit", "-D__HIP_PLATFORM_AMD__", f"-I{include}", "-xc", "-"]
    subprocess.run(
        command, input=f"#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n{source}", text=True, check=True
    )


def test_offsets_and_flags():
    fields = "sharedMemPerBlock regsPerBlock multiProcessorCount warpSize clockRate memoryClockRate memoryBusWidth"
    offsets = dict(zip(fields.split(), _hip._NUMBERS.values(), strict=True)) | {"gcnArchName": _hip._ARCHITECTURE}
    facts = [f"offsetof(hipDeviceProp_tR0600, {name}) == {at}" for name, at in offsets.items()]
    facts += [f"sizeof(hipDeviceProp_tR0600) == {_hip._PROPERTY_BYTES}", "hipEventDisableTiming == 2"]
    facts += ["(hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent) == 0x40000003"]
    compile_after_header("".join(f'_Static_assert({fact}, "");\n' for fact in facts))


def test_the_counts_of_parameters():
    text = (ROOT / "csrc/launcher/hip.h").read_text().replace("HIP_SHAPE,", "x, y, z,")
    declared = re.findall(r"X\((hip\w+), (.*)\)", text)
    calls = [f"{name}({', '.join('0' for kind in kinds.split(',') if kind != 'void')});" for name, kinds in declared]
    assert len(calls) > 10
    compile_after_header(f"void use(void) {{ {' '.join(calls)} }}")
