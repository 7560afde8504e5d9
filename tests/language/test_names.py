"""The language's names exist, have their documentation, and reach the compiler."""

import runpy

from tiles import compile_body

import tilepy.language as tl
from processes import ROOT

TRITON_NAMES = """
    PropagateNan TRITON_MAX_TENSOR_NUMEL abs add advance arange argmax argmin associative_scan assume atomic_add
    atomic_and atomic_cas atomic_max atomic_min atomic_or atomic_xchg atomic_xor bfloat16 bitonic_merge block_type
    broadcast broadcast_to cast cat cdiv ceil clamp condition const constexpr constexpr_type cos cumprod cumsum
    debug_barrier device_assert device_print div_rn dot dot_scaled dtype erf exp exp2 expand_dims extra fdiv flip
    float16 float32 float64 float8e4b15 float8e4b8 float8e4nv float8e5 float8e5b16 floor fma full gather histogram
    inline_asm_elementwise int1 int16 int32 int64 int8 interleave join load load_tensor_descriptor log log2
    make_block_ptr make_tensor_descriptor map_elementwise math max max_constancy max_contiguous maximum min minimum
    mul multiple_of num_programs pair_uniform_to_normal permute philox philox_impl pi32_t pointer_type program_id
    rand rand4x randint randint4x randn randn4x range ravel reduce reduce_or reshape rsqrt sigmoid sin slice softmax
    sort split sqrt sqrt_rn static_assert static_print static_range store store_tensor_descriptor sub sum swizzle2d
    target_info tensor tensor_descriptor topk trans tuple uint16 uint32 uint64 uint8 uint_to_uniform_float umulhi
    view void where xor_sum zeros zeros_like squeeze unsqueeze to_tensor
""".split()


def test_every_name_of_triton_is_public():
    assert set(TRITON_NAMES) <= set(tl.__all__)
    assert all(hasattr(tl, name) for name in tl.__all__)


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "language_reference.py"))
    assert script["PAGE"].read_text().endswith(script["reference"]()), "run scripts/language_reference.py"


def test_special_registers_and_dependent_launch():
    body = """
        tl.extra.cuda.gdc_wait()
        tl.store(q, tl.extra.cuda.smid() + tl.extra.cuda.globaltimer())
        tl.extra.cuda.gdc_launch_dependents()
    """
    ptx = compile_body(body, launch_pdl=True).asm["ptx"]
    assert all(text in ptx for text in ("%smid", "%globaltimer", "griddepcontrol.wait", "launch_dependents"))
