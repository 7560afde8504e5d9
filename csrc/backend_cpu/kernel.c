/* Walks the kernel: control flow becomes basic blocks, scalars are computed where they stand, and every other op goes
 * to its lowering. */
#include "backend_cpu/cpu.h"

/* A block that several branches reach, and where they leave what they pass. */
typedef struct Landing {
    LLVMBasicBlockRef block;
    Value **values;
    int count;
    Reg *variables;
    Tile **tiles;
} Landing;

static void lower_region(Cpu *k, Region *region);

/* A loop's first values may bring their own tiles, if nothing else needs those. */
static Tile *tile_to_take_over(Cpu *k, Value *const *initial, int count, int index, const Order *order) {
    Tile *tile = cpu_dying_tile(k, initial[index]);
    if (!tile || !cpu_same_order(&tile->order, order, order->bits))
        return NULL;
    for (int i = 0; i < count; i++)
        if (i != index && cpu_reading(k, initial[i], tile->buffer))
            return NULL;
    return tile;
}

static Landing *new_landing(Cpu *k, const Op *op, Value **values, int count, Value *const *initial) {
    Session *s = &k->c->s;
    Landing *landing = NEW(s, Landing);
    *landing = (Landing){emit_block(k->e, ""), values, count, NEW_ARRAY(s, Reg, count), NEW_ARRAY(s, Tile *, count)};
    for (int i = 0; i < count; i++) {
        const Type *type = values[i]->type;
        if (!type->rank) {
            landing->variables[i] = cpu_variable(k, cpu_type(k, type->scalar));
            continue;
        }
        const Op *next = initial ? op->regions[0]->last : NULL;
        const Op *dot =
            next && next->code == OP_NEXT && next->target == op ? value_from(next->operands[i], OP_DOT) : NULL;
        Order order = dot ? cpu_sum_order(k, dot) : cpu_row_major(type);
        Tile *tile = initial ? tile_to_take_over(k, initial, count, i, &order) : NULL;
        tile = landing->tiles[i] = tile ? tile : cpu_new_tile(k, type->scalar, &order, k->now);
        tile->buffer->reserved_until = MAX(tile->buffer->reserved_until, k->ends[op->id] + 1);
    }
    return landing;
}

/* All operands are read before any destination is written: a tile that is still needed is filled last, from a copy. */
static void pass_values(Cpu *k, const Landing *landing, Value *const *operands) {
    Tile **copies = NEW_ARRAY(&k->c->s, Tile *, landing->count);
    for (int i = 0; i < landing->count; i++) {
        const Tile *tile = landing->tiles[i];
        if (!tile) {
            cpu_set(k, landing->variables[i], k->scalars[operands[i]->id]);
            continue;
        }
        bool needed = cpu_reading(k, operands[i], tile->buffer) == READS_ANYWHERE;
        for (int later = i + 1; later < landing->count && k->tiles[operands[i]->id] != tile; later++)
            needed |= cpu_reading(k, operands[later], tile->buffer) != READS_NOTHING;
        copies[i] = needed ? cpu_new_tile(k, tile->scalar, &tile->order, k->now) : NULL;
        cpu_fill(k, needed ? copies[i] : tile, operands[i]);
    }
    for (int i = 0; i < landing->count; i++)
        if (copies[i])
            cpu_transpose(k, landing->tiles[i], copies[i], NULL);
}

static void continue_in(Cpu *k, LLVMBasicBlockRef block) {
    LLVMBasicBlockRef last = LLVMGetLastBasicBlock(k->e->function);
    if (last != block)
        LLVMMoveBasicBlockAfter(block, last);
    LLVMPositionBuilderAtEnd(k->e->b, block);
}

static void land(Cpu *k, const Landing *landing) {
    continue_in(k, landing->block);
    for (int i = 0; i < landing->count; i++) {
        int id = landing->values[i]->id;
        k->tiles[id] = landing->tiles[i];
        if (k->tiles[id])
            k->tiles[id]->buffer->busy_until = k->usage[id].last_read;
        else
            k->scalars[id] = cpu_get(k, landing->variables[i]);
    }
}

static Landing *open_exit(Cpu *k, Op *op) {
    return k->exits[op->id] = new_landing(k, op, op->results, op->result_count, NULL);
}

static Reg operand(const Cpu *k, const Op *op, int index) {
    return k->scalars[op->operands[index]->id];
}

static void lower_if(Cpu *k, Op *op) {
    Landing *after = open_exit(k, op);
    LLVMBasicBlockRef ways[2] = {emit_block(k->e, ""), emit_block(k->e, "")};
    LLVMBuildCondBr(k->e->b, operand(k, op, 0), ways[0], ways[1]);
    for (int way = 0; way < 2; way++) {
        continue_in(k, ways[way]);
        lower_region(k, op->regions[way]);
    }
    land(k, after);
}

/* ---- Loops ---- */

