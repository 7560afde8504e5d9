/* Walks the kernel: control flow becomes basic blocks, and every other op goes to its lowering. */
#include "lower/state.h"

#include "passes/flow.h"

/* A block that several branches reach, and the phis that merge what they pass. Narrow elements travel packed in words,
 * as tensor cores and memory take them. */
typedef struct Join {
    LLVMBasicBlockRef block;
    Value **values;
    int count;
    Reg **phis;
    uint32_t *bundles; /* see Backend */
    bool reached;
} Join;

static void lower_region(Lower *l, Region *region);

static int registers_of(const Value *value) {
    return value->layout ? layout_registers(value->layout) : 1;
}

static int packing_of(const Value *value) {
    int bits = scalar_bits(value->type->scalar);
    return (bits == 8 || bits == 16) && registers_of(value) * bits >= 32 ? 32 / bits : 1;
}

static int phi_count(const Join *join, int i) {
    const Value *value = join->values[i];
    return registers_of(value) / (join->bundles[i] ? 1 << __builtin_popcount(join->bundles[i]) : packing_of(value));
}

static LLVMTypeRef phi_type(Lower *l, const Value *value, uint32_t bundle) {
    Emit *e = &l->e;
    Scalar scalar = value->type->scalar;
    if (!bundle)
        return packing_of(value) > 1 ? e->i32 : emit_type(e, scalar);
    Reg *zeros = NEW_ARRAY(&l->c->s, Reg, registers_of(value));
    for (int r = 0; r < registers_of(value); r++)
        zeros[r] = emit_const(e, scalar, 0);
    return LLVMTypeOf(l->backend->bundle(l, value, bundle, zeros)[0]);
}

static Join *join_new(Lower *l, Value **values, int count) {
    Emit *e = &l->e;
    Join *join = NEW(&l->c->s, Join);
    *join = (Join){emit_block(e, ""),
                   values,
                   count,
                   NEW_ARRAY(&l->c->s, Reg *, count),
                   NEW_ARRAY(&l->c->s, uint32_t, count),
                   false};
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b);
    LLVMPositionBuilderAtEnd(e->b, join->block);
    for (int i = 0; i < count; i++) {
        join->bundles[i] = l->backend->bundle_of && values[i]->layout ? l->backend->bundle_of(l, values[i]) : 0;
        LLVMTypeRef type = phi_type(l, values[i], join->bundles[i]);
        int words = phi_count(join, i);
        join->phis[i] = NEW_ARRAY(&l->c->s, Reg, words);
        for (int w = 0; w < words; w++)
            join->phis[i][w] = LLVMBuildPhi(e->b, type, "");
    }
    LLVMPositionBuilderAtEnd(e->b, here);
    return join;
}

/* What a branch that passes these operands gives to the join's phis, from value `first` on. */
static Reg **join_words(Lower *l, const Join *join, int first, Value *const *operands) {
    Reg **words = NEW_ARRAY(&l->c->s, Reg *, join->count);
    for (int i = first; i < join->count; i++) {
        const Value *value = join->values[i];
        int packing = join->bundles[i] ? 1 : packing_of(value);
        words[i] = lower_registers(l, operands[i - first], value->layout);
        if (join->bundles[i])
            words[i] = l->backend->bundle(l, value, join->bundles[i], words[i]);
        for (int w = 0; packing > 1 && w < registers_of(value) / packing; w++)
            words[i][w] = emit_pack(&l->e, value->type->scalar, packing, words[i] + (ptrdiff_t)w * packing);
    }
    return words;
}

static void join_add(Join *join, Reg *const *words, LLVMBasicBlockRef from) {
    join->reached = true;
    for (int i = 0; i < join->count; i++)
        for (int w = 0; w < phi_count(join, i); w++)
            LLVMAddIncoming(join->phis[i][w], &words[i][w], &from, 1);
}

static void join_branch(Lower *l, Join *join, Reg *const *words) {
    join_add(join, words, LLVMGetInsertBlock(l->e.b));
    LLVMBuildBr(l->e.b, join->block);
}

