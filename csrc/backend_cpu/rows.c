/* Finds the rows of an access: runs of elements whose addresses are consecutive and whose masks all hold.
 *
 * At compile time the analysis hopes for the best: that no index wraps, and that a row does not cross a multiple of a
 * divisor. At run time a few scalar comparisons for each row check just that. */
#include <stdlib.h>

#include "backend_cpu/cpu.h"
#include "passes/coalesce.h"
#include "passes/fact.h"

enum { SHORTEST_ROW_BITS = 2, DOUBTFUL_ROW_BITS = 6, DEEPEST_MASK = 6 };
static const int64_t LARGEST_STEP = (int64_t)1 << 40;

/* Setting a `known` index bit adds its step. */
typedef struct Steps {
    uint32_t known;
    bool doubtful; /* rests on a division */
    bool indirect; /* made from a tile that is no expression */
    int64_t at[MAX_TILE_BITS];
} Steps;

static const Steps *steps_of(Cpu *k, const Value *value);

/* Whether the op gives a quotient or a remainder; `divisor` is then set to the constant one, or 0. */
static bool divides(const Op *op, int64_t *divisor) {
    int64_t y = 0;
    bool is_constant = op->operand_count == 2 && ir_as_const(op->operands[1], &y);
    bool shifts = op->code == OP_LSHR || op->code == OP_ASHR;
    int bits = scalar_bits(op->results[0]->type->scalar);
    *divisor = y;
    if (op->code >= OP_SDIV && op->code <= OP_UREM)
        return !is_constant || y > 0;
    if (shifts && is_constant && y > 0 && y < bits - 1)
        *divisor = (int64_t)1 << y;
    else if (op->code == OP_AND && is_constant && y > 0 && y < LARGEST_STEP && is_pow2((uint64_t)y + 1))
        *divisor = y + 1;
    else
        return false;
    return true;
}

/* The step of the result, given those of the first two operands, of which one is not 0. */
static bool derive_step(const Op *op, int64_t x, int64_t y, Wide *step) {
    int64_t constant = 0;
    if (op->operand_count > 2 || op->results[0]->type->scalar == TY_I1 || scalar_is_float(op->results[0]->type->scalar))
        return false;
    if (divides(op, &constant)) {
        *step = op->code == OP_SREM || op->code == OP_UREM || op->code == OP_AND ? x : 0;
        return !y && (!constant || llabs(x) < constant);
    }
    switch (op->code) {
    case OP_ADD: *step = (Wide)x + y; return true;
    case OP_SUB: *step = (Wide)x - y; return true;
    case OP_ADDPTR: *step = x + (Wide)y * op->attr[0]; return true;
    case OP_MUL:
        if (!ir_as_const(op->operands[1], &constant) && !ir_as_const(op->operands[0], &constant))
            return false;
        *step = ((Wide)x + y) * constant;
        return true;
    case OP_SHL:
        if (!ir_as_const(op->operands[1], &constant) || constant < 0 ||
            constant >= scalar_bits(op->results[0]->type->scalar))
            return false;
        *step = (Wide)x * ((Wide)1 << constant);
        return true;
    case OP_SEXT:
    case OP_ZEXT:
    case OP_TRUNC:
    case OP_BITCAST:
    case OP_HINT: *step = x; return true;
    default: return false;
    }
}

static void derive_elementwise(Cpu *k, const Op *op, Steps *steps) {
    uint32_t known = (1U << type_index_bits(op->results[0]->type)) - 1, varying = 0;
    for (int i = 0; i < op->operand_count && known; i++) {
        const Steps *own = steps_of(k, op->operands[i]);
        known &= own->known;
        steps->doubtful |= own->doubtful;
        steps->indirect |= own->indirect;
        FOR_BITS (bit, known)
            varying |= (uint32_t)(own->at[bit] != 0) << bit;
    }
    steps->known = known & ~varying;
    FOR_BITS (bit, known & varying) {
        Wide step = 0;
        int64_t y = op->operand_count > 1 ? steps_of(k, op->operands[1])->at[bit] : 0;
        if (derive_step(op, steps_of(k, op->operands[0])->at[bit], y, &step) && step < LARGEST_STEP &&
            step > -LARGEST_STEP) {
            steps->known |= 1U << bit;
            steps->at[bit] = (int64_t)step;
            steps->doubtful |= divides(op, &(int64_t){0});
        }
    }
}

static void derive_view(Cpu *k, const Op *op, Steps *steps) {
    const Steps *own = steps_of(k, op->operands[0]);
    int8_t source[MAX_TILE_BITS];
    cpu_view_bits(op, source);
    for (int bit = 0; bit < type_index_bits(op->results[0]->type); bit++) {
        steps->known |= (source[bit] < 0 || own->known >> source[bit] & 1) << bit;
        steps->at[bit] = source[bit] < 0 ? 0 : own->at[source[bit]];
    }
    steps->doubtful = own->doubtful;
    steps->indirect = own->indirect;
}

