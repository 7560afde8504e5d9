"""Bounds, alignment and races between threads."""

import numpy as np
import pytest
from handwritten import check_needs, fault, module, run

import raw_ptx
from tilepy.runtime.errors import InterpreterError


@pytest.mark.parametrize(
    "body, message",
    [
        ("ld.global.u32 r0, [x_word+3972];", "read of 4 bytes at byte 4096 of `arg0`, which has 4096 bytes"),
        ("st.global.u32 [y_word+-4], t;", "write of 4 bytes at byte -4 of `arg1`"),
        ("red.global.add.u32 [y+4096], t;", "write of 4 bytes at byte 4096 of `arg1`"),
        ("mov.u64 l0, 0; ld.u32 r0, [l0];", "near no argument"),
        ("ld.global.v4.u32 {r0, r1, r2, r3}, [x_word];", "misaligned access to `arg0` at byte 4"),
        ("st.shared.u32 [word+16260], t;", "shared memory: 4 bytes at offset 16384 of 16384"),
        ("ld.shared.u32 r0, [word+-4];", "shared memory: 4 bytes at offset -4"),
        ("ld.shared.v2.u32 {r0, r1}, [word];", "misaligned access to shared memory"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [word];", "misaligned access to shared memory"),
        (".local .align 4 .b8 stack[8]; st.local.u32 [stack+8], t;", "out-of-bounds write of local memory"),
        ("cp.async.cg.shared.global [quad], [x_quad+3600], 16;", "read of 16 bytes at byte 4096 of `arg0`"),
        ("@first_thread trap;", "executed a trap\n  in thread 0 of block (0, 0, 0)"),
    ],
)
def test_a_bad_access_is_named(body, message):
    assert message in fault(body)


def test_the_last_bytes_and_masked_lanes_are_in_bounds():
    body = """
        ld.global.u32 r0, [x_word+3968];
        @first_thread ld.global.u32 r0, [x_word+4092];
        st.shared.u32 [word+16256], r0;
        ld.shared.u32 r1, [word+16256];
        st.global.u32 [y_word], r1;"""
    assert run(body)[:32].tolist() == [1023, *range(993, 1024)]


def test_a_read_only_array_is_not_written():
    x = np.zeros(32, np.uint32)
    x.flags.writeable = False
    with pytest.raises(InterpreterError, match="write to `arg0`, which is read-only"):
        raw_ptx.simulate(module("st.global.u32 [x_word], t;"), [x, 0, bytes(128)])
    assert not x.any()


def test_a_fault_names_the_source_line():
    message = fault('.file 1 "k%C3%A9rnel%25.py"\n.loc 1 12 5\nld.global.u32 r0, [x+4096];')
    assert "kérnel%.py:12:5" in message and "`ld.global.u32`" in message


EXCHANGE = """
    st.shared.u32 [word], t;
    bar.sync 0;
    xor.b32 r0, word, 128;
    ld.shared.u32 r1, [r0];
    bar.sync 1;
    st.shared.u32 [word], r1;
    st.global.u32 [y_word], r1;"""


@pytest.mark.parametrize("barrier", ["bar.sync 0;", "bar.sync 1;"])
def test_an_exchange_between_warps_needs_both_barriers(barrier):
    y = check_needs(EXCHANGE, barrier, "race in shared memory: no barrier", threads=64)
    assert (y[:64] == np.arange(64) ^ 32).all()


def test_an_exchange_within_a_warp_needs_its_synchronization():
    body = "st.shared.u32 [word], t; bar.warp.sync -1; xor.b32 r0, word, 4; ld.shared.u32 r1, [r0];"
    check_needs(body, "bar.warp.sync -1;", "no warp synchronization orders this read")


def test_races_are_found_to_the_byte():
    body = "add.u32 r0, base, t; st.shared.u8 [r0], t; ld.shared.u8 r1, [r0];"
    check_needs(body, "ld.shared.u8 r1, [r0];", "race", "@first_thread ld.shared.u16 r1, [r0];", threads=64)


def test_threads_may_write_one_place_only_with_one_value():
    body = "st.shared.u32 [base], 7; bar.sync 0; ld.shared.u32 r0, [base]; st.global.u32 [y_word], r0;"
    assert (check_needs(body, "[base], 7", "race", "[base], t", threads=128)[:128] == 7).all()


def test_atomics_race_with_loads_but_not_with_each_other():
    body = """
        @first_thread st.shared.u32 [base], 0;
        bar.sync 0;
        red.shared.add.u32 [base], t;
        bar.sync 1;
        @first_thread ld.shared.u32 r0, [base];
        @first_thread st.global.u32 [y], r0;"""
    assert check_needs(body, "bar.sync 1;", "race", threads=64)[0] == sum(range(64))


def test_what_was_never_written_is_poison():
    body = "ld.shared.u32 r0, [word]; st.global.u32 [y_word], r0; st.shared.u32 [word], 0; st.global.u32 [y+128], r9;"
    assert np.isnan(run(body, grid=(2,))[:33].view(np.float32)).all()
