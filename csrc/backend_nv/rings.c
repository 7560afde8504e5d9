/* Rings on mbarriers. A ring's signals are `slots` full ones followed by `slots` empty ones, 8 bytes each. Each side
 * keeps a cursor: its next slot, and the parity of the phase that it waits for there. */
#include "backend_nv/nv.h"

typedef struct Cursor {
    Reg slot, parity; /* variables */
} Cursor;

typedef struct Ring {
    Cursor write, read;
    LLVMBasicBlockRef after_filling; /* where warps go that have no part in it */
} Ring;

static Reg signal_of(Lower *l, const Op *ring, Reg slot, bool empty) {
    Reg offset = LLVMBuildShl(l->e.b, slot, emit_i32(&l->e, 3), "");
    return nv_shared_address(l, offset, ring->shared_offset + (empty ? 8 * (int)ring->attr[RING_SLOTS] : 0));
}

Reg nv_full_signal(Lower *l, const Value *ring, Value *slot) {
    return signal_of(l, ring->op, lower_scalar(l, slot), false);
}

static Reg variable(Emit *e, int initial) {
    Reg address = LLVMBuildAlloca(e->b, e->i32, "");
    LLVMBuildStore(e->b, emit_i32(e, initial), address);
    return address;
}

static int producer_threads(Lower *l, const Op *ring) {
    const OpList *users = &l->users[ring->results[0]->id];
    for (int i = 0; i < users->count; i++)
        if (users->at[i]->code == OP_RING_ACQUIRE)
            return 1 << thread_bits_in(l->c, users->at[i]->parent);
    return 1;
}

static void initialize_signals(Lower *l, const Op *ring) {
    int64_t copies = ring->attr[RING_COPIES];
    int full = (ring->attr[RING_BOX_BYTES] ? 1 : 0) + (copies & COPIES_ASYNC ? producer_threads(l, ring) : 0) +
               (copies & COPIES_STORED ? producer_threads(l, ring) / 32 : 0);
    Text text = {0};
    for (int64_t i = 0; i < 2 * ring->attr[RING_SLOTS]; i++)
        text_printf(&l->c->s, &text, "mbarrier.init.shared.b64 [$0+%d], %d;\n", 8 * (int)i,
                    i < ring->attr[RING_SLOTS] ? full : l->c->options.num_warps << ring->attr[RING_PAIRED]);
    nv_instruction(l, text.data, "r", 1, REGS(signal_of(l, ring, emit_i32(&l->e, 0), false)));
}

static bool is_paired(const Compile *c) {
    return c->plan.persistent && c->plan.cluster > 1;
}

void nv_begin_rings(Lower *l) {
    Emit *e = &l->e;
    Compile *c = l->c;
    OpList rings = {0};
    FOR_OPS (op, c->kernel->regions[0])
        if (op->code == OP_RING_ALLOC)
            PUSH(&c->s, rings, op);
    if (!rings.count)
        return;
    l->own->rings = NEW_ARRAY(&c->s, Ring, c->op_count);
    /* A fresh mbarrier counts as having finished a phase of parity 1, so the producer's first lap does not wait. */
    for (int i = 0; i < rings.count; i++)
        l->own->rings[rings.at[i]->id] =
            (Ring){{variable(e, 0), variable(e, 1)}, {variable(e, 0), variable(e, 0)}, NULL};
    LLVMBasicBlockRef end = emit_if(e, LLVMBuildIsNull(e->b, l->thread, ""));
    for (int i = 0; i < c->plan.map_count; i++)
        nv_instruction(l, "prefetch.tensormap [$0];", "l", 1, &l->own->maps[i]);
    for (int i = 0; i < rings.count; i++)
        initialize_signals(l, rings.at[i]);
    if (c->plan.map_count)
        l->backend->publish_shared(l);
    emit_end_if(e, end);
    if (is_paired(c))
        nv_instruction(l,
                       "fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;",
                       "", 0, NULL);
    else
        emit_call(e, "llvm.nvvm.barrier.cta.sync.aligned.all", e->none, 1, REGS(emit_i32(e, 0)));
}

/* A block stays until the other has released its last slots. */
void nv_end_rings(Lower *l) {
    if (is_paired(l->c))
        nv_instruction(l, "barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;", "", 0, NULL);
}

/* Waits at the cursor, moves it on, and returns the slot. */
static Reg take_slot(Lower *l, const Op *ring, bool empty) {
    Emit *e = &l->e;
    const Cursor *cursor = empty ? &l->own->rings[ring->id].write : &l->own->rings[ring->id].read;
    Reg slot = LLVMBuildLoad2(e->b, e->i32, cursor->slot, ""),
        parity = LLVMBuildLoad2(e->b, e->i32, cursor->parity, "");
    if (ring->attr[RING_SLOTS] == 1)
        slot = emit_i32(e, 0);
    const char *text = tp_format(&l->c->s,
                                 "{\n.reg .pred p;\nagain:\nmbarrier.%s_wait.parity.shared.b64 p, [$0], $1;\n"
                                 "@!p bra again;\n}",
                                 l->c->target->tensor_maps ? "try" : "test");
    nv_instruction(l, text, "r,r", 2, REGS(signal_of(l, ring, slot, empty), parity));
    Reg following = LLVMBuildAdd(e->b, slot, emit_i32(e, 1), "");
    Reg wraps = LLVMBuildICmp(e->b, LLVMIntEQ, following, emit_i32(e, ring->attr[RING_SLOTS]), "");
    LLVMBuildStore(e->b, LLVMBuildSelect(e->b, wraps, emit_i32(e, 0), following, ""), cursor->slot);
    LLVMBuildStore(e->b, LLVMBuildXor(e->b, parity, LLVMBuildZExt(e->b, wraps, e->i32, ""), ""), cursor->parity);
    return slot;
}

