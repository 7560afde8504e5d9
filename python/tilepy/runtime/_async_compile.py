"""Triton's way to compile in the background."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Executor, Future

active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("async_compile_mode", default=None)


class FutureKernel:
    """A kernel that is being compiled. Its attributes are those of the result, and wait for it."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def result(self, ignore_errors: bool = False) -> Any:
        return None if ignore_errors and self.future.exception() else self.future.result()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)


class AsyncCompileMode:
    """Inside it, `kernel.warmup` compiles on the executor's threads and returns a FutureKernel. Leaving waits."""

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._pending: list[FutureKernel] = []

    def _submit(self, job: Callable[[], Any]) -> FutureKernel:
        self._pending.append(kernel := FutureKernel(self.executor.submit(job)))
        return kernel

    def __enter__(self) -> AsyncCompileMode:
        if active_mode.get():
            raise RuntimeError("another AsyncCompileMode is already active")
        active_mode.set(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        active_mode.set(None)
        pending, self._pending = self._pending, []
        for kernel in pending:
            kernel.result(self.ignore_errors or error is not None)
