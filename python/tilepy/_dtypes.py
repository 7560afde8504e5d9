"""Element types by the names that NumPy, PyTorch, JAX and Triton give them."""

from __future__ import annotations

from typing import Any

from . import _core

NAMES = _core.ELEMENTS.split()  # Triton's, by the launcher's number
NUMPY_NAMES = {
    "u1": "bool",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5": "float8_e5m2",
    "fp8e5b16": "float8_e5m2fnuz",
}
_ALIASES = {
    **{theirs: ours for ours, theirs in NUMPY_NAMES.items()},
    **{name.replace("fp", "float"): name for name in NAMES},
    **{name: name for name in NAMES},
    **{"int1": "u1", "i1": "u1", "int": "i32", "float": "fp32", "half": "fp16", "double": "fp64"},
}


def element_named(text: str) -> int | None:
    """For such as "fp32", "tl.int64" and "torch.bfloat16"."""
    name = _ALIASES.get(text.rpartition(".")[2])
    return NAMES.index(name) if name else None


class _Elements(dict[Any, int]):
    def __missing__(self, dtype: Any) -> int:
        element = element_named(dtype.__name__ if isinstance(dtype, type) else str(dtype))
        if element is None:
            raise TypeError(f"kernels have no type for elements of {dtype}")
        self[dtype] = element
        return element


elements = _Elements()  # by any library's dtype object


def size_of(element: int) -> int:
    name = NAMES[element]
    return 1 if name.startswith("fp8") else max(int(name.lstrip("iufpb")) // 8, 1)
