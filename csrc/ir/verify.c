/* Checks structure from the op table, types by op, and the layout promises of lower/lower.h. Each check returns the
 * rule that the op breaks, or NULL, and may rely on those before it. GPU ops that are not named here get only the
 * structural checks. */
#include "ir/layout.h"
#include "ir/text.h"
#include "ir/words.h"

#define NEED(condition, rule)                                                                                          \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            return rule;                                                                                               \
    } while (0)
#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        const char *broken = call;                                                                                     \
        if (broken)                                                                                                    \
            return broken;                                                                                             \
    } while (0)

typedef struct Verifier {
    Compile *c;
    bool *visible; /* by value id */
    const Op *at;
} Verifier;

static const Type *in(const Op *op, int index) {
    return ir_current(op->operands[index])->type;
}

static const Type *out(const Op *op, int index) {
    return op->results[index]->type;
}

static bool is_scalar_of(const Type *type, Scalar scalar) {
    return !type->rank && type->scalar == scalar;
}

static bool is_axis(const Type *type, int64_t axis) {
    return axis >= 0 && axis < type->rank;
}

static bool has_scalar_region(const Op *op) {
    return op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_MAP;
}

static int64_t pack_of(const Op *op) {
    return op->code == OP_MAP ? MAX(op->attr[0], 1) : 1;
}

/* ---- Structure ---- */

static const char *check_definitions(Value *const *values, int count, const Op *op, const Region *region) {
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        NEED(value->op == op && (op || value->region == region) && value->index == i,
             "a result or argument must know its owner and index");
        NEED(value->type && type_index_bits(value->type) <= MAX_INDEX_BITS - 2, "a tile is too large");
        NEED(!value->layout || value->layout->index_bits == type_index_bits(value->type),
             "a layout must cover its tile's index bits");
    }
    return NULL;
}

static const char *check_structure(const Verifier *v, const Op *op) {
    const OpInfo *info = &op_table[op->code];
    NEED(info->operands == ANY || info->operands == op->operand_count, "wrong number of operands");
    NEED(info->results == ANY || info->results == op->result_count, "wrong number of results");
    NEED(info->regions == op->region_count, "wrong number of regions");
    for (int i = 0; i < op->operand_count; i++)
        NEED(op->operands[i] && v->visible[ir_current(op->operands[i])->id],
             "an operand must be defined earlier, in this region or one around it");
    CHECK(check_definitions(op->results, op->result_count, op, NULL));
    for (int r = 0; r < op->region_count; r++) {
        const Region *region = op->regions[r];
        NEED(region->owner == op, "a region must know its owner");
        NEED(region->last && op_is(region->last, TERMINATOR), "a region must end in exit or next");
        CHECK(check_definitions(region->args, region->arg_count, NULL, region));
    }
    for (int i = 0; i < MAX_ATTRS; i++) {
        const char *words = words_of_attribute(op->code, i);
        NEED(!*words || word_at(words, op->attr[i]).start, "an attribute is out of range");
    }
    if (!op_is(op, TERMINATOR)) {
        NEED(!op->target || op_is(op, GPU), "only exit and next have a target");
        return NULL;
    }
    NEED(!op->next, "must be the last op of its region");
    NEED(op->target && ir_contains(op->target, op), "the target must be an op around it");
    for (const Op *around = op->parent->owner; around != op->target; around = around->parent->owner)
        NEED(!has_scalar_region(around), "must not leave the region of a reduce, scan or map");
    return NULL;
}

/* ---- Types ---- */

