"""Each arithmetic instruction gives the bits that a GPU gave."""

from pathlib import Path

import instruction_forms as forms
import numpy as np
import pytest


def test_the_results_recorded_on_an_h100():
    recorded = Path(__file__).with_name("hardware.txt").read_text().splitlines()
    simulated = [f"{forms.digest(forms.simulated(form))} {forms.name(form)}" for form in forms.FORMS]
    assert set(simulated) == set(recorded)


def test_whole_warps_and_single_lanes_agree():
    alone = forms.expand(forms.TABLE)
    assert not [form for form in alone if (forms.simulated(form) != forms.simulated(form, in_halves=True)).any()]


@pytest.mark.parametrize(
    "mnemonic, function",
    [
        ("ex2.approx.f32", np.exp2),
        ("lg2.approx.f32", np.log2),
        ("sin.approx.f32", np.sin),
        ("cos.approx.f32", np.cos),
        ("tanh.approx.f32", np.tanh),
        ("sqrt.approx.f32", np.sqrt),
        ("rcp.approx.f32", np.reciprocal),
        ("rsqrt.approx.f32", lambda x: 1 / np.sqrt(x)),
    ],
)
def test_approximations_are_within_an_ulp(mnemonic, function):
    form = (mnemonic, "f32", "f32")
    x, got = (bits.astype(np.uint32).view(np.float32) for bits in (forms.inputs(form)[0], forms.simulated(form)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, function(x.astype(np.float64)).astype(np.float32), rtol=2**-23, atol=2**-149)
