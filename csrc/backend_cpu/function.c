/* The function that a kernel becomes, and what the runtime must know of it. */
#include "backend_cpu/cpu.h"

enum { BRIEF_TILE_BITS = 12 };

static void add_flag(Emit *e, LLVMAttributeIndex index, const char *name, uint64_t value) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(e->function, index, LLVMCreateEnumAttribute(e->context, kind, value));
}

static void add_setting(Emit *e, const char *name, const char *value) {
    LLVMAttributeRef setting = LLVMCreateStringAttribute(e->context, name, strlen(name), value, strlen(value));
    LLVMAddAttributeAtIndex(e->function, LLVMAttributeFunctionIndex, setting);
}

/* See CpuEntry. */
static void begin_function(Cpu *k) {
    Emit *e = k->e;
    enum { PARAMS, IDS, SCRATCH, WORKER, COUNT };
    LLVMTypeRef types[COUNT] = {k->pointer, k->pointer, k->pointer, k->pointer};
    e->function = LLVMAddFunction(e->module, CPU_ENTRY_SYMBOL, LLVMFunctionType(e->none, types, COUNT, false));
    add_flag(e, LLVMAttributeFunctionIndex, "nounwind", 0);
    add_flag(e, 1 + SCRATCH, "align", CACHE_LINE);
    const char *width = tp_format(&k->c->s, "%d", 8 * k->target->vector_bytes);
    add_setting(e, "prefer-vector-width", width);
    add_setting(e, "min-legal-vector-width", width);
    LLVMPositionBuilderAtEnd(e->b, emit_block(e, ""));
    k->scratch = LLVMGetParam(e->function, SCRATCH);
    k->worker = LLVMGetParam(e->function, WORKER);
    for (int i = 0; i < COUNT_OF(k->ids); i++)
        k->ids[i] = cpu_load(k, TY_I32, 1, cpu_advance(k, LLVMGetParam(e->function, IDS), emit_i64(e, 4 * i)));
    const Region *body = k->c->kernel->regions[0];
    for (int i = 0; i < body->arg_count; i++) {
        Reg slot = cpu_advance(k, LLVMGetParam(e->function, PARAMS), emit_i64(e, 8 * i));
        k->scalars[body->args[i]->id] = cpu_load(k, body->args[i]->type->scalar, 1, slot);
    }
    k->trips = cpu_variable(k, e->i64);
    cpu_set(k, k->trips, emit_i64(e, 0));
}

/* A pointer of unknown origin counts as writing no parameter. */
static Roots find_written_roots(Cpu *k) {
    Roots written = 0;
    FOR_OPS_DEEP (op, k->c->kernel) {
        Roots roots = op_is(op, ACCESS) ? k->roots[op->operands[ACCESS_POINTER]->id] : 0;
        written |= op_is(op, WRITES) && roots != UINT64_MAX ? roots : 0;
        k->cached_roots |= op->code == OP_LOAD ? roots : op_is(op, READS) || op->code == OP_BARRIER ? UINT64_MAX : 0;
    }
    return written;
}

static bool takes_time(const Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_FOR || op->code == OP_LOOP || op->code == OP_PRINT ||
            (op->result_count && type_index_bits(op->results[0]->type) > BRIEF_TILE_BITS))
            return true;
    return false;
}

static void publish_needs(Cpu *k) {
    Emit *e = k->e;
    Reg needs = LLVMConstStringInContext2(e->context, (const char *)&k->needs, sizeof k->needs, true);
    Reg global = LLVMAddGlobal(e->module, LLVMTypeOf(needs), CPU_NEEDS_SYMBOL);
    LLVMSetInitializer(global, needs);
    LLVMSetGlobalConstant(global, true);
}

Cpu cpu_analyze(Compile *c) {
    Session *s = &c->s;
    Cpu k = {.c = c,
             .target = cpu_target_of(c),
             .lane_bits = log2_ceil((uint64_t)cpu_target_of(c)->vector_bytes / 4),
             .usage = NEW_ARRAY(s, Usage, c->value_count),
             .scalars = NEW_ARRAY(s, Reg, c->value_count),
             .tiles = NEW_ARRAY(s, Tile *, c->value_count),
             .steps = NEW_ARRAY(s, struct Steps *, c->value_count),
             .extents = tp_alloc(s, sizeof *k.extents * (size_t)c->value_count),
             .roots = roots_find(c),
             .starts = NEW_ARRAY(s, int, c->op_count),
             .ends = NEW_ARRAY(s, int, c->op_count),
             .shares = NEW_ARRAY(s, Interval, c->op_count),
             .stencils = NEW_ARRAY(s, Reg, c->op_count),
             .serves = NEW_ARRAY(s, const Kept *, c->op_count),
             .exits = NEW_ARRAY(s, struct Landing *, c->op_count),
             .nexts = NEW_ARRAY(s, struct Landing *, c->op_count),
             .users = ir_users(c),
             .facts = facts_find(c)};
    cpu_find_usage(&k);
    cpu_find_kept(&k);
    return k;
}

void cpu_lower_kernel(Emit *e) {
    Cpu k = cpu_analyze(e->c);
    k.e = e;
    k.pointer = e->global_ptr = LLVMPointerTypeInContext(e->context, 0);
    for (int i = ZERO; i <= LANE; i++)
        PUSH(&k.c->s, k.counters, (Counter){0});
    k.needs.flags = takes_time(k.c) ? NEEDS_TIME : 0;
    k.needs.written = find_written_roots(&k);
    k.needs.zeroed_bytes = cpu_find_streams(&k);
    cpu_make_room_for_kept(&k);
    begin_function(&k);
    cpu_lower_body(&k);
    LLVMBuildRetVoid(e->b);
    cpu_drop_stencils(&k);
    publish_needs(&k);
}
