/* Blocks that run one program together (passes/spread.c), and their mail.
 *
 * Each block has two mailboxes, which take turns, each with an mbarrier that counts the bytes that arrive. Every warp
 * of the cluster writes to every block in every turn. So once a turn's mail is complete, all warps have read that of
 * the turn before, and its boxes are free: no other barrier is needed. */
#include "backend_nv/nv.h"
#include "passes/exchange.h"

static void instruction(Lower *l, const char *text, const char *constraints, int count, Reg *args) {
    emit_asm(&l->e, text, constraints, l->e.none, count, args, true);
}

static Reg shared_address(Lower *l, Reg offset) {
    return LLVMBuildPtrToInt(l->e.b, lower_shared_pointer(l, offset, 0), l->e.i32, "");
}

static Reg own_rank(Lower *l) {
    Emit *e = &l->e;
    Reg block = emit_call(e, "llvm.nvvm.read.ptx.sreg.ctaid.x", e->i32, 0, NULL);
    return LLVMBuildAnd(e->b, block, emit_i32(e, l->c->plan.spread - 1), "");
}

static void open_mailboxes(Lower *l, const Op *op) {
    Emit *e = &l->e;
    l->mailboxes = op;
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMPositionBuilder(e->b, entry, LLVMGetFirstInstruction(entry)); /* elsewhere it would stay in local memory */
    l->mail_turn = LLVMBuildAlloca(e->b, e->i32, "turn");
    LLVMPositionBuilderAtEnd(e->b, here);
    emit_locate(e, e->loc); /* the builder took the line of the entry */
    LLVMBuildStore(e->b, emit_i32(e, 0), l->mail_turn);
    LLVMBasicBlockRef end = emit_if(e, LLVMBuildIsNull(e->b, l->thread, ""));
    for (int box = 0; box < 2; box++)
        instruction(l, "mbarrier.init.shared::cta.b64 [$0], 1;", "r,~{memory}", 1,
                    REGS(shared_address(l, emit_i32(e, op->shared_offset + box * MAILBOX_HEADER))));
    instruction(l, "fence.mbarrier_init.release.cluster;", "~{memory}", 0, NULL);
    emit_end_if(e, end);
    instruction(l, "barrier.cluster.arrive.relaxed;", "", 0, NULL);
}

bool nv_lower_spread(Lower *l, Op *op) {
    switch (op->code) {
    case OP_SPREAD_RANK: lower_define_scalar(l, op->results[0], own_rank(l)); return true;
    case OP_SPREAD_OPEN: open_mailboxes(l, op); return true;
    case OP_SPREAD_BARRIER: instruction(l, "barrier.cluster.arrive;", "~{memory}", 0, NULL); /* fall through */
    case OP_SPREAD_READY: instruction(l, "barrier.cluster.wait;", "~{memory}", 0, NULL); return true;
    default: return false;
    }
}

static void send(Lower *l, const Mail *mail, Reg barrier, Reg box) {
    Emit *e = &l->e;
    Reg place =
        LLVMBuildAdd(e->b, mail->place, LLVMBuildMul(e->b, own_rank(l), emit_i32(e, mail->rank_stride), ""), "");
    Reg distance = LLVMBuildSub(e->b, LLVMBuildAdd(e->b, box, place, ""), barrier, "");
    for (int n = 0; n < mail->receiver_count; n++) {
        Reg rank = LLVMBuildAdd(e->b, mail->first_receiver, emit_i32(e, n), "");
        Reg remote = emit_asm(e, "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", e->i32, 2,
                              REGS(shared_address(l, barrier), rank), false);
        Reg start = LLVMBuildAdd(e->b, remote, distance, "");
        for (int i = 0; i < mail->word_count; i++)
            instruction(l, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $1, [$2];",
                        "r,r,r,~{memory}", 3,
                        REGS(LLVMBuildAdd(e->b, start, emit_i32(e, mail->offsets[i]), ""), mail->words[i], remote));
    }
}

static void wait_for_phase(Lower *l, Reg barrier, Reg parity) {
    Emit *e = &l->e;
    LLVMBasicBlockRef again = emit_block(e, "await_mail"), done = emit_block(e, "mail");
    LLVMBuildBr(e->b, again);
    LLVMPositionBuilderAtEnd(e->b, again);
    Reg arrived = emit_asm(e, "mbarrier.try_wait.parity.shared::cta.b64 $0, [$1], $2;", "=b,r,r,~{memory}", e->i1, 2,
                           REGS(shared_address(l, barrier), parity), true);
    LLVMBuildCondBr(e->b, arrived, done, again);
    LLVMPositionBuilderAtEnd(e->b, done);
}

Reg nv_exchange_mail(Lower *l, const Mail *mail) {
    Emit *e = &l->e;
    Reg turn = LLVMBuildLoad2(e->b, e->i32, l->mail_turn, ""), one = emit_i32(e, 1);
    LLVMBuildStore(e->b, LLVMBuildAdd(e->b, turn, one, ""), l->mail_turn);
    Reg odd = LLVMBuildTrunc(e->b, turn, e->i1, "");
    int barriers = l->mailboxes->shared_offset, boxes = barriers + 2 * MAILBOX_HEADER;
    Reg barrier = LLVMBuildSelect(e->b, odd, emit_i32(e, barriers + MAILBOX_HEADER), emit_i32(e, barriers), "");
    Reg box = LLVMBuildSelect(e->b, odd, emit_i32(e, boxes + l->mailboxes->attr[0]), emit_i32(e, boxes), "");

    LLVMBasicBlockRef end = emit_if(e, LLVMBuildIsNull(e->b, l->thread, ""));
    instruction(l, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}", 2,
                REGS(shared_address(l, barrier), emit_i32(e, mail->bytes)));
    emit_end_if(e, end);
    /* A lane's mail vouches for the reads of its whole warp. */
    emit_call(e, "llvm.nvvm.bar.warp.sync", e->none, 1, REGS(emit_i32(e, -1)));
    end = emit_if(e, mail->sends);
    send(l, mail, barrier, box);
    emit_end_if(e, end);
    wait_for_phase(l, barrier, LLVMBuildAnd(e->b, LLVMBuildLShr(e->b, turn, one, ""), one, ""));
    return box;
}
