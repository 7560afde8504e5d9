"""Functions that only some targets have."""

from . import cuda, libdevice

__all__ = ["cuda", "libdevice"]