static const char *check_exit(const Op *op) {
    const Op *target = op->target;
    if (op_is(target, GPU))
        return NULL;
    if (op->code == OP_NEXT) {
        NEED(target->code == OP_FOR || target->code == OP_LOOP, "the target must be a loop");
        const Region *body = target->regions[0];
        int first = target->code == OP_FOR;
        NEED(op->operand_count == body->arg_count - first, "needs one operand for each carried value");
        for (int i = 0; i < op->operand_count; i++)
            NEED(in(op, i) == body->args[first + i]->type, "an operand must have its carried value's type");
        return NULL;
    }
    int64_t pack = pack_of(target);
    NEED(op->operand_count == target->result_count * pack, "needs one operand for each result of the target");
    for (int i = 0; i < op->operand_count; i++) {
        const Type *result = out(target, (int)(i / pack));
        NEED(has_scalar_region(target) ? is_scalar_of(in(op, i), result->scalar) : in(op, i) == result,
             "an operand must have the type of the target's result");
    }
    return NULL;
}

static const char *check_loop(const Op *op) {
    const Region *body = op->regions[0];
    int first_operand = op->code == OP_FOR ? FOR_INITIAL : 0, first_argument = op->code == OP_FOR;
    int carried = op->operand_count - first_operand;
    NEED(carried >= 0 && body->arg_count == first_argument + carried, "needs one argument for each initial value");
    for (int i = 0; i < carried; i++)
        NEED(in(op, first_operand + i) == body->args[first_argument + i]->type,
             "an initial value must have its argument's type");
    if (op->code == OP_LOOP)
        return NULL;
    const Type *index = body->args[0]->type;
    NEED(!index->rank && scalar_is_int(index->scalar) && index->scalar != TY_I1, "the index must be a scalar integer");
    NEED(in(op, FOR_START) == index && in(op, FOR_STOP) == index && in(op, FOR_STEP) == index,
         "the bounds and the step must have the index's type");
    NEED(op->result_count == carried, "needs one result for each carried value");
    for (int i = 0; i < carried; i++)
        NEED(out(op, i) == body->args[1 + i]->type, "a result must have its carried value's type");
    return NULL;
}

static const char *check_constant(const Op *op) {
    const Type *type = out(op, 0);
    int spare = 64 - scalar_bits(type->scalar);
    uint64_t top = (uint64_t)op->attr[0] << spare;
    bool extends = scalar_is_int(type->scalar) && type->scalar != TY_I1;
    NEED(!type->rank, "a constant is a scalar");
    NEED(op->attr[0] == (extends ? (int64_t)top >> spare : (int64_t)(top >> spare)), "the bits must fit the type");
    return NULL;
}

/* Whether `longer` is `shorter` with one more axis. */
static bool adds_axis(const Type *shorter, const Type *longer, int64_t axis) {
    if (longer->rank != shorter->rank + 1 || longer->scalar != shorter->scalar)
        return false;
    for (int i = 0; i < shorter->rank; i++)
        if (shorter->shape[i] != longer->shape[i + (i >= axis)])
            return false;
    return true;
}

static const char *check_view(const Op *op) {
    const Type *x = in(op, 0), *result = out(op, 0);
    NEED(x->scalar == result->scalar && x->shared == result->shared, "must keep the element type");
    uint32_t seen = 0;
    switch (op->code) {
    case OP_SPLAT: NEED(!x->rank && result->rank, "makes a tile of a scalar"); break;
    case OP_RESHAPE: NEED(x->rank && type_elements(x) == type_elements(result), "must keep a tile's size"); break;
    case OP_BROADCAST:
        NEED(x->rank && x->rank == result->rank, "must keep a tile's rank");
        for (int axis = 0; axis < x->rank; axis++)
            NEED(x->shape[axis] == 1 || x->shape[axis] == result->shape[axis], "stretches only axes of size 1");
        break;
    case OP_TRANS:
        NEED(x->rank && x->rank == result->rank, "must keep a tile's rank");
        for (int axis = 0; axis < x->rank; axis++) {
            int source = trans_source_axis(op, axis);
            NEED(source < x->rank && !(seen >> source & 1), "the order must be a permutation");
            NEED(result->shape[axis] == x->shape[source], "the shape must follow the order");
            seen |= 1U << source;
        }
        break;
    case OP_JOIN:
        NEED(x == in(op, 1) && adds_axis(x, result, x->rank) && result->shape[x->rank] == 2,
             "adds a last axis of size 2 to two values of one type");
        break;
    case OP_SPLIT:
        NEED(result == out(op, 1) && adds_axis(result, x, result->rank) && x->shape[result->rank] == 2,
             "drops a last axis of size 2");
        break;
    default: break;
    }
    return NULL;
}

