"""A pytest plugin that keeps the short IR and PTX texts that the tests make, for the fuzzers to start from."""

import hashlib
import os
from pathlib import Path

from tilepy import _core

LONGEST = 4096
opt, optimize, simulate = _core.opt, _core.optimize, _core.simulate


def keep(fuzzer, text):
    data = text.encode(errors="replace")
    if len(data) <= LONGEST:
        Path(os.environ["CORPUS"], fuzzer, hashlib.sha1(data).hexdigest()).write_bytes(data)


def keeping_opt(text, *args, **kwargs):
    keep("ir_text", text)
    return opt(text, *args, **kwargs)


def keeping_optimize(*args, **kwargs):
    compilation, outputs = optimize(*args, **kwargs)
    keep("ir_text", outputs["ttir"])
    keep("ir_text", outputs["ttgir"])
    return compilation, outputs


def keeping_simulate(ptx, *args):
    keep("ptx_text", ptx)
    return simulate(ptx, *args)


_core.opt, _core.optimize, _core.simulate = keeping_opt, keeping_optimize, keeping_simulate
