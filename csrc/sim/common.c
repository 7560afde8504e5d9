/* The most frequent instructions again, for whole warps: straight vector code from register to register. Each gives the
 * same bits as the general model. */
#include "sim/floats.h"

/* Defines a model from the types of the result and of up to three sources, which `formula` knows as a, b and c. */
#define FAST(name, D, A, B, C, formula)                                                                                \
    VECTORIZED static Step name(Warp *w, const Instr *in, uint32_t mask) {                                             \
        (void)mask;                                                                                                    \
        int last = in->arg_count - 1;                                                                                  \
        void *result = words(w, in->arg[0].reg);                                                                       \
        const void *x = words(w, in->arg[1].reg), *y = words(w, in->arg[MIN(2, last)].reg),                            \
                   *z = words(w, in->arg[last].reg);                                                                   \
        EACH_LANE (l) {                                                                                                \
            __attribute__((unused)) A a = ((const A *)x)[l];                                                           \
            __attribute__((unused)) B b = ((const B *)y)[l];                                                           \
            __attribute__((unused)) C c = ((const C *)z)[l];                                                           \
            ((D *)result)[l] = (D)(formula);                                                                           \
        }                                                                                                              \
        return STEP_NEXT;                                                                                              \
    }
#define UNSIGNED(name, formula) FAST(name, uint32_t, uint32_t, uint32_t, uint32_t, formula)
#define SIGNED(name, formula) FAST(name, uint32_t, int32_t, int32_t, int32_t, formula)
#define FLOAT(name, formula) FAST(name, uint32_t, float, float, float, formula)
#define LONG(name, formula) FAST(name, uint64_t, uint64_t, uint64_t, uint32_t, formula)
#define HALVES(operation)                                                                                              \
    (to_f16(f32_bits(from_f16(a) operation from_f16(b))) |                                                             \
     to_f16(f32_bits(from_f16(a >> 16) operation from_f16(b >> 16))) << 16)

INLINE uint32_t greater(float a, float b) {
    return a == b ? f32_bits(a) & f32_bits(b) : f32_result(a > b || b != b ? a : b);
}
INLINE uint32_t lesser(float a, float b) {
    return a == b ? f32_bits(a) | f32_bits(b) : f32_result(a < b || b != b ? a : b);
}
INLINE uint32_t pick_byte(uint32_t a, uint32_t b, uint32_t selector) {
    uint32_t byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
    return selector & 8 ? (byte >> 7) * 0xff : byte;
}

