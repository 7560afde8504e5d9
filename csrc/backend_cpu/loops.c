/* The loops and branches inside the lowering of one op. */
#include "backend_cpu/cpu.h"

static Scope *open_scope(Cpu *k) {
    Scope *scope = NEW(&k->c->s, Scope);
    *scope = (Scope){.outer = k->scope, .depth = k->scope ? k->scope->depth + 1 : 1};
    scope->counter_count = k->counters.count;
    return k->scope = scope;
}

static void close_scope(Cpu *k) {
    k->counters.count = k->scope->counter_count;
    k->scope = k->scope->outer;
}

/* Blocks stay in the order in which they run. */
static void continue_in(Cpu *k, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(k->e->b));
    LLVMPositionBuilderAtEnd(k->e->b, block);
}

int cpu_add_counter(Cpu *k, Reg value, int bits) {
    if (k->counters.count > UINT8_MAX)
        SOURCE_ERROR(k->c, k->e->loc, "the combining functions are nested too deeply");
    PUSH(&k->c->s, k->counters, (Counter){value, bits, k->scope->depth});
    return k->counters.count - 1;
}

int cpu_loop_over(Cpu *k, int64_t first, int64_t end, int64_t step, int bits) {
    Emit *e = k->e;
    Scope *loop = open_scope(k);
    loop->preheader = LLVMGetInsertBlock(e->b);
    loop->head = emit_block(e, "");
    loop->end = end;
    loop->step = step;
    continue_in(k, loop->head);
    loop->index = emit_i64(e, first);
    if (first + step != end)
        loop->index = LLVMBuildPhi(e->b, e->i64, "");
    loop->first = first;
    return first || first + step != end ? cpu_add_counter(k, loop->index, bits) : ZERO;
}

int cpu_loop(Cpu *k, Place *place, const Order *order, int first, int count) {
    int counter = cpu_loop_over(k, 0, (int64_t)1 << count, 1, count);
    cpu_bind(place, order, first, count, counter);
    return counter;
}

void cpu_end_loop(Cpu *k) {
    Emit *e = k->e;
    Scope *loop = k->scope;
    Reg first = loop->bounds[0] ? loop->bounds[0] : emit_i64(e, loop->first);
    Reg end = loop->bounds[1] ? loop->bounds[1] : emit_i64(e, loop->end);
    if (!LLVMIsConstant(loop->index)) {
        Reg next = LLVMBuildNUWAdd(e->b, loop->index, emit_i64(e, loop->step), "");
        LLVMBasicBlockRef after = emit_block(e, "");
        emit_incoming(loop->index, first, loop->preheader);
        emit_incoming(loop->index, next, LLVMGetInsertBlock(e->b));
        LLVMBuildCondBr(e->b, LLVMBuildICmp(e->b, LLVMIntNE, next, end, ""), loop->head, after);
        continue_in(k, after);
    }
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b);
    LLVMPositionBuilderAtEnd(e->b, loop->preheader);
    if (loop->bounds[0])
        LLVMBuildCondBr(e->b, LLVMBuildICmp(e->b, LLVMIntULT, first, end, ""), loop->head, here);
    else
        LLVMBuildBr(e->b, loop->head);
    LLVMPositionBuilderAtEnd(e->b, here);
    close_scope(k);
}

Excursion cpu_step_out(Cpu *k, bool all_the_way) {
    Excursion excursion = {k->scope, k->scope, LLVMGetInsertBlock(k->e->b)};
    while (all_the_way && excursion.loop->outer)
        excursion.loop = excursion.loop->outer;
    k->scope = excursion.loop->outer;
    LLVMPositionBuilderAtEnd(k->e->b, excursion.loop->preheader);
    return excursion;
}

void cpu_come_back(Cpu *k, Excursion excursion) {
    excursion.loop->preheader = LLVMGetInsertBlock(k->e->b);
    k->scope = excursion.from;
    LLVMPositionBuilderAtEnd(k->e->b, excursion.block);
}

/* ---- Branches ---- */

static void set_odds(Emit *e, Reg branch, Odds odds) {
    static const char kind[] = "branch_weights";
    LLVMMetadataRef items[] = {LLVMMDStringInContext2(e->context, kind, sizeof kind - 1),
                               LLVMValueAsMetadata(emit_i32(e, odds == ODDS_LIKELY ? 1000 : 1)),
                               LLVMValueAsMetadata(emit_i32(e, odds == ODDS_LIKELY ? 1 : 1000))};
    LLVMMetadataRef node = LLVMMDNodeInContext2(e->context, items, COUNT_OF(items));
    LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(e->context, "prof", 4), LLVMMetadataAsValue(e->context, node));
}