static const Steps *steps_of(Cpu *k, const Value *value) {
    if (k->steps[value->id])
        return k->steps[value->id];
    Steps *steps = k->steps[value->id] = NEW(&k->c->s, Steps);
    const Op *op = value->op;
    if (!cpu_is_expression(value) || !k->usage[value->id].is_address || k->usage[value->id].ends_chain) {
        steps->indirect = value->type->rank;
        return steps;
    }
    if (op->code == OP_RANGE) {
        steps->known = (1U << type_index_bits(value->type)) - 1;
        FOR_BITS (bit, steps->known)
            steps->at[bit] = (int64_t)1 << bit;
    } else if (op_is(op, ELEMENTWISE)) {
        derive_elementwise(k, op, steps);
    } else if (op_is(op, VIEW) || op->code == OP_SPLIT) {
        derive_view(k, op, steps);
    }
    return steps;
}

static int consecutive_bits(const Steps *steps, const Order *order, int64_t bytes) {
    int count = 0;
    while (count < order->bits && steps->known >> order->at[count] & 1 && steps->at[order->at[count]] == bytes << count)
        count++;
    return count;
}

Rows cpu_rows_of(Cpu *k, const Op *access) {
    const Value *pointer = access->operands[ACCESS_POINTER];
    const Steps *steps = steps_of(k, pointer);
    const Order natural = cpu_row_major(pointer->type);
    bool one_by_one = access->code == OP_LOAD && access->attr[ATTR_VOLATILE];
    Rows rows = {.order = natural, .doubtful = steps->doubtful, .indirect = steps->indirect};
    if (one_by_one || !natural.bits)
        return (Rows){.order = natural, .bits = natural.bits, .scattered = true};
    for (int axis = pointer->type->rank - 1; axis >= 0; axis--) {
        Order order = cpu_order_first(&natural, type_axis_mask(pointer->type, axis));
        int bits = consecutive_bits(steps, &order, access_bytes(access));
        if (bits > rows.bits) {
            rows.order = order;
            rows.bits = bits;
        }
    }
    rows.consecutive = rows.bits >= MIN(SHORTEST_ROW_BITS, natural.bits);
    int equal_bits = access->code == OP_LOAD && !rows.consecutive ? consecutive_bits(steps, &natural, 0) : 0;
    if (equal_bits >= k->lane_bits) {
        rows.uniform = true;
        rows.order = natural;
        rows.bits = equal_bits;
    }
    /* A flat index is likely to cross many multiples of its divisors. */
    if (rows.doubtful && pointer->type->rank == 1)
        rows.bits = MIN(rows.bits, DOUBTFUL_ROW_BITS);
    if (!rows.consecutive && !rows.uniform) {
        rows.order = cpu_order_first(&natural, type_axis_mask(pointer->type, access_grouping(k->facts, access).axis));
        rows.bits = natural.bits;
        int bits = consecutive_bits(steps, &rows.order, access_bytes(access));
        rows.scattered = !steps->doubtful && steps->known >> rows.order.at[bits] & 1;
    }
    rows.lane_bits = MIN(k->lane_bits, rows.bits);
    return rows;
}

/* ---- The checks ---- */

static Reg truth(Cpu *k, bool value) {
    return emit_const(k->e, TY_I1, value);
}

static Reg first_of(Cpu *k, Value *value, const Place *row) {
    Place first = cpu_without_lanes(row);
    return cpu_evaluate(k, value, &first);
}

static bool is_linear(Cpu *k, const Value *value, const Place *row) {
    return !(cpu_lane_mask(row) & ~steps_of(k, value)->known);
}

/* How far the row reaches below and above its first element. */
static Interval reach_of(Cpu *k, const Value *value, const Place *row) {
    Interval reach = {0, 0};
    FOR_BITS (bit, cpu_lane_mask(row)) {
        int64_t step = steps_of(k, value)->at[bit];
        *(step < 0 ? &reach.least : &reach.most) += step;
    }
    return reach;
}

/* Whether the row does not wrap as signed numbers, and, if `natural`, has no negative one. */
static Reg stays_in_range(Cpu *k, Value *value, const Place *row, bool natural) {
    Emit *e = k->e;
    int width = scalar_bits(value->type->scalar);
    Interval reach = reach_of(k, value, row), whole = interval_of_width(width);
    const Fact *fact = fact_of(k->facts, value);
    if (reach.least < -whole.most || reach.most > whole.most)
        return truth(k, false);
    bool proved = !(cpu_lane_mask(row) & ~fact_exact_steps(fact, width));
    Reg first = first_of(k, value, row), holds = truth(k, true);
    if (natural ? !proved || fact->range.least < 0 : !proved && reach.least)
        holds = test_int(e, LLVMIntSGE, first, (natural ? 0 : whole.least) - reach.least);
    if (!proved && reach.most)
        holds = cpu_both(k, holds, test_int(e, LLVMIntSLE, first, whole.most - reach.most));
    return holds;
}

