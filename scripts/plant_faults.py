"""Plants faults in a copy of the compiler, one at a time, and checks that the tests catch each.

    python scripts/plant_faults.py [PATTERN]     the faults whose names match; --list only checks that all still apply

The faults are in planted_faults.toml. The copy is built in build/planted, incrementally.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build" / "planted"
TEST_SECONDS = 900
TESTS_FAILED = 1  # pytest's exit status


class Fault(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    tests: str


def copy_if_changed(source: str, target: str) -> None:
    if not os.path.exists(target) or Path(source).read_bytes() != Path(target).read_bytes():
        shutil.copy(source, target)


def refresh_copy() -> None:
    ignored = shutil.ignore_patterns("__pycache__", "*.so")
    for folder in ("csrc", "python", "scripts", "tests"):
        for path in (COPY / folder).rglob("*"):
            if path.suffix in (".c", ".h", ".py") and not (ROOT / path.relative_to(COPY)).exists():
                path.unlink()
        shutil.copytree(ROOT / folder, COPY / folder, ignore=ignored, copy_function=copy_if_changed, dirs_exist_ok=True)
    for name in ("build.mk", "pyproject.toml"):
        copy_if_changed(str(ROOT / name), str(COPY / name))


def build() -> None:
    llvm = subprocess.run(["sh", "scripts/find-llvm.sh"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    settings = [f"PYTHON={sys.executable}", f"LLVM_CONFIG={ROOT / llvm.strip()}", "WERROR=-w"]
    command = ["make", "-s", "-f", "build.mk", f"-j{os.cpu_count()}", *settings]
    subprocess.run(command, cwd=COPY, stdout=subprocess.DEVNULL, check=True)


def first_failure(tests: str) -> str | None:
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", "-p", "no:cacheprovider", *shlex.split(tests)]
    environment = os.environ | {"PYTHONPATH": str(COPY / "python")}
    done = subprocess.run(command, cwd=COPY, env=environment, capture_output=True, text=True, timeout=TEST_SECONDS)
    if done.returncode not in (0, TESTS_FAILED):
        raise RuntimeError(f"pytest ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    found = re.search(r"^(?:FAILED|ERROR) (.+?)(?: - .*)?$", done.stdout, re.MULTILINE)
    return found[1] if found else None


def catcher_of(fault: Fault) -> str | None:
    path = COPY / "csrc" / fault.file
    sound = path.read_text()
    try:
        path.write_text(sound.replace(fault.old, fault.new))
        build()
        failure = first_failure(fault.tests)
    finally:
        path.write_text(sound)
    print(f"{'caught' if failure else 'MISSED'}  {fault.name:58} {failure or ''}", flush=True)
    return failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    table = tomllib.loads(Path(__file__).with_name("planted_faults.toml").read_text())
    faults = [Fault(name, **fields) for name, fields in table.items() if re.search(options.pattern, name)]
    stale = [fault for fault in faults if (ROOT / "csrc" / fault.file).read_text().count(fault.old) != 1]
    for fault in stale:
        print(f"STALE   {fault.name}: its text is not in {fault.file} exactly once")
    if options.list:
        print(*(fault.name for fault in faults), sep="\n")
        return int(bool(stale))
    refresh_copy()
    catchers = [test for fault in faults if fault not in stale and (test := catcher_of(fault))]
    build()
    if catchers and (broken := first_failure(shlex.join(catchers))):
        print(f"{broken} fails without a fault too")
        return 1
    print(f"{len(catchers)} of {len(faults)} faults are caught")
    return int(len(catchers) < len(faults))


if __name__ == "__main__":
    sys.exit(main())
