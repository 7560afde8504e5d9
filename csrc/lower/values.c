/* The registers of values. Index expressions, views, and integer arithmetic that serves only as address or mask are
 * computed one element at a time when a user asks, so a vector access costs one pointer and not eight. Each such
 * element is computed once, outside every loop that it does not depend on. */
#include "lower/state.h"
#include "passes/exchange.h"

enum { MOST_ADDITIONS = 4 };

typedef struct Known {
    Reg reg;
    const Scope *scope;
} Known;

static bool rearranges(const Op *op) {
    return (op_is(op, VIEW) || op->code == OP_JOIN || op->code == OP_SPLIT) && !op->results[0]->type->shared;
}

static bool reads_sparsely(const Op *op, int operand) {
    return (op_is(op, ACCESS) || op->code == OP_COPY_ASYNC) && operand <= ACCESS_MASK;
}

void lower_find_on_demand(Lower *l) {
    Compile *c = l->c;
    bool *whole = NEW_ARRAY(&c->s, bool, c->value_count);
    OpList ops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        PUSH(&c->s, ops, op);
    for (int at = ops.count - 1; at >= 0; at--) {
        const Op *op = ops.at[at];
        const Value *result = op->result_count ? op->results[0] : NULL;
        bool sparse = false;
        if (result && result->type->rank && (rearranges(op) || op->code == OP_RANGE)) {
            l->state->on_demand[op->id] = true;
            sparse = !whole[result->id] && op->code != OP_SPLIT;
        } else if (result && result->type->rank && op_is(op, ELEMENTWISE) && op_is(op, PURE) && !op->region_count) {
            sparse = !whole[result->id] && !scalar_is_float(result->type->scalar);
            l->state->on_demand[op->id] = sparse || !result->layout;
        }
        for (int i = 0; i < op->operand_count; i++)
            whole[op->operands[i]->id] |= !sparse && !reads_sparsely(op, i);
    }
}

Scope *lower_enter_region(Lower *l, const Region *region) {
    Scope *scope = NEW(&l->c->s, Scope);
    scope->outer = l->state->scope;
    scope->region = region;
    return l->state->scope = scope;
}

void lower_enter(Lower *l) {
    lower_enter_region(l, NULL);
}

void lower_leave(Lower *l) {
    l->state->scope->closed = true;
    l->state->scope = l->state->scope->outer;
}

/* A visit to the preheader of the outermost open loop inside `home`, if there is one. */
typedef struct Detour {
    Scope *from, *loop;
    LLVMBasicBlockRef block;
} Detour;

static Detour leave_loops(Lower *l, const Region *home) {
    Detour detour = {l->state->scope, NULL, LLVMGetInsertBlock(l->e.b)};
    for (Scope *scope = detour.from; scope && !scope->own_threads && (!home || scope->region != home);
         scope = scope->outer)
        if (scope->preheader)
            detour.loop = scope;
    if (detour.loop) {
        LLVMPositionBuilderAtEnd(l->e.b, detour.loop->preheader);
        l->state->scope = detour.loop->outer;
    }
    return detour;
}

/* Records what was computed during the detour, and returns from it. */
static Reg come_back(Lower *l, const Detour *detour, void **slot, Reg reg) {
    Known known = {reg, l->state->scope};
    *slot = tp_copy(&l->c->s, &known, sizeof known);
    if (detour->loop) {
        detour->loop->preheader = LLVMGetInsertBlock(l->e.b);
        LLVMPositionBuilderAtEnd(l->e.b, detour->block);
        l->state->scope = detour->from;
    }
    return reg;
}

/* What an open scope computed is in reach, unless a detour has left that scope for now. */
static Reg recall(const Lower *l, const Known *known) {
    if (!known || known->scope->closed)
        return NULL;
    for (const Scope *scope = l->state->scope; scope; scope = scope->outer) {
        if (scope == known->scope)
            return known->reg;
        if (scope->own_threads)
            break;
    }
    return NULL;
}

Reg lower_thread_linear(Lower *l, const uint32_t *basis) {
    Emit *e = &l->e;
    void **slot = map_slot(&l->c->s, &l->state->thread_maps, basis, sizeof *basis * (size_t)l->thread_bits);
    Reg sum = recall(l, *slot);
    if (sum)
        return sum;
    Detour detour = leave_loops(l, NULL);
    uint32_t covered = 0;
    /* Thread bits that move by the same distance move together. */
    for (int distance = -l->thread_bits; distance < 32; distance++) {
        uint32_t from = 0, to = 0;
        for (int t = MAX(0, -distance); t < l->thread_bits && t + distance < 32; t++)
            if (basis[t] >> (t + distance) & 1)
                from |= 1U << t, to |= 1U << (t + distance);
        if (!from)
            continue;
        Reg term = LLVMBuildAnd(e->b, l->thread, emit_i32(e, from), "");
        if (distance)
            term = LLVMBuildBinOp(e->b, distance > 0 ? LLVMShl : LLVMLShr, term, emit_i32(e, MAX(distance, -distance)),
                                  "");
        sum = sum ? LLVMBuildBinOp(e->b, covered & to ? LLVMXor : LLVMOr, sum, term, "") : term;
        covered |= to;
    }
    return come_back(l, &detour, slot, sum ? sum : emit_i32(e, 0));
}

