"""Named barriers, mbarriers, register pools, clusters, and waiting for other blocks."""

import numpy as np
import pytest
from handwritten import CLUSTER_SYNC, check_needs, fault, run, wait

HAND_OVER = """
    setp.ge.u32 p0, t, 64;
    @p0 exit;
    @!first_warp bra consumer;
    st.shared.u32 [word], t;
    bar.arrive 3, 64;
    exit;
consumer:
    bar.sync 3, 64;
    ld.shared.u32 r0, [word+-128];
    st.global.u32 [y_word], r0;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        ("bar.sync 3, 64;", "", "race"),
        ("bar.arrive 3, 64;", "bar.arrive 2, 64;", "1 of 2 warps are at barrier 3"),
        ("bar.arrive 3, 64;", "bar.arrive 3, 96;", "warps disagree"),
        ("bar.arrive 3, 64;", "bar.arrive 16, 64;", "there is no barrier 16"),
        ("bar.arrive 3, 64;", "@first_thread bar.arrive 3, 64;", "only some lanes"),
    ],
)
def test_a_named_barrier(needed, replacement, message):
    assert check_needs(HAND_OVER, needed, message, replacement, threads=128)[32:64].tolist() == list(range(32))


def test_arriving_does_not_wait():
    body = "@!first_warp st.shared.u32 [word], t; @first_warp bar.sync 1, 64; @!first_warp bar.sync 1, 64;"
    body += "@first_warp ld.shared.u32 r0, [word+128];"
    check_needs(body, "@first_warp bar.sync", "race", "@first_warp bar.arrive", threads=64)


def test_a_barrier_counts_votes():
    body = "setp.lt.u32 p0, t, 41; bar.red.popc.u32 r0, 0, p0; st.global.u32 [y_word], r0;"
    assert (run(body, threads=96)[:96] == 41).all()


# One slot, filled five times by the first warp and emptied by the second.
RING = f"""
    @first_thread mbarrier.init.shared.b64 [signal], 32;
    @first_thread mbarrier.init.shared.b64 [signal+8], 32;
    bar.sync 0;
    mov.u32 r0, 0;
    mov.u32 r3, 0;
lap:
    and.b32 r1, r0, 1;
    xor.b32 r2, r1, 1;
    @!first_warp bra consumer;
    {wait("r2", "signal+8")}
    st.shared.u32 [word], r0;
    mbarrier.arrive.shared.b64 _, [signal];
    bra next;
consumer:
    {wait("r1")}
    ld.shared.u32 r4, [word+-128];
    mbarrier.arrive.shared.b64 _, [signal+8];
    add.u32 r3, r3, r4;
next:
    add.u32 r0, r0, 1;
    setp.lt.u32 p0, r0, 5;
    @p0 bra lap;
    st.global.u32 [y_word], r3;"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        ("bar.sync 0;", "", "init"),
        (wait("r1"), "", "race|deadlock"),
        ("mbarrier.arrive.shared.b64 _, [signal+8];", "", "deadlock"),
        ("[signal], 32", "[signal], 33", "lacks 1 of 33 arrivals"),
        ("[signal], 32", "[signal], 0", "count is from 1"),
        ("_, [signal];", "_, [signal], 33;", "too many arrivals"),
        ("bar.sync 0;", "@first_thread st.shared.u32 [signal], 0; bar.sync 0;", "was overwritten"),
        ("bar.sync 0;", "@first_thread mbarrier.inval.shared.b64 [signal]; bar.sync 0;", "is not initialized"),
    ],
)
def test_a_ring(needed, replacement, message):
    assert (check_needs(RING, needed, message, replacement, threads=64)[32:64] == 10).all()


def test_polling_an_mbarrier():
    polled = RING.replace("try_wait", "test_wait")
    assert (check_needs(polled, "[signal], 32", "deadlock", "[signal], 33", threads=64)[32:64] == 10).all()


@pytest.mark.parametrize(
    "replacement, message", [("dec.sync.aligned.u32 48", "too few registers"), ("dec.sync.aligned.u32 176", "has 168")]
)
def test_roles_share_the_registers_of_the_block(replacement, message):
    body = "setp.lt.u32 p0, t, 128; @p0 setmaxnreg.dec.sync.aligned.u32 40; @!p0 setmaxnreg.inc.sync.aligned.u32 232;"
    check_needs(body, "dec.sync.aligned.u32 40", message, replacement, threads=384, directives=".minnctapersm 1")


PAIR = {"grid": (2,), "cluster": 2}
PEER = "xor.b32 r8, block, 1; mapa.shared::cluster.u32 r9, word, r8; mapa.shared::cluster.u32 r10, signal, r8;"
KEEP = "mad.wide.u32 l0, block, 128, y_word; st.global.u32 [l0], r0;"


