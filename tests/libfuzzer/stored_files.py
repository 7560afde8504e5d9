"""Whatever a cache entry or a file of tuning results holds, reading it is a miss or gives something sound."""

import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tilepy"]):
    from tilepy import Config, _cache
    from tilepy._tuning import report, store

DIGEST, FIELDS = "0" * 40, ("kernel", "llir", "ptx", b"cubin", "log", 32, 0)
CONFIGS = [Config({"BLOCK": 64}), Config({"BLOCK": 128})]


def read_both(content):
    for path in paths:
        path.write_bytes(content)
    if code := _cache._load(DIGEST):
        assert (code.symbol, code.llir, code.ptx, code.cubin, code.log, code.registers, code.spill_bytes) == FIELDS
    if tuning := entry.load():
        assert tuning.trials[0].config in CONFIGS and report._cells(tuning)


with tempfile.TemporaryDirectory() as folder:
    os.environ["TILEPY_CACHE_DIR"] = folder
    os.environ.pop("TILEPY_TUNING_DIR", None)
    entry = store.Entry({"kernel": "kernel"}, (1,), CONFIGS)
    trials = [
        report.Trial(config, 1.5, outcome, "", 32, 0, 64) for config, outcome in zip(CONFIGS, ["chosen", "timed"])
    ]
    entry.save(report.Tuning((1,), trials, 2, 1.0, False))
    _cache._store(DIGEST, FIELDS)
    assert entry.load() and _cache._load(DIGEST)
    paths = [Path(_cache._path(DIGEST)), entry.path]
    for path in paths:
        Path(sys.argv[1], path.suffix[1:]).write_bytes(path.read_bytes())
    atheris.Setup(sys.argv, read_both)
    atheris.Fuzz()
