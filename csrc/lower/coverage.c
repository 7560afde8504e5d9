/* Most masks compare a rising index with a bound, and then a group's two ends decide for all of it. This reads only the
 * ops themselves and no facts about the arguments, as the code must depend on nothing but the printed IR. */
#include "lower/coverage.h"

#include "lower/arithmetic.h"

enum { MAX_DEPTH = 10 };

/* How an integer changes over a group. RISING is by 1 from each element to the next, with wrap-around. */
typedef enum Course { IRREGULAR, UNIFORM, RISING } Course;

/* Low bits that are zero in the first element of each group. */
static int zeros_of(const Value *value, uint32_t bits, int depth) {
    const Op *op = value->op;
    int64_t known = 0;
    if (ir_as_const(value, &known))
        return known ? __builtin_ctzll((uint64_t)known) : 64;
    if (!depth)
        return 0;
    if (!op) {
        const Op *loop = value->region->owner;
        if (loop->code != OP_FOR || value->index)
            return 0;
        int start = zeros_of(loop->operands[FOR_START], 0, depth - 1);
        int step = zeros_of(loop->operands[FOR_STEP], 0, depth - 1);
        return MIN(start, step);
    }
    if (op->code == OP_RANGE)
        return bits & 1 ? __builtin_ctzll((uint64_t)op->attr[0] | ((uint64_t)bits + 1)) : 0;
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        return zeros_of(op->operands[0], bitmap_apply(&map, bits), depth - 1);
    }
    if (op->code == OP_SEXT || op->code == OP_ZEXT || op->code == OP_HINT)
        return zeros_of(op->operands[0], bits, depth - 1);
    if (op->code == OP_SHL)
        return ir_as_const(op->operands[1], &known) && known >= 0 && known < 64 ? (int)known : 0;
    if (op->code != OP_ADD && op->code != OP_SUB && op->code != OP_MUL)
        return 0;
    int x = zeros_of(op->operands[0], bits, depth - 1), y = zeros_of(op->operands[1], bits, depth - 1);
    return op->code == OP_MUL ? MIN(x + y, 64) : MIN(x, y);
}

/* Of a RISING value: an aligned group cannot cross the end of the type's range. */
static bool never_wraps(const Value *value, uint32_t bits) {
    return zeros_of(value, bits, MAX_DEPTH) >= __builtin_popcount(bits);
}

static Course course_of(const Value *value, uint32_t bits, int depth) {
    const Op *op = value->op;
    if (!bits)
        return UNIFORM;
    if (!op || !depth)
        return IRREGULAR;
    if (op->code == OP_RANGE)
        return bits & 1 ? RISING : IRREGULAR;
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        uint32_t inner = bitmap_apply(&map, bits);
        bool moved_whole = inner && inner / (inner & -inner) == bits / (bits & -bits) && op->code != OP_TRANS;
        return !inner || moved_whole ? course_of(op->operands[0], inner, depth - 1) : IRREGULAR;
    }
    if (!op_is(op, ELEMENTWISE) || !op_is(op, PURE) || op->code == OP_MAP || op->operand_count > 2 ||
        !op->operand_count)
        return IRREGULAR;
    Course x = course_of(op->operands[0], bits, depth - 1);
    Course y = x != IRREGULAR && op->operand_count == 2 ? course_of(op->operands[1], bits, depth - 1) : UNIFORM;
    if (x == IRREGULAR || y == IRREGULAR || x == y)
        return x == UNIFORM && y == UNIFORM ? UNIFORM : IRREGULAR;
    switch (op->code) {
    case OP_ADD:
    case OP_HINT: return RISING;
    case OP_SUB: return x == RISING ? RISING : IRREGULAR;
    case OP_SEXT:
    case OP_ZEXT: return never_wraps(op->operands[0], bits) ? RISING : IRREGULAR;
    default: return IRREGULAR;
    }
}

static Reg join(Emit *e, LLVMOpcode code, Reg x, Reg y) {
    return x == y ? x : binary(e, code, x, y);
}

static bool cover_comparison(Lower *l, Value *mask, const Layout *layout, uint32_t offset, uint32_t bits,
                             Coverage *out) {
    const Op *op = mask->op;
    int64_t predicate = op->attr[0];
    Course x = course_of(op->operands[0], bits, MAX_DEPTH), y = course_of(op->operands[1], bits, MAX_DEPTH);
    if (predicate < CMP_LT || x == IRREGULAR || y == IRREGULAR || x == y)
        return false;
    Value *index = op->operands[y == RISING];
    bool less = predicate == CMP_LT || predicate == CMP_LE || predicate == CMP_ULT || predicate == CMP_ULE;
    Reg first = lower_element(l, mask, layout, offset), last = lower_element(l, mask, layout, offset | bits);
    *out = less == (x == RISING) ? (Coverage){last, first} : (Coverage){first, last};
    if (!never_wraps(index, bits)) {
        Reg low = lower_element(l, index, layout, offset), high = lower_element(l, index, layout, offset | bits);
        Reg wraps = LLVMBuildICmp(l->e.b, predicate >= CMP_ULT ? LLVMIntULT : LLVMIntSLT, high, low, "");
        out->all = binary(&l->e, LLVMAnd, out->all, LLVMBuildNot(l->e.b, wraps, ""));
        out->any = binary(&l->e, LLVMOr, out->any, wraps);
    }
    return true;
}

static Coverage cover(Lower *l, Value *mask, const Layout *layout, uint32_t offset, uint32_t bits, int depth) {
    Emit *e = &l->e;
    const Op *op = mask->layout || !depth ? NULL : mask->op;
    Coverage x = {0};
    if (course_of(mask, bits, MAX_DEPTH) == UNIFORM) {
        x.all = x.any = lower_element(l, mask, layout, offset);
        return x;
    }
    if (op && (op->code == OP_BROADCAST || op->code == OP_RESHAPE)) {
        BitMap map = view_map(op);
        uint32_t inner = bitmap_apply(&map, bits);
        if (inner && inner / (inner & -inner) == bits / (bits & -bits))
            return cover(l, op->operands[0], layout_through(l->c, layout, &map, type_index_bits(op->operands[0]->type)),
                         bitmap_apply(&map, offset), inner, depth - 1);
    } else if (op && (op->code == OP_AND || op->code == OP_OR)) {
        x = cover(l, op->operands[0], layout, offset, bits, depth - 1);
        Coverage y = cover(l, op->operands[1], layout, offset, bits, depth - 1);
        LLVMOpcode code = op->code == OP_AND ? LLVMAnd : LLVMOr;
        Reg all = join(e, code, x.all, y.all);
        return (Coverage){all, x.all == x.any && y.all == y.any ? all : join(e, code, x.any, y.any)};
    } else if (op && op->code == OP_CMP && cover_comparison(l, mask, layout, offset, bits, &x)) {
        return x;
    }
    x.all = x.any = lower_element(l, mask, layout, offset);
    for (uint32_t at = bits; at; at = (at - 1) & bits) {
        Reg element = lower_element(l, mask, layout, offset | at);
        x = (Coverage){join(e, LLVMAnd, x.all, element), join(e, LLVMOr, x.any, element)};
    }
    return x;
}

Coverage lower_coverage(Lower *l, Value *mask, const Layout *layout, uint32_t offset, uint32_t bits) {
    return cover(l, mask, layout, offset, bits, MAX_DEPTH);
}
