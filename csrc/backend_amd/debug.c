/* Device-side print and assert, as records in a buffer that the host reads: see report.h. */
#include <stddef.h>

#include "backend_amd/amd.h"
#include "backend_amd/report.h"

static Reg at_byte(Emit *e, Reg pointer, Reg offset) {
    return LLVMBuildGEP2(e->b, e->i8, pointer, &offset, 1, "");
}

static Reg field(Emit *e, Reg pointer, size_t offset) {
    return at_byte(e, pointer, emit_i64(e, (int64_t)offset));
}

static void copy_words(Emit *e, Reg to, Reg from, int64_t bytes) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b), loop = emit_block(e, "copy"), end = emit_block(e, "copied");
    LLVMBuildBr(e->b, loop);
    LLVMPositionBuilderAtEnd(e->b, loop);
    Reg offset = emit_phi(e, emit_i64(e, 0), before), next = with_int(e, LLVMAdd, offset, 8);
    LLVMBuildStore(e->b, LLVMBuildLoad2(e->b, e->i64, at_byte(e, from, offset), ""), at_byte(e, to, offset));
    emit_incoming(offset, next, loop);
    LLVMBuildCondBr(e->b, test_int(e, LLVMIntULT, next, bytes), loop, end);
    LLVMPositionBuilderAtEnd(e->b, end);
}

static void report(Emit *e, Reg buffer, ReportKind kind, const Text *text, int count, Reg *args) {
    int64_t text_bytes = round_up((int64_t)text->length + 1, 8), text_start = (int64_t)sizeof(Report) + 8L * count;
    char *padded = memcpy(tp_alloc(&e->c->s, (size_t)text_bytes), text->data, text->length);
    Reg bytes = emit_i64(e, text_start + text_bytes);
    Reg start = LLVMBuildAtomicRMWSyncScope(e->b, LLVMAtomicRMWBinOpAdd, field(e, buffer, offsetof(ReportBuffer, used)),
                                            bytes, LLVMAtomicOrderingMonotonic, amd_scope(e, ""));
    Reg capacity = LLVMBuildLoad2(e->b, e->i32, field(e, buffer, offsetof(ReportBuffer, capacity)), "");
    LLVMBasicBlockRef end = emit_if(
        e, LLVMBuildICmp(e->b, LLVMIntULE, binary(e, LLVMAdd, start, bytes), resize(e, capacity, e->i64, false), ""));
    Reg record = at_byte(e, field(e, buffer, sizeof(ReportBuffer)), start);
    LLVMBuildStore(e->b, with_int(e, LLVMOr, bytes, (int64_t)kind << 32 | (int64_t)count << 48), record);
    for (int i = 0; i < count; i++)
        LLVMBuildStore(e->b, LLVMTypeOf(args[i]) == e->i32 ? resize(e, args[i], e->i64, false) : args[i],
                       field(e, record, sizeof(Report) + 8 * (size_t)i));
    copy_words(e, field(e, record, (size_t)text_start), emit_data(e, padded, (size_t)text_bytes), text_bytes);
    emit_end_if(e, end);
}

static void write_line(Emit *e, const char *format, int count, Reg *args, Reg buffer) {
    Text text = {0};
    text_append(&e->c->s, &text, format, strlen(format));
    report(e, buffer, REPORT_PRINT, &text, count, args);
}

static Reg in_any_lane(Emit *e, Reg condition) {
    int lanes = 1 << e->c->target->lane_bits;
    const char *name = tp_format(&e->c->s, "llvm.amdgcn.ballot.i%d", lanes);
    return LLVMBuildIsNotNull(e->b, emit_call(e, name, lanes == 64 ? e->i64 : e->i32, 1, &condition), "");
}

/* Each wave has a byte of the op's scratch space. */
static Reg in_any_thread(Lower *l, const Op *op, Reg condition) {
    Emit *e = &l->e;
    int lane_bits = l->c->target->lane_bits, waves = l->c->plan.threads >> lane_bits;
    Reg in_wave = in_any_lane(e, condition);
    if (waves == 1)
        return in_wave;
    Reg own = lower_shared_pointer(l, with_int(e, LLVMLShr, l->thread, lane_bits), op->shared_offset);
    LLVMBuildStore(e->b, resize(e, in_wave, e->i8, false), own);
    l->backend->barrier(l);
    Reg other = lower_shared_pointer(l, with_int(e, LLVMAnd, l->thread, waves - 1), op->shared_offset);
    return in_any_lane(e, LLVMBuildIsNotNull(e->b, LLVMBuildLoad2(e->b, e->i8, other, ""), ""));
}

/* A trap would make HIP end the process. Instead the block ends, before it meets the fault that the assertion guards
 * against. It ends as a whole, as any wave that went on would take undefined values from the others. */
static void lower_assert(Lower *l, Op *op) {
    Emit *e = &l->e;
    const Loc *loc = op->loc;
    const char *strings[] = {op->text ? op->text : "", loc && loc->file ? loc->file : "unknown",
                             loc && loc->function ? loc->function : l->c->name};
    Text text = {0};
    for (int i = 0; i < COUNT_OF(strings); i++)
        text_append(&l->c->s, &text, strings[i], strlen(strings[i]) + 1);
    Reg args[4] = {emit_i32(e, loc ? loc->line : 0)}, fails = lower_assert_fails(l, op);
    for (int axis = 0; axis < 3; axis++)
        args[1 + axis] = l->backend->program_id(l, axis);
    Reg failed = field(e, l->own->reports, offsetof(ReportBuffer, failed));
    LLVMBasicBlockRef end = emit_if(e, op->layout ? fails : binary(e, LLVMAnd, fails, lower_is_first_copy(l, NULL)));
    report(e, l->own->reports, REPORT_ASSERT, &text, COUNT_OF(args), args);
    LLVMBuildStore(e->b, emit_i32(e, 1), failed);
    emit_end_if(e, end);
    end = emit_if(e, op->layout ? in_any_thread(l, op, fails) : fails);
    emit_call(e, "llvm.amdgcn.endpgm", e->none, 0, NULL);
    emit_end_if(e, end);
}

void amd_lower_debug(Lower *l, Op *op) {
    if (op->code == OP_PRINT)
        lower_print_lines(l, op, write_line, l->own->reports);
    else
        lower_assert(l, op);
}
