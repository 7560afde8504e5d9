/* The parts of emit_elementwise, and shorthand for building arithmetic. */
#ifndef TP_LOWER_ARITHMETIC_H
#define TP_LOWER_ARITHMETIC_H

#include "lower/machine.h"

void emit_cast(Emit *e, const Op *op, int count, const Reg *in, Reg *out);               /* casts.c */
void emit_math(Emit *e, const Op *op, int count, const Reg *in, Reg *out);               /* math.c */
Reg emit_remainder(Emit *e, Reg x, Reg y);                                               /* math.c */
void emit_sine(Emit *e, bool cosine, int count, const Reg *in, Reg *out);                /* trigonometry.c */
void emit_extern(Emit *e, const Op *op, int count, Reg *const *inputs, Reg *out);        /* foreign.c */
void emit_user_asm(Emit *e, const Op *op, int count, Reg *const *inputs, Reg **outputs); /* foreign.c */

/* Coefficients, from the constant term up. */
typedef struct Polynomial {
    int count;
    double at[28];
} Polynomial;
Reg emit_polynomial(Emit *e, const Polynomial *polynomial, Reg x); /* math.c */

static inline const Machine *machine_of(const Emit *e) {
    return e->c->target->machine;
}
static inline Reg binary(Emit *e, LLVMOpcode code, Reg x, Reg y) {
    return LLVMBuildBinOp(e->b, code, x, y, "");
}
static inline Reg with_int(Emit *e, LLVMOpcode code, Reg x, int64_t y) {
    return binary(e, code, x, emit_int_like(x, y));
}
static inline Reg with_float(Emit *e, LLVMOpcode code, Reg x, double y) {
    return binary(e, code, x, emit_float_like(x, y));
}
static inline Reg test_int(Emit *e, LLVMIntPredicate predicate, Reg x, int64_t y) {
    return LLVMBuildICmp(e->b, predicate, x, emit_int_like(x, y), "");
}
static inline Reg test_float(Emit *e, LLVMRealPredicate predicate, Reg x, double y) {
    return LLVMBuildFCmp(e->b, predicate, x, emit_float_like(x, y), "");
}
static inline Reg choose(Emit *e, Reg condition, Reg x, Reg y) {
    return LLVMBuildSelect(e->b, condition, x, y, "");
}
static inline Reg resize(Emit *e, Reg x, LLVMTypeRef to, bool is_signed) {
    return LLVMBuildIntCast2(e->b, x, to, is_signed, "");
}
static inline Reg magnitude(Emit *e, Reg x) {
    return emit_intrinsic(e, "llvm.fabs", 1, &x);
}
static inline Reg fused(Emit *e, Reg x, Reg y, Reg z) {
    return emit_intrinsic(e, "llvm.fma", 3, REGS(x, y, z));
}
static inline bool is_double(const Emit *e, Reg x) {
    return LLVMTypeOf(x) == e->f64;
}
/* The bits of an f32 or f64. */
static inline Reg bits_of(Emit *e, Reg x) {
    return emit_bitcast(e, x, is_double(e, x) ? e->i64 : e->i32);
}

#endif