/* Goes on in the join's block, which moves to the end so that the blocks stay in source order. */
static void join_enter(Lower *l, const Join *join) {
    LLVMBasicBlockRef last = LLVMGetLastBasicBlock(l->e.function);
    if (last != join->block)
        LLVMMoveBasicBlockAfter(join->block, last);
    LLVMPositionBuilderAtEnd(l->e.b, join->block);
    for (int i = 0; i < join->count; i++) {
        Value *value = join->values[i];
        if (join->bundles[i]) {
            lower_define(l, value, l->backend->unbundle(l, value, join->bundles[i], join->phis[i]));
            continue;
        }
        int packing = packing_of(value);
        Reg *registers = packing > 1 ? NEW_ARRAY(&l->c->s, Reg, registers_of(value)) : join->phis[i];
        for (int w = 0; packing > 1 && w < registers_of(value) / packing; w++)
            emit_unpack(&l->e, value->type->scalar, packing, join->phis[i][w], registers + (ptrdiff_t)w * packing);
        lower_define(l, value, registers);
    }
}

static Join *open_exit(Lower *l, Op *op) {
    return l->state->exits[op->id] = join_new(l, op->results, op->result_count);
}

static void lower_nested(Lower *l, Region *region) {
    lower_enter_region(l, region);
    lower_region(l, region);
    lower_leave(l);
}

static void lower_two_ways(Lower *l, Op *op, Reg condition, void (*lower_way)(Lower *, Region *)) {
    Join *after = open_exit(l, op);
    LLVMBasicBlockRef ways[2] = {emit_block(&l->e, ""), emit_block(&l->e, "")};
    LLVMBuildCondBr(l->e.b, condition, ways[0], ways[1]);
    for (int way = 0; way < 2; way++) {
        LLVMPositionBuilderAtEnd(l->e.b, ways[way]);
        lower_way(l, op->regions[way]);
    }
    join_enter(l, after);
}

/* The producer's threads come after the consumers'. */
static void lower_role(Lower *l, Region *region) {
    Lower role = *l;
    lower_enter_region(l, region)->own_threads = true;
    l->backend->begin_role(&role, region);
    lower_region(&role, region);
    lower_leave(l);
}

static Reg is_negative(Emit *e, Reg x) {
    return LLVMBuildICmp(e->b, LLVMIntSLT, x, LLVMConstNull(LLVMTypeOf(x)), "");
}

static bool is_count(const Value *value) {
    return value_from(value, OP_NUM_PROGRAMS) || value_from(value, OP_BLOCK_COUNT);
}

static Reg counts_down(Lower *l, const Op *loop) {
    Value *step = loop->operands[FOR_STEP];
    return is_count(step) ? emit_const(&l->e, TY_I1, 0) : is_negative(&l->e, lower_scalar(l, step));
}

static Reg choose(Emit *e, Reg condition, Reg x, Reg y) {
    if (LLVMIsAConstantInt(condition))
        return LLVMIsNull(condition) ? y : x;
    return LLVMBuildSelect(e->b, condition, x, y, "");
}

/* The distance left is compared with the step, both unsigned, so an index near its type's limit does not wrap. */
static void lower_next_trip(Lower *l, const Op *next) {
    Emit *e = &l->e;
    const Op *loop = next->target;
    Join *head = l->state->nexts[loop->id];
    Reg **words = join_words(l, head, 1, next->operands);
    Reg index = head->phis[0][0], down = counts_down(l, loop);
    Reg stop = lower_scalar(l, loop->operands[FOR_STOP]), step = lower_scalar(l, loop->operands[FOR_STEP]);
    Reg following = LLVMBuildAdd(e->b, index, step, ""), more;
    if (ir_is_const(loop->operands[FOR_STEP], 1)) {
        more = LLVMBuildICmp(e->b, LLVMIntNE, following, stop, "");
    } else {
        Reg left = LLVMBuildSub(e->b, choose(e, down, index, stop), choose(e, down, stop, index), "");
        more = LLVMBuildICmp(e->b, LLVMIntUGT, left, choose(e, down, LLVMBuildNeg(e->b, step, ""), step), "");
    }
    words[0] = &following;
    Join *after = l->state->exits[loop->id];
    join_add(head, words, LLVMGetInsertBlock(e->b));
    join_add(after, words + 1, LLVMGetInsertBlock(e->b));
    LLVMBuildCondBr(e->b, more, head->block, after->block);
}

