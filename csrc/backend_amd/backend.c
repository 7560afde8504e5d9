/* The kernel's frame on AMD GPUs: parameters, attributes, thread numbers and barriers. */
#include "backend_amd/amd.h"
#include "passes/flow.h"
#include "passes/pressure.h"

enum { CODE_OBJECT_VERSION = 500, ONE_WAVE_A_SIMD = 256, ROOMY_BYTES = 4 * 176 };

unsigned amd_scope(Emit *e, const char *scope) {
    return LLVMGetSyncScopeID(e->context, scope, strlen(scope));
}

Reg amd_fence(Emit *e, LLVMAtomicOrdering order, const char *scope) {
    return LLVMBuildFenceSyncScope(e->b, order, amd_scope(e, scope), "");
}

void amd_set_metadata(Emit *e, Reg instruction, const char *kind, int count, LLVMMetadataRef *items) {
    if (LLVMIsAInstruction(instruction))
        LLVMSetMetadata(instruction, LLVMGetMDKindIDInContext(e->context, kind, (unsigned)strlen(kind)),
                        LLVMMetadataAsValue(e->context, LLVMMDNodeInContext2(e->context, items, (size_t)count)));
}

static void add_attribute(Emit *e, const char *key, const char *value) {
    emit_text_attribute(e, LLVMAttributeFunctionIndex, key, value);
}

/* LLVM does not see how much of the LDS a block takes, and would put loads one behind the other to save registers for
 * waves that have no room. Four SIMDs share the LDS, which on RDNA is twice what a block may have. */
static void limit_waves(Emit *e) {
    Compile *c = e->c;
    int asked = c->options.waves_per_unit, warps = c->plan.threads >> c->target->lane_bits;
    int blocks = (c->target->shared_limit << is_rdna(c->target)) / MAX(c->plan.shared_bytes, 1);
    int least = asked ? asked : (warps + 3) / 4, most = asked ? asked : (blocks * warps + 3) / 4;
    if (asked || most < (is_rdna(c->target) ? 16 : 8))
        add_attribute(e, "amdgpu-waves-per-eu", tp_format(&c->s, "%d,%d", least, most));
}

/* Each input that is not ruled out costs registers and hidden arguments. */
static void set_attributes(Emit *e) {
    static const char *const unused[] = {"dispatch-ptr",  "dispatch-id",        "queue-ptr",     "hostcall-ptr",
                                         "heap-ptr",      "multigrid-sync-arg", "default-queue", "completion-action",
                                         "lds-kernel-id", "workitem-id-y",      "workitem-id-z", "flat-scratch-init"};
    Compile *c = e->c;
    for (int i = 0; i < COUNT_OF(unused); i++)
        add_attribute(e, tp_format(&c->s, "amdgpu-no-%s", unused[i]), "");
    if (!flow_contains(c->kernel, OP_NUM_PROGRAMS))
        add_attribute(e, "amdgpu-no-implicitarg-ptr", "");
    add_attribute(e, "amdgpu-flat-work-group-size", tp_format(&c->s, "%d,%d", c->plan.threads, c->plan.threads));
    add_attribute(e, "uniform-work-group-size", "true");
    /* Products then sum in the ordinary registers, which arithmetic can read. Only a wave that has its SIMD to itself
     * gets more registers by using the others. */
    if (!is_rdna(c->target) &&
        (c->plan.threads > ONE_WAVE_A_SIMD || pressure_peak_bytes(c) / c->plan.threads <= ROOMY_BYTES))
        add_attribute(e, "amdgpu-agpr-alloc", "0");
    limit_waves(e);
    const char flag[] = "amdhsa_code_object_version";
    LLVMAddModuleFlag(e->module, LLVMModuleFlagBehaviorError, flag, sizeof flag - 1,
                      LLVMValueAsMetadata(emit_i32(e, CODE_OBJECT_VERSION)));
}

static void declare_function(Lower *l, Reg *params) {
    Emit *e = &l->e;
    const Region *body = l->c->kernel->regions[0];
    int count = body->arg_count + l->c->plan.reports;
    LLVMTypeRef *types = NEW_ARRAY(&l->c->s, LLVMTypeRef, count);
    for (int i = 0; i < count; i++) {
        Scalar scalar = i < body->arg_count ? body->args[i]->type->scalar : TY_PTR;
        types[i] = emit_type(e, scalar == TY_I1 ? TY_I8 : scalar);
    }
    e->function = LLVMAddFunction(e->module, l->c->symbol, LLVMFunctionType(e->none, types, (unsigned)count, false));
    LLVMSetFunctionCallConv(e->function, LLVMAMDGPUKERNELCallConv);
    LLVMSetVisibility(e->function, LLVMProtectedVisibility);
    LLVMPositionBuilderAtEnd(e->b, emit_block(e, ""));
    for (int i = 0; i < body->arg_count; i++) {
        Reg param = LLVMGetParam(e->function, (unsigned)i);
        params[i] = body->args[i]->type->scalar == TY_I1 ? LLVMBuildIsNotNull(e->b, param, "") : param;
    }
    l->own->reports = l->c->plan.reports ? LLVMGetLastParam(e->function) : NULL;
}

static void begin_kernel(Lower *l, Reg *params) {
    Emit *e = &l->e;
    l->own = NEW(&l->c->s, BackendState);
    FOR_OPS_DEEP (op, l->c->kernel)
        if (op->result_count && !op->results[0]->type->rank && op->operand_count)
            l->own->lanes_make_scalars |= op->operands[0]->type->rank || op_is(op, WRITES);
    declare_function(l, params);
    set_attributes(e);
    /* The launch sizes the LDS, and nothing else lies in it. LLVM would add a symbol's 0 to every address. */
    l->shared = LLVMConstNull(e->shared_ptr);
    l->thread = emit_call(e, "llvm.amdgcn.workitem.id.x", e->i32, 0, NULL);
}

