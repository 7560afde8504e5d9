/* The kernel's frame on NVIDIA GPUs: parameters, thread numbers, warp roles, barriers and shuffles. */
#include "backend_nv/nv.h"
#include "passes/flow.h"
#include "passes/residency.h"

enum { WARPGROUP = 128 };
enum { FIRST_TURN_BARRIER = 3 }; /* after those of the block and of the two roles */

void nv_instruction(Lower *l, const char *text, const char *constraints, int count, Reg *args) {
    emit_asm(&l->e, text, tp_format(&l->c->s, "%s%s~{memory}", constraints, *constraints ? "," : ""), l->e.none, count,
             args, true);
}

static Reg special_register(Lower *l, const char *name, int axis) {
    return emit_call(&l->e, tp_format(&l->c->s, "llvm.nvvm.read.ptx.sreg.%s.%c", name, "xyz"[axis]), l->e.i32, 0, NULL);
}

static Reg shuffle_in_mode(Lower *l, const char *intrinsic, Reg word, Reg lane) {
    return emit_call(&l->e, intrinsic, l->e.i32, 4, REGS(emit_i32(&l->e, -1), word, lane, emit_i32(&l->e, 31)));
}

static Reg shuffle(Lower *l, Reg word, Reg lane) {
    return shuffle_in_mode(l, "llvm.nvvm.shfl.sync.idx.i32", word, lane);
}

static Reg shuffle_xor(Lower *l, Reg word, int mask) {
    return shuffle_in_mode(l, "llvm.nvvm.shfl.sync.bfly.i32", word, emit_i32(&l->e, mask));
}

Reg nv_warp(Lower *l) {
    return LLVMBuildAnd(l->e.b, l->own->warp, emit_i32(&l->e, (1 << (l->thread_bits - 5)) - 1), "");
}

Reg nv_warp_linear(Lower *l, const uint32_t *basis) {
    Emit *e = &l->e;
    Reg sum = emit_i32(e, 0);
    for (int t = 5; t < l->thread_bits; t++)
        if (basis[t]) {
            Reg bit = LLVMBuildAnd(e->b, LLVMBuildLShr(e->b, l->own->warp, emit_i32(e, t - 5), ""), emit_i32(e, 1), "");
            sum = LLVMBuildXor(e->b, sum, LLVMBuildMul(e->b, bit, emit_i32(e, basis[t]), ""), "");
        }
    return sum;
}

Reg nv_shared_address(Lower *l, Reg offset, int constant) {
    Emit *e = &l->e;
    Reg address = LLVMBuildAdd(e->b, offset, LLVMBuildPtrToInt(e->b, l->shared, e->i32, ""), "");
    return constant ? LLVMBuildAdd(e->b, address, emit_i32(e, constant), "") : address;
}

static unsigned attribute_kind(const char *name) {
    return LLVMGetEnumAttributeKindForName(name, strlen(name));
}

static void set_launch_bounds(Lower *l) {
    Compile *c = l->c;
    const Op *roles = flow_roles(c);
    int registers = roles ? residency_registers(c, roles, (int)MAX(roles->attr[ROLES_BLOCKS], 1)).entry
                          : MAX(c->options.max_registers, c->register_goal);
    /* The user's limit may be less than one instruction needs, or more than a thread can have, above all where the
     * compiler has added warps. */
    if (registers)
        registers = MIN(MAX(registers, residency_least_registers(c)), residency_most_registers(c));
    emit_text_attribute(&l->e, LLVMAttributeFunctionIndex, "nvvm.reqntid", tp_format(&c->s, "%d", c->plan.threads));
    if (registers)
        emit_text_attribute(&l->e, LLVMAttributeFunctionIndex, "nvvm.maxnreg", tp_format(&c->s, "%d", registers));
}

