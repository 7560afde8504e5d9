"""The helpers in `tools` beside the real Triton's."""

import math

import pytest

from tilepy.tools import mxfp, ragged_tma

torch = pytest.importorskip("torch")
their_mxfp = pytest.importorskip("triton.tools.mxfp")
their_ragged = pytest.importorskip("triton.tools.ragged_tma")


@pytest.mark.parametrize("kind", ["MXFP4Tensor", "MXScaleTensor"])
def test_microscaled_codes_and_values(kind):
    values = torch.cat([torch.arange(-64, 65) / 8, torch.tensor([-0.0, 1e-30, 3e5, math.inf, math.nan])])
    ours, theirs = (getattr(module, kind)(data=values) for module in (mxfp, their_mxfp))
    assert torch.equal(ours.data, theirs.data)
    ours.data = theirs.data = torch.arange(16 if kind == "MXFP4Tensor" else 256).to(torch.uint8)
    torch.testing.assert_close(ours.to(torch.float32), theirs.to(torch.float32), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_packing(dim):
    ours, theirs = (module.MXFP4Tensor(size=(5, 4, 7)).random() for module in (mxfp, their_mxfp))
    theirs.data = ours.data
    packed = ours.to_packed_tensor(dim)
    assert torch.equal(packed, theirs.to_packed_tensor(dim))
    assert torch.equal(ours.unpack_packed_tensor(packed, dim, ours.size), ours.data)


def test_random_scales_keep_to_their_bounds():
    scales = mxfp.MXScaleTensor(size=500).random(low=0.25, high=2).to(torch.float32)
    assert scales.unique().tolist() == [0.25, 0.5, 1, 2]


@pytest.mark.parametrize("axis", [0, -2])
def test_ragged_descriptors(axis):
    x = torch.zeros(3, 40, 32)
    ours, theirs = (module.create_ragged_descriptor(x, [1, 8, 32], axis) for module in (ragged_tma, their_ragged))
    assert (ours.shape, ours.strides, ours.block_shape) == (theirs.shape, theirs.strides, theirs.block_shape)
