"""Times yardstick and serving cases under several settings in one run, to show what each optimisation gives.

    python benchmarks/ablate.py 'matmul_4096|conv:no=clusters:no=roles,tma' 'attention:triton:no=overlap'

An argument is a regular expression on case names, then settings, with colons between. The default always runs.
A setting is `triton`, or assignments joined by `+`: `no=` lists features to turn off, and any other sets that
environment variable. Every config is checked before it is timed, and each has a column.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
yardstick = importlib.import_module("run")
yardstick.CASES.update(importlib.import_module("serving").CASES)

BENCH = yardstick.Bench("cuda", 0)
Checked = dict[tuple[str, str], Any]


def implementation(setting: str) -> str:
    return "triton" if setting == "triton" else "tilepy"


@contextmanager
def applied(setting: str, folder: str) -> Iterator[None]:
    variables = dict(part.split("=") for part in setting.split("+") if "=" in part)
    variables.update(TILEPY_DISABLE=variables.pop("no", ""), TILEPY_CACHE_DIR=f"{folder}/{setting}")
    with patch.dict(os.environ, variables, TRITON_CACHE_DIR=f"{folder}/triton"):
        yield


def check(name: str, setting: str, folder: str) -> Any:
    with applied(setting, folder):
        return yardstick.check(BENCH, name, implementation(setting))


def launch_without(features: str, launch: Callable[[], object]) -> None:
    os.putenv("TILEPY_DISABLE", features)
    launch()


def time_case(name: str, checked: Checked, folder: str) -> None:
    case = yardstick.CASES[name](BENCH)
    settings = [setting for (of, setting), result in checked.items() if of == name and isinstance(result, dict)]
    contenders = {("library", 0): case.library} if case.library else {}
    for setting in settings:
        kernels = yardstick.kernels_for.__wrapped__(implementation(setting))  # fresh functions, which compile anew
        with applied(setting, folder):
            for index in checked[name, setting]["usable"]:
                launch = partial(case.launch, kernels, case.configs[index])
                contenders[setting, index] = partial(launch_without, os.environ["TILEPY_DISABLE"], launch)
                contenders[setting, index]()
    rates = {
        key: (case.flops / 1e12 or case.traffic / 1e9) / seconds
        for key, seconds in yardstick.race("cuda", contenders).items()
    }
    for setting in [*settings, "library"]:
        cells = [rates.get((setting, index)) for index in range(len(case.configs))]
        print(f"{name:20}{setting:28}", *(f"{cell:8.1f}" if cell else " " * 8 for cell in cells), flush=True)


def main() -> None:
    jobs = {
        (name, setting): None
        for pattern, *settings in (argument.split(":") for argument in sys.argv[1:])
        for name in yardstick.CASES
        if re.search(pattern, name)
        for setting in ["default", *settings]
    }
    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(12) as pool:
            results = pool.map(lambda job: yardstick.isolated(partial(check, *job, folder), 40), jobs)
            checked = dict(zip(jobs, results, strict=True))
        for (name, setting), result in checked.items():
            if isinstance(result, str):
                print(f"{name} with {setting}: {result}", flush=True)
        names = dict.fromkeys(name for name, _ in jobs)
        print(yardstick.isolated(lambda: [time_case(name, checked, folder) for name in names] and "", 200))


if __name__ == "__main__":
    main()
