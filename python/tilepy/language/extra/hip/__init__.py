"""Functions of AMD GPUs."""

import sys

from .. import libdevice

__all__ = ["libdevice"]

sys.modules[f"{__name__}.libdevice"] = libdevice
