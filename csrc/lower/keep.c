/* The strips that a thread keeps for itself, in units of 16 bytes. In shared memory the same unit of all threads lies
 * together, so that no banks conflict; local memory is interleaved by the hardware. */
#include "lower/exchange.h"

enum { UNIT_WORDS = KEEP_UNIT / 4 };

static Reg local_frame(Lower *l, int64_t bytes) {
    Emit *e = &l->e;
    if (!l->frame) {
        LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b), entry = LLVMGetEntryBasicBlock(e->function);
        LLVMPositionBuilder(e->b, entry, LLVMGetFirstInstruction(entry));
        l->frame = LLVMBuildAlloca(e->b, LLVMArrayType2(e->i8, (uint64_t)bytes), "frame");
        LLVMSetAlignment(l->frame, KEEP_UNIT);
        LLVMPositionBuilderAtEnd(e->b, here);
        emit_locate(e, l->op->loc);
    }
    return l->frame;
}

static Reg unit_address(Lower *l, const Op *op, int units, int unit) {
    Emit *e = &l->e;
    const Op *alloc = op->operands[0]->op;
    int scale = alloc->attr[KEEP_LOCAL_BYTES] ? 1 : 1 << l->thread_bits;
    int constant = ((int)alloc->attr[KEEP_OFFSET] + unit * KEEP_UNIT) * scale;
    Reg slot =
        LLVMBuildMul(e->b, lower_scalar(l, op->operands[1]), emit_i32(e, (int64_t)units * KEEP_UNIT * scale), "");
    if (!alloc->attr[KEEP_LOCAL_BYTES]) {
        Reg own = LLVMBuildMul(e->b, l->thread, emit_i32(e, KEEP_UNIT), "");
        return lower_shared_pointer(l, LLVMBuildAdd(e->b, slot, own, ""), alloc->shared_offset + constant);
    }
    Reg start = LLVMBuildGEP2(e->b, e->i8, local_frame(l, alloc->attr[KEEP_LOCAL_BYTES]), &slot, 1, "");
    return LLVMBuildGEP2(e->b, e->i8, start, REGS(emit_i32(e, constant)), 1, "");
}

void lower_keep(Lower *l, Op *op) {
    Emit *e = &l->e;
    bool stores = op->code == OP_KEEP_STORE;
    Value *tile = stores ? op->operands[2] : op->results[0];
    Scalar scalar = tile->type->scalar;
    int count = layout_registers(op->layout), total = word_count(scalar, count), width = MIN(total, UNIT_WORDS);
    Reg *words = NEW_ARRAY(&l->c->s, Reg, total);
    Reg *elements = stores ? lower_registers(l, tile, op->layout) : NEW_ARRAY(&l->c->s, Reg, count);
    if (stores)
        words_pack(l, scalar, count, elements, words);
    LLVMTypeRef type = width > 1 ? LLVMVectorType(e->i32, (unsigned)width) : e->i32;
    for (Reg *unit = words; unit < words + total; unit += width) {
        Reg address = unit_address(l, op, total / width, (int)(unit - words) / width);
        if (stores) {
            Reg vector = width > 1 ? LLVMGetPoison(type) : *unit;
            for (int i = 0; width > 1 && i < width; i++)
                vector = LLVMBuildInsertElement(e->b, vector, unit[i], emit_i32(e, i), "");
            LLVMSetAlignment(LLVMBuildStore(e->b, vector, address), KEEP_UNIT);
        } else {
            Reg vector = LLVMBuildLoad2(e->b, type, address, "");
            LLVMSetAlignment(vector, KEEP_UNIT);
            for (int i = 0; i < width; i++)
                unit[i] = width > 1 ? LLVMBuildExtractElement(e->b, vector, emit_i32(e, i), "") : vector;
        }
    }
    if (!stores) {
        words_unpack(l, scalar, count, words, elements);
        lower_define(l, tile, elements);
    }
}
