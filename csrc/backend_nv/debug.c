/* Device-side print and assert, through the driver's vprintf and __assertfail; and the special registers. */
#include "backend_nv/nv.h"
#include "lower/arithmetic.h"

static LLVMTypeRef generic_pointer(Emit *e) {
    return LLVMPointerTypeInContext(e->context, 0);
}

static Reg string(Emit *e, const char *text) {
    return LLVMBuildAddrSpaceCast(e->b, emit_data(e, text, strlen(text) + 1), generic_pointer(e), "");
}

/* ---- print ---- */

/* vprintf reads its arguments from a buffer, each at its natural alignment. */
static void call_printf(Emit *e, const char *format, int count, Reg *args, Reg buffer) {
    int offset = 0;
    for (int i = 0; i < count; i++) {
        int bytes = LLVMTypeOf(args[i]) == e->i32 ? 4 : 8;
        offset = (int)round_up(offset, bytes);
        LLVMBuildStore(e->b, args[i], LLVMBuildGEP2(e->b, e->i8, buffer, REGS(emit_i32(e, offset)), 1, ""));
        offset += bytes;
    }
    emit_call(e, "vprintf", e->i32, 2, REGS(string(e, format), buffer));
}

static Reg stack_buffer(Emit *e, int words) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(e->context);
    LLVMPositionBuilder(builder, entry, LLVMGetFirstInstruction(entry));
    Reg buffer = LLVMBuildAlloca(builder, LLVMArrayType2(e->i64, (uint64_t)words), "");
    LLVMDisposeBuilder(builder);
    LLVMPositionBuilderAtEnd(e->b, here);
    return buffer;
}

static void lower_print(Lower *l, Op *op) {
    lower_print_lines(l, op, call_printf, stack_buffer(&l->e, MAX_PRINT_ARGS));
}

/* ---- assert ---- */

static void lower_assert(Lower *l, Op *op) {
    Emit *e = &l->e;
    const Layout *layout = op->layout;
    LLVMBasicBlockRef end = emit_if(e, lower_assert_fails(l, op));
    const Loc *loc = op->loc;
    Reg args[] = {string(e, op->text ? op->text : ""), string(e, loc && loc->file ? loc->file : "unknown"),
                  emit_i32(e, loc ? loc->line : 0), string(e, loc && loc->function ? loc->function : l->c->name),
                  emit_i64(e, 1)};
    emit_call(e, "__assertfail", e->none, COUNT_OF(args), args);
    /* The call does not return. Unless ptxas sees that, it keeps all live values out of the callee's registers. */
    l->backend->trap(l);
    LLVMBuildUnreachable(e->b);
    LLVMPositionBuilderAtEnd(e->b, end);
    /* No thread may run ahead into the fault that the assertion guards against: that would hide the message. */
    if (layout && l->c->plan.threads == 32) /* after a warp's own barrier, ptxas compiles what follows twice */
        emit_call(e, "llvm.nvvm.barrier.cta.sync.aligned.all", e->none, 1, REGS(emit_i32(e, 0)));
    else if (layout)
        l->backend->barrier(l);
}

void nv_lower_debug(Lower *l, Op *op) {
    if (op->code == OP_PRINT)
        lower_print(l, op);
    else
        lower_assert(l, op);
}

/* ---- special ---- */

void nv_lower_special(Lower *l, Op *op) {
    Emit *e = &l->e;
    switch ((SpecialKind)op->attr[0]) {
    case SPECIAL_SM_ID:
        lower_define_scalar(l, op->results[0], emit_asm(e, "mov.u32 $0, %smid;", "=r", e->i32, 0, NULL, true));
        break;
    case SPECIAL_TIMER:
        lower_define_scalar(l, op->results[0], emit_asm(e, "mov.u64 $0, %globaltimer;", "=l", e->i64, 0, NULL, true));
        break;
    default: /* Before sm_90 a kernel starts only when the last has ended, so there is nothing to do. */
        if (l->c->target->version >= 90)
            emit_asm(e, op->attr[0] == SPECIAL_GRID_WAIT ? "griddepcontrol.wait;" : "griddepcontrol.launch_dependents;",
                     "", e->none, 0, NULL, true);
    }
}
