/* Instructions take several consecutive registers, which LLVM knows as vectors. A tile that comes from such
 * instructions stays in those vectors across branches and trips: taken apart, an accumulator is copied on every trip,
 * and a load is waited for where it starts. */
#include "backend_amd/amd.h"
#include "ir/matrix_core.h"
#include "lower/exchange.h"

enum { MOST_WORDS = 8, MOST_ELEMENTS = 16, MOST_HOPS = 8 };

/* The vector whose elements these are, in order; or NULL. */
static Reg whole_vector(int count, const Reg *values) {
    Reg vector = LLVMIsAExtractElementInst(values[0]) ? LLVMGetOperand(values[0], 0) : NULL;
    for (int i = 0; vector && i < count; i++)
        if (!LLVMIsAExtractElementInst(values[i]) || LLVMGetOperand(values[i], 0) != vector ||
            !LLVMIsAConstantInt(LLVMGetOperand(values[i], 1)) ||
            LLVMConstIntGetSExtValue(LLVMGetOperand(values[i], 1)) != i)
            return NULL;
    return vector && LLVMGetVectorSize(LLVMTypeOf(vector)) == (unsigned)count ? vector : NULL;
}

Reg amd_gather(Emit *e, int count, const Reg *values) {
    Reg vector = count == 1 ? values[0] : whole_vector(count, values);
    if (vector)
        return vector;
    vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(values[0]), (unsigned)count));
    for (int i = 0; i < count; i++)
        vector = LLVMBuildInsertElement(e->b, vector, values[i], emit_i32(e, i), "");
    return vector;
}

void amd_scatter(Emit *e, int count, Reg vector, Reg *values) {
    for (int i = 0; i < count; i++)
        values[i] = count == 1 ? vector : LLVMBuildExtractElement(e->b, vector, emit_i32(e, i), "");
}

Reg amd_pack(Lower *l, Scalar scalar, int count, const Reg *elements) {
    if (count * scalar_bytes(scalar) < 4)
        return emit_pack(&l->e, scalar, count, elements);
    Reg words[MOST_WORDS];
    words_pack(l, scalar, count, elements, words);
    return amd_gather(&l->e, word_count(scalar, count), words);
}

void amd_unpack(Lower *l, Scalar scalar, int count, Reg packed, Reg *elements) {
    if (count * scalar_bytes(scalar) < 4) {
        emit_unpack(&l->e, scalar, count, packed, elements);
        return;
    }
    Reg words[MOST_WORDS];
    amd_scatter(&l->e, word_count(scalar, count), packed, words);
    words_unpack(l, scalar, count, words, elements);
}

/* What the last trip or the first way gives to an argument or result of control flow; else NULL. */
static const Value *passed_on(const Value *value) {
    const Op *owner = value->op ? value->op : value->region->owner;
    if (owner->code != OP_FOR && owner->code != OP_IF)
        return NULL;
    const Op *last = owner->regions[0]->last;
    return last->target == owner ? last->operands[value->index - !value->op] : NULL;
}

uint32_t amd_bundle_of(Lower *l, const Value *value) {
    const Value *source = value;
    for (int hops = 0; hops < MOST_HOPS && passed_on(source); hops++)
        source = passed_on(source);
    if (source->layout != value->layout)
        return 0;
    if (value_from(source, OP_LOAD)) {
        Access a = access_describe(l, source->op);
        return a.offsets[a.vector - 1];
    }
    const MatrixCore *core = value_from(source, OP_MMA) ? matrix_core_of(source->op) : NULL;
    return core ? layout_offset(value->layout, (core->size >> matrix_core_group_bits(l->c->target, core)) - 1) : 0;
}

static int register_of(const Value *value, uint32_t bits, int bundle, int element) {
    uint32_t rest = value->layout->register_mask & ~bits;
    return layout_register_at(value->layout, subset_at(rest, bundle) | subset_at(bits, element));
}

Reg *amd_bundle(Lower *l, const Value *value, uint32_t bits, const Reg *registers) {
    Scalar scalar = value->type->scalar;
    int size = subset_count(bits), count = layout_registers(value->layout) / size;
    Reg *bundles = NEW_ARRAY(&l->c->s, Reg, count), elements[MOST_ELEMENTS] = {0};
    for (int n = 0; n < count; n++) {
        for (int i = 0; i < size; i++)
            elements[i] = registers[register_of(value, bits, n, i)];
        bundles[n] = scalar_bytes(scalar) < 4 ? amd_pack(l, scalar, size, elements) : amd_gather(&l->e, size, elements);
    }
    return bundles;
}

Reg *amd_unbundle(Lower *l, const Value *value, uint32_t bits, const Reg *bundles) {
    Scalar scalar = value->type->scalar;
    int size = subset_count(bits), count = layout_registers(value->layout) / size;
    Reg *registers = NEW_ARRAY(&l->c->s, Reg, layout_registers(value->layout)), elements[MOST_ELEMENTS] = {0};
    for (int n = 0; n < count; n++) {
        if (scalar_bytes(scalar) < 4)
            amd_unpack(l, scalar, size, bundles[n], elements);
        else
            amd_scatter(&l->e, size, bundles[n], elements);
        for (int i = 0; i < size; i++)
            registers[register_of(value, bits, n, i)] = elements[i];
    }
    return registers;
}
