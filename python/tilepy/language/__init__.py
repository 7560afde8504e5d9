"""The kernel language, imported as `tl`. docs/language.md is its manual."""
# ruff: noqa: F401

from importlib import import_module as _import_module
from types import ModuleType as _Module

from .._tunable import tunable
from . import core, math, random, standard
from .core import (
    TRITON_MAX_TENSOR_NUMEL,
    PropagateNan,
    _unwrap_if_constexpr,
    add,
    advance,
    arange,
    associative_scan,
    assume,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    bfloat16,
    block_type,
    broadcast,
    broadcast_to,
    cast,
    cat,
    clamp,
    condition,
    const,
    constexpr,
    constexpr_type,
    debug_barrier,
    device_assert,
    device_print,
    dot,
    dot_scaled,
    dtype,
    expand_dims,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    full,
    gather,
    histogram,
    inline_asm_elementwise,
    int1,
    int8,
    int16,
    int32,
    int64,
    join,
    load,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    map_elementwise,
    max_constancy,
    max_contiguous,
    maximum,
    minimum,
    mul,
    multiple_of,
    num_programs,
    permute,
    pi32_t,
    pointer_type,
    program_id,
    range,
    reduce,
    reshape,
    slice,
    split,
    static_assert,
    static_print,
    static_range,
    store,
    store_tensor_descriptor,
    str_to_ty,
    sub,
    tensor,
    tensor_descriptor,
    tensor_descriptor_type,
    to_tensor,
    trans,
    tuple,
    uint8,
    uint16,
    uint32,
    uint64,
    view,
    void,
    where,
    zeros,
)
from .math import abs, ceil, cos, div_rn, erf, exp, exp2, fdiv, floor, fma, log, log2, rsqrt, sin, sqrt, sqrt_rn, umulhi
from .random import (
    pair_uniform_to_normal,
    philox,
    philox_impl,
    rand,
    rand4x,
    randint,
    randint4x,
    randn,
    randn4x,
    uint_to_uniform_float,
)
from .standard import (
    argmax,
    argmin,
    bitonic_merge,
    cdiv,
    cumprod,
    cumsum,
    flip,
    interleave,
    max,
    min,
    ravel,
    reduce_or,
    scatter,
    sigmoid,
    softmax,
    sort,
    squeeze,
    stack,
    sum,
    swizzle2d,
    topk,
    unsqueeze,
    xor_sum,
    zeros_like,
)

_LAZY = ["extra", "target_info"]
_INTERNAL = {"core", "random", "standard", "str_to_ty", "tensor_descriptor_type"}
__all__ = sorted([name for name in dir() if not name.startswith("_") and name not in _INTERNAL] + _LAZY)

for _name in """
    abs advance argmax argmin associative_scan atomic_add atomic_and atomic_cas atomic_max atomic_min atomic_or
    atomic_xchg atomic_xor broadcast_to cast cdiv ceil cos cumprod cumsum erf exp exp2 expand_dims flip floor gather
    histogram log log2 max min permute ravel reduce reduce_or reshape rsqrt sigmoid sin softmax sort split sqrt sqrt_rn
    scatter squeeze store sum topk trans unsqueeze view xor_sum
""".split():
    setattr(tensor, _name, globals()[_name])
for _name, _function in [("to", "cast"), *((name, name) for name in ("item", "logical_and", "logical_or"))]:
    setattr(tensor, _name, getattr(core, _function))


def __getattr__(name: str) -> _Module:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _import_module(f".{name}", __name__)
