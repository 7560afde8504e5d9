"""Wraps a few lines of PTX in a kernel."""

import re

import numpy as np

import raw_ptx
from tilepy.runtime.errors import InterpreterError

SHARED_BYTES = 16384
MODULE = """
.version 8.3
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry test(.param .u64 first, .param .u64 second, .param .align 64 .b8 third[128]) DIRECTIVES
{
.reg .pred p<4>, first_thread, first_warp, first_block;
.reg .b16 h<8>;
.reg .b32 r<16>, t, block, base, word, quad, signal;
.reg .b64 l<8>, x, y, x_word, x_quad, y_word, map;
mov.u32 t, %tid.x;
mov.u32 block, %ctaid.x;
setp.eq.u32 first_thread, t, 0;
setp.lt.u32 first_warp, t, 32;
setp.eq.u32 first_block, block, 0;
mov.u32 base, memory;
mad.lo.u32 word, t, 4, base;
mad.lo.u32 quad, t, 16, base;
add.u32 signal, base, 16000;
ld.param.u64 x, [first];
ld.param.u64 y, [second];
mad.wide.u32 x_word, t, 4, x;
mad.wide.u32 x_quad, t, 16, x;
mad.wide.u32 y_word, t, 4, y;
mov.u64 map, third;
cvta.param.u64 map, map;
BODY
}
"""


def module(body, directives=""):
    return MODULE.replace("BODY", body).replace("DIRECTIVES", directives)


def run(body, *, directives="", shape=(32, 32), start=0, swizzle=0, **launch):
    """Returns y, which starts as zeros. x counts 1024 words from 0, and `map` shows it in rows of 32."""
    x, y = raw_ptx.aligned(np.arange(1024, dtype=np.uint32)), raw_ptx.aligned(np.zeros(1024, np.uint32))
    encoded = raw_ptx.tensor_map(x.ctypes.data + start, "uint32", shape, (128, 4), (4, 32), swizzle)
    raw_ptx.simulate(module(body, directives), [x, y, encoded], shared=SHARED_BYTES, **launch)
    return y


def fault(body, **launch):
    try:
        run(body, **launch)
    except InterpreterError as error:
        return str(error)
    raise AssertionError("the simulator found no fault")


def check_needs(body, needed, message, replacement="", **launch):
    """Under several schedules, the kernel runs as it is, and fails without the text `needed`. Returns y."""
    assert body.count(needed) == 1
    for seed in range(4):
        assert re.search(message, fault(body.replace(needed, replacement), seed=seed, **launch))
    results = [run(body, seed=seed, **launch) for seed in range(4)]
    assert all((result == results[0]).all() for result in results)
    return results[0]


def wait(parity=0, address="signal"):
    return f"{{ .reg .pred q; again: mbarrier.try_wait.parity.shared.b64 q, [{address}], {parity}; @!q bra again; }}"


CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
