/* Carries out the steps of a planned reduction. */
#include "lower/exchange.h"

static Held combine_registers(const Held *held, uint32_t bits) {
    Held total = held_slice(held, bits, 0);
    for (int n = 1; n < subset_count(bits); n++) {
        Held next = held_slice(held, bits, subset_at(bits, n));
        total = held_combine(&total, &next);
    }
    return total;
}

static Held halve(const Held *held, uint32_t lane, uint32_t split) {
    Held low = held_slice(held, split, 0), high = held_slice(held, split, split);
    Reg keeps_low = thread_matches(held->l, lane, 0);
    Held kept = held_select(keeps_low, &low, &high), given = held_select(keeps_low, &high, &low);
    Held received = held_shuffle(&given, NULL, lane);
    if (combining_of(held->op) != COMBINE_ORDERED)
        return held_combine(&kept, &received);
    Held earlier = held_select(keeps_low, &low, &received), later = held_select(keeps_low, &received, &high);
    return held_combine(&earlier, &later);
}

/* Between a float's bits and an integer that is ordered as the float is; its own inverse. */
static Reg flip_negative(Emit *e, Reg bits) {
    Reg sign = LLVMBuildAShr(e->b, bits, emit_i32(e, 31), "");
    return LLVMBuildXor(e->b, bits, LLVMBuildAnd(e->b, sign, emit_i32(e, INT32_MAX), ""), "");
}

/* A NaN becomes the key that always wins or always loses; both of those turn back into a NaN. */
static Reg combine_warp(Lower *l, const Op *combine, Reg x) {
    Emit *e = &l->e;
    if (combine->code != OP_FMIN && combine->code != OP_FMAX)
        return l->backend->reduce_warp(l, combine->code, x);
    bool greatest = combine->code == OP_FMAX, keep_nan = combine->attr[0];
    Reg key = LLVMBuildSelect(e->b, LLVMBuildFCmp(e->b, LLVMRealUNO, x, x, ""),
                              emit_i32(e, greatest == keep_nan ? INT32_MAX : INT32_MIN),
                              flip_negative(e, LLVMBuildBitCast(e->b, x, e->i32, "")), "");
    key = l->backend->reduce_warp(l, greatest ? OP_SMAX : OP_SMIN, key);
    return LLVMBuildBitCast(e->b, flip_negative(e, key), e->f32, "");
}

static Held make_sure(Held held, uint32_t unsure_lanes) {
    Emit *e = &held.l->e;
    if (!unsure_lanes)
        return held;
    return held_shuffle(&held, LLVMBuildAnd(e->b, held.l->thread, emit_i32(e, (int32_t)~unsure_lanes), ""), 0);
}

static Held take_step(Held held, const Reduction *plan, int index) {
    const ReduceStep *step = &plan->steps[index];
    uint32_t unsure_lanes = index ? step[-1].unsure_lanes : 0;
    uint32_t lane = layout_selectors(&held.layout, step->bits);
    switch (step->kind) {
    case STEP_REGISTERS: return combine_registers(&held, step->bits);
    case STEP_LANE: {
        Held later = held_shuffle(&held, NULL, lane);
        return held_combine(&held, &later);
    }
    case STEP_HALVE: return halve(&held, lane, held.layout.register_mask & ~step->after.register_mask);
    case STEP_WARP:
        for (int i = 0; i < held.op->operand_count; i++)
            for (int reg = 0; reg < layout_registers(&held.layout); reg++)
                held.of[i][reg] = combine_warp(held.l, combining_op(held.op, i), held.of[i][reg]);
        return held;
    case STEP_STAGE: return held_stage(&held, &step->after, 0, 0, 0);
    case STEP_RETURN: return held_stage(&held, &step->after, plan->return_offset, 0, 0);
    case STEP_MAIL: return held_mail(&held, &step->after, unsure_lanes);
    default: held = make_sure(held, unsure_lanes); return held_convert_in_warp(&held, &step->after);
    }
}

static Held take_steps(Held held, const Reduction *plan, int first, int end) {
    for (int i = first; i < end; i++) {
        held = take_step(held, plan, i);
        held.layout = plan->steps[i].after;
    }
    return held;
}

static Held take_steps_in_busy_warps(Held held, const Reduction *plan, int first, int end) {
    Lower *l = held.l;
    Emit *e = &l->e;
    LLVMBasicBlockRef idle = LLVMGetInsertBlock(e->b), after = emit_if(e, thread_matches(l, plan->idle_warps, 0));
    lower_enter(l);
    held = take_steps(held, plan, first, end);
    lower_leave(l);
    LLVMBasicBlockRef busy = LLVMGetInsertBlock(e->b);
    emit_end_if(e, after);
    Held joined = held_new(&held, &held.layout);
    for (int i = 0; i < held.op->operand_count; i++)
        for (int reg = 0; reg < layout_registers(&held.layout); reg++) {
            joined.of[i][reg] = emit_phi(e, LLVMConstNull(LLVMTypeOf(held.of[i][reg])), idle);
            emit_incoming(joined.of[i][reg], held.of[i][reg], busy);
        }
    held_keep_constants(&joined, &held);
    return joined;
}

/* The cast that widens 16-bit floats for a minimum or maximum, if all of a thread's elements combine. */
static const Op *widening_cast(const Op *op) {
    const Op *cast = value_from(op->operands[0], OP_FCAST), *combine = combining_op(op, 0);
    uint32_t axis = type_axis_mask(op->operands[0]->type, (int)op->attr[ATTR_AXIS]);
    bool fits = cast && combine && op->operand_count == 1 && (combine->code == OP_FMIN || combine->code == OP_FMAX) &&
                scalar_bits(cast->operands[0]->type->scalar) == 16 && scalar_bits(cast->results[0]->type->scalar) > 16;
    return fits && layout_registers(op->layout) >= 4 && !(op->layout->register_mask & ~axis) ? cast : NULL;
}

/* Widening keeps the order, and before it one instruction compares two pairs. */
static Held combine_before_widening(Lower *l, const Op *op, const Op *cast) {
    Op narrow = *combining_op(op, 0);
    narrow.results = cast->operands;
    Reg *x = lower_registers(l, cast->operands[0], op->layout);
    for (int half = layout_registers(op->layout) / 2; half; half /= 2)
        emit_elementwise(&l->e, &narrow, half, (Reg *const[]){x, x + half}, &x);
    Layout layout = layout_without(op->layout, op->layout->register_mask);
    Held held = held_new(&(Held){.l = l, .op = op}, &layout);
    emit_elementwise(&l->e, cast, 1, &x, held.of);
    return held;
}

void lower_reduce(Lower *l, Op *op) {
    const Reduction *plan = plan_reduction(l->c, op);
    const Op *cast = widening_cast(op);
    Held held = cast ? combine_before_widening(l, op, cast) : held_operands(l, op, op->layout);
    int first = 0;
    while (cast && first < plan->count && plan->steps[first].kind == STEP_REGISTERS)
        first++;
    if (plan->idle_warps) {
        int stage = first;
        while (plan->steps[stage].kind != STEP_STAGE)
            stage++;
        held = take_steps(held, plan, first, stage + 1);
        first = plan->count - 1;
        held = take_steps_in_busy_warps(held, plan, stage + 1, first);
    }
    held = take_steps(held, plan, first, plan->count);
    held = make_sure(held, plan->count ? plan->steps[plan->count - 1].unsure_lanes : 0);
    held_define_results(&held);
}