static bool is_arithmetic_float(Scalar scalar) {
    return scalar_is_float(scalar) && scalar_bits(scalar) >= 16;
}

static const char *check_cast(const Op *op) {
    Scalar from = in(op, 0)->scalar, to = out(op, 0)->scalar;
    bool ints = scalar_is_int(from) && scalar_is_int(to);
    switch (op->code) {
    case OP_TRUNC: NEED(ints && scalar_bits(to) < scalar_bits(from), "narrows an integer"); break;
    case OP_SEXT:
    case OP_ZEXT: NEED(ints && scalar_bits(to) > scalar_bits(from), "widens an integer"); break;
    case OP_FCAST: NEED(scalar_is_float(from) && scalar_is_float(to), "goes between floats"); break;
    case OP_SITOFP:
    case OP_UITOFP: NEED(scalar_is_int(from) && scalar_is_float(to), "makes a float of an integer"); break;
    case OP_FPTOSI:
    case OP_FPTOUI: NEED(scalar_is_float(from) && scalar_is_int(to), "makes an integer of a float"); break;
    default: NEED(scalar_bits(from) == scalar_bits(to), "must keep the width");
    }
    return NULL;
}

static const char *check_arithmetic(const Op *op) {
    const Type *x = in(op, 0), *result = out(op, 0);
    for (int i = 1; i < op->operand_count; i++)
        NEED(in(op, i) == x, "the operands must have one type");
    if (op->code == OP_CMP || op->code == OP_FCMP)
        NEED(result->scalar == TY_I1, "gives i1");
    else
        NEED(result == x, "the result must have the operands' type");
    if (op->code == OP_CMP)
        NEED(!scalar_is_float(x->scalar), "takes integers or pointers");
    else if (op->code >= OP_ADD && op->code < OP_CMP)
        NEED(scalar_is_int(x->scalar), "takes integers");
    else if (op->code >= OP_EXP && op->code <= OP_CEIL)
        NEED(x->scalar == TY_F32 || x->scalar == TY_F64, "takes f32 or f64");
    else
        NEED(is_arithmetic_float(x->scalar), "takes floats of 16 bits and more");
    return NULL;
}

static const char *check_elementwise(const Op *op) {
    NEED(op->result_count || op->code == OP_ASM, "needs a result");
    const Type *shape = op->result_count ? out(op, 0) : op->operand_count ? in(op, 0) : NULL;
    for (int i = 0; i < op->operand_count; i++)
        NEED(type_same_shape(in(op, i), shape), "the operands must have the result's shape");
    for (int i = 1; i < op->result_count; i++)
        NEED(type_same_shape(out(op, i), shape), "the results must have one shape");
    switch (op->code) {
    case OP_SELECT:
        NEED(in(op, 0)->scalar == TY_I1 && in(op, 1) == shape && in(op, 2) == shape,
             "takes i1 and two values of the result's type");
        return NULL;
    case OP_ADDPTR:
        NEED(in(op, 0) == shape && shape->scalar == TY_PTR, "takes and gives a pointer");
        NEED(in(op, 1)->scalar == TY_I32 || in(op, 1)->scalar == TY_I64, "the offset must be i32 or i64");
        return NULL;
    case OP_HINT:
        NEED(in(op, 0) == shape, "must keep the type");
        NEED(op->attr[HINT_AXIS] >= 0 && op->attr[HINT_AXIS] < MAX(shape->rank, 1), "no such axis");
        return NULL;
    case OP_EXTERN:
    case OP_ASM: NEED(op->text, "needs a text"); return NULL;
    case OP_MAP:
        NEED(pack_of(op) <= 1 << 16 && op->regions[0]->arg_count == op->operand_count * pack_of(op),
             "the region takes `pack` arguments for each operand");
        for (int i = 0; i < op->regions[0]->arg_count; i++)
            NEED(is_scalar_of(op->regions[0]->args[i]->type, in(op, (int)(i / pack_of(op)))->scalar),
                 "the region takes elements of the operands");
        return NULL;
    default: break;
    }
    if (op->code >= OP_TRUNC && op->code <= OP_BITCAST)
        return check_cast(op);
    return op->code >= OP_ADD && op->code <= OP_CEIL ? check_arithmetic(op) : NULL;
}

