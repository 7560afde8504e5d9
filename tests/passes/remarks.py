"""Reads what a compiled kernel says of itself."""

import pytest

from support import TARGET

HOPPER = TARGET in ("sm_90", "cuda")
needs_hopper = pytest.mark.skipif(not HOPPER, reason="needs TMA and warpgroup products")
needs_gpu = pytest.mark.skipif(TARGET == "cpu", reason="is about a GPU pass")


def said(compiled, words):
    """How many remarks have these words."""
    return sum(words in remark.text for remark in compiled.remarks)