Branch cpu_if(Cpu *k, Reg condition, Odds odds) {
    Emit *e = k->e;
    LLVMBasicBlockRef then = emit_block(e, "");
    Branch branch = {emit_block(e, ""), NULL};
    Reg jump = LLVMBuildCondBr(e->b, condition, then, branch.otherwise);
    if (odds != ODDS_EVEN)
        set_odds(e, jump, odds);
    continue_in(k, then);
    open_scope(k);
    return branch;
}

void cpu_else(Cpu *k, Branch *branch) {
    branch->end = emit_block(k->e, "");
    LLVMBuildBr(k->e->b, branch->end);
    close_scope(k);
    continue_in(k, branch->otherwise);
    open_scope(k);
}

void cpu_end_if(Cpu *k, Branch *branch) {
    LLVMBasicBlockRef end = branch->end ? branch->end : branch->otherwise;
    LLVMBuildBr(k->e->b, end);
    close_scope(k);
    continue_in(k, end);
}

Detour cpu_only_if(Cpu *k, Reg condition) {
    Detour detour = {cpu_if(k, condition, ODDS_EVEN), NULL};
    detour.scope = k->scope;
    k->scope = NULL;
    return detour;
}

void cpu_end_only_if(Cpu *k, Detour *detour) {
    k->scope = detour->scope;
    cpu_end_if(k, &detour->branch);
}

/* ---- Lane by lane ---- */

Lanes cpu_each_lane(Cpu *k, Reg mask, int lanes) {
    Emit *e = k->e;
    Lanes each = {.any = cpu_if(k, cpu_any(k, mask), ODDS_EVEN)};
    if (lanes == 1)
        return each;
    LLVMTypeRef word = LLVMIntTypeInContext(e->context, (unsigned)lanes);
    Reg all = cpu_lanes(mask) > 1 ? LLVMBuildBitCast(e->b, mask, word, "") : LLVMConstAllOnes(word);
    all = resize(e, all, e->i64, false);
    each.before = LLVMGetInsertBlock(e->b);
    each.head = emit_block(e, "");
    LLVMBuildBr(e->b, each.head);
    continue_in(k, each.head);
    each.left = emit_phi(e, all, each.before);
    each.lane = emit_intrinsic(e, "llvm.cttz", 2, REGS(each.left, LLVMConstAllOnes(e->i1)));
    return each;
}

Reg cpu_lane_of(Cpu *k, const Lanes *each, Reg x) {
    return cpu_lanes(x) > 1 ? LLVMBuildExtractElement(k->e->b, x, each->lane, "") : x;
}

/* A vector that is read right after one of its lanes was stored has to wait, so it is read only after the last. */
void cpu_set_lane(Cpu *k, Lanes *each, Reg variable, Reg value) {
    Emit *e = k->e;
    if (!each->lane || LLVMTypeOf(value) == e->i1) {
        cpu_set(k, variable,
                each->lane ? LLVMBuildInsertElement(e->b, cpu_get(k, variable), value, each->lane, "") : value);
        return;
    }
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b);
    each->variable = variable;
    each->memory = cpu_variable(k, LLVMGetAllocatedType(variable));
    LLVMPositionBuilderBefore(e->b, LLVMGetBasicBlockTerminator(each->before));
    cpu_set(k, each->memory, cpu_get(k, variable));
    LLVMPositionBuilderAtEnd(e->b, here);
    emit_locate(e, e->loc);
    LLVMBuildStore(e->b, value, LLVMBuildGEP2(e->b, LLVMTypeOf(value), each->memory, &each->lane, 1, ""));
}

void cpu_end_lanes(Cpu *k, Lanes *each) {
    Emit *e = k->e;
    if (each->lane) {
        Reg left = binary(e, LLVMAnd, each->left, with_int(e, LLVMSub, each->left, 1));
        LLVMBasicBlockRef after = emit_block(e, "");
        emit_incoming(each->left, left, LLVMGetInsertBlock(e->b));
        LLVMBuildCondBr(e->b, test_int(e, LLVMIntNE, left, 0), each->head, after);
        continue_in(k, after);
        if (each->memory)
            cpu_set(k, each->variable, cpu_get(k, each->memory));
    }
    cpu_end_if(k, &each->any);
}
