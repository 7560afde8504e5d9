/* Leaves no arithmetic on floats narrower than f32, and no dot on types that the CPU cannot multiply: operands are cast
 * up and the result down. f32 has so many bits that rounding twice gives the same as rounding once. */
#include "backend_cpu/doubles.h"
#include "backend_cpu/targets.h"
#include "passes/passes.h"

static bool is_narrow(Scalar scalar) {
    return scalar_is_float(scalar) && scalar_bits(scalar) < 32;
}

static Value *cast(Builder *b, Value *x, Scalar to) {
    x = ir_current(x);
    return scalar_is_float(to) ? ir_cast(b, OP_FCAST, x, to) : ir_resize(b, x, to);
}

static void replace(Builder *b, Op *op, Value *const *operands, Scalar result, const int64_t *attrs) {
    Value *old = op->results[0];
    Value *wide = ir_build(b, op->code, type_with_scalar(b->c, old->type, result), op->operand_count, operands, attrs);
    ir_replace(old, cast(b, wide, old->type->scalar));
    ir_remove(op);
}

static void promote_arithmetic(Builder *b, Op *op) {
    Scalar wide = op->code == OP_FMA ? TY_F64 : TY_F32;
    Value *operands[3] = {0};
    bool fuses = b->c->options.fuse_multiply_add && (op->code == OP_FADD || op->code == OP_FSUB);
    for (int i = 0; i < op->operand_count; i++) {
        const Op *rounding = value_from(ir_current(op->operands[i]), OP_FCAST);
        bool is_product = value_from(op->operands[i], OP_FMUL) && rounding;
        operands[i] = cast(b, fuses && is_product ? rounding->operands[0] : op->operands[i], wide);
        fuses &= !is_product;
    }
    replace(b, op, operands, op->code == OP_FCMP ? TY_I1 : wide, op->code == OP_FDIV ? ATTRS(1) : op->attr);
}

/* The type in which dot.c multiplies. */
static Scalar factor_type(const Compile *c, const Op *dot) {
    const Type *a = dot->operands[0]->type, *b = dot->operands[1]->type;
    const CpuTarget *target = cpu_target_of(c);
    bool fills_words = a->shape[a->rank - 1] >= 4 && b->shape[b->rank - 1] * 4 >= target->vector_bytes;
    if (a->scalar == TY_I8 && b->scalar == TY_I8 && fills_words && target->features & CPU_PAIR_DOT)
        return target->features & CPU_BYTE_DOT ? TY_I8 : TY_I16;
    if (a->scalar == TY_BF16 && b->scalar == TY_BF16 && fills_words && target->features & CPU_BF16_DOT)
        return TY_BF16;
    Scalar sum = dot->results[0]->type->scalar;
    return is_narrow(sum) ? TY_F32 : sum;
}

/* The cast goes where the tile is made: out of loops, and into a load. */
static Value *cast_factor(Compile *c, Value *x, Scalar to, const Loc *loc) {
    x = ir_current(x);
    Builder b = x->op ? ir_after(c, x->op) : ir_at_start(c, x->region);
    b.loc = loc;
    const Op *trans = value_from(x, OP_TRANS);
    if (!trans || x->type->scalar == to)
        return cast(&b, x, to);
    Value *source = cast_factor(c, trans->operands[0], to, loc);
    return ir_build(&b, OP_TRANS, type_with_scalar(c, x->type, to), 1, &source, trans->attr);
}

static void promote_dot(Builder *b, Op *dot) {
    Scalar factor = factor_type(b->c, dot), sum = dot->results[0]->type->scalar;
    sum = is_narrow(sum) ? TY_F32 : sum;
    Value *operands[] = {cast_factor(b->c, dot->operands[0], factor, dot->loc),
                         cast_factor(b->c, dot->operands[1], factor, dot->loc), cast(b, dot->operands[2], sum)};
    replace(b, dot, operands, sum, NULL);
}

/* Whether the op only adds, multiplies or compares the narrow elements of one tile. */
static bool combines_narrow(const Op *op) {
    if ((op->code != OP_REDUCE && op->code != OP_SCAN) || op->operand_count != 1 ||
        !is_narrow(op->operands[0]->type->scalar))
        return false;
    const Region *region = op->regions[0];
    const Op *step = region->first;
    return (step->code == OP_FADD || step->code == OP_FMUL || step->code == OP_FMIN || step->code == OP_FMAX) &&
           step->next == region->last && region->last->operands[0] == step->results[0] &&
           step->operands[0]->region == region && step->operands[1]->region == region;
}

/* A GPU sums in a tree, and a CPU mostly in a chain, where a bf16 would stop growing at 256 times its terms. */
static void promote_combining(Builder *b, Op *op) {
    Compile *c = b->c;
    Value *old = op->results[0], *operand = cast(b, op->operands[0], TY_F32);
    Op *wide = ir_create(b, op->code, 1, &operand);
    Region *region = wide->regions[0] = op->regions[0];
    memcpy(wide->attr, op->attr, sizeof op->attr);
    region->owner = region->last->target = wide;
    const Type *element = type_with_scalar(c, region->args[0]->type, TY_F32);
    region->args[0]->type = region->args[1]->type = region->first->results[0]->type = element;
    ir_replace(old, cast(b, ir_add_result(c, wide, type_with_scalar(c, old->type, TY_F32)), old->type->scalar));
    ir_remove(op);
}

static void promote_print(Builder *b, Op *print) {
    for (int i = 0; i < print->operand_count; i++) {
        Value *x = ir_current(print->operands[i]);
        if (is_narrow(x->type->scalar))
            print->operands[i] = print->attr[PRINT_HEX]
                                     ? ir_cast(b, OP_BITCAST, x, scalar_int_of_bits(scalar_bits(x->type->scalar)))
                                     : cast(b, x, TY_F32);
    }
}

static void promote_region(Compile *c, Region *region) {
    FOR_OPS (op, region) {
        Builder b = ir_before(c, op);
        if (combines_narrow(op)) {
            promote_combining(&b, op);
            continue;
        }
        for (int r = 0; r < op->region_count; r++)
            promote_region(c, op->regions[r]);
        if (op->code == OP_ASM)
            SOURCE_ERROR(
                c, op->loc,
                "inline assembly is for GPUs, and this kernel runs on the CPU; give it arrays on a GPU, or set "
                "TILEPY_SIMULATE=sm_90");
        Value *called = op->code == OP_EXTERN ? cpu_call_through_doubles(&b, op) : NULL;
        if (called)
            ir_replace(op->results[0], called);
        else if (op->code == OP_DOT)
            promote_dot(&b, op);
        else if (op->code == OP_PRINT)
            promote_print(&b, op);
        else if (op->code >= OP_FADD && op->code <= OP_CEIL && is_narrow(op->operands[0]->type->scalar))
            promote_arithmetic(&b, op);
    }
}

void pass_promote(Compile *c) {
    promote_region(c, c->kernel->regions[0]);
}
