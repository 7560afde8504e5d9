/* Simplifies a value as it is built. Every rule is exact: integers wrap, and floats keep NaNs, infinities and the sign
 * of zero, so x + 0.0 and x * 0.0 stay. Constants end up on the right. Each rule builds a smaller expression, one on a
 * smaller shape, or one whose constant has moved right, so folding ends. */
#include "ir/fold.h"

#include <math.h>

enum { MAX_FOLDED_OPERANDS = 3, BOUNDS_DEPTH = 6 };

static bool is_all_ones(Scalar scalar, int64_t bits) {
    return bits == (scalar == TY_I1 ? 1 : -1);
}

/* ---- Integers ---- */

static Value *fold_same_operands(Builder *b, Opcode code, Value *x) {
    switch (code) {
    case OP_SUB:
    case OP_XOR: return ir_const(b, x->type, 0);
    case OP_AND:
    case OP_OR:
    case OP_SMIN:
    case OP_SMAX:
    case OP_UMIN:
    case OP_UMAX: return x;
    default: return NULL;
    }
}

static Predicate negated(Predicate predicate) {
    static const Predicate table[] = {CMP_NE, CMP_EQ,  CMP_GE,  CMP_GT,  CMP_LE,
                                      CMP_LT, CMP_UGE, CMP_UGT, CMP_ULE, CMP_ULT};
    return table[predicate];
}

static Predicate mirrored(Predicate predicate) {
    static const Predicate table[] = {CMP_EQ, CMP_NE,  CMP_GT,  CMP_GE,  CMP_LT,
                                      CMP_LE, CMP_UGT, CMP_UGE, CMP_ULT, CMP_ULE};
    return table[predicate];
}

static Value *fold_by_constant(Builder *b, Opcode code, Value *x, Value *y, int64_t bits) {
    Scalar scalar = x->type->scalar;
    uint64_t size = fold_unsigned(scalar, bits);
    bool ones = is_all_ones(scalar, bits);
    switch (code) {
    case OP_SUB: return ir_binary_const(b, OP_ADD, x, (int64_t)-size);
    case OP_ADD:
    case OP_SHL:
    case OP_LSHR:
    case OP_ASHR: return bits ? NULL : x;
    case OP_MUL: return bits == 1 ? x : bits ? NULL : y;
    case OP_SDIV: return bits == 1 ? x : NULL;
    case OP_SREM: return bits == 1 ? ir_const(b, x->type, 0) : NULL;
    case OP_UDIV: return is_pow2(size) ? ir_binary_const(b, OP_LSHR, x, log2_ceil(size)) : NULL;
    case OP_UREM: return is_pow2(size) ? ir_binary_const(b, OP_AND, x, (int64_t)(size - 1)) : NULL;
    case OP_UMIN:
    case OP_AND: return ones ? x : bits ? NULL : y;
    case OP_UMAX:
    case OP_OR: return ones ? y : bits ? NULL : x;
    case OP_XOR:
        if (ones && value_from(x, OP_CMP))
            return ir_compare(b, negated((Predicate)x->op->attr[0]), fold_input(x, 0), fold_input(x, 1));
        return bits ? NULL : x;
    default: return NULL;
    }
}

/* (x + y) - y, (y + x) - y and (x - y) + y. */
static Value *fold_cancelling(Opcode code, const Value *x, const Value *y) {
    if (code == OP_SUB && value_from(x, OP_ADD))
        return fold_input(x, 1) == y ? fold_input(x, 0) : fold_input(x, 0) == y ? fold_input(x, 1) : NULL;
    return code == OP_ADD && value_from(x, OP_SUB) && fold_input(x, 1) == y ? fold_input(x, 0) : NULL;
}