static const char *check_combining(const Op *op) {
    int count = op->operand_count;
    const Region *region = op->regions[0];
    NEED(count && op->result_count == count, "needs operands, and a result for each");
    NEED(is_axis(in(op, 0), op->attr[ATTR_AXIS]), "no such axis");
    NEED(region->arg_count == 2 * count, "the region takes two arguments for each operand");
    for (int i = 0; i < count; i++) {
        NEED(type_same_shape(in(op, i), in(op, 0)), "the operands must have one shape");
        NEED(op->code == OP_SCAN ? out(op, i) == in(op, i) : adds_axis(out(op, i), in(op, i), op->attr[ATTR_AXIS]),
             "a result has the wrong type");
        NEED(is_scalar_of(region->args[i]->type, in(op, i)->scalar) &&
                 region->args[count + i]->type == region->args[i]->type,
             "the region takes elements of the operands");
    }
    return NULL;
}

static const char *check_gather(const Op *op) {
    const Type *source = in(op, 0), *indices = in(op, 1);
    NEED(is_axis(source, op->attr[ATTR_AXIS]), "no such axis");
    NEED(indices->scalar == TY_I32 && indices->rank == source->rank, "takes i32 indices of the source's rank");
    for (int axis = 0; axis < source->rank; axis++)
        NEED(axis == op->attr[ATTR_AXIS] || indices->shape[axis] == source->shape[axis],
             "the shapes may differ only along the axis");
    NEED(type_same_shape(out(op, 0), indices) && out(op, 0)->scalar == source->scalar, "the result has the wrong type");
    return NULL;
}

static const char *check_dot(const Op *op) {
    const Type *a = in(op, 0), *b = in(op, 1), *sum = in(op, 2);
    int rank = sum->rank;
    NEED(sum == out(op, 0), "the result must have the accumulator's type");
    NEED((rank == 2 || rank == 3) && a->rank == rank && b->rank == rank, "takes tiles of rank 2 or 3");
    NEED(rank == 2 || (a->shape[0] == sum->shape[0] && b->shape[0] == sum->shape[0]), "the batch sizes must match");
    NEED(a->shape[rank - 2] == sum->shape[rank - 2] && b->shape[rank - 1] == sum->shape[rank - 1] &&
             a->shape[rank - 1] == b->shape[rank - 2],
         "the shapes must be M x K, K x N and M x N");
    NEED(a->scalar != TY_PTR && scalar_is_float(a->scalar) == scalar_is_float(sum->scalar) &&
             scalar_bits(a->scalar) == scalar_bits(b->scalar) && scalar_is_int(b->scalar) == scalar_is_int(a->scalar),
         "takes floats or integers, the factors of one width");
    return NULL;
}

static const char *check_access(const Op *op) {
    const Type *pointer = in(op, ACCESS_POINTER), *value = in(op, ACCESS_VALUE);
    NEED(pointer->scalar == TY_PTR && in(op, ACCESS_MASK)->scalar == TY_I1, "takes a pointer and an i1 mask");
    NEED(value->scalar != TY_I1, "memory holds no i1");
    for (int i = 1; i < op->operand_count; i++)
        NEED(type_same_shape(in(op, i), pointer), "the operands must have one shape");
    NEED(op->code != OP_CAS || in(op, ACCESS_EXPECTED) == value, "both values must have one type");
    NEED(!op->result_count || out(op, 0) == value, "the result must have the value's type");
    NEED(op->attr[ATTR_AXIS] >= 0 && op->attr[ATTR_AXIS] < MAX(pointer->rank, 1), "no such axis");
    for (int i = ATTR_RUN; i <= ATTR_MASK_RUN; i++)
        NEED(!op->attr[i] || (op->attr[i] > 0 && is_pow2((uint64_t)op->attr[i])), "runs are powers of two");
    return NULL;
}