/* A `for` leaves its results where it carried them. */
static void lower_for(Cpu *k, Op *loop) {
    Emit *e = k->e;
    Region *body = loop->regions[0];
    Reg start = operand(k, loop, FOR_START), stop = operand(k, loop, FOR_STOP), step = operand(k, loop, FOR_STEP);
    if (!value_from(loop->operands[FOR_STEP], OP_NUM_PROGRAMS))
        cpu_fail_if(k, test_int(e, LLVMIntEQ, step, 0), loop->loc, "the step of this loop is 0");
    Landing *head = new_landing(k, loop, body->args + 1, loop->result_count, loop->operands + FOR_INITIAL);
    Landing *after = tp_copy(&k->c->s, head, sizeof *head);
    after->block = emit_block(e, "");
    after->values = loop->results;
    k->nexts[loop->id] = head;
    k->exits[loop->id] = after;
    pass_values(k, head, loop->operands + FOR_INITIAL);
    Reg down = test_int(e, LLVMIntSLT, step, 0);
    Reg runs = LLVMBuildICmp(e->b, LLVMIntSLT, choose(e, down, stop, start), choose(e, down, start, stop), "");
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b);
    LLVMBuildCondBr(e->b, runs, head->block, after->block);
    LLVMPositionBuilderAtEnd(e->b, head->block);
    k->scalars[body->args[0]->id] = emit_phi(e, start, before);
    land(k, head);
    cpu_look_up_kept(k, body);
    lower_region(k, body);
    land(k, after);
}

/* The distance left is compared with the step, both unsigned, so an index near its type's limit does not wrap. */
Reg cpu_has_more_trips(Cpu *k, const Op *loop) {
    Emit *e = k->e;
    Reg index = k->scalars[loop->regions[0]->args[0]->id];
    Reg stop = operand(k, loop, FOR_STOP), step = operand(k, loop, FOR_STEP), down = test_int(e, LLVMIntSLT, step, 0);
    Reg left = binary(e, LLVMSub, choose(e, down, index, stop), choose(e, down, stop, index));
    return LLVMBuildICmp(e->b, LLVMIntUGT, left, choose(e, down, LLVMBuildNeg(e->b, step, ""), step), "");
}

static void next_index(Cpu *k, const Op *loop) {
    Emit *e = k->e;
    Reg index = k->scalars[loop->regions[0]->args[0]->id], more = cpu_has_more_trips(k, loop);
    emit_incoming(index, binary(e, LLVMAdd, index, operand(k, loop, FOR_STEP)), LLVMGetInsertBlock(e->b));
    LLVMBuildCondBr(e->b, more, k->nexts[loop->id]->block, k->exits[loop->id]->block);
}

bool cpu_watches_memory(const Op *loop) {
    FOR_OPS_DEEP (op, loop)
        if (op->code == OP_ATOMIC || op->code == OP_CAS ||
            (op->code == OP_LOAD && (op->attr[ATTR_VOLATILE] || op->attr[ATTR_CACHE] != CACHE_DEFAULT)))
            return true;
    return false;
}

/* A `while` loop may never end, or only once another program has run. */
static void let_others_in(Cpu *k, const Op *loop) {
    Emit *e = k->e;
    if (cpu_watches_memory(loop)) {
        k->needs.flags |= NEEDS_PEERS;
        emit_call(e, "tilepy_wait", e->none, 1, &k->worker);
        return;
    }
    Reg trips = with_int(e, LLVMAdd, cpu_get(k, k->trips), 1);
    cpu_set(k, k->trips, trips);
    Branch due = cpu_if(k, test_int(e, LLVMIntEQ, with_int(e, LLVMAnd, trips, TRIPS_PER_POLL - 1), 0), ODDS_RARE);
    emit_call(e, "tilepy_poll", e->none, 1, &k->worker);
    cpu_end_if(k, &due);
}

static void lower_loop(Cpu *k, Op *loop) {
    Region *body = loop->regions[0];
    Landing *after = open_exit(k, loop);
    Landing *head = k->nexts[loop->id] = new_landing(k, loop, body->args, body->arg_count, loop->operands);
    pass_values(k, head, loop->operands);
    LLVMBuildBr(k->e->b, head->block);
    land(k, head);
    lower_region(k, body);
    land(k, after);
}

static void lower_terminator(Cpu *k, const Op *op) {
    const Landing *landing = (op->code == OP_EXIT ? k->exits : k->nexts)[op->target->id];
    pass_values(k, landing, op->operands);
    if (op->code == OP_NEXT && op->target->code == OP_FOR) {
        next_index(k, op->target);
        return;
    }
    if (op->code == OP_NEXT)
        let_others_in(k, op->target);
    LLVMBuildBr(k->e->b, landing->block);
}

/* ---- Ops ---- */

static Reg constant(Cpu *k, Scalar scalar, int64_t bits) {
    return LLVMConstBitCast(emit_const(k->e, scalar_int_of_bits(scalar_bits(scalar)), bits), cpu_type(k, scalar));
}

