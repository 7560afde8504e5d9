/* Replaces calls of libdevice's most used functions by tile ops, which work on vectors. The rest go lane by lane. */
#include <math.h>

#include "passes/passes.h"

static const struct {
    const char *single, *wide; /* the names for f32 and f64; NULL if the op is not as exact */
    Opcode code;
    int64_t attr;
} same_as_ops[] = {
    {"fast_expf", "exp", OP_EXP, 0},     {NULL, "exp2", OP_EXP2, 0},       {"logf", "log", OP_LOG, 0},
    {"fast_logf", NULL, OP_LOG, 0},      {"log2f", "log2", OP_LOG2, 0},    {"fast_log2f", NULL, OP_LOG2, 0},
    {"sinf", "sin", OP_SIN, 0},          {"fast_sinf", NULL, OP_SIN, 0},   {"cosf", "cos", OP_COS, 0},
    {"fast_cosf", NULL, OP_COS, 0},      {"erff", "erf", OP_ERF, 0},       {"sqrtf", "sqrt", OP_SQRT, 1},
    {"rsqrtf", "rsqrt", OP_RSQRT, 0},    {"floorf", "floor", OP_FLOOR, 0}, {"ceilf", "ceil", OP_CEIL, 0},
    {"fabsf", "fabs", OP_FABS, 0},       {"exp2f", NULL, OP_EXP2, 0},      {"fmaf", "fma", OP_FMA, 0},
    {"fast_fdividef", NULL, OP_FDIV, 0},
};

static bool is_called(const Op *op, const char *name) {
    return name && !strncmp(op->text, "__nv_", strlen("__nv_")) && !strcmp(op->text + strlen("__nv_"), name);
}

static Value *number_like(Builder *b, const Value *like, double number) {
    float single = (float)number;
    uint32_t bits = 0;
    memcpy(&bits, &single, sizeof bits);
    return ir_const(b, like->type, bits);
}

static Value *with_number(Builder *b, Opcode code, Value *x, double number) {
    return ir_binary(b, code, x, number_like(b, x, number));
}

static Value *multiply_add(Builder *b, Value *x, Value *y, Value *z) {
    return ir_build(b, OP_FMA, x->type, 3, VALUES(x, y, z), NULL);
}

static Value *with_sign_of(Builder *b, Value *size, Value *x) {
    Value *sign = ir_binary_const(b, OP_AND, ir_cast(b, OP_BITCAST, x, TY_I32), INT32_MIN);
    return ir_cast(b, OP_BITCAST, ir_binary(b, OP_OR, ir_cast(b, OP_BITCAST, size, TY_I32), sign), TY_F32);
}

/* exp2 of the rounded product, corrected by what the rounding lost. */
static Value *exponential(Builder *b, Value *x) {
    Value *product = with_number(b, OP_FMUL, x, M_LOG2E);
    Value *lost = multiply_add(b, x, number_like(b, x, M_LOG2E), with_number(b, OP_FMUL, product, -1));
    lost = multiply_add(b, x, number_like(b, x, M_LOG2E - (float)M_LOG2E), lost);
    Value *in_range = ir_compare(b, CMP_LT, ir_unary(b, OP_FABS, product), number_like(b, x, 128));
    Value *rough = ir_unary(b, OP_EXP2, product);
    return ir_select(b, in_range, multiply_add(b, rough, with_number(b, OP_FMUL, lost, M_LN2), rough), rough);
}

/* Taylor's series near 0, where the formula would cancel. */
static Value *hyperbolic_tangent(Builder *b, Value *x) {
    static const double terms[] = {-1. / 3,         2. / 15,          -17. / 315,          62. / 2835,
                                   -1382. / 155925, 21844. / 6081075, -929569. / 638512875};
    Value *size = ir_unary(b, OP_FABS, x), *square = ir_binary(b, OP_FMUL, x, x);
    Value *series = number_like(b, x, terms[COUNT_OF(terms) - 1]), *one = number_like(b, x, 1);
    for (int i = COUNT_OF(terms) - 2; i >= 0; i--)
        series = multiply_add(b, series, square, number_like(b, x, terms[i]));
    Value *near = multiply_add(b, ir_binary(b, OP_FMUL, series, square), size, size);
    Value *growth = ir_unary(b, OP_EXP2, with_number(b, OP_FMUL, size, 2 * M_LOG2E));
    Value *gap = ir_binary(b, OP_FDIV, number_like(b, x, 2), ir_binary(b, OP_FADD, growth, one));
    Value *result =
        ir_select(b, ir_compare(b, CMP_LT, size, number_like(b, x, 0.55)), near, ir_binary(b, OP_FSUB, one, gap));
    return with_sign_of(b, result, x);
}