static Reg viewed_element(Lower *l, const Value *value, const Layout *layout, uint32_t offset) {
    const Op *op = value->op;
    Value *source = op->operands[op->code == OP_JOIN ? offset & 1 : 0];
    BitMap map = view_map(op);
    const Layout *inner = layout_through(l->c, layout, &map, type_index_bits(source->type));
    if (op->code != OP_JOIN || layout->register_mask & 1)
        return lower_element(l, source, inner, bitmap_apply(&map, offset) | (uint32_t)value->index);
    uint32_t side[MAX_THREAD_BITS]; /* the thread number decides between the two operands */
    for (int t = 0; t < layout->thread_bits; t++)
        side[t] = layout->thread[t] & 1;
    Reg first = lower_element(l, op->operands[0], inner, offset >> 1);
    Reg second = lower_element(l, op->operands[1], inner, offset >> 1);
    Reg is_second = LLVMBuildTrunc(l->e.b, lower_thread_linear(l, side), l->e.i1, "");
    return LLVMBuildSelect(l->e.b, is_second, second, first, "");
}

/* For a value that is computed in several places: in each user's layout, or by both roles. LLVM would choose anew in
 * each which product to fuse with a sum, and the copies would differ. */
static void emit_copied(Lower *l, const Op *op, Reg *const *inputs, Reg **outputs) {
    if (op->code == OP_FADD || op->code == OP_FSUB)
        outputs[0][0] = LLVMBuildBinOp(l->e.b, op->code == OP_FADD ? LLVMFAdd : LLVMFSub, *inputs[0], *inputs[1], "");
    else
        emit_elementwise(&l->e, op, 1, inputs, outputs);
}

/* The value less the constants that were added to it, which go to `constant`. */
static Reg without_constants(Emit *e, Reg value, uint64_t *constant, int depth) {
    if (!depth || !LLVMIsAInstruction(value) || LLVMGetInstructionOpcode(value) != LLVMAdd)
        return value;
    Reg x = LLVMGetOperand(value, 0), y = LLVMGetOperand(value, 1), left = without_constants(e, x, constant, depth - 1);
    if (LLVMIsAConstantInt(y)) {
        *constant += LLVMConstIntGetZExtValue(y);
        return left;
    }
    Reg right = without_constants(e, y, constant, depth - 1);
    return left == x && right == y ? value : LLVMBuildAdd(e->b, left, right, "");
}

/* Rows less columns repeat along diagonals. As one base plus a constant, LLVM finds the equal ones. */
static Reg relative_position(Emit *e, Reg row, Reg column) {
    uint64_t ahead = 0, behind = 0;
    row = without_constants(e, row, &ahead, MOST_ADDITIONS);
    Reg base = LLVMBuildSub(e->b, row, without_constants(e, column, &behind, MOST_ADDITIONS), "");
    return LLVMBuildAdd(e->b, base, LLVMConstInt(LLVMTypeOf(base), (uint32_t)(ahead - behind), false), "");
}

static Reg compute_element(Lower *l, const Value *value, const Layout *layout, uint32_t offset) {
    const Op *op = value->op;
    if (op->code == OP_RANGE) {
        Reg position = lower_thread_linear(l, layout->thread);
        int64_t first = op->attr[0] + offset;
        return first ? LLVMBuildAdd(l->e.b, position, emit_i32(&l->e, first), "") : position;
    }
    if (rearranges(op))
        return viewed_element(l, value, layout, offset);
    if (op->code == OP_HINT && op->attr[HINT_KIND] == HINT_CONSTANT && is_pow2((uint64_t)op->attr[HINT_AMOUNT])) {
        int axis = (int)op->attr[HINT_AXIS];
        uint32_t run = (uint32_t)(op->attr[HINT_AMOUNT] - 1) << type_axis_shift(value->type, axis);
        return lower_element(l, op->operands[0], layout, offset & ~(run & type_axis_mask(value->type, axis)));
    }
    Reg *elements = NEW_ARRAY(&l->c->s, Reg, op->operand_count);
    Reg **inputs = NEW_ARRAY(&l->c->s, Reg *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++) {
        elements[i] = lower_element(l, op->operands[i], layout, offset);
        inputs[i] = &elements[i];
    }
    if (op->code == OP_SUB && value->type->scalar == TY_I32 && value_from(op->operands[0], OP_BROADCAST) &&
        value_from(op->operands[1], OP_BROADCAST))
        return relative_position(&l->e, elements[0], elements[1]);
    Reg result = NULL, *output = &result;
    emit_copied(l, op, inputs, &output);
    return result;
}

