"""Functions of NVIDIA GPUs."""

from __future__ import annotations

import sys

from ..._declare import Tile, primitive
from .. import libdevice

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]

sys.modules[f"{__name__}.libdevice"] = libdevice
# Triton defines the functions below in these two.
gdc = utils = sys.modules[f"{__name__}.gdc"] = sys.modules[f"{__name__}.utils"] = sys.modules[__name__]


@primitive
def smid() -> Tile:
    """The number of the multiprocessor that runs this program."""


@primitive
def globaltimer() -> Tile:
    """The GPU's clock, in nanoseconds, as an int64."""


@primitive
def num_warps() -> Tile:
    """The launch's `num_warps`."""


@primitive
def num_threads() -> Tile:
    """How many threads that many warps have."""


@primitive
def gdc_wait() -> None:
    """With `launch_pdl=True`, waits until the kernel before this one has finished."""


@primitive
def gdc_launch_dependents() -> None:
    """Lets the next kernel start early, if that is launched with `launch_pdl=True`."""