/* Skips a `for` that has no trips. Returns what the first trip starts with. */
static Reg **lower_first_trip(Lower *l, const Op *loop, const Join *head, Join *after) {
    Emit *e = &l->e;
    Value *step = loop->operands[FOR_STEP];
    if (!is_count(step) && (!value_from(step, OP_CONST) || ir_is_const(step, 0))) {
        Reg zero = emit_const(e, step->type->scalar, 0);
        LLVMBasicBlockRef end = emit_if(e, LLVMBuildICmp(e->b, LLVMIntEQ, lower_scalar(l, step), zero, ""));
        l->backend->trap(l);
        emit_end_if(e, end);
    }
    Reg **words = join_words(l, head, 1, loop->operands + FOR_INITIAL);
    words[0] = lower_registers(l, loop->operands[FOR_START], NULL);
    Reg start = words[0][0], stop = lower_scalar(l, loop->operands[FOR_STOP]), down = counts_down(l, loop);
    Reg runs = LLVMBuildICmp(e->b, LLVMIntSLT, choose(e, down, stop, start), choose(e, down, start, stop), "");
    LLVMBasicBlockRef preheader = emit_block(e, "");
    join_add(after, words + 1, LLVMGetInsertBlock(e->b));
    LLVMBuildCondBr(e->b, runs, preheader, after->block);
    LLVMPositionBuilderAtEnd(e->b, preheader);
    return words;
}

static void lower_loop(Lower *l, Op *loop) {
    Region *body = loop->regions[0];
    Join *after = open_exit(l, loop);
    Join *head = l->state->nexts[loop->id] = join_new(l, body->args, body->arg_count);
    Reg **words =
        loop->code == OP_FOR ? lower_first_trip(l, loop, head, after) : join_words(l, head, 0, loop->operands);
    lower_enter(l); /* a loop without trips skips its preheader */
    Scope *scope = lower_enter_region(l, body);
    scope->preheader = LLVMGetInsertBlock(l->e.b);
    join_enter(l, head);
    lower_region(l, body);
    lower_leave(l);
    LLVMPositionBuilderAtEnd(l->e.b, scope->preheader);
    join_branch(l, head, words);
    lower_leave(l);
    join_enter(l, after);
}

static void lower_shared_op(Lower *l, Op *op) {
    Emit *e = &l->e;
    if (op->code == OP_SHARED_ALLOC) {
        lower_define_scalar(l, op->results[0], emit_i32(e, op->shared_offset));
        return;
    }
    Value *handle = op->operands[0];
    Reg base = lower_scalar(l, handle);
    BitMap bytes = shared_layout(handle);
    Scalar scalar = handle->type->scalar;
    if (op->code == OP_SHARED_SLOT) {
        Reg size = emit_i32(e, shared_slot_stride(shared_allocation(handle)));
        Reg offset = LLVMBuildMul(e->b, lower_scalar(l, op->operands[1]), size, "");
        lower_define_scalar(l, op->results[0], LLVMBuildAdd(e->b, offset, base, ""));
    } else if (op->code == OP_SHARED_LOAD) {
        lower_define(l, op->results[0], lower_shared_load(l, scalar, op->results[0]->layout, &bytes, base, 0));
    } else {
        lower_shared_store(l, scalar, op->layout, lower_registers(l, op->operands[1], op->layout), &bytes, base, 0);
        if (op->attr[0])
            l->backend->publish_shared(l);
    }
}

/* A view with a scalar or a handle as its result, or a split into two scalars. */
static void lower_small_view(Lower *l, Op *op) {
    static const uint32_t everywhere[MAX_THREAD_BITS];
    Value *source = op->operands[0];
    for (int i = 0; i < op->result_count; i++) {
        const Layout *layout = layout_get(l->c, type_index_bits(source->type), l->thread_bits, everywhere);
        Reg reg = source->type->shared ? lower_scalar(l, source) : lower_element(l, source, layout, (uint32_t)i);
        lower_define_scalar(l, op->results[i], reg);
    }
}

