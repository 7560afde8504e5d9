"""Moves test data to the target that `--target` chose, and back."""

import os

import numpy as np

import tilepy

TARGET = os.environ.get("TILEPY_TEST_TARGET", "sm_90")
SIMULATED = TARGET not in ("cuda", "hip")
ON_AMD = TARGET.startswith(("gfx", "hip"))
LANES = tilepy.runtime.driver.active.get_current_target().warp_size if ON_AMD else 32


def dev(array):
    """A contiguous copy on the target."""
    copy = np.array(array, order="C")
    return copy if SIMULATED else tilepy.to_device(copy, TARGET)


def host(tensor):
    """A NumPy copy of what `dev` gave."""
    return tensor.copy() if isinstance(tensor, np.ndarray) else tensor.numpy()