// clang-format off
UNSIGNED(move32, a)
UNSIGNED(add32, a + b)
UNSIGNED(sub32, a - b)
UNSIGNED(mul32, a * b)
UNSIGNED(mad32, a * b + c)
UNSIGNED(mul_high32, (uint64_t)a * b >> 32)
UNSIGNED(and32, a & b)
UNSIGNED(or32, a | b)
UNSIGNED(xor32, a ^ b)
UNSIGNED(shl32, b < 32 ? a << (b & 31) : 0)
UNSIGNED(shr_u32, b < 32 ? a >> (b & 31) : 0)
UNSIGNED(shr_s32, (int32_t)a >> MIN(b, 31))
UNSIGNED(select32, c ? a : b)
UNSIGNED(permute32, pick_byte(a, b, c) | pick_byte(a, b, c >> 4) << 8 | pick_byte(a, b, c >> 8) << 16 | pick_byte(a, b, c >> 12) << 24)
UNSIGNED(low16, a & 0xffff)
UNSIGNED(eq32, a == b)
UNSIGNED(ne32, a != b)
UNSIGNED(lt_u32, a < b)
SIGNED(lt_s32, a < b)
SIGNED(le_s32, a <= b)
SIGNED(gt_s32, a > b)
SIGNED(ge_s32, a >= b)
SIGNED(f32_from_s32, f32_bits((float)a))
FAST(move64, uint64_t, uint64_t, uint32_t, uint32_t, a)
LONG(add64, a + b)
LONG(or64, a | b)
LONG(select64, c ? a : b)
FAST(shl64, uint64_t, uint64_t, uint32_t, uint32_t, b < 64 ? a << (b & 63) : 0)
FAST(widen_s32, int64_t, int32_t, int32_t, int32_t, a)
FAST(widen_u32, uint64_t, uint32_t, uint32_t, uint32_t, a)
FAST(narrow64, uint32_t, uint64_t, uint32_t, uint32_t, a)
FAST(mul_wide_s32, int64_t, int32_t, int32_t, int32_t, (int64_t)a * b)
FAST(mul_wide_u32, uint64_t, uint32_t, uint32_t, uint32_t, (uint64_t)a * b)
FAST(mad_wide_s32, uint64_t, int32_t, int32_t, uint64_t, (uint64_t)((int64_t)a * b) + c)
FLOAT(add_f32, f32_result(a + b))
FLOAT(sub_f32, f32_result(a - b))
FLOAT(mul_f32, f32_result(a * b))
FLOAT(div_f32, f32_result(a / b))
FLOAT(fma_f32, f32_result(fmaf(a, b, c)))
FLOAT(max_f32, greater(a, b))
FLOAT(min_f32, lesser(a, b))
FLOAT(lt_f32, a < b)
FLOAT(gt_f32, a > b)
FLOAT(ex2_f32, f32_result((float)exp2(a)))
FLOAT(ex2_ftz_f32, f32_flush(f32_result((float)exp2(a))))
UNSIGNED(f32_from_f16, f32_result(from_f16(a)))
UNSIGNED(f32_from_bf16, f32_result(as_f32(a << 16)))
UNSIGNED(f16_from_f32, to_f16(a))
UNSIGNED(bf16_from_f32, to_bf16(a))
UNSIGNED(f16x2_from_f32, to_f16(a) << 16 | to_f16(b))
UNSIGNED(bf16x2_from_f32, to_bf16(a) << 16 | to_bf16(b))
UNSIGNED(add_f16x2, HALVES(+))
UNSIGNED(mul_f16x2, HALVES(*))
// clang-format on

VECTORIZED static Step pack16(Warp *w, const Instr *in, uint32_t mask) {
    (void)mask;
    uint32_t *d = words(w, in->arg[0].reg);
    const uint32_t *low = words(w, in->arg[1].list[0]), *high = words(w, in->arg[1].list[1]);
    EACH_LANE (l)
        d[l] = (low[l] & 0xffff) | high[l] << 16;
    return STEP_NEXT;
}

VECTORIZED static Step unpack16(Warp *w, const Instr *in, uint32_t mask) {
    (void)mask;
    uint32_t *low = words(w, in->arg[0].list[0]), *high = words(w, in->arg[0].list[1]);
    const uint32_t *a = words(w, in->arg[1].reg);
    EACH_LANE (l) {
        uint32_t both = a[l];
        low[l] = both & 0xffff;
        high[l] = both >> 16;
    }
    return STEP_NEXT;
}

/* The mnemonics, and a letter for each register: p, h, r and l have 1, 16, 32 and 64 bits. A source may be an
 * immediate, which has 32 bits unless it needs 64. */
