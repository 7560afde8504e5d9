"""Imports the kernel files of unpacked packages without their `__init__`, which wants dependencies and built code."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

PACKAGES = ("flag_gems", "bitsandbytes", "conch", "cut_cross_entropy", "deepspeed", "flash_attn", "gemlite")
PACKAGES += ("mamba_ssm", "stk", "torchao", "unsloth", "xformers")
WHOLE = ("flag_gems.runtime", "flag_gems.utils", "conch.platforms", "gemlite.triton_kernels")
TUNER = "flag_gems.utils.libentry"  # it keeps results in a database, and would tune past --configs


class Finder:
    def __init__(self, impl: str) -> None:
        self.impl = impl

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name == TUNER:
            return ModuleSpec(name, self)
        found = PathFinder.find_spec(name, path) if name.partition(".")[0] in PACKAGES else None
        if found is None or found.submodule_search_locations is None or name.startswith(WHOLE):
            return None
        spec = ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = list(found.submodule_search_locations)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == TUNER:
            vars(module).update(libentry=lambda: lambda kernel: kernel, libtuner=self.tuner)
        elif module.__name__ == "flag_gems":
            vars(module).update(device="cuda", vendor_name="nvidia")

    def tuner(self, configs: Any, key: Any, **options: Any) -> Any:
        kept = {
            name: options[name] for name in ("prune_configs_by", "reset_to_zero", "restore_value") if name in options
        }
        return importlib.import_module(self.impl).autotune(configs, key, **kept)


def install(impl: str, scratch: str) -> None:
    os.environ.update(GEMS_VENDOR="nvidia", FLAGGEMS_CACHE_DIR=tempfile.mkdtemp(dir=scratch))
    sys.meta_path.insert(0, Finder(impl))
