/* Functions of libdevice on f32 by their textbook formulas in f64, which has bits to spare for what those lose, and
 * range for their squares. They then work on vectors. */
#include "backend_cpu/doubles.h"

#include <math.h>

#include "passes/passes.h"

enum { ARC_TERMS = 10 };

static Value *number_like(Builder *b, const Value *like, double number) {
    int64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return ir_const(b, like->type, bits);
}

static Value *plus(Builder *b, Value *x, double number) {
    return ir_binary(b, OP_FADD, x, number_like(b, x, number));
}

static Value *times(Builder *b, Value *x, double number) {
    return ir_binary(b, OP_FMUL, x, number_like(b, x, number));
}

static Value *taken_from(Builder *b, double number, Value *x) {
    return ir_binary(b, OP_FSUB, number_like(b, x, number), x);
}

static Value *over(Builder *b, Value *x, Value *y) {
    return ir_build(b, OP_FDIV, x->type, 2, VALUES(x, y), ATTRS(1));
}

static Value *root(Builder *b, Value *x) {
    return ir_build(b, OP_SQRT, x->type, 1, &x, ATTRS(1));
}

static Value *is_below(Builder *b, Value *x, double number) {
    return ir_compare(b, CMP_LT, x, number_like(b, x, number));
}

static Value *has_sign(Builder *b, Value *x) {
    Value *bits = ir_cast(b, OP_BITCAST, x, TY_I64);
    return ir_compare(b, CMP_LT, bits, ir_const(b, bits->type, 0));
}

static Value *negated_if(Builder *b, Value *condition, Value *x) {
    return ir_select(b, condition, times(b, x, -1), x);
}

/* The point is turned to within an eighth of pi of the axis, where Taylor's series is short. */
static Value *angle(Builder *b, Value *y, Value *x) {
    Value *rise = ir_unary(b, OP_FABS, y), *run = ir_unary(b, OP_FABS, x), *steep = ir_compare(b, CMP_GT, rise, run);
    Value *small = ir_select(b, steep, run, rise), *large = ir_select(b, steep, rise, run);
    Value *turns = ir_compare(b, CMP_GT, small, times(b, large, M_SQRT2 - 1)), *zero = number_like(b, x, 0);
    Value *slope = over(b, ir_select(b, turns, ir_binary(b, OP_FSUB, small, large), small),
                        ir_select(b, turns, ir_binary(b, OP_FADD, small, large), large));
    Value *diagonal = ir_compare(b, CMP_EQ, small, large); /* both may be 0, or infinite */
    slope = ir_select(b, diagonal, zero, slope);
    turns = ir_select(b, diagonal, ir_compare(b, CMP_GT, small, zero), turns);
    Value *square = ir_binary(b, OP_FMUL, slope, slope), *series = number_like(b, x, 1. / (2 * ARC_TERMS - 1));
    for (int n = ARC_TERMS - 2; n >= 0; n--)
        series = taken_from(b, 1. / (2 * n + 1), ir_binary(b, OP_FMUL, series, square));
    Value *arc = ir_binary(b, OP_FMUL, series, slope);
    arc = ir_select(b, turns, plus(b, arc, M_PI_4), arc);
    arc = ir_select(b, steep, taken_from(b, M_PI_2, arc), arc);
    return negated_if(b, has_sign(b, y), ir_select(b, has_sign(b, x), taken_from(b, M_PI, arc), arc));
}

static Value *other_side(Builder *b, Value *x) {
    return root(b, taken_from(b, 1, ir_binary(b, OP_FMUL, x, x)));
}

static Value *hyperbolic(Builder *b, Value *x, Opcode code) {
    Value *growth = ir_unary(b, OP_EXP, x);
    return times(b, ir_binary(b, code, growth, over(b, number_like(b, x, 1), growth)), 0.5);
}

/* For an odd function of slope 1 whose formula cancels near 0. */
static Value *or_itself(Builder *b, Value *x, Value *formula) {
    return ir_select(b, is_below(b, ir_unary(b, OP_FABS, x), 0x1p-14), x, formula);
}

static Value *area_sine(Builder *b, Value *x) {
    Value *sum = ir_binary(b, OP_FADD, ir_unary(b, OP_FABS, x), root(b, plus(b, ir_binary(b, OP_FMUL, x, x), 1)));
    return or_itself(b, x, negated_if(b, has_sign(b, x), ir_unary(b, OP_LOG, sum)));
}

static Value *area_cosine(Builder *b, Value *x) {
    Value *side = ir_binary(b, OP_FMUL, root(b, plus(b, x, -1)), root(b, plus(b, x, 1)));
    return ir_unary(b, OP_LOG, ir_binary(b, OP_FADD, x, side));
}

static Value *area_tangent(Builder *b, Value *x) {
    return or_itself(b, x, times(b, ir_unary(b, OP_LOG, over(b, plus(b, x, 1), taken_from(b, 1, x))), 0.5));
}

#define FUNCTIONS(X)                                                                                                   \
    X(atan2f, 2, angle(b, x[0], x[1]))                                                                                 \
    X(atanf, 1, angle(b, *x, number_like(b, *x, 1)))                                                                   \
    X(asinf, 1, angle(b, *x, other_side(b, *x)))                                                                       \
    X(acosf, 1, angle(b, other_side(b, *x), *x))                                                                       \
    X(tanf, 1, over(b, ir_unary(b, OP_SIN, *x), ir_unary(b, OP_COS, *x)))                                              \
    X(sinhf, 1, or_itself(b, *x, hyperbolic(b, *x, OP_FSUB)))                                                          \
    X(coshf, 1, hyperbolic(b, *x, OP_FADD))                                                                            \
    X(asinhf, 1, area_sine(b, *x))                                                                                     \
    X(acoshf, 1, area_cosine(b, *x))                                                                                   \
    X(atanhf, 1, area_tangent(b, *x))                                                                                  \
    X(log10f, 1, times(b, ir_unary(b, OP_LOG, *x), M_LOG10E))                                                          \
    X(exp10f, 1, ir_unary(b, OP_EXP, times(b, *x, M_LN10)))

static bool widens(Builder *b, const Op *call, const char *name, int count, Value **x) {
    const Type *type = call->results[0]->type;
    bool fits = !strcmp(call->text, name) && call->operand_count == count && type->scalar == TY_F32;
    for (int i = 0; fits && i < count; i++)
        fits = call->operands[i]->type == type;
    for (int i = 0; fits && i < count; i++)
        x[i] = ir_cast(b, OP_FCAST, ir_current(call->operands[i]), TY_F64);
    return fits;
}

Value *cpu_call_through_doubles(Builder *b, const Op *call) {
    Value *x[2];
#define X(name, count, formula)                                                                                        \
    if (widens(b, call, "__nv_" #name, count, x))                                                                      \
        return ir_cast(b, OP_FCAST, formula, TY_F32);
    FUNCTIONS(X)
#undef X
    return NULL;
}