static const struct {
    const char *mnemonics, *registers;
    Model *model;
} forms[] = {
    {"mov.b32 mov.u32 mov.s32 mov.f32", "rr", move32},
    {"mov.b16 mov.u16", "hh", move32},
    {"mov.pred", "pp", move32},
    {"mov.b64 mov.u64 mov.f64 cvta.to.global.u64 cvta.global.u64", "ll", move64},
    {"mov.b32", "rhh", pack16},
    {"mov.b32", "hhr", unpack16},
    {"add.s32 add.u32", "rrr", add32},
    {"sub.s32 sub.u32", "rrr", sub32},
    {"mul.lo.s32 mul.lo.u32", "rrr", mul32},
    {"mad.lo.s32 mad.lo.u32", "rrrr", mad32},
    {"mul.hi.u32", "rrr", mul_high32},
    {"and.b32", "rrr", and32},
    {"and.b16", "hhh", and32},
    {"and.pred", "ppp", and32},
    {"or.b32", "rrr", or32},
    {"or.b16", "hhh", or32},
    {"or.pred", "ppp", or32},
    {"xor.b32", "rrr", xor32},
    {"xor.b16", "hhh", xor32},
    {"xor.pred", "ppp", xor32},
    {"shl.b32", "rrr", shl32},
    {"shr.u32 shr.b32", "rrr", shr_u32},
    {"shr.s32", "rrr", shr_s32},
    {"selp.b32 selp.f32 selp.u32 selp.s32", "rrrp", select32},
    {"selp.b16", "hhhp", select32},
    {"selp.b64", "lllp", select64},
    {"prmt.b32", "rrrr", permute32},
    {"cvt.u16.u32", "hr", low16},
    {"cvt.u32.u16", "rh", move32},
    {"setp.eq.b32 setp.eq.s32 setp.eq.u32", "prr", eq32},
    {"setp.ne.b32 setp.ne.s32 setp.ne.u32", "prr", ne32},
    {"setp.lt.u32", "prr", lt_u32},
    {"setp.lt.s32", "prr", lt_s32},
    {"setp.le.s32", "prr", le_s32},
    {"setp.gt.s32", "prr", gt_s32},
    {"setp.ge.s32", "prr", ge_s32},
    {"add.s64 add.u64", "lll", add64},
    {"or.b64", "lll", or64},
    {"shl.b64", "llr", shl64},
    {"cvt.s64.s32", "lr", widen_s32},
    {"cvt.u64.u32", "lr", widen_u32},
    {"cvt.u32.u64", "rl", narrow64},
    {"mul.wide.s32", "lrr", mul_wide_s32},
    {"mul.wide.u32", "lrr", mul_wide_u32},
    {"mad.wide.s32", "lrrl", mad_wide_s32},
    {"add.f32 add.rn.f32", "rrr", add_f32},
    {"sub.f32 sub.rn.f32", "rrr", sub_f32},
    {"mul.f32 mul.rn.f32", "rrr", mul_f32},
    {"div.full.f32 div.rn.f32", "rrr", div_f32},
    {"fma.rn.f32", "rrrr", fma_f32},
    {"max.f32", "rrr", max_f32},
    {"min.f32", "rrr", min_f32},
    {"setp.lt.f32", "prr", lt_f32},
    {"setp.gt.f32", "prr", gt_f32},
    {"ex2.approx.f32", "rr", ex2_f32},
    {"ex2.approx.ftz.f32", "rr", ex2_ftz_f32},
    {"cvt.rn.f32.s32", "rr", f32_from_s32},
    {"cvt.f32.f16", "rh", f32_from_f16},
    {"cvt.f32.bf16", "rh", f32_from_bf16},
    {"cvt.rn.f16.f32", "hr", f16_from_f32},
    {"cvt.rn.bf16.f32", "hr", bf16_from_f32},
    {"cvt.rn.f16x2.f32", "rrr", f16x2_from_f32},
    {"cvt.rn.bf16x2.f32", "rrr", bf16x2_from_f32},
    {"add.f16x2 add.rn.f16x2", "rrr", add_f16x2},
    {"mul.f16x2 mul.rn.f16x2", "rrr", mul_f16x2},
};

static bool lists(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static bool has_registers(const Instr *in, const char *letters) {
    for (int i = 0; i < in->arg_count; i++) {
        if (in->arg[i].count != 1 && (in->op != I_MOV || in->arg[i].count != 2))
            return false;
        for (int j = 0; j < in->arg[i].count; j++) {
            Reg r = in->arg[i].list[j];
            char letter = *letters++;
            int bits = letter == 'l' ? 64 : letter == 'r' || r.constant ? 32 : letter == 'h' ? 16 : 1;
            if (!letter || r.bits != bits || r.negated)
                return false;
        }
    }
    return !*letters;
}

Model *sim_whole_warp_model(const Instr *in) {
    if (in->op > I_TESTP)
        return NULL;
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Model *model = forms[i].model;
        if (forms[i].mnemonics[0] == in->text[0] && has_registers(in, forms[i].registers) &&
            lists(forms[i].mnemonics, in->text) && (model == unpack16) == (in->arg[0].count == 2) &&
            (model == pack16) == (in->arg[1].count == 2))
            return model;
    }
    return NULL;
}