static bool may_use_handles(const Op *op) {
    return op_is(op, GPU | TERMINATOR) || op->code == OP_TRANS || op->code == OP_DOT ||
           (op->region_count && !has_scalar_region(op));
}

static const char *check_types(const Op *op) {
    if (!may_use_handles(op)) {
        for (int i = 0; i < op->operand_count; i++)
            NEED(!in(op, i)->shared, "takes no handle to shared memory");
        for (int i = 0; i < op->result_count; i++)
            NEED(!out(op, i)->shared, "gives no handle to shared memory");
    }
    switch (op->code) {
    case OP_KERNEL: return "kernels do not nest";
    case OP_BLOCK: NEED(!op->regions[0]->arg_count, "the region takes no arguments"); return NULL;
    case OP_IF:
        NEED(is_scalar_of(in(op, 0), TY_I1), "the condition must be a scalar i1");
        NEED(!op->regions[0]->arg_count && !op->regions[1]->arg_count, "the regions take no arguments");
        return NULL;
    case OP_FOR:
    case OP_LOOP: return check_loop(op);
    case OP_EXIT:
    case OP_NEXT: return check_exit(op);
    case OP_CONST: return check_constant(op);
    case OP_RANGE: NEED(out(op, 0)->scalar == TY_I32 && out(op, 0)->rank == 1, "gives i32 on one axis"); return NULL;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS:
        NEED(is_scalar_of(out(op, 0), TY_I32) && op->attr[0] >= 0 && op->attr[0] < 3, "gives i32, for axis 0, 1 or 2");
        return NULL;
    case OP_SPLAT:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANS:
    case OP_JOIN:
    case OP_SPLIT: return check_view(op);
    case OP_REDUCE:
    case OP_SCAN: return check_combining(op);
    case OP_BUTTERFLY:
        NEED(in(op, 0) == out(op, 0) && is_axis(in(op, 0), op->attr[ATTR_AXIS]), "keeps the type, along an axis");
        NEED(!((uint64_t)op->attr[BUTTERFLY_MASK] >> type_axis_bits(in(op, 0), (int)op->attr[ATTR_AXIS])),
             "the mask must lie within the axis");
        return NULL;
    case OP_GATHER: return check_gather(op);
    case OP_HISTOGRAM:
        NEED(in(op, 0)->scalar == TY_I32 && in(op, 0)->rank == 1 && in(op, 1)->scalar == TY_I1 &&
                 type_same_shape(in(op, 0), in(op, 1)),
             "takes i32 values and a mask, on one axis");
        NEED(out(op, 0)->scalar == TY_I32 && out(op, 0)->rank == 1, "gives i32 on one axis");
        return NULL;
    case OP_DOT: return check_dot(op);
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_CAS: return check_access(op);
    case OP_ASSUME: NEED(is_scalar_of(in(op, 0), TY_I1), "takes a scalar i1"); return NULL;
    case OP_ASSERT: NEED(in(op, 0)->scalar == TY_I1 && op->text, "takes i1 and a text"); return NULL;
    case OP_PRINT:
        NEED(op->text, "needs a text");
        for (int i = 1; i < op->operand_count; i++)
            NEED(type_same_shape(in(op, i), in(op, 0)), "the operands must have one shape");
        return NULL;
    case OP_SPECIAL:
        NEED(op->result_count == (op->attr[0] <= SPECIAL_TIMER), "wrong number of results");
        NEED(!op->result_count || is_scalar_of(out(op, 0), op->attr[0] == SPECIAL_TIMER ? TY_I64 : TY_I32),
             "the result has the wrong type");
        return NULL;
    case OP_CONVERT: NEED(in(op, 0) == out(op, 0), "must keep the type"); return NULL;
    case OP_KEEP_LOAD:
    case OP_KEEP_STORE:
        NEED(value_from(op->operands[0], OP_KEEP_ALLOC) && is_scalar_of(in(op, 1), TY_I32),
             "takes a buffer and an i32");
        return NULL;
    case OP_SHARED_ALLOC: NEED(out(op, 0)->shared, "gives a handle"); return NULL;
    case OP_SHARED_SLOT:
        NEED(in(op, 0)->shared && out(op, 0)->shared && is_scalar_of(in(op, 1), TY_I32), "takes a handle and an i32");
        return NULL;
    case OP_SHARED_LOAD: NEED(in(op, 0)->shared && !out(op, 0)->shared, "makes a tile of a handle"); return NULL;
    case OP_SHARED_STORE: NEED(in(op, 0)->shared && !in(op, 1)->shared, "takes a handle and a tile"); return NULL;
    default: return op_is(op, ELEMENTWISE) && !op_is(op, GPU) ? check_elementwise(op) : NULL;
    }
}

