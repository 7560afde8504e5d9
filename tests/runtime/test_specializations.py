"""Naming a kernel's specializations, and recording them for `preload`."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy import knobs
from tilepy.tools.tensor_descriptor import TensorDescriptor

SOURCE = """
def mixed(pair, rows, big, scale, flag, one, absent, KIND: tl.constexpr, MODE: tl.constexpr, SHAPE: tl.constexpr):
    total = tl.sum(rows.load([0, 0])) * scale + pair[1] * one + big % 7 + tl.sum(tl.full(SHAPE, flag, KIND))
    tl.store(pair[0], total if MODE == "fp32" else -total)
"""


def fill(out, n, VALUE: tl.constexpr):
    tl.store(out, VALUE + n)


def launch_mixed(kernel, **options):
    out, x = dev(np.zeros(1, np.float32)), dev(np.ones((4, 24), np.float32))
    rows = TensorDescriptor(x, [4, 20], [24, 1], [2, 16], "nan")
    compiled = kernel[(1,)]((out, 12), rows, 2**40, 0.25, True, 1, None, tl.int32, "fp32", (2, 4), **options)
    assert host(out)[0] == 8 + 12 + 2**40 % 7 + 8
    return compiled


@pytest.fixture
def recorded():
    texts = []
    with knobs.runtime.scope():
        knobs.runtime.jit_post_compile_hook = lambda compile, **_: texts.append(compile["specialization_data"])
        yield texts


def test_repr_names_each_specialization():
    def name(given):
        return f"module.fill_{given.signature['out'][1:]}_{given.constants['VALUE']}_{given.constants.get('n')}"

    kernel, out = tilepy.jit(repr=name)(fill), dev(np.zeros(1, np.int32))
    for n, value, want in ((5, 2, "fill_i32_2_None"), (1, 3, "fill_i32_3_1")):
        compiled = kernel[(1,)](out, n, value)
        assert host(out)[0] == n + value
        assert compiled.name == compiled.metadata.name == want and want in compiled.asm["llir"]


def test_any_name_stays_text_and_no_name_is_refused():
    out = dev(np.zeros(1, np.int32))
    tilepy.jit(repr=lambda _: '7 é"%s/{')(fill)[(1,)](out, 5, 2)
    assert host(out)[0] == 7
    for name in (None, "", "a\0b"):
        with pytest.raises(ValueError, match="repr of fill must return a name"):
            tilepy.jit(repr=lambda _: name)(fill)[(1,)](out, 5, 2)


def test_an_export_keeps_the_functions_name(tmp_path):
    kernel = tilepy.jit(repr=lambda given: f"fill_{'n' in given.constants}")(fill)
    tilepy.export(tmp_path / "both", [kernel.compile(tl.int32, n, 2, target="sm_80") for n in (1, 5)])
    assert list(tilepy.load_bundle(tmp_path / "both.tilepy")) == ["fill"]


@pytest.mark.parametrize("options", [{}, {"num_warps": 2, "enable_fp_fusion": False}])
def test_a_launch_finds_what_was_preloaded(recorded, options):
    first, second = (tilepy.from_source(SOURCE, "mixed") for _ in range(2))
    launch_mixed(first, **options)
    preloaded = second.preload(recorded[0])
    assert launch_mixed(second, **options) is preloaded
    assert recorded == [recorded[0]] * 2


def test_preloading_keeps_alignments_below_16(recorded):
    out = dev(np.zeros(8, np.int32))
    if not hasattr(out, "__getitem__"):
        pytest.skip("these arrays have no views")
    launches = [(out[at:], n, 2) for at, n in ((0, 32), (1, 7), (2, 12))]
    first, second = tilepy.jit(fill), tilepy.jit(fill)
    for arguments in launches:
        first[(1,)](*arguments)
    preloaded = [second.preload(text) for text in recorded[:3]]
    assert [second[(1,)](*arguments) for arguments in launches] == preloaded and len(set(preloaded)) == 3


def test_format_1_still_preloads():
    kernel = tilepy.from_source(SOURCE, "mixed")
    preloaded = kernel.preload(Path(__file__).with_name("specialization_format_1.json").read_text())
    assert launch_mixed(kernel, num_warps=2) is preloaded


def test_what_cannot_be_preloaded(recorded):
    kernel, out = tilepy.jit(fill), dev(np.zeros(1, np.int32))
    kernel[(1,)](out, 5, 2)
    data = json.loads(recorded[0])
    for change, error, words in (
        ({"name": "other.fill"}, RuntimeError, "is for other.fill"),
        ({"format": 2}, RuntimeError, "later version"),
        ({"signature": {}}, ValueError, "no specialization data"),
        ({"constant_vals": [{"object": "<function f>"}]}, ValueError, "<function f>; call warmup"),
    ):
        with pytest.raises(error, match=words):
            kernel.preload(json.dumps(data | change))
    for text in ("", "[]", "{}", None):
        with pytest.raises(ValueError, match="no specialization data"):
            kernel.preload(text)