static Value *fold_integers(Builder *b, Opcode code, Value *x, Value *y) {
    int64_t bits, inner;
    if (x == y)
        return fold_same_operands(b, code, x);
    if (!ir_as_const(y, &bits))
        return code >= OP_SHL && code <= OP_ASHR && ir_is_const(x, 0) ? x : fold_cancelling(code, x, y);
    Value *folded = fold_by_constant(b, code, x, y, bits);
    bool associates = op_table[code].flags & COMMUTES && code != OP_UMULHI;
    if (!folded && associates && value_from(x, code) && ir_as_const(fold_input(x, 1), &inner))
        return ir_binary(b, code, fold_input(x, 0), ir_binary(b, code, fold_input(x, 1), y));
    return folded;
}

/* Of expressions in ranges and constants alone; such as masks of a tile whose true size is known. */
static bool constant_bounds(const Value *value, int depth, Interval *bounds) {
    const Op *op = value->op;
    Interval other;
    if (!op || !depth || value->type->scalar < TY_I32)
        return false;
    if (op_is(op, VIEW) || op->code == OP_SEXT)
        return constant_bounds(fold_input(value, 0), depth - 1, bounds);
    if (op->code == OP_CONST || op->code == OP_RANGE) {
        *bounds = (Interval){op->attr[0], op->attr[0]};
        other = (Interval){0, type_elements(value->type) - 1};
    } else if (op->code != OP_ADD || !constant_bounds(fold_input(value, 0), depth - 1, bounds) ||
               !constant_bounds(fold_input(value, 1), depth - 1, &other)) {
        return false;
    }
    return !__builtin_add_overflow(bounds->least, other.least, &bounds->least) &&
           !__builtin_add_overflow(bounds->most, other.most, &bounds->most) && bounds->least >= INT32_MIN &&
           bounds->most <= INT32_MAX;
}

static bool always_holds(Predicate predicate, Interval x, Interval y) {
    switch (predicate) {
    case CMP_EQ: return false;
    case CMP_NE: return x.most < y.least || y.most < x.least;
    case CMP_LT: return x.most < y.least;
    case CMP_LE: return x.most <= y.least;
    case CMP_GT:
    case CMP_GE: return always_holds(mirrored(predicate), y, x);
    default: return x.least >= 0 && y.least >= 0 && always_holds((Predicate)(predicate - CMP_ULT + CMP_LT), x, y);
    }
}

static Value *fold_compare(Builder *b, const Type *type, Predicate predicate, Value *x, Value *y) {
    int64_t result;
    Interval left, right;
    if (x == y && fold_evaluate(OP_CMP, TY_I32, TY_I1, ATTRS(0), predicate, &result))
        return ir_const(b, type, result);
    if (ir_is_const(y, 0)) {
        if (predicate == CMP_ULT || predicate == CMP_UGE)
            return ir_const(b, type, predicate == CMP_UGE);
        Value *narrow = value_from(x, OP_ZEXT) || value_from(x, OP_SEXT) ? fold_input(x, 0) : x;
        if (value_from(x, OP_SELECT) && ir_is_const(fold_input(x, 1), 1) && ir_is_const(fold_input(x, 2), 0))
            narrow = fold_input(x, 0);
        if (narrow->type->scalar == TY_I1 && predicate <= CMP_NE)
            return predicate == CMP_NE ? narrow : ir_binary_const(b, OP_XOR, narrow, 1);
    }
    if (!scalar_is_int(x->type->scalar) || !constant_bounds(y, BOUNDS_DEPTH, &right) ||
        !constant_bounds(x, BOUNDS_DEPTH, &left))
        return NULL;
    if (always_holds(predicate, left, right))
        return ir_const(b, type, 1);
    return always_holds(negated(predicate), left, right) ? ir_const(b, type, 0) : NULL;
}

/* ---- Floats ---- */