static Reg stays_in_one_quotient(Cpu *k, const Op *op, const Place *row, int64_t constant) {
    Emit *e = k->e;
    Interval reach = reach_of(k, op->operands[0], row);
    Reg x = first_of(k, op->operands[0], row);
    Reg divisor = constant ? emit_int_like(x, constant) : first_of(k, op->operands[1], row);
    Reg positive = test_int(e, LLVMIntSGT, divisor, 0);
    Reg rest = binary(e, LLVMURem, x, choose(e, positive, divisor, emit_int_like(x, 1)));
    Reg inside = cpu_both(k, test_int(e, LLVMIntSGE, rest, -reach.least),
                          test_int(e, LLVMIntSGT, binary(e, LLVMSub, divisor, rest), reach.most));
    return cpu_both(k, cpu_both(k, positive, inside), stays_in_range(k, op->operands[0], row, true));
}

static bool varies(Cpu *k, const Value *value, const Place *row) {
    Interval reach = reach_of(k, value, row);
    return reach.least || reach.most;
}

typedef Reg Question(Cpu *k, Value *value, const Place *row);

static Reg ask_once(Cpu *k, Question *question, Value *value, const Place *row) {
    struct {
        Question *question;
        Value *value;
        Place row;
    } key = {question, value, *row};
    Reg *answer = (Reg *)map_slot(&k->c->s, &k->scope->values, &key, sizeof key);
    if (!*answer)
        *answer = question(k, value, row);
    return *answer;
}

/* Whether a value that is linear in the row has its steps. */
static Reg has_its_steps(Cpu *k, Value *value, const Place *row) {
    const Op *op = value->op;
    if (!cpu_lane_mask(row) || op->code == OP_RANGE)
        return truth(k, true);
    if (!op_is(op, ELEMENTWISE)) {
        Place before = cpu_place_before(op, value->index, row);
        return ask_once(k, has_its_steps, op->operands[0], &before);
    }
    Reg holds = truth(k, true);
    for (int i = 0; i < op->operand_count; i++)
        holds = cpu_both(k, holds, ask_once(k, has_its_steps, op->operands[i], row));
    int64_t divisor = 0;
    Value *widened = op->code == OP_SEXT || op->code == OP_ZEXT ? op->operands[0]
                     : op->code == OP_ADDPTR                    ? op->operands[1]
                                                                : NULL;
    if (widened && widened->type->scalar != TY_I64 && varies(k, widened, row))
        return cpu_both(k, holds, stays_in_range(k, widened, row, op->code == OP_ZEXT));
    if (divides(op, &divisor) && varies(k, op->operands[0], row))
        return cpu_both(k, holds, stays_in_one_quotient(k, op, row, divisor));
    return holds;
}

Reg cpu_row_is_consecutive(Cpu *k, const Op *access, const Rows *rows, const Place *row) {
    return rows->consecutive || rows->uniform ? ask_once(k, has_its_steps, access->operands[ACCESS_POINTER], row)
                                              : truth(k, false);
}

/* An inequality holds in all of a row if it does between the extremes. */
static Reg always_compares(Cpu *k, const Op *cmp, const Place *row) {
    static const LLVMIntPredicate tests[] = {LLVMIntSLT, LLVMIntSLE, LLVMIntSGT, LLVMIntSGE};
    bool is_unsigned = cmp->attr[0] >= CMP_ULT;
    int kind = (int)cmp->attr[0] - (is_unsigned ? CMP_ULT : CMP_LT);
    if (kind < 0 || cmp->operands[0]->type->scalar == TY_I1 || !is_linear(k, cmp->operands[0], row) ||
        !is_linear(k, cmp->operands[1], row))
        return truth(k, false);
    Reg holds = truth(k, true), extremes[2];
    for (int side = 0; side < 2; side++) {
        Value *value = cmp->operands[side];
        Interval reach = reach_of(k, value, row);
        holds = cpu_both(k, holds, ask_once(k, has_its_steps, value, row));
        holds = cpu_both(k, holds, stays_in_range(k, value, row, is_unsigned));
        extremes[side] = with_int(k->e, LLVMAdd, first_of(k, value, row), side == kind / 2 ? reach.most : reach.least);
    }
    return cpu_both(k, holds, LLVMBuildICmp(k->e->b, tests[kind], extremes[0], extremes[1], ""));
}

