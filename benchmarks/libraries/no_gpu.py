"""Runs the libraries on CPU tensors: tilepy in its simulator, Triton in its interpreter, both posing as an H100."""

from __future__ import annotations

import contextlib
import importlib
import os
from types import SimpleNamespace

import torch

SHARED_BYTES, PROCESSORS = 232448, 2


def prepare(impl: str) -> None:
    """Before the implementation is imported."""
    if impl == "triton":
        os.environ["TRITON_INTERPRET"] = "1"
    else:
        os.environ.setdefault("TILEPY_SIMULATE", "sm_90")


def pose_as_hopper(impl: str) -> None:
    """Answers the questions that the libraries ask about the device."""
    importlib.import_module("torch._dynamo")  # it must see the truth as it loads
    properties = SimpleNamespace(
        name="NVIDIA H100",
        major=9,
        minor=0,
        multi_processor_count=PROCESSORS,
        shared_memory_per_block=49152,
        shared_memory_per_block_optin=SHARED_BYTES,
        total_memory=80 << 30,
    )
    torch.cuda.get_device_properties = lambda device=None: properties
    torch.cuda.get_device_name = lambda device=None: properties.name
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.device_count, torch.cuda.current_device = lambda: 1, lambda: 0
    torch.cpu.device = torch.cuda.device = contextlib.nullcontext
    torch.Tensor.is_cuda = property(lambda self: True)
    importlib.import_module("liger_kernel.utils").infer_device = lambda: "cuda"
    if impl == "triton":
        importlib.import_module("triton_interpreter").complete(PROCESSORS, SHARED_BYTES)
