"""Host-side helpers for building kernel arguments."""

from . import tensor_descriptor

__all__ = ["tensor_descriptor"]
