/* Elements of any type as the 32-bit words that shuffles and shared memory move. */
#include "lower/exchange.h"

int word_count(Scalar scalar, int count) {
    return (scalar_bytes(scalar) * count + 3) / 4;
}

void words_pack(Lower *l, Scalar scalar, int count, const Reg *elements, Reg *words) {
    Emit *e = &l->e;
    int size = scalar_bytes(scalar), step = MIN(MAX(4 / size, 1), count);
    for (int i = 0; i < count; i += step) {
        Reg packed = emit_pack(e, scalar, step, &elements[i]);
        *words++ = LLVMBuildIntCast2(e->b, packed, e->i32, false, "");
        if (size == 8)
            *words++ = LLVMBuildTrunc(e->b, LLVMBuildLShr(e->b, packed, emit_i64(e, 32), ""), e->i32, "");
    }
}

void words_unpack(Lower *l, Scalar scalar, int count, const Reg *words, Reg *elements) {
    Emit *e = &l->e;
    int size = scalar_bytes(scalar), step = MIN(MAX(4 / size, 1), count);
    LLVMTypeRef whole = LLVMIntTypeInContext(e->context, (unsigned)(8 * size * step));
    for (int i = 0; i < count; i += step) {
        Reg packed = LLVMBuildIntCast2(e->b, *words++, whole, false, "");
        if (size == 8) {
            Reg high = LLVMBuildShl(e->b, LLVMBuildZExt(e->b, *words++, whole, ""), emit_i64(e, 32), "");
            packed = LLVMBuildOr(e->b, packed, high, "");
        }
        emit_unpack(e, scalar, step, packed, &elements[i]);
    }
}

Reg *words_shuffle(Lower *l, Scalar scalar, int count, const Reg *elements, Reg lane, uint32_t mask) {
    Reg *words = NEW_ARRAY(&l->c->s, Reg, word_count(scalar, count)), *received = NEW_ARRAY(&l->c->s, Reg, count);
    words_pack(l, scalar, count, elements, words);
    for (int i = 0; i < word_count(scalar, count); i++)
        words[i] = lane ? l->backend->shuffle(l, words[i], lane) : l->backend->shuffle_xor(l, words[i], (int)mask);
    words_unpack(l, scalar, count, words, received);
    return received;
}

Reg thread_matches(Lower *l, uint32_t bits, uint32_t value) {
    Emit *e = &l->e;
    Reg own = LLVMBuildAnd(e->b, l->thread, emit_i32(e, bits), "");
    return LLVMBuildICmp(e->b, LLVMIntEQ, own, emit_i32(e, value & bits), "");
}