static void declare_function(Lower *l, Reg *params) {
    Emit *e = &l->e;
    const Plan *plan = &l->c->plan;
    const Region *body = l->c->kernel->regions[0];
    int first_map = body->arg_count + (plan->persistent ? 3 : 0), count = first_map + plan->map_count;
    LLVMTypeRef *types = NEW_ARRAY(&l->c->s, LLVMTypeRef, count);
    for (int i = 0; i < count; i++) {
        Scalar scalar = i < body->arg_count ? body->args[i]->type->scalar : TY_I32;
        types[i] =
            i >= first_map ? LLVMPointerTypeInContext(e->context, 0) : emit_type(e, scalar == TY_I1 ? TY_I8 : scalar);
    }
    e->function = LLVMAddFunction(e->module, l->c->symbol, LLVMFunctionType(e->none, types, (unsigned)count, false));
    LLVMSetFunctionCallConv(e->function, LLVMPTXKernelCallConv);
    LLVMPositionBuilderAtEnd(e->b, emit_block(e, ""));
    for (int i = 0; i < count; i++) {
        Reg param = LLVMGetParam(e->function, (unsigned)i);
        if (i < body->arg_count) {
            params[i] = body->args[i]->type->scalar == TY_I1 ? LLVMBuildIsNotNull(e->b, param, "") : param;
        } else if (i < first_map) {
            l->own->grid[i - body->arg_count] = param;
        } else {
            unsigned index = (unsigned)i + 1;
            LLVMTypeRef bytes = LLVMArrayType2(e->i8, 128);
            LLVMAddAttributeAtIndex(e->function, index,
                                    LLVMCreateTypeAttribute(e->context, attribute_kind("byval"), bytes));
            LLVMAddAttributeAtIndex(e->function, index,
                                    LLVMCreateEnumAttribute(e->context, attribute_kind("align"), 64));
            emit_text_attribute(e, index, "nvvm.grid_constant", "");
            l->own->maps[i - first_map] = param;
        }
    }
}

static void begin_kernel(Lower *l, Reg *params) {
    Emit *e = &l->e;
    Compile *c = l->c;
    l->own = NEW(&c->s, BackendState);
    declare_function(l, params);
    set_launch_bounds(l);
    l->shared = LLVMAddGlobalInAddressSpace(e->module, LLVMArrayType2(e->i8, 0), "tp$shared", NV_SHARED_SPACE);
    LLVMSetAlignment(l->shared, 1024);
    l->thread = special_register(l, "tid", 0);
    bool needs_warp = false;
    FOR_OPS_DEEP (op, c->kernel) {
        l->own->stores_boxes |= op->code == OP_BOX_STORE;
        needs_warp |= op->code == OP_RING_ALLOC || op->code == OP_MMA || op->code == OP_BOX_STORE;
    }
    if (needs_warp)
        l->own->warp = shuffle(l, LLVMBuildLShr(e->b, l->thread, emit_i32(e, 5), ""), emit_i32(e, 0));
    nv_begin_rings(l);
}

static void end_kernel(Lower *l) {
    if (l->own->stores_boxes)
        nv_instruction(l, "cp.async.bulk.wait_group.read 0;", "", 0, NULL);
    nv_end_rings(l);
}

static Reg is_producer(Lower *l) {
    return LLVMBuildICmp(l->e.b, LLVMIntUGE, l->own->warp, emit_i32(&l->e, l->c->options.num_warps), "");
}

/* setmaxnreg works on whole warpgroups, so the producer has one even if a single warp does its work. */
static void begin_role(Lower *l, Region *role) {
    Emit *e = &l->e;
    int index = role == role->owner->regions[1],
        registers = residency_registers(l->c, role->owner, (int)MAX(role->owner->attr[ROLES_BLOCKS], 1)).role[index];
    if (registers)
        nv_instruction(l, tp_format(&l->c->s, "setmaxnreg.%s.sync.aligned.u32 %d;", index ? "inc" : "dec", registers),
                       "", 0, NULL);
    l->thread_bits = thread_bits_in(l->c, role);
    l->thread = LLVMBuildAnd(e->b, l->thread, emit_i32(e, (1 << l->thread_bits) - 1), "");
    l->barrier = 2 - index;
    if (1 << l->thread_bits < WARPGROUP) {
        LLVMBasicBlockRef idle = emit_block(e, ""), busy = emit_block(e, "");
        Reg limit = emit_i32(e, l->c->options.num_warps + role->owner->attr[0]);
        LLVMBuildCondBr(e->b, LLVMBuildICmp(e->b, LLVMIntULT, l->own->warp, limit, ""), busy, idle);
        LLVMPositionBuilderAtEnd(e->b, idle);
        LLVMBuildRetVoid(e->b);
        LLVMPositionBuilderAtEnd(e->b, busy);
    }
}

static void publish_shared(Lower *l) {
    nv_instruction(l, "fence.proxy.async.shared::cta;", "", 0, NULL);
}