static Reg always_holds(Cpu *k, Value *mask, const Place *row) {
    const Op *op = mask->op;
    if (!cpu_lane_mask(row))
        return first_of(k, mask, row);
    if (!cpu_is_expression(mask) || k->usage[mask->id].ends_chain)
        return truth(k, false);
    if (op_is(op, VIEW)) {
        Place before = cpu_place_before(op, 0, row);
        return ask_once(k, always_holds, op->operands[0], &before);
    }
    if (op->code == OP_AND || op->code == OP_OR) {
        Reg x = ask_once(k, always_holds, op->operands[0], row), y = ask_once(k, always_holds, op->operands[1], row);
        return op->code == OP_AND ? cpu_both(k, x, y) : binary(k->e, LLVMOr, x, y);
    }
    if (is_linear(k, mask, row))
        return cpu_both(k, ask_once(k, has_its_steps, mask, row), first_of(k, mask, row));
    return op->code == OP_CMP ? always_compares(k, op, row) : truth(k, false);
}

Reg cpu_row_is_unmasked(Cpu *k, const Op *access, const Place *row) {
    return ask_once(k, always_holds, access->operands[ACCESS_MASK], row);
}

/* ---- Masks that hold up to a point ---- */

static bool counts_up(Cpu *k, const Value *value, const Place *row) {
    bool counts = is_linear(k, value, row) && __builtin_popcount(cpu_lane_mask(row)) == row->lane_bits;
    FOR_BITS (bit, cpu_lane_mask(row))
        counts &= steps_of(k, value)->at[bit] == (int64_t)1 << row->from[bit].bit;
    return counts;
}

/* Of `index < limit` and the like; `otherwise` if it is no such comparison, or the index wraps. */
static Reg length_below_limit(Cpu *k, const Op *cmp, const Place *row, Reg otherwise) {
    Emit *e = k->e;
    int64_t predicate = cmp->attr[0];
    Value *index = cmp->operands[predicate >= CMP_GT], *limit = cmp->operands[predicate < CMP_GT];
    if (predicate < CMP_LT || predicate > CMP_GE || !counts_up(k, index, row) || !is_linear(k, limit, row) ||
        varies(k, limit, row))
        return otherwise;
    Reg holds = cpu_both(k, ask_once(k, has_its_steps, index, row), ask_once(k, has_its_steps, limit, row));
    holds = cpu_both(k, holds, stays_in_range(k, index, row, false));
    Reg first = resize(e, first_of(k, index, row), e->i64, true),
        end = resize(e, first_of(k, limit, row), e->i64, true);
    Reg length = emit_intrinsic(e, "llvm.ssub.sat", 2, REGS(end, first));
    int64_t inclusive = predicate == CMP_LE || predicate == CMP_GE;
    length = emit_intrinsic(e, "llvm.smin", 2, REGS(length, emit_i64(e, ((int64_t)1 << row->lane_bits) - inclusive)));
    length = emit_intrinsic(e, "llvm.smax", 2, REGS(with_int(e, LLVMAdd, length, inclusive), emit_i64(e, 0)));
    return choose(e, holds, length, otherwise);
}

static Reg unmasked_length(Cpu *k, Value *mask, const Place *row, Reg all, bool perhaps, int depth) {
    Emit *e = k->e;
    const Op *op =
        depth && cpu_lane_mask(row) && cpu_is_expression(mask) && !k->usage[mask->id].ends_chain ? mask->op : NULL;
    if (op && op_is(op, VIEW)) {
        Place before = cpu_place_before(op, 0, row);
        return unmasked_length(k, op->operands[0], &before, all, perhaps, depth);
    }
    if (op && op->code == OP_AND) {
        Reg first = unmasked_length(k, op->operands[0], row, all, perhaps, depth - 1);
        Reg second = unmasked_length(k, op->operands[1], row, all, perhaps, depth - 1);
        return emit_intrinsic(e, "llvm.umin", 2, REGS(first, second));
    }
    Reg whole_or_none =
        perhaps && cpu_lane_mask(row) ? all : choose(e, ask_once(k, always_holds, mask, row), all, emit_i64(e, 0));
    return op && op->code == OP_CMP ? length_below_limit(k, op, row, whole_or_none) : whole_or_none;
}

Reg cpu_unmasked_length(Cpu *k, const Op *access, const Place *row, bool perhaps) {
    Reg all = emit_i64(k->e, (int64_t)1 << row->lane_bits);
    return unmasked_length(k, access->operands[ACCESS_MASK], row, all, perhaps, DEEPEST_MASK);
}

Place cpu_along_row(Cpu *k, const Rows *rows, const Place *row, int lane_bits, const Reg *part) {
    Place place = cpu_without_lanes(row);
    place.lane_bits = lane_bits;
    cpu_bind(&place, &rows->order, 0, lane_bits, LANE);
    cpu_loop(k, &place, &rows->order, lane_bits, rows->bits - lane_bits);
    for (int i = 0; part && i < 2; i++)
        k->scope->bounds[i] = part[i];
    return place;
}