static void do_nothing(Lower *l) {
    (void)l;
}

static Reg block_id(Lower *l, int axis) {
    return emit_call(&l->e, tp_format(&l->c->s, "llvm.amdgcn.workgroup.id.%c", "xyz"[axis]), l->e.i32, 0, NULL);
}

/* The blocks of a spread program are neighbours along x. */
static Reg in_programs(Lower *l, Reg blocks, int axis) {
    int spread_bits = axis ? 0 : log2_ceil((uint64_t)l->c->plan.spread);
    return spread_bits ? with_int(&l->e, LLVMLShr, blocks, spread_bits) : blocks;
}

static Reg program_id(Lower *l, int axis) {
    return in_programs(l, block_id(l, axis), axis);
}

/* The hidden arguments start with the counts of blocks. */
static Reg num_programs(Lower *l, int axis) {
    Emit *e = &l->e;
    Reg hidden =
        emit_call(e, "llvm.amdgcn.implicitarg.ptr", LLVMPointerTypeInContext(e->context, AMD_CONSTANT_SPACE), 0, NULL);
    Reg count = LLVMBuildLoad2(e->b, e->i32, LLVMBuildGEP2(e->b, e->i32, hidden, REGS(emit_i32(e, axis)), 1, ""), "");
    return in_programs(l, count, axis);
}

/* Whether a barrier here is in a loop of products, and no access to global memory can need it: nothing has been written
 * yet, and nothing that is read ever will be. */
static bool orders_only_shared(const Lower *l) {
    const Compile *c = l->c;
    const Op *loop = l->op->code == OP_BARRIER ? flow_enclosing_loop(l->op) : NULL;
    if (!loop || !c->param_read || !flow_contains(loop, OP_MMA))
        return false;
    for (int i = 0; i < c->params.count; i++)
        if (c->param_read[i] && c->param_written[i])
            return false;
    while (loop->parent->owner != c->kernel)
        loop = loop->parent->owner;
    for (const Op *op = loop; op; op = op->prev)
        if (ir_effects(op) & WRITES)
            return false;
    return true;
}

/* The instruction alone orders no memory. On RDNA a full fence would wait for the loads of the next trip. */
static void barrier(Lower *l) {
    Emit *e = &l->e;
    Reg fences[2] = {amd_fence(e, LLVMAtomicOrderingRelease, "workgroup")};
    emit_call(e, "llvm.amdgcn.s.barrier", e->none, 0, NULL);
    fences[1] = amd_fence(e, LLVMAtomicOrderingAcquire, "workgroup");
    const char key[] = "amdgpu-synchronize-as", space[] = "local";
    LLVMMetadataRef tag[] = {LLVMMDStringInContext2(e->context, key, sizeof key - 1),
                             LLVMMDStringInContext2(e->context, space, sizeof space - 1)};
    for (int i = 0; i < COUNT_OF(fences) && orders_only_shared(l); i++)
        amd_set_metadata(e, fences[i], "mmra", COUNT_OF(tag), tag);
}

static void trap(Lower *l) {
    emit_call(&l->e, "llvm.trap", l->e.none, 0, NULL);
}

/* The clock ticks at 100 MHz, but at 25 MHz on CDNA 2. */
static Reg nanoseconds(Emit *e) {
    enum { MESSAGE_GET_REAL_TIME = 131 };
    Reg ticks = is_rdna(e->c->target)
                    ? emit_call(e, "llvm.amdgcn.s.sendmsg.rtn.i64", e->i64, 1, REGS(emit_i32(e, MESSAGE_GET_REAL_TIME)))
                    : emit_call(e, "llvm.amdgcn.s.memrealtime", e->i64, 0, NULL);
    return with_int(e, LLVMMul, ticks, e->c->target->family == CDNA2 ? 40 : 10);
}

/* A kernel starts only when the last has ended, so the ops of dependent launch have nothing to do. */
static void lower_special(Lower *l, Op *op) {
    if (op->attr[0] == SPECIAL_SM_ID)
        SOURCE_ERROR(l->c, op->loc, "smid is for NVIDIA GPUs, and the target is %s", l->c->target->name);
    if (op->attr[0] == SPECIAL_TIMER)
        lower_define_scalar(l, op->results[0], nanoseconds(&l->e));
}

static bool lower_op(Lower *l, Op *op) {
    switch (op->code) {
    case OP_LOAD:
    case OP_STORE: amd_lower_access(l, op); break;
    case OP_ATOMIC:
    case OP_CAS: amd_lower_atomic(l, op); break;
    case OP_PRINT:
    case OP_ASSERT: amd_lower_debug(l, op); break;
    case OP_MMA: amd_lower_mma(l, op); break;
    case OP_SPECIAL: lower_special(l, op); break;
    case OP_SPREAD_RANK:
        lower_define_scalar(l, op->results[0], with_int(&l->e, LLVMAnd, block_id(l, 0), l->c->plan.spread - 1));
        break;
    default: return false;
    }
    return true;
}

const Backend amd_backend = {
    .begin_kernel = begin_kernel,
    .end_kernel = do_nothing,
    .publish_shared = do_nothing,
    .lower_op = lower_op,
    .program_id = program_id,
    .num_programs = num_programs,
    .barrier = barrier,
    .trap = trap,
    .bundle_of = amd_bundle_of,
    .bundle = amd_bundle,
    .unbundle = amd_unbundle,
    .shuffle = amd_shuffle,
    .shuffle_xor = amd_shuffle_xor,
};
