"""Errors in a kernel's source."""

from __future__ import annotations

from ..errors import TritonError

__all__ = ["CompilationError", "CompileTimeAssertionFailure", "TritonError", "UnsupportedLanguageConstruct"]


class CompilationError(TritonError):
    """The kernel is wrong. `filename` and `lineno` say where, `error_message` why; the text shows the callers too."""

    def __init__(self, src: str | None = None, node: object = None, error_message: str | None = None) -> None:
        super().__init__(src, node, error_message)
        self.src, self.node, self.error_message = src, node, error_message
        self.filename: str | None = None
        self.lineno: int | None = getattr(node, "lineno", None)
        self.message = "\n".join(part for part in (src, error_message) if part)

    def __str__(self) -> str:
        return self.message

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames inside tilepy."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self.message}"]


class CompileTimeAssertionFailure(CompilationError):
    """A `tl.static_assert` failed."""


class UnsupportedLanguageConstruct(CompilationError):
    """The kernel uses Python that has no meaning in a kernel."""
