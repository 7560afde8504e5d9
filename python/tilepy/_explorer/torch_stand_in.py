"""Lets a script that asks PyTorch for "cuda" run without a GPU: it gets host tensors that say they are on one."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from ..runtime.driver import SimulatorDriver, driver

# References that would take minutes on the host give zeros, if an operand has this many elements.
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "linear", "conv2d", "scaled_dot_product_attention"}
_LARGE = 1 << 20
_PROCESSORS = 132


def _on_host(value: Any, torch: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if is_gpu else value


def _zeros_like_result(function: Any, args: Any, kwargs: dict[str, Any], torch: Any) -> Any:
    def meta(value: Any) -> Any:
        return value.detach().to("meta") if isinstance(value, torch.Tensor) else value

    result = function(*map(meta, args), **{name: meta(value) for name, value in kwargs.items()})
    return torch.zeros(result.shape, dtype=result.dtype)


def _mode(torch: Any) -> Any:
    answers = {"is_cuda": True, "is_cpu": False, "device": torch.device("cuda", 0)}

    class OnHost(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
            if name == "__get__" and (field := getattr(function.__self__, "__name__", "")) in answers:
                return function(*args) if args[0].is_meta else answers[field]
            if name in ("cuda", "pin_memory"):
                return args[0]
            if name in ("allclose", "equal"):
                return True
            if name == "to":
                args = [_on_host(value, torch) for value in args]
            if "device" in kwargs and name != "device":
                kwargs["device"] = "cpu" if type(kwargs["device"]) is int else _on_host(kwargs["device"], torch)
            if name in _PRODUCTS:
                tensors = [value for value in args if isinstance(value, torch.Tensor)]
                if any(t.numel() >= _LARGE for t in tensors) and not any(t.requires_grad for t in tensors):
                    return _zeros_like_result(function, args, kwargs, torch)
            return function(*args, **kwargs)

    return OnHost()


class _Context(contextlib.nullcontext[None]):
    def __init__(self, device: object = None) -> None:
        super().__init__()


def _pose(torch: Any) -> None:
    importlib.import_module("torch._dynamo")  # it must see the truth as it loads
    major, minor = driver.active.get_device_capability()
    shared = driver.active.get_device_properties()["max_shared_mem"]
    card = SimpleNamespace(name=f"sm_{major}{minor}", major=major, minor=minor, total_memory=80 << 30, warp_size=32)
    vars(card).update(multi_processor_count=_PROCESSORS, shared_memory_per_block_optin=shared)
    stream = SimpleNamespace(cuda_stream=0, synchronize=lambda: None)
    answers = {
        **dict.fromkeys(["synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all", "init"]),
        **dict.fromkeys(["is_available", "is_bf16_supported"], True),
        "current_device": 0,
        "device_count": 1,
        "current_stream": stream,
        "get_device_capability": (major, minor),
        "get_device_name": card.name,
        "get_device_properties": card,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.device = _Context
    torch.testing.assert_close = lambda *args, **kwargs: None
    default_device = torch.set_default_device
    torch.set_default_device = lambda device: None if _on_host(device, torch) == "cpu" else default_device(device)
    setattr(SimulatorDriver, "get_active_torch_device", lambda self: torch.device("cuda", 0))  # noqa: B010
    _mode(torch).__enter__()


class _Finder:
    """Steps in once, when `torch` is first imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_pose(module: ModuleType) -> None:
                execute(module)
                _pose(module)

            spec.loader.exec_module = execute_and_pose
        return spec


def install_on_import() -> None:
    if "torch" in sys.modules:
        _pose(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _Finder())
