"""Imports the kernels of vLLM and SGLang from an unpacked wheel, with stand-ins for the server around them."""

from __future__ import annotations

import importlib
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

PACKAGES = ("vllm", "sglang")
HELPERS = re.compile(r"(ssd_combined|math_utils|triton_utils\.allocation|triton_ops\.autotune|_configs)$")
SHARED_BYTES = 232448


class Nothing:
    """An option that is off, a logger that is silent, a decorator that changes nothing."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return answer(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return args[0] if len(args) == 1 and callable(args[0]) else self

    def __or__(self, other: object) -> Any:
        return self

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return ()

    __ror__ = __getitem__ = __or__


class Denial(Nothing):
    """Its result can be passed to a kernel."""

    def __call__(self, *args: Any, **kwargs: Any) -> bool:
        return False


_NOTHING = Nothing()
_VALUES = {"HAS_TRITON": True, "PAD_SLOT_ID": -1, "NULL_BLOCK_ID": 0, "NONE": 0, "autotune_cache_kwargs": {}}
_VALUES |= {  # the card is an H100
    "device_type": "cuda",
    "major": 9,
    "is_sm90": True,
    "num_sms": 132,
    "has_device_capability": lambda capability: capability <= ((9, 0) if isinstance(capability, tuple) else 90),
    "is_device_capability": lambda capability: capability in (90, (9, 0)),
    "is_device_capability_family": lambda capability: capability == 90,
    "is_sm": lambda major, minor=0: (major, minor) == (9, 0),
    "is_sm_at_least": lambda major, minor=0: (major, minor) <= (9, 0),
    "enable_swap_ab": lambda rows, columns: rows < 64 <= columns,
}
_RESULTS = {"is_cuda": True, "is_cuda_alike": True, "fp8_dtype": torch.float8_e4m3fn}
_RESULTS |= {"get_max_shared_memory_bytes": SHARED_BYTES, "num_compute_units": 132, "get_device_core_count": 132}
_RESULTS |= dict.fromkeys(("get_device_name", "get_device_name_as_file_name"), "H100")
_RESULTS |= dict.fromkeys(("resolve_moe_use_td", "use_tensor_descriptor"), False)
_LANGUAGE = {"triton": "triton", "tl": "triton.language", "tldevice": "triton.language.extra.libdevice"}


def answer(name: str) -> Any:
    if name in _RESULTS:
        return lambda *_, **__: _RESULTS[name]
    return _VALUES.get(name, Denial() if name.startswith("is_") else _NOTHING)


class Finder:
    """A module is loaded if it defines kernels or is one of their few helpers."""

    def __init__(self, impl: str) -> None:
        self.impl = impl

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *rest = name.split(".")
        root = PathFinder.find_spec(top) if top in PACKAGES else None
        if root is None:
            return None
        file = Path(next(iter(root.submodule_search_locations or ())), *rest).with_suffix(".py")
        if file.is_file() and rest[-1:] != ["utils"] and (HELPERS.search(name) or "@triton.jit" in file.read_text()):
            return spec_from_file_location(name, file)
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _NOTHING.__getattr__
        if module.__name__ == "vllm.triton_utils":
            for name, path in _LANGUAGE.items():
                setattr(module, name, importlib.import_module(path.replace("triton", self.impl)))


def install(impl: str) -> None:
    sys.meta_path.insert(0, Finder(impl))
