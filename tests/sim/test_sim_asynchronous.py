"""cp.async, TMA and wgmma: nothing that they use may be touched before the wait that covers them."""

import numpy as np
import pytest
from handwritten import CLUSTER_SYNC, check_needs, fault, run, wait

NOT_WAITED = "an asynchronous copy that was not waited for"
TWO_GROUPS = """
    cp.async.ca.shared.global [word], [x_word], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [word+1024], [x_word], 4;
    cp.async.commit_group;
    cp.async.wait_group 1;
    bar.sync 0;
    xor.b32 r1, word, 128;
    ld.shared.u32 r0, [r1];
    st.global.u32 [y_word], r0;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        ("wait_group 1", "wait_group 2", NOT_WAITED),
        ("r0, [r1]", "r0, [r1+1024]", NOT_WAITED),
        ("cp.async.wait_group 1;\n    bar.sync 0;", "bar.sync 0; cp.async.wait_group 1;", "race"),
        (".ca.shared.global [word],", ".cg.shared.global [word],", ".cg only 16"),
    ],
)
def test_copy_groups(needed, replacement, message):
    assert (check_needs(TWO_GROUPS, needed, message, replacement, threads=64)[:64] == np.arange(64) ^ 32).all()


def test_a_short_copy_is_filled_with_zeros_and_signals_an_mbarrier():
    body = f"""
        @first_thread mbarrier.init.shared.b64 [signal], 32;
        bar.sync 0;
        cp.async.cg.shared.global [quad], [x_quad], 16, 8;
        cp.async.mbarrier.arrive.noinc.shared.b64 [signal];
        {wait()}
        ld.shared.u32 r0, [word];
        st.global.u32 [y_word], r0;"""
    assert check_needs(body, wait(), NOT_WAITED)[:8].tolist() == [0, 1, 0, 0, 4, 5, 0, 0]


LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
BOX = f"""
    @first_thread mbarrier.init.shared.b64 [signal], 1;
    bar.sync 0;
    @first_thread mbarrier.arrive.expect_tx.shared.b64 _, [signal], 512;
    @first_thread {LOAD} [base], [map, {{4, 29}}], [signal];
    {wait()}
    ld.shared.u32 r0, [word];
    st.global.u32 [y_word], r0;"""
EDGE = np.pad(np.arange(1024).reshape(32, 32)[29:, 4:], [(0, 1), (0, 4)])


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        (wait(), "bar.sync 0;", NOT_WAITED),
        (wait() + "\n    ld.shared.u32 r0, [word];", "", "exits before anything has waited"),
        ("[signal], 512", "[signal], 1024", "512 bytes"),
        ("{4, 29}", "{3, 29}", "not a multiple of 16 bytes"),
        ("[base], [map", "[base+64], [map", "not a multiple of 128"),
        ("[base], [map", "[base+16000], [map", "out-of-bounds"),
        (".2d", ".3d", "has rank 2"),
    ],
)
def test_a_box_at_the_edge(needed, replacement, message):
    assert (check_needs(BOX, needed, message, replacement, threads=128)[:128] == EDGE.ravel()).all()


def test_a_swizzled_box():
    chunks = run(BOX, threads=128, swizzle=128)[:128].reshape(4, 8, 4)
    assert all((chunks[row, np.arange(8) ^ row].ravel() == EDGE[row]).all() for row in range(4))
    assert "wider than the swizzle" in fault(BOX, swizzle=64)


def test_what_the_hardware_touches_beyond_a_tensor():
    assert run(BOX.replace("{4, 29}", "{0, 2}"), start=-128)[0] == 32
    assert "may read the map's base" in fault(BOX, start=-128)
    store = """
        @first_thread cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [base];
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
        bar.sync 0;
        ld.global.u32 r0, [x_word];
        st.global.u32 [y_word], r0;"""
    assert run(store, shape=(32, 28))[27:29].tolist() == [2**32 - 1, 28]
    assert "whole units of 16 bytes" in fault(store, shape=(32, 30))


# Each block of a pair fetches half of a tile for both, twice over.
MULTICAST = f"""
    @first_thread mbarrier.init.shared.b64 [signal], 1;
    @first_thread mbarrier.init.shared.b64 [signal+8], 2;
    fence.mbarrier_init.release.cluster;
    {CLUSTER_SYNC}/* started */
    mad.lo.u32 r2, block, 512, base;
    mul.lo.u32 r3, block, 4;
    mov.u32 r1, 0;
    mov.u32 r4, 0;
