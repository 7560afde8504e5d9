"""Kernels as JAX operations."""

import os
import subprocess

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from processes import ROOT
from support import SIMULATED, dev, host
from tilepy.tools.tensor_descriptor import TensorDescriptor

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy
if SIMULATED:
    jax.config.update("jax_platforms", "cpu")


@tilepy.jit
def axpy(x, out, y, n, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, at < n) * scale
    if y is not None:
        total += tl.load(y + at, at < n)
    tl.store(out + at, total, at < n)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def scaled(x, scale, y=None):
    grid = lambda given: (tilepy.cdiv(x.size, given["BLOCK"]),)
    return tilepy.jax_call(axpy, x, like(x), y, x.size, scale, grid=grid, BLOCK=32, num_warps=1)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_between_other_operations(wrap, dtype):
    x = jnp.arange(70, dtype=dtype).reshape(7, 10) % 8
    out = wrap(lambda x: scaled((x + 1).T, 2, x.T) - 1)(x)
    assert out.dtype == dtype
    np.testing.assert_array_equal(out, (3 * x + 1).T)


def test_in_loops_maps_and_gradients():
    @jax.custom_vjp
    def triple(x):
        return scaled(x, 3.0)

    triple.defvjp(lambda x: (triple(x), None), lambda _, gradient: (triple(gradient),))
    x = jnp.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: (triple(x) ** 2).sum()))(x), 18 * x)
    np.testing.assert_array_equal(jax.vmap(triple)(x), 3 * x)
    np.testing.assert_array_equal(jax.lax.fori_loop(0, 3, lambda _, x: triple(x), x), 27 * x)


@tilepy.autotune([tilepy.Config({"BLOCK": block}) for block in (8, 32)], key=["n"], cache_results=False)
@tilepy.jit
def split(total, x, halves, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n)
    tl.atomic_add(total, tl.sum(value))
    tl.store(halves[0] + at, value // 2, at < n)
    tl.store(halves[1] + at, value % 2, at < n)


def test_a_tuned_kernel_with_several_outputs_and_an_updated_array():
    @jax.jit
    def function(total, x):
        grid, half = lambda given: (tilepy.cdiv(50, given["BLOCK"]),), like(x)
        return tilepy.jax_call(split, total, x, (half, half), n=50, grid=grid, inout="total")

    start, x = jnp.array([1000]), jnp.arange(50)
    for _ in range(2):
        total, high, low = function(start, x)
        assert (total[0], start[0]) == (2225, 1000)
        np.testing.assert_array_equal([high, low], [x // 2, x % 2])


def test_descriptors():
    @tilepy.jit
    def copy(source, sink):
        sink.store([0, 0], source.load([0, 0]))

    x = jnp.arange(256.0).reshape(16, 16)
    source, sink = (TensorDescriptor(base, [16, 16], [16, 1], [16, 16]) for base in (x, like(x)))
    np.testing.assert_array_equal(tilepy.jax_call(copy, source, sink, grid=(1,)), x)


def test_a_plain_launch_reads_an_array():
    out = dev(np.zeros(8, np.float32))
    axpy[1,](jnp.arange(8.0) + 1, out, None, 8, 2.0, 8)
    np.testing.assert_array_equal(host(out), 2 * np.arange(8) + 2)


def test_bad_calls():
    x = jnp.zeros(8)
    with pytest.raises(TypeError, match="axpy writes to 'out', but JAX's arrays do not change"):
        tilepy.jax_call(axpy, like(x), x, None, 8, 2.0, 8, grid=(1,))
    with pytest.raises(TypeError, match="`inout` names 'z'"):
        tilepy.jax_call(axpy, x, x, None, 8, 2.0, 8, grid=(1,), inout=["z"])
    with pytest.raises(TypeError, match="takes a kernel"):
        tilepy.jax_call(scaled, x, grid=(1,))
    with pytest.raises(jax.errors.JaxRuntimeError, match="num_warps must be a power of two"):
        tilepy.jax_call(axpy, x, like(x), None, 8, 2.0, 8, grid=(1,), num_warps=3).block_until_ready()
    np.testing.assert_array_equal(scaled(x + 1, 2), x + 2)


def test_our_declarations_agree_with_the_header():
    fields = {
        ("Extension", "Metadata_Extension"): "type=extension_base.type metadata",
        ("Metadata", "Metadata"): "version.minor=api_version.minor_version traits",
        ("ErrorRequest", "Error_Create_Args"): "message code=errc",
        ("Query", "Stream_Get_Args"): "context=ctx stream",
        ("Query", "DeviceOrdinal_Get_Args"): "context=ctx device=device_ordinal",
        ("Api", "Api"): "make_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get "
        "get_device=XLA_FFI_DeviceOrdinal_Get version=api_version",
        ("Buffer", "Buffer"): "data",
        ("Frame", "CallFrame"): "api context=ctx stage inputs.at=args.args outputs.count=rets.size "
        "outputs.at=rets.rets attributes.types=attrs.types attributes.values=attrs.attrs",
    }
    facts = [
        f"offsetof({ours}, {pair.split('=')[0]}) == offsetof(XLA_FFI_{theirs}, {pair.split('=')[-1]})"
        for (ours, theirs), pairs in fields.items()
        for pair in pairs.split()
    ]
    facts += ["STAGE_EXECUTE == XLA_FFI_ExecutionStage_EXECUTE", "STRING_ATTRIBUTE == XLA_FFI_AttrType_STRING"]
    text = '#include "xla/ffi/api/c_api.h"\n#include "launcher/xla_api.h"\n'
    text += "".join(f'static_assert({fact}, "");\n' for fact in facts)
    command = ["c++", "-w", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", f"-I{ROOT / 'csrc'}", "-xc++", "-"]
    subprocess.run(command, input=text, text=True, check=True)


def test_a_plain_launch_under_jit_points_to_jax_call():
    with pytest.raises(TypeError, match=r"argument 'x': JAX is tracing it.*tilepy\.jax_call"):
        jax.jit(lambda x: axpy[1,](x, x, None, 4, 1.0, BLOCK=4))(jnp.ones(4))
