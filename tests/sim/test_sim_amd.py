"""The simulator of AMD GPUs, on handwritten LLVM IR: what lanes exchange, and the faults that it must find."""

import numpy as np
import pytest

from raw_ptx import aligned, simulate
from tilepy.runtime.errors import InterpreterError

BARRIER = "call void @llvm.amdgcn.s.barrier()"
LANE = np.arange(64)


def run(body, target="gfx942", threads=64, seed=0):
    """The body has the thread's number %t, and defines %r, which is stored."""
    ir = f"""
        target datalayout = "e-p3:32:32-p5:32:32-p8:128:128-A5"
        @lds = external addrspace(3) global [0 x i8]
        define amdgpu_kernel void @case(ptr addrspace(1) %out, ptr addrspace(1) %in) {{
        start:
            %t = call i32 @llvm.amdgcn.workitem.id.x()
            {body}
            %place = getelementptr i32, ptr addrspace(1) %out, i32 %t
            store i32 %r, ptr addrspace(1) %place
            ret void
        }}"""
    out, source = aligned(np.zeros(threads, np.int32)), aligned(np.arange(100, 164, dtype=np.int32))
    source.flags.writeable = False
    simulate(ir, [out, source], threads=threads, shared=512, seed=seed, amd=target)
    return out


def dpp(control, rows=15, zeros="true"):
    return f"%r = call i32 @llvm.amdgcn.update.dpp(i32 -1, i32 %t, i32 {control}, i32 {rows}, i32 15, i1 {zeros})"


@pytest.mark.parametrize(
    "body, wanted",
    [
        *[(dpp(control), LANE ^ mask) for control, mask in {0xB1: 1, 0x4E: 2, 0x141: 7, 0x140: 15, 0x128: 8}.items()],
        (dpp(0x112), np.where(LANE % 16 < 2, 0, LANE - 2)),
        (dpp(0x101, zeros="false"), np.where(LANE % 16 == 15, -1, LANE + 1)),
        (dpp(0x142, rows=10), np.where(LANE & 16, LANE // 16 * 16 - 1, -1)),
        (f"%r = call i32 @llvm.amdgcn.ds.swizzle(i32 %t, i32 {16 << 10 | 31})", LANE ^ 16),
        ("%a = mul i32 %t, 12\n%r = call i32 @llvm.amdgcn.ds.bpermute(i32 %a, i32 %t)", 3 * LANE % 64),
        ("%r = call i32 @llvm.amdgcn.readlane(i32 %t, i32 37)", 37),
        (f"%r = call i32 @llvm.amdgcn.perm(i32 {0x11223344}, i32 %t, i32 {0x0C0D0500})", 0xFF3300 | LANE),
    ],
)
def test_exchanges(body, wanted):
    np.testing.assert_array_equal(run(body), wanted)


def test_the_other_row_of_a_narrow_wave():
    body = f"%r = call i32 @llvm.amdgcn.permlanex16(i32 0, i32 %t, i32 {0x76543210}, i32 u0xFEDCBA98, i1 0, i1 0)"
    np.testing.assert_array_equal(run(body, "gfx1100"), LANE ^ 16)


def test_lanes_meet_again_after_a_loop_of_their_own_length():
    body = """br label %loop
        loop:
            %i = phi i32 [0, %start], [%next, %loop]
            %next = add i32 %i, 1
            %again = icmp ult i32 %i, %t
            br i1 %again, label %loop, label %end
        end:
            %r = call i32 @llvm.amdgcn.readlane(i32 %next, i32 63)"""
    assert (run(body) == 64).all()


def buffer_load(offset, flags=0x27000):
    return f"""%b = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(
            ptr addrspace(1) %in, i16 0, i64 4096, i32 {flags})
        %at = {offset}
        %r = call i32 @llvm.amdgcn.raw.ptr.buffer.load(ptr addrspace(8) %b, i32 %at, i32 0, i32 0)"""


def test_a_buffer_reads_zeros_past_its_extent():
    assert run(buffer_load("shl i32 %t, 31")).tolist() == [100, 0] * 32


def through_lds(flips, between="", after=""):
    return f"""%own = getelementptr i32, ptr addrspace(3) @lds, i32 %t
        %u = xor i32 %t, {flips}
        %other = getelementptr i32, ptr addrspace(3) @lds, i32 %u
        store i32 %t, ptr addrspace(3) %own
        {between}
        %r = load i32, ptr addrspace(3) %other
        {after}"""


@pytest.mark.parametrize("seed", range(4))
def test_waves_need_barriers_and_lanes_do_not(seed):
    threads, overwrite = np.arange(128), "store i32 -1, ptr addrspace(3) %own"
    np.testing.assert_array_equal(run(through_lds(32), threads=128, seed=seed), threads ^ 32)
    np.testing.assert_array_equal(run(through_lds(64, BARRIER), threads=128, seed=seed), threads ^ 64)
    for body, target in [
        (through_lds(64), "gfx942"),
        (through_lds(32), "gfx1100"),
        (through_lds(64, BARRIER, overwrite), "gfx942"),
    ]:
        with pytest.raises(InterpreterError, match="a race in the LDS"):
            run(body, target, 128, seed)


def in_odd_lanes(line):
    return f"""%odd = trunc i32 %t to i1
        br i1 %odd, label %some, label %all
    some:
        {line}
        br label %all
    all:
        %r = add i32 0, 0"""


def load(offset):
    return f"%at = getelementptr i8, ptr addrspace(1) %in, i32 {offset}\n%r = load i32, ptr addrspace(1) %at, align 4"


MFMA = """%d = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32(
    float 1.0, float 1.0, <4 x float> undef, i32 0, i32 0, i32 0)"""
WMMA = """%h = uitofp i32 %t to half
    %a = insertelement <16 x half> zeroinitializer, half %h, i32 0
    %d = call <8 x float> @llvm.amdgcn.wmma.f32.16x16x16.f16(<16 x half> %a, <16 x half> %a, <8 x float> undef)
    %r = add i32 0, 0"""


@pytest.mark.parametrize(
    "body, target, message",
    [
        (load(256), "gfx942", "out of bounds: a load of 4 bytes at offset 256 of 'arg1', which has 256 bytes"),
        (load(2), "gfx942", "misaligned"),
        (buffer_load("shl i32 %t, 3"), "gfx942", r"out of bounds.*\n.*thread 32 of block \(0, 0, 0\) of case"),
        (buffer_load("add i32 0, 0"), "gfx1100", "no model of .*make.buffer.rsrc"),
        (in_odd_lanes("store i32 0, ptr addrspace(1) %in"), "gfx942", "'arg1', which is read-only"),
        (through_lds(128), "gfx942", "out of bounds: .* offset 512 of the LDS"),
        (in_odd_lanes(BARRIER), "gfx942", "only some lanes of the wave reach a barrier"),
        (in_odd_lanes(MFMA), "gfx942", "only some lanes of the wave reach a matrix instruction"),
        (WMMA, "gfx1100", "lanes 16 to 31 .* do not repeat"),
        (WMMA, "gfx1201", "no model of .*wmma"),
        ("%r = udiv i32 1, %t", "gfx942", "the division of 1 by 0 is undefined"),
        (in_odd_lanes("call void @llvm.trap()"), "gfx942", "traps\n.*thread 1 "),
        ("nonsense", "gfx942", "cannot read the LLVM IR"),
    ],
    ids=lambda value: value[-24:],
)
def test_faults(body, target, message):
    with pytest.raises(InterpreterError, match=message):
        run(body, target)