lap:
    @!first_thread bra consume;
    xor.b32 r5, r1, 1;
    {wait("r5", "signal+8")}
    mbarrier.arrive.expect_tx.shared.b64 _, [signal], 1024;
    {LOAD}.multicast::cluster [r2], [map, {{0, r3}}], [signal], 3;
consume:
    {wait("r1")}
    ld.shared.u32 r0, [word];
    add.u32 r4, r4, r0;
    fence.proxy.async;
    bar.sync 0;
    setp.lt.u32 p0, t, 2;
    @p0 mapa.shared::cluster.u32 r6, signal, t;
    @p0 mbarrier.arrive.shared::cluster.b64 _, [r6+8];
    add.u32 r3, r3, 8;
    add.u32 r1, r1, 1;
    setp.lt.u32 p0, r1, 2;
    @p0 bra lap;
    {CLUSTER_SYNC}/* done */
    red.global.add.u32 [y_word], r4;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        (CLUSTER_SYNC + "/* started */", "bar.sync 0;", "init"),
        (CLUSTER_SYNC + "/* done */", "", "exit"),
        ("fence.proxy.async;", "", "no fence.proxy.async lies between this write .* and the load"),
        ("r6, signal, t", "r6, signal, block", "race"),
        ("[signal], 3", "[signal], 7", "outside the cluster"),
    ],
)
def test_multicast(needed, replacement, message):
    y = check_needs(MULTICAST, needed, message, replacement, threads=256, grid=(2,), cluster=2)
    assert (y[:256] == 2 * (2 * np.arange(256) + 256)).all()


STORE = """
    st.shared.u32 [word], t;
    fence.proxy.async.shared::cta;
    bar.sync 0;
    @first_thread cp.async.bulk.global.shared::cta.bulk_group [y], [base], 256;
    @first_thread cp.async.bulk.commit_group;
    @first_thread cp.async.bulk.wait_group 0;
    @first_thread cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [y], [base], 256;
    @first_thread cp.async.bulk.commit_group;
    @first_thread cp.async.bulk.wait_group.read 0;
    bar.sync 1;
    st.shared.u32 [word], 0;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        ("fence.proxy.async.shared::cta;", "", "no fence.proxy.async"),
        ("bar.sync 0;", "", "race"),
        ("wait_group.read 0", "wait_group.read 1", "may still be read"),
        ("bar.sync 1;", "", "race"),
        (STORE[STORE.index("@first_thread cp.async.bulk.wait_group.read") :], "", "must commit it and wait"),
    ],
)
def test_bulk_stores_and_reductions(needed, replacement, message):
    assert (check_needs(STORE, needed, message, replacement, threads=64)[:64] == 2 * np.arange(64)).all()


# A and B are all ones, in 2048 unswizzled bytes.
PRODUCT = """
    st.shared.v4.u32 [quad], {0x3c003c00, 0x3c003c00, 0x3c003c00, 0x3c003c00};
    fence.proxy.async;
    bar.sync 0;
    shr.u32 r8, base, 4;
    or.b32 r8, r8, 0x80000;
    mov.b64 l0, {r8, 16};
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0, r1, r2, r3}, l0, l0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    mov.b32 r9, 0x40004000;
    wgmma.fence.sync.aligned ;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r4, r5, r6, r7}, {r9, r9, r9, r9}, l0, 0, 1, -1, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 1;
    st.global.u32 [y_word], r0;
    wgmma.wait_group.sync.aligned 0;
    st.global.u32 [y_word+512], r7;
    bar.sync 1;
    st.shared.u32 [word], 0;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        ("fence.proxy.async;", "", "no fence.proxy.async"),
        ("wgmma.fence.sync.aligned;", "", "no wgmma.fence"),
        ("aligned 1;", "aligned 2;", "an accumulator register"),
        ("[y_word], r0", "[y_word], r4", "an accumulator register"),
        ("st.global.u32 [y_word], r0", "add.u32 r9, t, 1", "an A register"),
        ("st.global.u32 [y_word], r0", "bar.sync 2; st.shared.u32 [word], 0", "may still be read"),
        ("{r8, 16}", "{r8, t}", "different descriptors"),
    ],
)
def test_wgmma(needed, replacement, message):
    y = check_needs(PRODUCT, needed, message, replacement, threads=128)
    assert y[:256].view(np.float32).tolist() == [16] * 128 + [-32] * 128


def test_wgmma_needs_four_warps():
    assert "whole warpgroup" in fault(PRODUCT, threads=64)