/* A reshape or a split whose results are scalars. */
static void lower_scalar_view(Cpu *k, const Op *op) {
    cpu_loop_over(k, 0, 1, 1, 0);
    for (int i = 0; i < op->result_count; i++)
        k->scalars[op->results[i]->id] = cpu_evaluate(k, op->operands[0], &(Place){.flip = (uint32_t)i});
    cpu_end_loop(k);
}

static void lower_arithmetic(Cpu *k, const Op *op) {
    if (!op_is(op, ELEMENTWISE))
        INTERNAL_ERROR(k->c, op->loc, "no lowering for `%s`", op_table[op->code].name);
    Reg *args = NEW_ARRAY(&k->c->s, Reg, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        args[i] = operand(k, op, i);
    k->scalars[op->results[0]->id] = cpu_elementwise(k, op, args);
}

static void lower_op(Cpu *k, Op *op) {
    Value *result = op->result_count ? op->results[0] : NULL;
    if (result && cpu_is_expression(result)) {
        for (int i = 0; i < op->result_count; i++)
            if (k->usage[op->results[i]->id].stored && !k->tiles[op->results[i]->id])
                cpu_lower_stored(k, op->results[i]);
        return;
    }
    switch (op->code) {
    case OP_BLOCK:
        open_exit(k, op);
        lower_region(k, op->regions[0]);
        land(k, k->exits[op->id]);
        break;
    case OP_IF: lower_if(k, op); break;
    case OP_FOR: lower_for(k, op); break;
    case OP_LOOP: lower_loop(k, op); break;
    case OP_EXIT:
    case OP_NEXT: lower_terminator(k, op); break;
    case OP_CONST: k->scalars[op->results[0]->id] = constant(k, result->type->scalar, op->attr[0]); break;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: k->scalars[result->id] = k->ids[(op->code == OP_NUM_PROGRAMS) * 3 + op->attr[0]]; break;
    case OP_RESHAPE:
    case OP_TRANS:
    case OP_SPLIT: lower_scalar_view(k, op); break;
    case OP_MAP: cpu_lower_map(k, op); break;
    case OP_REDUCE: cpu_lower_reduce(k, op); break;
    case OP_SCAN: cpu_lower_scan(k, op); break;
    case OP_GATHER: cpu_lower_gather(k, op); break;
    case OP_HISTOGRAM: cpu_lower_histogram(k, op); break;
    case OP_DOT: cpu_lower_dot(k, op); break;
    case OP_LOAD: cpu_lower_load(k, op); break;
    case OP_STORE: cpu_lower_store(k, op); break;
    case OP_ATOMIC:
    case OP_CAS: cpu_lower_atomic(k, op); break;
    case OP_ASSERT: cpu_lower_assert(k, op); break;
    case OP_PRINT: cpu_lower_print(k, op); break;
    case OP_SPECIAL: cpu_lower_special(k, op); break;
    case OP_ASSUME:
    case OP_BARRIER: break;
    default: lower_arithmetic(k, op);
    }
}

static void lower_ops_before(Cpu *k, Region *region, const Op *end) {
    for (Op *op = region->first; op != end; op = op->next) {
        k->now = k->starts[op->id];
        emit_locate(k->e, op->loc);
        cpu_release_buffers(k);
        if (k->serves[op->id])
            cpu_lower_servant(k, op, lower_op);
        else
            lower_op(k, op);
    }
}

static void lower_region(Cpu *k, Region *region) {
    lower_ops_before(k, region, NULL);
}

/* ---- Regions on scalars ---- */

bool cpu_region_takes_vectors(const Region *region) {
    for (const Op *op = region->first; op != region->last; op = op->next)
        if (op->region_count || !(op->code == OP_CONST || op_is(op, ELEMENTWISE)) || op->results[0]->type->rank)
            return false;
    return true;
}

/* The region may be lowered several times, and inside loops that its own tiles must not leave. */
void cpu_apply_region(Cpu *k, Region *region, const Reg *args, Reg *results) {
    Op *owner = region->owner, *last = region->last;
    Scope *scope = k->scope;
    int now = k->now;
    for (int i = 0; i < region->arg_count; i++)
        k->scalars[region->args[i]->id] = args[i];
    FOR_OPS_DEEP (op, owner)
        for (int i = 0; i < op->result_count; i++)
            k->tiles[op->results[i]->id] = NULL;
    k->scope = NULL;
    if (cpu_region_takes_vectors(region)) {
        lower_ops_before(k, region, last);
        for (int i = 0; i < last->operand_count; i++)
            results[i] = operand(k, last, i);
    } else {
        Landing *after = k->exits[owner->id] = new_landing(k, owner, last->operands, last->operand_count, NULL);
        lower_region(k, region);
        continue_in(k, after->block);
        for (int i = 0; i < last->operand_count; i++)
            results[i] = cpu_get(k, after->variables[i]);
    }
    k->scope = scope;
    k->now = now;
    emit_locate(k->e, owner->loc);
}

void cpu_lower_body(Cpu *k) {
    Landing *end = open_exit(k, k->c->kernel);
    lower_region(k, k->c->kernel->regions[0]);
    land(k, end);
}