@pytest.mark.parametrize("which, message", [("/* written */", "race"), ("/* read */", "exit")])
def test_reading_a_peer_needs_a_barrier_on_each_side(which, message):
    body = f"{PEER} st.shared.u32 [word], block; {CLUSTER_SYNC}/* written */ ld.shared::cluster.u32 r0, [r9];"
    body += f"{CLUSTER_SYNC}/* read */ {KEEP}"
    assert check_needs(body, CLUSTER_SYNC + which, message, **PAIR)[:64].tolist() == [1] * 32 + [0] * 32


MAIL = f"""
    {PEER}
    @first_thread mbarrier.init.shared.b64 [signal], 1;
    fence.mbarrier_init.release.cluster;
    {CLUSTER_SYNC}
    @first_thread mbarrier.arrive.expect_tx.shared.b64 _, [signal], 128;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [r9], block, [r10];
    {wait()}
    ld.shared.u32 r0, [word];
    {KEEP}"""


@pytest.mark.parametrize(
    "needed, replacement, message",
    [
        (CLUSTER_SYNC, "bar.sync 0;", "init"),
        ("[signal], 128", "[signal], 132", "4 bytes"),
        ("block, [r10]", "block, [signal]", "must be in the block that receives"),
        ("xor.b32 r8, block, 1", "mov.b32 r8, 2", "mapa names block 2"),
        (wait(), wait(0, "r10"), "another block's"),
    ],
)
def test_mail_between_blocks(needed, replacement, message):
    assert check_needs(MAIL, needed, message, replacement, **PAIR)[:64].tolist() == [1] * 32 + [0] * 32


def test_a_remote_arrival_orders_remote_stores():
    body = f"""
        {PEER}
        @first_thread mbarrier.init.shared.b64 [signal], 32;
        {CLUSTER_SYNC}
        st.shared::cluster.u32 [r9], block;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r10];
        {wait()}
        ld.shared.u32 r0, [word];
        {CLUSTER_SYNC}
        {KEEP}"""
    assert check_needs(body, wait(), "race", **PAIR)[:64].tolist() == [1] * 32 + [0] * 32


def test_a_block_may_wait_for_a_later_one():
    body = """
        griddepcontrol.wait;
        setp.eq.u32 p1, block, 39;
        @p1 st.global.u32 [y], 5;
    again:
        ld.acquire.gpu.global.u32 r0, [y];
        setp.eq.u32 p0, r0, 0;
        @p0 bra again;
        @first_thread red.global.add.u32 [y+4], r0;
        griddepcontrol.launch_dependents;"""
    assert check_needs(body, "@p1 st.global.u32 [y], 5;", "none will make", grid=(40,))[1] == 200


@pytest.mark.parametrize("needed", ["@first_warp griddepcontrol.wait;", "bar.sync 0;"])
def test_a_kernel_that_starts_early_waits_before_it_touches_memory(needed):
    body = "@first_warp griddepcontrol.wait; bar.sync 0; ld.global.u32 r0, [x_word];"
    check_needs(body, needed, "before griddepcontrol.wait", threads=64, grid=(2,), early=True)


def test_a_uniform_branch_is_taken_by_all_lanes():
    check_needs("@first_warp bra.uni done; done:", "first_warp", "declared uniform", "first_thread", threads=64)


def test_lanes_of_one_warp_take_a_lock_in_turn():
    body = """
    again:
        atom.global.cas.b32 r0, [y], 0, 1;
        setp.ne.u32 p0, r0, 0;
        @p0 bra again;
        ld.volatile.global.u32 r1, [y+4];
        add.u32 r1, r1, t;
        st.global.u32 [y+4], r1;
        atom.global.exch.b32 r0, [y], 0;"""
    assert run(body, threads=64, grid=(3,))[1] == 3 * sum(range(64))


def test_lanes_that_part_meet_again():
    body = """
        mov.u32 r0, 0;
        mov.u32 r1, 0;
    again:
        add.u32 r1, r1, r0;
        add.u32 r0, r0, 1;
        setp.le.u32 p0, r0, t;
        @p0 bra again;
        shfl.sync.bfly.b32 r1, r1, 31, 31, -1;
        st.global.u32 [y_word], r1;"""
    assert (run(body)[:32] == np.arange(32).cumsum()[::-1]).all()


@pytest.mark.parametrize(
    "launch, message",
    [
        ({"threads": 1025}, "1 to 1024 threads"),
        ({"directives": ".reqntid 64"}, "number of threads"),
        ({"grid": (3,), "cluster": 2}, "whole number of clusters"),
        ({"grid": (1, 65536)}, "grid is too large"),
        ({"threads": 512, "directives": ".maxnreg 255"}, "more registers"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse(launch, message):
    assert message in fault("", **launch)
