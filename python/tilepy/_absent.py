"""Parts of Triton that tilepy lacks. Using one raises, says why, and names what serves instead."""

from __future__ import annotations

from typing import Any, NoReturn

_NO_MLIR = "it is part of Triton's own compiler"
_MODULES = {
    "triton._C": _NO_MLIR,
    "triton.backends.amd": _NO_MLIR,
    "triton.backends.nvidia": _NO_MLIR,
    "triton.compiler.code_generator": _NO_MLIR,
    "triton.experimental.gluon": "Gluon kernels are not compiled",
    "triton.language.semantic": _NO_MLIR,
    "triton.profiler": "Proton is not provided; Nsight and PyTorch's profiler see tilepy's kernels",
    "triton.runtime.build": "tilepy runs no C compiler",
    "triton.runtime.interpreter": "kernels that are given host arrays run on the CPU",
    "triton.tools.compile": "use `tilepy export`",
    "triton.tools.link": "use `tilepy export`",
}


def missing_module(name: str) -> ModuleNotFoundError:
    reason = "".join(f": {why}" for module, why in _MODULES.items() if f"{name}.".startswith(f"{module}."))
    return ModuleNotFoundError(f"No module named {name!r} in tilepy, which stands in for it{reason}", name=name)


class Absent:
    """An attribute of a class, for which `hasattr` is false; or a member of a tuple, which nothing can be done with."""

    def __init__(self, what: str, reason: str) -> None:
        self._message = f"tilepy does not provide Triton's {what}: {reason}"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(self._message)

    __get__ = __getattr__ = __call__ = _refuse

    def __repr__(self) -> str:
        return f"<{self._message}>"