/* f64 has bits to spare for the cancellation, down to where the result is the argument itself. */
static Value *near_one(Builder *b, Value *x, Opcode code) {
    Value *wide = ir_cast(b, OP_FCAST, x, TY_F64), *one = ir_cast(b, OP_FCAST, number_like(b, x, 1), TY_F64);
    wide = code == OP_LOG ? ir_unary(b, OP_LOG, ir_binary(b, OP_FADD, wide, one))
                          : ir_binary(b, OP_FSUB, ir_unary(b, OP_EXP, wide), one);
    Value *is_tiny = ir_compare(b, CMP_LT, ir_unary(b, OP_FABS, x), number_like(b, x, 0x1p-25));
    return ir_select(b, is_tiny, x, ir_cast(b, OP_FCAST, wide, TY_F32));
}

static Value *equals(Builder *b, Value *x, double number) {
    return ir_compare(b, CMP_EQ, x, number_like(b, x, number));
}

static Value *is_whole(Builder *b, Value *x) {
    return ir_compare(b, CMP_EQ, ir_unary(b, OP_FLOOR, x), x);
}

/* Through f64, with the special cases of C's `pow`. */
static Value *power(Builder *b, Value *x, Value *y) {
    Value *size = ir_unary(b, OP_FABS, x), *logarithm = ir_unary(b, OP_LOG2, ir_cast(b, OP_FCAST, size, TY_F64));
    Value *result = ir_unary(b, OP_EXP2, ir_binary(b, OP_FMUL, logarithm, ir_cast(b, OP_FCAST, y, TY_F64)));
    Value *whole = is_whole(b, y);
    Value *is_one = ir_binary(b, OP_OR, ir_binary(b, OP_OR, equals(b, y, 0), equals(b, x, 1)),
                              ir_binary(b, OP_AND, equals(b, x, -1), whole));
    result = ir_select(b, is_one, number_like(b, x, 1), ir_cast(b, OP_FCAST, result, TY_F32));
    Value *even = is_whole(b, with_number(b, OP_FMUL, y, 0.5));
    Value *negative = ir_binary(b, OP_AND, ir_compare(b, CMP_LT, x, number_like(b, x, 0)),
                                ir_compare(b, CMP_NE, size, number_like(b, x, INFINITY)));
    return ir_select(b, whole, ir_select(b, even, result, with_sign_of(b, result, x)),
                     ir_select(b, negative, number_like(b, x, NAN), result));
}

static Value *inlined(Builder *b, Op *call) {
    const Type *type = call->results[0]->type;
    for (int i = 0; i < call->operand_count; i++) {
        call->operands[i] = ir_current(call->operands[i]);
        if (call->operands[i]->type != type || (type->scalar != TY_F32 && type->scalar != TY_F64))
            return NULL;
    }
    for (int i = 0; i < COUNT_OF(same_as_ops); i++)
        if (is_called(call, type->scalar == TY_F32 ? same_as_ops[i].single : same_as_ops[i].wide) &&
            op_table[same_as_ops[i].code].operands == call->operand_count)
            return ir_build(b, same_as_ops[i].code, type, call->operand_count, call->operands,
                            ATTRS(same_as_ops[i].attr));
    if (type->scalar == TY_F32 && call->operand_count == 2 && (is_called(call, "powf") || is_called(call, "fast_powf")))
        return power(b, call->operands[0], call->operands[1]);
    if (type->scalar != TY_F32 || call->operand_count != 1)
        return NULL;
    if (is_called(call, "log1pf") || is_called(call, "expm1f"))
        return near_one(b, call->operands[0], is_called(call, "log1pf") ? OP_LOG : OP_EXP);
    if (is_called(call, "tanhf") || is_called(call, "fast_tanhf"))
        return hyperbolic_tangent(b, call->operands[0]);
    return is_called(call, "expf") ? exponential(b, call->operands[0]) : NULL;
}

void pass_inline_library(Compile *c) {
    FOR_OPS_DEEP (op, c->kernel) {
        Builder b = ir_before(c, op);
        Value *with = op->code == OP_EXTERN ? inlined(&b, op) : NULL;
        if (with)
            ir_replace(op->results[0], with);
    }
}

/* So that those functions need no ROCm. */
void pass_replace_ocml(Compile *c) {
    if (target_is_amd(c->target) && !c->options.libdevice_path)
        pass_inline_library(c);
}