/* ---- Layouts ---- */

static bool is_tile(const Value *value) {
    return value->type->rank && !value->type->shared;
}

static bool operand_fits(const Op *op, int index, const Layout *layout) {
    const Value *operand = ir_current(op->operands[index]);
    return !operand->layout || operand->layout == layout;
}

static bool operands_fit(const Op *op, const Layout *layout) {
    for (int i = 0; i < op->operand_count; i++)
        if (!operand_fits(op, i, layout))
            return false;
    return true;
}

static bool operands_fit_values(const Op *op, int first, Value *const *values) {
    for (int i = first; i < op->operand_count; i++)
        if (!operand_fits(op, i, values[i - first]->layout))
            return false;
    return true;
}

static const char *check_own_layout(const Op *op) {
    if (!op->operand_count || !in(op, 0)->rank)
        return NULL;
    NEED(op->layout && op->layout->index_bits == type_index_bits(in(op, 0)), "needs a layout for its tiles");
    NEED(op->code == OP_GATHER ? operand_fits(op, 0, op->layout) : operands_fit(op, op->layout),
         "the operands must be in the op's layout");
    return NULL;
}

static const char *check_control_layouts(const Op *op) {
    const Op *target = op->target;
    if (op->code == OP_FOR || op->code == OP_LOOP) {
        Value *const *carried = op->regions[0]->args + (op->code == OP_FOR);
        NEED(operands_fit_values(op, op->code == OP_FOR ? FOR_INITIAL : 0, carried),
             "an initial value must be in its argument's layout");
        for (int i = 0; op->code == OP_FOR && i < op->result_count; i++)
            NEED(op->results[i]->layout == carried[i]->layout, "a result must be in its carried value's layout");
    } else if (op->code == OP_NEXT && !op_is(target, GPU)) {
        NEED(operands_fit_values(op, 0, target->regions[0]->args + (target->code == OP_FOR)),
             "an operand must be in its carried value's layout");
    } else if (op->code == OP_EXIT && !op_is(target, GPU) && !has_scalar_region(target)) {
        NEED(operands_fit_values(op, 0, target->results), "an operand must be in the layout of the target's result");
    }
    return NULL;
}

