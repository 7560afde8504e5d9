"""A digest of the PTX of each timed kernel and config, at its GPU size. Needs PyTorch, a C compiler and no GPU.

    python benchmarks/fingerprints.py [--only REGEX] [--save FOLDER] >after.txt; diff before.txt after.txt

A line that differs between two builds names a measurement to repeat. The launches go to the tests' stand-in for the
driver, which runs nothing, so each line is of the variant that the guards choose.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from tilepy.runtime.jit import JITFunction

HERE = Path(__file__).parent
sys.path += [str(HERE / "yardstick"), str(HERE.parent / "tests")]
yardstick, plain, serving, rewordings = map(importlib.import_module, ("run", "cases", "serving", "rewordings"))
SUITES = {
    "yardstick": (plain.CASES, yardstick.kernels_for),
    "serving": (serving.CASES, yardstick.kernels_for),
    "rewordings": (rewordings.CASES, rewordings.kernels_for),
}


def unfilled_bench() -> Any:
    bench = plain.Bench("cpu", 0)
    bench.randn, bench.processors = bench.empty, lambda: 132
    return bench


def launched_ptx(launch: Callable[..., object], *args: Any) -> str:
    texts, run = [], JITFunction.run
    with patch.object(JITFunction, "run", lambda *given, **named: texts.append(run(*given, **named).asm["ptx"])):
        launch(*args)
    return "".join(texts)


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="regular expression on suite/case")
    parser.add_argument("--save", type=Path, help="a folder for the PTX")
    options = parser.parse_args()

    mock_cuda = importlib.import_module("mock_cuda")
    library = mock_cuda.build(folder)
    os.environ.update(TILEPY_CUDA_LIBRARY=library, TILEPY_PTXAS="none", TILEPY_CACHE_DIR=folder)
    driver = mock_cuda.Driver(library)
    driver.set(simulates=0, logs=0)
    driver.disguise(torch.Tensor)

    for suite, (cases, kernels_for) in SUITES.items():
        for name in (name for name in cases if re.search(options.only, f"{suite}/{name}")):
            case = cases[name](unfilled_bench())
            for number, config in enumerate(case.configs):
                ptx = launched_ptx(case.launch, kernels_for("tilepy"), config)
                digest = hashlib.sha256(ptx.encode()).hexdigest()[:12]
                print(f"{digest} {len(ptx.splitlines()):6} lines  {suite}/{name} {config}", flush=True)
                if options.save:
                    options.save.mkdir(parents=True, exist_ok=True)
                    (options.save / f"{suite}.{name}.{number}.ptx").write_text(ptx)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
