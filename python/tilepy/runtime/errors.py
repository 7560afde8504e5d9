"""Errors from assembling, tuning and running kernels."""

from __future__ import annotations

from ..errors import TritonError

__all__ = ["AutotunerError", "CheckError", "InterpreterError", "OutOfResources", "PTXASError", "TritonError"]


class InterpreterError(TritonError):
    """A kernel faulted while it ran on the host, as in the simulator."""

    def __init__(self, error_message: str | None = None) -> None:
        super().__init__(error_message or "")
        self.error_message = error_message


class CheckError(InterpreterError):
    """TILEPY_CHECK found an access out of bounds, an offset that overflows, or a race."""


class OutOfResources(TritonError):
    """The kernel needs more of something than the device has."""

    def __init__(self, required: int, limit: int, name: str, where: str = "") -> None:
        super().__init__(required, limit, name, where)
        self.required, self.limit, self.name = required, limit, name
        self._where = where

    def __str__(self) -> str:
        return (
            f"{self._where}out of resource: {self.name}, Required: {self.required}, Hardware limit: {self.limit}. "
            "Smaller tiles may fit."
        )


class PTXASError(TritonError):
    """The assembler refused the generated code."""

    def __init__(self, error_message: str | None = None) -> None:
        super().__init__(error_message or "")
        self.error_message = error_message


class AutotunerError(TritonError):
    """No configuration can be chosen."""

    def __init__(self, error_message: str | None = None) -> None:
        super().__init__(error_message or "")
        self.error_message = error_message