static const char *check_layouts(Compile *c, const Op *op) {
    bool moves = op_is(op, VIEW) || op->code == OP_JOIN || op->code == OP_SPLIT;
    bool may_be_index = moves || op_is(op, ELEMENTWISE) || op->code == OP_RANGE;
    const Layout *layout = op->result_count ? op->results[0]->layout : NULL;
    for (int i = 0; i < op->result_count; i++)
        NEED(!is_tile(op->results[i]) || op->results[i]->layout || may_be_index, "a result needs a layout");
    if (op_is(op, GPU))
        return NULL;
    for (int i = 1; may_be_index && i < op->result_count; i++)
        NEED(op->results[i]->layout == layout, "the results must have one layout");
    if (op_is(op, ELEMENTWISE)) {
        NEED(operands_fit(op, op->result_count ? layout : op->layout), "the operands must be in the result's layout");
        return NULL;
    }
    if (moves && is_tile(op->results[0])) {
        BitMap map = view_map(op);
        NEED(operands_fit(op, layout ? layout_through(c, layout, &map, type_index_bits(in(op, 0))) : NULL),
             "an operand must be in the image of the result's layout");
        return NULL;
    }
    switch (op->code) {
    case OP_REDUCE:
        CHECK(check_own_layout(op));
        if (out(op, 0)->rank) {
            BitMap map = drop_axis_map(in(op, 0), (int)op->attr[ATTR_AXIS]);
            for (int i = 0; i < op->result_count; i++)
                NEED(op->results[i]->layout == layout_through(c, op->layout, &map, type_index_bits(out(op, 0))),
                     "a result must be in the image of the op's layout");
        }
        return NULL;
    case OP_GATHER:
        NEED(operand_fits(op, 1, layout), "the indices must be in the result's layout");
        return check_own_layout(op);
    case OP_HISTOGRAM:
    case OP_PRINT:
    case OP_ASSERT: return check_own_layout(op);
    case OP_SCAN:
    case OP_BUTTERFLY:
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_CAS:
        for (int i = 0; i < op->result_count; i++)
            NEED(op->results[i]->layout == op->layout, "a result must be in the op's layout");
        return check_own_layout(op);
    default: return check_control_layouts(op);
    }
}

/* ---- The walk ---- */

static void show(Verifier *v, Value *const *values, int count, bool visible) {
    for (int i = 0; i < count; i++)
        v->visible[values[i]->id] = visible;
}

static const char *check_region(Verifier *v, const Region *region) {
    show(v, region->args, region->arg_count, true);
    for (const Op *op = region->first; op; op = op->next) {
        v->at = op;
        NEED(op->parent == region && (op->next ? op->next->prev : region->last) == op, "the list of ops is broken");
        CHECK(check_structure(v, op));
        CHECK(check_types(op));
        if (v->c->stage >= STAGE_LAID_OUT)
            CHECK(check_layouts(v->c, op));
        for (int r = 0; r < op->region_count; r++)
            CHECK(check_region(v, op->regions[r]));
        show(v, op->results, op->result_count, true);
    }
    for (const Op *op = region->first; op; op = op->next)
        show(v, op->results, op->result_count, false);
    show(v, region->args, region->arg_count, false);
    return NULL;
}

Fault ir_find_fault(Compile *c) {
    Verifier v = {c, NEW_ARRAY(&c->s, bool, c->value_count), c->kernel};
    const char *rule = check_structure(&v, c->kernel);
    rule = rule ? rule : check_region(&v, c->kernel->regions[0]);
    return (Fault){rule ? v.at : NULL, rule};
}

/* The op's line in the text. Ops print in the order of FOR_OPS_DEEP, and other lines start with a brace. */
static Word printed_line(Compile *c, const Op *wanted) {
    Text text = {0};
    ir_print(c, &text, 0);
    const char *line = strncmp(text.data, "kernel", 6) ? strstr(text.data, "\nkernel") + 1 : text.data;
    for (const Op *op = c->kernel; op && op != wanted; op = ir_following(op, c->kernel))
        do {
            line = strchr(line, '\n') + 1;
            line += strspn(line, " ");
        } while (*line == '}');
    return (Word){line, strcspn(line, "\n")};
}

void ir_verify(Compile *c, const char *after) {
    Fault fault = ir_find_fault(c);
    if (!fault.op)
        return;
    Word line = printed_line(c, fault.op);
    INTERNAL_ERROR(c, fault.op->loc, "bad IR after %s: %s: %s\n    %.*s", after, op_table[fault.op->code].name,
                   fault.rule, (int)line.length, line.start);
}
