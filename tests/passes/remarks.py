"""Reads what a compiled kernel says of itself."""

import pytest

from support import TARGET

HOPPER = TARGET in ("sm_90", "cuda")
NVIDIA = TARGET == "cuda" or TARGET.startswith("sm_")
TMA = NVIDIA and not TARGET.startswith("sm_8")
needs_nvidia = pytest.mark.skipif(not NVIDIA, reason="is about a pass for NVIDIA GPUs")


def said(compiled, words):
    """How many remarks have these words."""
    return sum(words in remark.text for remark in compiled.remarks)