static void lower_op(Lower *l, Op *op) {
    Emit *e = &l->e;
    LowerState *state = l->state;
    Value *result = op->result_count ? op->results[0] : NULL;
    switch (op->code) {
    case OP_BLOCK: {
        Join *after = open_exit(l, op);
        lower_nested(l, op->regions[0]);
        join_enter(l, after);
        break;
    }
    case OP_IF: lower_two_ways(l, op, lower_scalar(l, op->operands[0]), lower_nested); break;
    case OP_ROLES: lower_two_ways(l, op, l->backend->is_producer(l), lower_role); break;
    case OP_FOR:
    case OP_LOOP: lower_loop(l, op); break;
    case OP_EXIT:
    case OP_NEXT:
        if (op->code == OP_NEXT && op->target->code == OP_FOR) {
            lower_next_trip(l, op);
        } else {
            Join *join = (op->code == OP_EXIT ? state->exits : state->nexts)[op->target->id];
            join_branch(l, join, join_words(l, join, 0, op->operands));
        }
        break;
    case OP_CONST: lower_define_scalar(l, op->results[0], emit_const(e, result->type->scalar, op->attr[0])); break;
    case OP_PROGRAM_ID: lower_define_scalar(l, result, l->backend->program_id(l, (int)op->attr[0])); break;
    case OP_NUM_PROGRAMS: lower_define_scalar(l, result, l->backend->num_programs(l, (int)op->attr[0])); break;
    case OP_RESHAPE:
    case OP_TRANS:
    case OP_SPLIT: lower_small_view(l, op); break;
    case OP_REDUCE: lower_reduce(l, op); break;
    case OP_SCAN: lower_scan(l, op); break;
    case OP_BUTTERFLY: lower_butterfly(l, op); break;
    case OP_GATHER: lower_gather(l, op); break;
    case OP_HISTOGRAM: lower_histogram(l, op); break;
    case OP_CONVERT: lower_convert(l, op); break;
    case OP_SHARED_ALLOC:
    case OP_SHARED_SLOT:
    case OP_SHARED_LOAD:
    case OP_SHARED_STORE: lower_shared_op(l, op); break;
    case OP_KEEP_LOAD:
    case OP_KEEP_STORE: lower_keep(l, op); break;
    case OP_KEEP_ALLOC:
    case OP_ASSUME: break;
    case OP_BARRIER:
        if (op->attr[0])
            l->backend->publish_shared(l);
        l->backend->barrier(l);
        break;
    default:
        if (op->code == OP_MMA && op->attr[MMA_UNIT] == UNIT_FMA)
            lower_fma_dot(l, op);
        else if (op_is(op, ELEMENTWISE))
            lower_elementwise(l, op);
        else if (!l->backend->lower_op(l, op))
            INTERNAL_ERROR(l->c, op->loc, "no lowering for `%s`", op_table[op->code].name);
    }
}

static void lower_ops_before(Lower *l, Region *region, const Op *end) {
    for (Op *op = region->first; op != end; op = op->next)
        if (!l->state->on_demand[op->id]) {
            emit_locate(&l->e, op->loc);
            l->op = op;
            lower_op(l, op);
        }
}

static void lower_region(Lower *l, Region *region) {
    lower_ops_before(l, region, NULL);
}

void lower_scalar_region(Lower *l, Region *region, const Reg *args, Reg *results) {
    Op *owner = region->owner, *last = region->last;
    for (int i = 0; i < region->arg_count; i++)
        lower_define_scalar(l, region->args[i], args[i]);
    bool exits_early = false;
    FOR_OPS_DEEP (op, owner)
        exits_early |= op->target == owner && op != last;
    lower_enter_region(l, region);
    if (exits_early) {
        Join *after = l->state->exits[owner->id] = join_new(l, last->operands, last->operand_count);
        lower_region(l, region);
        LLVMPositionBuilderAtEnd(l->e.b, after->block);
        for (int i = 0; i < last->operand_count; i++)
            results[i] = after->phis[i][0];
    } else {
        lower_ops_before(l, region, last);
        for (int i = 0; i < last->operand_count; i++)
            results[i] = lower_scalar(l, last->operands[i]);
    }
    lower_leave(l);
    emit_locate(&l->e, owner->loc);
}

void lower_kernel(const Emit *e) {
    Compile *c = e->c;
    LowerState state = {.registers = NEW_ARRAY(&c->s, Reg *, c->value_count),
                        .on_demand = NEW_ARRAY(&c->s, bool, c->op_count),
                        .exits = NEW_ARRAY(&c->s, Join *, c->op_count),
                        .nexts = NEW_ARRAY(&c->s, Join *, c->op_count)};
    Lower l = {.e = *e, .c = c, .backend = c->target->backend, .users = ir_users(c), .state = &state};
    l.roles = flow_roles(c);
    l.thread_bits = thread_bits_in(c, c->kernel->regions[0]);
    l.e.loc = c->kernel->loc;
    lower_find_on_demand(&l);
    Region *body = c->kernel->regions[0];
    lower_enter_region(&l, body);
    Reg *params = NEW_ARRAY(&c->s, Reg, body->arg_count);
    l.backend->begin_kernel(&l, params);
    for (int i = 0; i < body->arg_count; i++)
        lower_define(&l, body->args[i], &params[i]);
    Join *end = open_exit(&l, c->kernel);
    lower_region(&l, body);
    join_enter(&l, end);
    l.backend->end_kernel(&l);
    LLVMBuildRetVoid(l.e.b);
}