/* Only threads that write the slot wait for it: one that merely looked on could fall two phases behind and hang. */
static Reg acquire(Lower *l, const Op *ring) {
    Reg first_warp = LLVMBuildIsNull(l->e.b, nv_warp(l), "");
    if (!ring->attr[RING_COPIES] && l->thread_bits > 5) {
        l->own->rings[ring->id].after_filling = emit_if(&l->e, first_warp);
        lower_enter(l);
    }
    Reg slot = take_slot(l, ring, true);
    if (ring->attr[RING_BOX_BYTES])
        nv_instruction(l,
                       tp_format(&l->c->s, NV_ONE_LANE("$1") "@p mbarrier.arrive.expect_tx.shared.b64 _, [$0], %d;\n}",
                                 (int)ring->attr[RING_BOX_BYTES]),
                       "r,b", 2, REGS(signal_of(l, ring, slot, false), first_warp));
    return slot;
}

/* The consumers fence these stores for the async proxy: a producer that stores has no time to spare. */
static void publish_stores(Lower *l, Reg signal) {
    Emit *e = &l->e;
    emit_call(e, "llvm.nvvm.bar.warp.sync", e->none, 1, REGS(emit_i32(e, -1)));
    Reg arrives = LLVMBuildIsNull(e->b, LLVMBuildAnd(e->b, l->thread, emit_i32(e, 31), ""), "");
    nv_instruction(l, "@$1 mbarrier.arrive.shared.b64 _, [$0];", "r,b", 2, REGS(signal, arrives));
}

static Reg wait_for_slot(Lower *l, const Op *ring) {
    Reg slot = take_slot(l, ring, false);
    if (ring->attr[RING_COPIES] & COPIES_STORED)
        l->backend->publish_shared(l);
    return slot;
}

static void publish(Lower *l, const Op *ring, const Op *op) {
    Reg signal = nv_full_signal(l, op->operands[0], op->operands[1]);
    if (ring->attr[RING_COPIES] & COPIES_ASYNC)
        nv_instruction(l, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", "r", 1, &signal);
    if (ring->attr[RING_COPIES] & COPIES_STORED)
        publish_stores(l, signal);
    if (!ring->attr[RING_COPIES] && l->thread_bits > 5) {
        lower_leave(l);
        emit_end_if(&l->e, l->own->rings[ring->id].after_filling);
    }
}

/* One lane arrives for its warp, in each block that fills the ring. */
static void release(Lower *l, const Op *ring, const Op *op) {
    Emit *e = &l->e;
    Reg slot = lower_scalar(l, op->operands[1]);
    Reg lane = LLVMBuildAnd(e->b, l->thread, emit_i32(e, 31), "");
    Reg arrives = LLVMBuildICmp(e->b, LLVMIntULE, lane, emit_i32(e, ring->attr[RING_PAIRED]), "");
    if (!value_from(op->operands[1], OP_RING_WAIT))
        arrives = LLVMBuildAnd(e->b, arrives, LLVMBuildICmp(e->b, LLVMIntSGE, slot, emit_i32(e, 0), ""), "");
    const Op *before = op->prev;
    bool fenced = false;
    for (; before && before->code == OP_RING_RELEASE; before = before->prev)
        fenced |= before->attr[0];
    if (op->attr[0] && !fenced)
        l->backend->publish_shared(l);
    if (op->attr[0] || !before || before->code != OP_MMA_WAIT) /* which has brought the lanes together already */
        emit_call(e, "llvm.nvvm.bar.warp.sync", e->none, 1, REGS(emit_i32(e, -1)));
    if (!ring->attr[RING_PAIRED]) {
        nv_instruction(l, "@$1 mbarrier.arrive.shared.b64 _, [$0];", "r,b", 2,
                       REGS(signal_of(l, ring, slot, true), arrives));
        return;
    }
    Reg block = LLVMBuildAnd(e->b, lane, emit_i32(e, 1), "");
    Reg first = emit_asm(e, "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", e->i32, 2,
                         REGS(signal_of(l, ring, emit_i32(e, 0), true), block), false);
    Reg signal = LLVMBuildAdd(e->b, first, LLVMBuildShl(e->b, slot, emit_i32(e, 3), ""), "");
    nv_instruction(l, "@$1 mbarrier.arrive.shared::cluster.b64 _, [$0];", "r,b", 2, REGS(signal, arrives));
}

void nv_lower_ring_op(Lower *l, Op *op) {
    if (op->code == OP_RING_ALLOC)
        return;
    const Op *ring = op->operands[0]->op;
    if (op->code == OP_RING_ACQUIRE)
        lower_define_scalar(l, op->results[0], acquire(l, ring));
    else if (op->code == OP_RING_WAIT)
        lower_define_scalar(l, op->results[0], wait_for_slot(l, ring));
    else if (op->code == OP_RING_RELEASE)
        release(l, ring, op);
    else
        publish(l, ring, op);
}
