"""Chooses the target that the whole suite runs on, and keeps the tests out of the user's cache."""

import os
import re
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))
# Where PyTorch is not installed, `import torch` finds the folder of that name here.
collect_ignore = [] if find_spec("torch").origin else ["torch"]


def pytest_addoption(parser):
    text = "a GPU to simulate, such as sm_90 or gfx942; cuda or hip, a real one; or mock or mock_hip, a stand-in"
    parser.addoption("--target", default="sm_90", help=f"cpu, or a level such as cpu_avx2; {text}")
    parser.addoption("--code-objects", type=Path, help="compile simulated AMD kernels to the end, into this folder")


def pytest_configure(config):
    target = config.getoption("--target")
    cache = tempfile.mkdtemp(prefix="tilepy-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    if target == "mock":
        import mock_cuda

        target = "cuda"
        os.environ.update(TILEPY_CUDA_LIBRARY=mock_cuda.build(cache), TILEPY_PTXAS="none")
    if target == "mock_hip":
        import mock_hip

        target = "hip"
        os.environ["TILEPY_HIP_LIBRARY"] = mock_hip.runtime(cache).path
    os.environ.update(TILEPY_TEST_TARGET=target, TILEPY_VERIFY="1", TILEPY_CACHE_DIR=cache)
    if folder := config.getoption("--code-objects"):
        import code_objects

        os.environ["TILEPY_ASSEMBLE"] = "1"
        code_objects.keep_all(folder.resolve())
    if target.startswith("cpu_"):
        os.environ.update(TILEPY_CPU=target.removeprefix("cpu_"), TILEPY_TEST_TARGET="cpu")
    if target.startswith(("cuda", "hip", "cpu")):
        os.environ.pop("TILEPY_SIMULATE", None)
    else:
        os.environ["TILEPY_SIMULATE"] = target


# What errors say where a test needs an NVIDIA GPU.
NEEDS_NVIDIA = {"cpu": "inline assembly is for GPUs"}
NEEDS_NVIDIA["gfx"] = NEEDS_NVIDIA["hip"] = r"`.* asm |inline assembly|shared memory, .* limit: 65536|needs AMD's ocml"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On other targets, a test runs up to where it needs PTX, libdevice or more shared memory than they have."""
    try:
        return (yield)
    except Exception as error:
        signs = NEEDS_NVIDIA.get(os.environ["TILEPY_TEST_TARGET"][:3])
        if signs and (error.args == ("ptx",) or re.search(signs, str(error))):
            pytest.skip(f"the rest of {item.name} needs an NVIDIA GPU: {str(error).splitlines()[0][-80:]}")
        raise