/* The blocks of a spread program are neighbours along x. */
static Reg in_programs(Lower *l, const char *blocks, int axis) {
    Reg value = special_register(l, blocks, axis);
    int spread_bits = axis ? 0 : log2_ceil((uint64_t)l->c->plan.spread);
    return spread_bits ? LLVMBuildLShr(l->e.b, value, emit_i32(&l->e, spread_bits), "") : value;
}

static Reg program_id(Lower *l, int axis) {
    return in_programs(l, "ctaid", axis);
}

static Reg num_programs(Lower *l, int axis) {
    return l->c->plan.persistent ? l->own->grid[axis] : in_programs(l, "nctaid", axis);
}

static void barrier(Lower *l) {
    Emit *e = &l->e;
    if (l->thread_bits == 5)
        emit_call(e, "llvm.nvvm.bar.warp.sync", e->none, 1, REGS(emit_i32(e, -1)));
    else if (l->barrier)
        emit_call(e, "llvm.nvvm.barrier.cta.sync.aligned.count", e->none, 2,
                  REGS(emit_i32(e, l->barrier), emit_i32(e, 1 << l->thread_bits)));
    else
        emit_call(e, "llvm.nvvm.barrier.cta.sync.aligned.all", e->none, 1, REGS(emit_i32(e, 0)));
}

/* Each warpgroup waits at a barrier of its own, for itself and for the other's arrival. */
static void lower_turn(Lower *l, TurnStep step) {
    Emit *e = &l->e;
    Reg group = LLVMBuildLShr(e->b, nv_warp(l), emit_i32(e, 2), "");
    Reg owner = step == TURN_TAKE ? group : LLVMBuildXor(e->b, group, emit_i32(e, 1), "");
    static const char *const texts[] = {"@$1 bar.arrive $0, 256;", "bar.sync $0, 256;", "bar.arrive $0, 256;"};
    Reg args[] = {LLVMBuildAdd(e->b, owner, emit_i32(e, FIRST_TURN_BARRIER), ""), LLVMBuildIsNotNull(e->b, group, "")};
    nv_instruction(l, texts[step], step == TURN_OPEN ? "r,b" : "r", step == TURN_OPEN ? 2 : 1, args);
}

static void trap(Lower *l) {
    nv_instruction(l, "trap;", "", 0, NULL);
}

static bool lower_op(Lower *l, Op *op) {
    switch (op->code) {
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_CAS: nv_lower_access(l, op); break;
    case OP_PRINT:
    case OP_ASSERT: nv_lower_debug(l, op); break;
    case OP_SPECIAL: nv_lower_special(l, op); break;
    case OP_MMA: (op->attr[MMA_UNIT] == UNIT_WARP ? nv_lower_warp_mma : nv_lower_warpgroup_mma)(l, op); break;
    case OP_MMA_WAIT: nv_lower_mma_wait(l, op); break;
    case OP_RING_ALLOC:
    case OP_RING_ACQUIRE:
    case OP_RING_PUBLISH:
    case OP_RING_WAIT:
    case OP_RING_RELEASE: nv_lower_ring_op(l, op); break;
    case OP_COPY_ASYNC: nv_lower_copy_async(l, op); break;
    case OP_PREFETCH: nv_lower_prefetch(l, op); break;
    case OP_BOX_LOAD: nv_lower_box_load(l, op); break;
    case OP_BOX_STORE: nv_lower_box_store(l, op); break;
    case OP_TURN: lower_turn(l, (TurnStep)op->attr[0]); break;
    case OP_BLOCK_ID: lower_define_scalar(l, op->results[0], special_register(l, "ctaid", 0)); break;
    case OP_BLOCK_COUNT: lower_define_scalar(l, op->results[0], special_register(l, "nctaid", 0)); break;
    default: return nv_lower_spread(l, op);
    }
    return true;
}

const Backend nv_backend = {
    .begin_kernel = begin_kernel,
    .end_kernel = end_kernel,
    .is_producer = is_producer,
    .begin_role = begin_role,
    .publish_shared = publish_shared,
    .lower_op = lower_op,
    .program_id = program_id,
    .num_programs = num_programs,
    .barrier = barrier,
    .trap = trap,
    .shuffle = shuffle,
    .shuffle_xor = shuffle_xor,
    .load_matrices = nv_load_matrices,
    .store_matrices = nv_store_matrices,
    .reduce_warp = nv_reduce_warp,
    .exchange_mail = nv_exchange_mail,
};