static Value *fold_floats(Builder *b, Opcode code, Value *x, Value *y) {
    int64_t bits;
    if (x == y)
        return code == OP_FMIN || code == OP_FMAX ? x : NULL;
    Scalar scalar = x->type->scalar;
    if (!ir_as_const(y, &bits) || scalar_bits(scalar) < 16)
        return NULL;
    double number = fold_decode(scalar, bits);
    int exponent;
    if (number == 0)
        return code == (signbit(number) ? OP_FADD : OP_FSUB) ? x : NULL;
    if (code == OP_FMUL && number == 1)
        return x;
    if (code != OP_FDIV || fabs(frexp(number, &exponent)) != 0.5)
        return NULL;
    int64_t inverse = fold_encode(scalar, 1 / number);
    return fold_decode(scalar, inverse) * number == 1 ? ir_binary_const(b, OP_FMUL, x, inverse) : NULL;
}

/* ---- Casts, selects and pointers ---- */

static Value *fold_cast(Builder *b, Opcode code, const Type *type, Value *x, const int64_t *attrs) {
    if (x->type == type)
        return x;
    if (!x->op || x->op->code < OP_TRUNC || x->op->code > OP_BITCAST)
        return NULL;
    Opcode inner = x->op->code;
    Value *source = fold_input(x, 0);
    int from = scalar_bits(source->type->scalar), through = scalar_bits(x->type->scalar),
        to = scalar_bits(type->scalar);
    if (code == OP_TRUNC && (inner == OP_SEXT || inner == OP_ZEXT))
        return ir_cast(b, to < from ? OP_TRUNC : inner, source, type->scalar);
    if (code == OP_SEXT && inner == OP_ZEXT)
        return ir_cast(b, OP_ZEXT, source, type->scalar);
    if (code != inner)
        return NULL;
    /* Widening a float is exact. Narrowing to 8 bits may saturate, so that way back is no identity. */
    bool joins = code == OP_FCAST ? through > from && (from > 8 || to > 8) : code <= OP_ZEXT || code == OP_BITCAST;
    return joins ? ir_build(b, code, type, 1, &source, attrs) : NULL;
}

static Value *fold_select(Builder *b, Value *condition, Value *x, Value *y) {
    int64_t bits;
    if (ir_as_const(condition, &bits))
        return bits ? x : y;
    if (x == y || (ir_as_const(x, &bits) && ir_is_const(y, bits)))
        return x;
    if (value_from(condition, OP_XOR) && ir_is_const(fold_input(condition, 1), 1))
        return ir_select(b, fold_input(condition, 0), y, x);
    if (value_from(x, OP_SELECT) && fold_input(x, 0) == condition)
        return ir_select(b, condition, fold_input(x, 1), y);
    if (value_from(y, OP_SELECT) && fold_input(y, 0) == condition)
        return ir_select(b, condition, x, fold_input(y, 2));
    if (x->type->scalar != TY_I1)
        return NULL;
    if (y == condition || ir_is_const(y, 0))
        return ir_binary(b, OP_AND, condition, x);
    return x == condition || ir_is_const(x, 1) ? ir_binary(b, OP_OR, condition, y) : NULL;
}

/* Two i32 offsets may wrap when they are added, although neither step does; so only constants are joined. */
static Value *fold_addptr(Builder *b, Value *pointer, Value *offset, int64_t scale) {
    int64_t second, first;
    if (value_from(offset, OP_SEXT) && fold_input(offset, 0)->type->scalar == TY_I32)
        return ir_addptr(b, pointer, fold_input(offset, 0), (int)scale);
    if (!ir_as_const(offset, &second))
        return NULL;
    if (!second)
        return pointer;
    if (!value_from(pointer, OP_ADDPTR) || pointer->op->attr[0] != scale ||
        !ir_as_const(fold_input(pointer, 1), &first))
        return NULL;
    int64_t sum = (int64_t)((uint64_t)first + (uint64_t)second);
    const Type *type = type_with_scalar(b->c, offset->type, sum == (int32_t)sum ? TY_I32 : TY_I64);
    return ir_addptr(b, fold_input(pointer, 0), ir_const(b, type, sum), (int)scale);
}

/* ---- Dispatch ---- */

