"""What a case is: it draws seeded inputs from a Bench, calls one library operator and returns its outputs."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

SKETCH = 1024


class Bench:
    def __init__(self, device: str, tiny: bool, reference: bool = False) -> None:
        self.device, self.tiny = device, tiny
        self.reference = reference  # only the results matter, so a case may go round a known fault of Triton's
        self.half = torch.float16 if tiny else torch.bfloat16  # Triton's interpreter has no bfloat16 arithmetic
        self.random = torch.Generator(device).manual_seed(0)
        self.leaves: list[torch.Tensor] = []

    def pick(self, full: Any, tiny: Any) -> Any:
        return tiny if self.tiny else full

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.random, device=self.device)

    def integers(self, end: int, *shape: int) -> torch.Tensor:
        return torch.randint(end, shape, generator=self.random, device=self.device)

    def leaf(self, value: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """An input whose gradient is compared too."""
        self.leaves.append(value.to(dtype or self.half).requires_grad_())
        return self.leaves[-1]

    def input(self, *shape: int, scale: float = 1, dtype: torch.dtype | None = None) -> torch.Tensor:
        return self.leaf(self.normal(*shape) * scale, dtype)


@dataclass
class Case:
    call: Callable[[Bench], Any]
    tolerance: float


CASES: dict[str, Case] = {}


def case(name: str, tolerance: float = 1e-2) -> Callable[[Callable[[Bench], Any]], Callable[[Bench], Any]]:
    def register(call: Callable[[Bench], Any]) -> Callable[[Bench], Any]:
        CASES[name] = Case(call, tolerance)
        return call

    return register


def find(path: str) -> Any:
    """Imports "module:name". Cases do so as they run, after the worker has chosen what `import triton` gives."""
    module, name = path.split(":")
    return getattr(importlib.import_module(module), name)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def forward_and_backward(name: str, bench: Bench) -> dict[str, torch.Tensor]:
    outputs = _tensors(CASES[name].call(bench))
    results = {f"out{i}": out.detach().clone() for i, out in enumerate(outputs)}  # backward passes work in place
    if live := [out for out in outputs if out.requires_grad]:
        seeds = [(bench.normal(*out.shape) if out.dim() else torch.full_like(out, 1.5)).to(out.dtype) for out in live]
        gradients = torch.autograd.grad(live, bench.leaves, seeds, allow_unused=True)
        results |= {f"grad{i}": gradient for i, gradient in enumerate(gradients) if gradient is not None}
    return results


def sketch(tensor: torch.Tensor) -> dict[str, Any]:
    """Every element goes into one of a few sums, with a seeded sign. That keeps distances to a few percent."""
    flat = tensor.flatten().double()
    finite = flat.isfinite()
    signs = torch.randint(2, flat.shape, generator=torch.Generator(flat.device).manual_seed(1), device=flat.device)
    signed = torch.where(finite, flat, 0) * (2 * signs - 1)
    width = min(SKETCH, max(1, len(flat)))
    sums = torch.nn.functional.pad(signed, (0, -len(flat) % width)).view(-1, width).sum(0)
    return {
        "type": f"{tensor.dtype}{list(tensor.shape)}",
        "not_finite": int((~finite).sum()),
        "sums": [float(f"{value:.6g}") for value in sums.tolist()],
    }


def distance(got: dict[str, Any], want: dict[str, Any]) -> float:
    """The relative L2 error between two sketched tensors."""
    if (got["type"], got["not_finite"]) != (want["type"], want["not_finite"]):
        return math.inf
    return math.dist(got["sums"], want["sums"]) / max(math.hypot(*want["sums"]), 1e-30)
