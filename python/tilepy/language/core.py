"""The types and primitives, under the module name by which Triton code knows them."""
# ruff: noqa: F401

from ._collectives import associative_scan, dot, histogram, reduce
from ._constexpr import _unwrap_if_constexpr, constexpr, constexpr_type
from ._control import (
    assume,
    condition,
    debug_barrier,
    device_assert,
    device_print,
    max_constancy,
    max_contiguous,
    multiple_of,
    num_programs,
    program_id,
    range,
    static_assert,
    static_print,
    static_range,
)
from ._declare import must_use_result
from ._elementwise import (
    add,
    cast,
    clamp,
    inline_asm_elementwise,
    logical_and,
    logical_or,
    map_elementwise,
    maximum,
    minimum,
    mul,
    sub,
    where,
)
from ._foreign import extern, extern_elementwise
from ._memory import (
    advance,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    load,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    store,
    store_tensor_descriptor,
)
from ._reductions import _reduce_with_indices
from ._scaled_dot import dot_scaled
from ._shapes import (
    arange,
    broadcast,
    broadcast_to,
    expand_dims,
    full,
    gather,
    item,
    join,
    permute,
    reshape,
    split,
    to_tensor,
    trans,
    view,
    zeros,
)
from ._slicing import cat
from ._types import (
    PropagateNan,
    bfloat16,
    block_type,
    const,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    str_to_ty,
    tensor_descriptor_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from ._values import _aggregate, slice, tensor, tensor_descriptor, tuple

TRITON_MAX_TENSOR_NUMEL = 1 << 20
builtin = extern
tensor_descriptor_base = tensor_descriptor

CONSTEXPR_0 = constexpr(0)