static Value *fold_by_rule(Builder *b, Opcode code, const Type *type, Value *const *in, const int64_t *attrs) {
    switch (code) {
    case OP_SELECT: return fold_select(b, in[0], in[1], in[2]);
    case OP_ADDPTR: return fold_addptr(b, in[0], in[1], attrs[0]);
    case OP_CMP: return fold_compare(b, type, (Predicate)attrs[0], in[0], in[1]);
    case OP_ABS:
    case OP_FABS: return value_from(in[0], code) ? in[0] : NULL;
    default: break;
    }
    if (code >= OP_ADD && code <= OP_UMAX)
        return fold_integers(b, code, in[0], in[1]);
    if (code >= OP_FADD && code <= OP_FMAX && code != OP_FMA)
        return fold_floats(b, code, in[0], in[1]);
    return code >= OP_TRUNC && code <= OP_BITCAST ? fold_cast(b, code, type, in[0], attrs) : NULL;
}

static Value *fold_elementwise(Builder *b, Opcode code, const Type *type, int count, Value *const *in,
                               const int64_t *attrs) {
    int64_t bits[MAX_FOLDED_OPERANDS] = {0}, result;
    unsigned constant = 0;
    for (int i = 0; i < count; i++)
        constant |= (unsigned)ir_as_const(in[i], &bits[i]) << i;
    if (constant == (1U << count) - 1 &&
        fold_evaluate(code, in[0]->type->scalar, type->scalar, bits, attrs[0], &result))
        return ir_const(b, type, result);
    if (constant == 1 && op_table[code].flags & COMMUTES)
        return ir_build(b, code, type, 2, VALUES(in[1], in[0]), attrs);
    if (constant == 1 && (code == OP_CMP || code == OP_FCMP))
        return ir_compare(b, mirrored((Predicate)attrs[0]), in[1], in[0]);
    Value *folded = fold_by_rule(b, code, type, in, attrs);
    return folded || !type->rank ? folded : fold_before_stretching(b, code, type, count, in, attrs);
}

static Value *fold_join(Builder *b, const Type *type, Value *x, Value *y) {
    if (value_from(x, OP_SPLIT) && x->op == y->op && x->index == 0 && y->index == 1)
        return fold_input(x, 0);
    if (x != y)
        return NULL;
    int shape[MAX_RANK];
    memcpy(shape, type->shape, sizeof shape);
    shape[type->rank - 1] = 1;
    return ir_stretch(b, ir_reshape(b, x, type->rank, shape), type);
}

Value *ir_fold(Builder *b, Opcode code, const Type *type, int count, Value *const *operands, const int64_t *attrs) {
    unsigned flags = op_table[code].flags;
    if (code == OP_RANGE && type->shape[0] == 1)
        return ir_const(b, type, attrs[0]);
    if (!count || count != op_table[code].operands || count > MAX_FOLDED_OPERANDS || !(flags & PURE) || flags & GPU)
        return NULL;
    Value *in[MAX_FOLDED_OPERANDS] = {0};
    for (int i = 0; i < count; i++) {
        in[i] = ir_current(operands[i]);
        if (in[i]->layout || in[i]->type->shared)
            return NULL;
    }
    if (flags & VIEW)
        return code == OP_SPLAT ? NULL : fold_view(b, code, type, in[0], attrs[0]);
    switch (code) {
    case OP_HINT: return value_from(in[0], OP_CONST) ? in[0] : NULL;
    case OP_JOIN: return fold_join(b, type, in[0], in[1]);
    case OP_BUTTERFLY: return !attrs[BUTTERFLY_MASK] || value_from(in[0], OP_SPLAT) ? in[0] : NULL;
    case OP_GATHER: return value_from(in[0], OP_SPLAT) ? ir_stretch(b, fold_input(in[0], 0), type) : NULL;
    default: return flags & ELEMENTWISE ? fold_elementwise(b, code, type, count, in, attrs) : NULL;
    }
}
