"""Reading PTX: functions, variables and printing; and text that is wrong."""

import random
import signal

import numpy as np
import pytest
from handwritten import fault, run

import raw_ptx
from tilepy.runtime.errors import InterpreterError

CALLS = """
.version 8.0
.target sm_80
.address_size 64
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 values);
.const .align 4 .u32 table[4] = {10, 0x14, 036, 5 * (3 + 5)};
.global .align 1 .b8 format[] = {37, 100, 32, 37, 46, 49, 102, 37, 37, 10, 0};
.func (.param .b32 result) look_up(.param .b32 index) {
    .reg .b32 %r<2>;
    .reg .b64 %rd<2>;
    ld.param.u32 %r0, [index];
    mov.u64 %rd0, table;
    mad.wide.u32 %rd1, %r0, 4, %rd0;
    ld.const.u32 %r1, [%rd1];
    st.param.b32 [result], %r1;
    ret;
}
.visible .entry calls(.param .u64 .ptr .global .align 1 out) {
    .local .align 8 .b8 stack[16];
    .reg .b32 %r<2>;
    .reg .b64 %rd<3>;
    mov.u32 %r0, %tid.x;
    {
        .param .b32 index; .param .b32 value;
        st.param.b32 [index], %r0;
        call.uni (value), look_up, (index);
        ld.param.b32 %r1, [value];
    }
    ld.param.u64 %rd0, [out];
    mad.wide.u32 %rd0, %r0, 4, %rd0;
    st.global.u32 [%rd0], %r1;
    targets: .branchtargets done, print, done, done;
    brx.idx %r0, targets;
print:
    st.local.u32 [stack], %r1;
    st.local.f64 [stack+8], -25e-1;
    cvta.local.u64 %rd1, stack;
    cvta.global.u64 %rd2, format;
    {
        .param .b64 a; .param .b64 b; .param .b32 c;
        st.param.b64 [a], %rd2;
        st.param.b64 [b], %rd1;
        call.uni (c), vprintf, (a, b);
    }
done:
    ret;
}
"""


def test_calls_tables_and_printing(capsys):
    out = np.zeros(4, np.uint32)
    raw_ptx.simulate(CALLS, [out], threads=4)
    assert out.tolist() == [10, 20, 30, 40]
    assert capsys.readouterr().out == "20 -2.5%\n"


@pytest.mark.parametrize(
    "body, message",
    [
        ("tcgen05.alloc r0;", "the instruction `tcgen05.alloc` is not modelled"),
        ("add.odd.u32 r0, t, t;", "the modifier `.odd`"),
        ("add.u32 r0, t;", "too few operands"),
        ("add.u32 r0, t, r16;", "`r16` is not a register"),
        ("bra nowhere;", "`nowhere` is not a label"),
        ("ld.global.v2.u32 {r0}, [x];", "do not fit the vector size"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {r0}, {r0}, {r0}, {r0};", "do not fit the shape"),
        ("/* open", "comment is not closed"),
    ],
)
def test_what_is_not_modelled_is_refused(body, message):
    assert message in fault(body)


def test_damaged_text_gives_an_exception_or_runs(capsys):
    words, choice, refused = CALLS.replace(";", " ;").replace(",", " ,").split(" "), random.Random(0), 0
    for _ in range(400):
        damaged = list(words)
        damaged[choice.randrange(len(words))] = choice.choice(words)
        try:
            raw_ptx.simulate(" ".join(damaged), [np.zeros(4, np.uint32)], threads=4)
        except (InterpreterError, TypeError):
            refused += 1
    assert 100 < refused < 400


def test_an_endless_loop_can_be_interrupted():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            run("again: add.u32 r0, r0, 1; bra again;")
    finally:
        signal.signal(signal.SIGALRM, previous)
