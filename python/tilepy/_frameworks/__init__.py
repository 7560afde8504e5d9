"""Launches inside the graphs of PyTorch and JAX. Neither is imported until it is needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..runtime.jit import KernelInterface


def _check(kernel: object, caller: str) -> None:
    if not isinstance(kernel, KernelInterface):
        raise TypeError(f"{caller} takes a kernel, not {kernel!r}")


def traceable(kernel: Any) -> Any:
    """`traceable(kernel)[grid](...)` is a launch that `torch.library.triton_op`, `torch.export` and `make_fx` see.

    It is tilepy's `torch.library.wrap_triton`. `torch.compile` needs neither.
    """
    from .torch_graphs import Traceable

    _check(kernel, "traceable")
    return Traceable(kernel)


def jax_call(kernel: Any, /, *args: Any, grid: Any, inout: Iterable[str] = (), **kwargs: Any) -> Any:
    """`kernel[grid](*args, **kwargs)` as a JAX operation, which also works under `jax.jit`.

    Give a `jax.ShapeDtypeStruct` for each output; it starts uninitialised. `inout` names the arrays that the kernel
    updates, and the caller's own stay as they are. Returns the outputs and updated arrays, in the order of the
    arguments: a tuple, unless there is one.
    """
    from .jax_calls import call

    _check(kernel, "jax_call")
    return call(kernel, grid, args, kwargs, [inout] if isinstance(inout, str) else list(inout))