Reg lower_element(Lower *l, Value *value, const Layout *layout, uint32_t offset) {
    if (!value->type->rank)
        return lower_scalar(l, value);
    if (value_from(value, OP_SPLAT))
        return lower_scalar(l, value->op->operands[0]);
    if (!value->op || !l->state->on_demand[value->op->id]) {
        if (layout != value->layout || !l->state->registers[value->id])
            INTERNAL_ERROR(l->c, l->e.loc, "a tile is read in a layout that it does not have");
        return l->state->registers[value->id][layout_register_at(layout, offset)];
    }
    uint64_t key[2] = {(uint64_t)value->id << 32 | offset, (uintptr_t)layout};
    void **slot = map_slot(&l->c->s, &l->state->elements, key, sizeof key);
    Reg known = recall(l, *slot);
    if (known)
        return known;
    Detour detour = leave_loops(l, value->op->parent);
    const Loc *user = l->e.loc;
    emit_locate(&l->e, value->op->loc);
    Reg element = compute_element(l, value, layout, offset);
    emit_locate(&l->e, user);
    return come_back(l, &detour, slot, element);
}

Reg lower_scalar(Lower *l, Value *value) {
    if (!l->state->registers[value->id])
        INTERNAL_ERROR(l->c, l->e.loc, "a scalar is read before it is computed");
    return l->state->registers[value->id][0];
}

Reg *lower_registers(Lower *l, Value *value, const Layout *layout) {
    int count = layout && value->type->rank ? layout_registers(layout) : 1;
    Reg *registers = NEW_ARRAY(&l->c->s, Reg, count);
    for (int r = 0; r < count; r++)
        registers[r] = lower_element(l, value, layout, layout ? layout_offset(layout, r) : 0);
    return registers;
}

void lower_define(Lower *l, Value *value, Reg *registers) {
    l->state->registers[value->id] = registers;
}

void lower_define_scalar(Lower *l, Value *value, Reg reg) {
    lower_define(l, value, tp_copy(&l->c->s, &reg, sizeof(Reg)));
}

/* The region takes `pack` neighbours of the first operand, then of the second, and so on; likewise its results. */
static void map_elements(Lower *l, const Op *op, int count, Reg *const *inputs, Reg **outputs) {
    int pack = (int)MAX(op->attr[0], 1);
    Reg *args = NEW_ARRAY(&l->c->s, Reg, pack * op->operand_count);
    Reg *results = NEW_ARRAY(&l->c->s, Reg, pack * op->result_count);
    for (int first = 0; first < count; first += pack) {
        for (int i = 0; i < pack * op->operand_count; i++)
            args[i] = inputs[i / pack][(first + i % pack) % count];
        lower_scalar_region(l, op->regions[0], args, results);
        for (int i = 0; i < pack * op->result_count; i++)
            if (first + i % pack < count)
                outputs[i / pack][first + i % pack] = results[i];
    }
}

/* Swaps two bits of the registers' numbers, so that elements which share a word come next to each other; or back. */
static void swap_into_pairs(const Op *op, const Layout *layout, Reg *registers) {
    if (!layout || op->code == OP_MAP || op->code == OP_ASM)
        return;
    int pair = layout_register_at(layout, layout_pair_bit(layout, op->results[0]->type));
    for (int r = 0; pair > 1 && r < layout_registers(layout); r++)
        if ((r & (pair | 1)) == 1) {
            Reg first = registers[r];
            registers[r] = registers[r ^ 1 ^ pair];
            registers[r ^ 1 ^ pair] = first;
        }
}

void lower_elementwise(Lower *l, Op *op) {
    const Layout *layout = op->result_count ? op->results[0]->layout : op->layout;
    int count = layout ? layout_registers(layout) : 1;
    Reg **inputs = NEW_ARRAY(&l->c->s, Reg *, op->operand_count);
    Reg **outputs = NEW_ARRAY(&l->c->s, Reg *, op->result_count);
    for (int i = 0; i < op->operand_count; i++) {
        inputs[i] = lower_registers(l, op->operands[i], layout);
        swap_into_pairs(op, layout, inputs[i]);
    }
    for (int i = 0; i < op->result_count; i++)
        outputs[i] = NEW_ARRAY(&l->c->s, Reg, count);
    if (op->code == OP_MAP)
        map_elements(l, op, count, inputs, outputs);
    else if (!layout && l->roles)
        emit_copied(l, op, inputs, outputs);
    else
        emit_elementwise(&l->e, op, count, inputs, outputs);
    for (int i = 0; i < op->result_count; i++) {
        swap_into_pairs(op, layout, outputs[i]);
        lower_define(l, op->results[i], outputs[i]);
    }
}

Reg lower_is_first_copy(Lower *l, const Layout *layout) {
    uint32_t copies = layout ? layout_copy_bits(layout) : (1U << l->thread_bits) - 1;
    if (!copies)
        return emit_const(&l->e, TY_I1, 1);
    Reg copy = LLVMBuildAnd(l->e.b, l->thread, emit_i32(&l->e, copies), "");
    return LLVMBuildICmp(l->e.b, LLVMIntEQ, copy, emit_i32(&l->e, 0), "");
}

Reg lower_shared_pointer(Lower *l, Reg offset, int constant) {
    Emit *e = &l->e;
    Reg pointer = LLVMBuildGEP2(e->b, e->i8, l->shared, &offset, 1, "");
    return constant ? LLVMBuildGEP2(e->b, e->i8, pointer, REGS(emit_i32(e, constant)), 1, "") : pointer;
}
