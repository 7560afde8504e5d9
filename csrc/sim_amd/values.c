/* LLVM's types, values and constants as slots. */
#include "sim_amd/decoder.h"

void decode_refuse(Decoder *d, LLVMValueRef what) {
    char *printed = LLVMPrintValueToString(what);
    const char *text = tp_format(d->s, "%.400s", printed + strspn(printed, " "));
    LLVMDisposeMessage(printed);
    tp_fail(d->s, FAIL_RUN, d->loc, "the simulator has no model of `%s`", text);
}

static LLVMTypeRef element_of(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetElementType(type) : type;
}

/* A buffer descriptor is its base and its extent. */
int decode_slot_count(LLVMTypeRef type) {
    int count = 0;
    switch (LLVMGetTypeKind(type)) {
    case LLVMVoidTypeKind: return 0;
    case LLVMIntegerTypeKind: return ((int)LLVMGetIntTypeWidth(type) + 63) / 64;
    case LLVMPointerTypeKind: return LLVMGetPointerAddressSpace(type) == BUFFER_SPACE ? 2 : 1;
    case LLVMVectorTypeKind: return (int)LLVMGetVectorSize(type) * decode_slot_count(LLVMGetElementType(type));
    case LLVMArrayTypeKind: return (int)LLVMGetArrayLength2(type) * decode_slot_count(LLVMGetElementType(type));
    case LLVMStructTypeKind:
        for (unsigned i = 0; i < LLVMCountStructElementTypes(type); i++)
            count += decode_slot_count(LLVMStructGetTypeAtIndex(type, i));
        return count;
    default: return 1;
    }
}

int decode_bits(const Decoder *d, LLVMTypeRef type) {
    return LLVMTypeIsSized(type) ? (int)MIN(LLVMSizeOfTypeInBits(d->layout, element_of(type)), 64) : 0;
}

Format decode_format(LLVMTypeRef type) {
    switch (LLVMGetTypeKind(element_of(type))) {
    case LLVMHalfTypeKind: return AS_F16;
    case LLVMBFloatTypeKind: return AS_BF16;
    case LLVMFloatTypeKind: return AS_F32;
    case LLVMDoubleTypeKind: return AS_F64;
    default: return AS_INTEGER;
    }
}

Slots decode_fresh(Decoder *d, int count) {
    Slots slots = {count, NEW_ARRAY(d->s, int, count)};
    for (int i = 0; i < count; i++)
        slots.at[i] = d->program->slot_count++;
    return slots;
}

int decode_constant(Decoder *d, uint64_t value) {
    void **known = map_slot(d->s, &d->constants, &value, sizeof value);
    if (!*known) {
        *known = decode_fresh(d, 1).at;
        PUSH(d->s, d->program->constants, (FixedSlot){*(int *)*known, value});
    }
    return *(int *)*known;
}

int64_t decode_stride(const Decoder *d, LLVMValueRef gep, int index, LLVMTypeRef *type, bool *is_field) {
    *is_field = index > 1 && LLVMGetTypeKind(*type) == LLVMStructTypeKind;
    if (*is_field) {
        unsigned field = (unsigned)LLVMConstIntGetZExtValue(LLVMGetOperand(gep, (unsigned)index));
        int64_t offset = (int64_t)LLVMOffsetOfElement(d->layout, *type, field);
        *type = LLVMStructGetTypeAtIndex(*type, field);
        return offset;
    }
    *type = index == 1 ? LLVMGetGEPSourceElementType(gep) : LLVMGetElementType(*type);
    return (int64_t)LLVMABISizeOfType(d->layout, *type);
}

static uint64_t scalar_constant(Decoder *d, LLVMValueRef value);

static bool is_aggregate(LLVMTypeRef type) {
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    return kind == LLVMVectorTypeKind || kind == LLVMArrayTypeKind || kind == LLVMStructTypeKind;
}

static void write_constant(Decoder *d, LLVMValueRef value, char *to) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (!is_aggregate(type)) {
        uint64_t bits = scalar_constant(d, value);
        memcpy(to, &bits, MIN(LLVMStoreSizeOfType(d->layout, type), sizeof bits));
        return;
    }
    bool is_struct = LLVMGetTypeKind(type) == LLVMStructTypeKind;
    LLVMValueRef part;
    for (unsigned i = 0; (part = LLVMGetAggregateElement(value, i)); i++)
        write_constant(d, part,
                       to + (is_struct ? LLVMOffsetOfElement(d->layout, type, i)
                                       : i * LLVMABISizeOfType(d->layout, LLVMTypeOf(part))));
}

/* The only variable in the LDS is the one that the launch sizes. */
static uint64_t global_address(Decoder *d, LLVMValueRef global) {
    LLVMValueRef contents = LLVMGetInitializer(global);
    if ((LLVMGetPointerAddressSpace(LLVMTypeOf(global)) == LDS_SPACE) != !contents)
        decode_refuse(d, global);
    if (!contents)
        return 0;
    void **known = map_slot(d->s, &d->globals, (const void *)&global, sizeof(LLVMValueRef));
    if (!*known) {
        size_t bytes = LLVMABISizeOfType(d->layout, LLVMTypeOf(contents));
        *known = tp_alloc(d->s, bytes);
        write_constant(d, contents, *known);
        PUSH(d->s, d->program->data, (SimBuffer){"a constant", (uintptr_t)*known, (uintptr_t)*known + bytes, false});
    }
    return (uintptr_t)*known;
}

static bool is_expression(LLVMValueRef value, LLVMOpcode code) {
    return LLVMIsAConstantExpr(value) && LLVMGetConstOpcode(value) == code;
}

/* The C interface gives an integer of more than 64 bits only as text. */
static unsigned __int128 wide_integer(LLVMValueRef value) {
    char *text = LLVMPrintValueToString(value);
    const char *digit = strchr(text, ' ') + 1;
    bool is_negative = *digit == '-';
    unsigned __int128 number = 0;
    for (digit += is_negative; *digit; digit++)
        number = 10 * number + (unsigned)(*digit - '0');
    LLVMDisposeMessage(text);
    return is_negative ? -number : number;
}

/* Up to 64 bits of a constant's image in memory. LLVM leaves casts that regroup bits unfolded. */
static uint64_t constant_field(Decoder *d, LLVMValueRef value, int first, int bits) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (is_expression(value, LLVMBitCast))
        return constant_field(d, LLVMGetOperand(value, 0), first, bits);
    if (LLVMGetTypeKind(type) != LLVMVectorTypeKind) {
        bool is_wide = decode_slot_count(type) > 1;
        if (is_wide && (!LLVMIsAConstantInt(value) || decode_slot_count(type) > 2))
            decode_refuse(d, value);
        return (uint64_t)((is_wide ? wide_integer(value) : scalar_constant(d, value)) >> first) & ones(bits);
    }
    if (LLVMIsAConstantExpr(value))
        decode_refuse(d, value);
    int each = (int)LLVMSizeOfTypeInBits(d->layout, LLVMGetElementType(type)), own = MIN(bits, each - first % each);
    uint64_t low = constant_field(d, LLVMGetAggregateElement(value, (unsigned)(first / each)), first % each, own);
    return own == bits ? low : low | constant_field(d, value, first + own, bits - own) << own;
}

static uint64_t constant_expression(Decoder *d, LLVMValueRef value) {
    int bits = decode_bits(d, LLVMTypeOf(value));
    if (is_expression(value, LLVMBitCast))
        return constant_field(d, value, 0, bits);
    if (is_expression(value, LLVMExtractElement))
        return constant_field(d, LLVMGetOperand(value, 0), bits * (int)scalar_constant(d, LLVMGetOperand(value, 1)),
                              bits);
    uint64_t result = scalar_constant(d, LLVMGetOperand(value, 0));
    LLVMTypeRef type = NULL;
    switch (LLVMGetConstOpcode(value)) {
    case LLVMGetElementPtr:
        for (int i = 1; i < LLVMGetNumOperands(value); i++) {
            bool is_field;
            int64_t stride = decode_stride(d, value, i, &type, &is_field);
            result += (uint64_t)stride * (is_field ? 1 : (uint64_t)LLVMConstIntGetSExtValue(LLVMGetOperand(value, i)));
        }
        return result;
    case LLVMAdd: return result + scalar_constant(d, LLVMGetOperand(value, 1));
    case LLVMSub: return result - scalar_constant(d, LLVMGetOperand(value, 1));
    case LLVMXor: return result ^ scalar_constant(d, LLVMGetOperand(value, 1));
    case LLVMPtrToInt:
    case LLVMIntToPtr:
    case LLVMTrunc: return result;
    default: decode_refuse(d, value);
    }
}

static uint64_t scalar_constant(Decoder *d, LLVMValueRef value) {
    int bits = decode_bits(d, LLVMTypeOf(value));
    if (LLVMIsUndef(value))
        return GARBAGE & ones(bits);
    if (LLVMIsAConstantFP(value))
        return LLVMConstIntGetZExtValue(LLVMConstBitCast(value, LLVMIntTypeInContext(d->context, (unsigned)bits)));
    if (LLVMIsAConstantInt(value))
        return LLVMConstIntGetZExtValue(value);
    if (LLVMIsAGlobalVariable(value))
        return global_address(d, value);
    if (LLVMIsAConstantExpr(value))
        return constant_expression(d, value) & ones(bits);
    if (!LLVMIsAConstantPointerNull(value))
        decode_refuse(d, value);
    return 0;
}

static int *flatten_constant(Decoder *d, LLVMValueRef value, int *slots) {
    LLVMTypeRef type = LLVMTypeOf(value);
    int count = decode_slot_count(type), *end = slots + count;
    if (is_expression(value, LLVMBitCast) || (!is_aggregate(type) && count > 1 && LLVMIsAConstantInt(value))) {
        for (int i = 0, bits = decode_bits(d, type); i < count; i++)
            slots[i] = decode_constant(d, constant_field(d, value, i * bits, bits));
        return end;
    }
    for (unsigned i = 0; slots < end; i++)
        if (is_aggregate(LLVMTypeOf(value)))
            slots = flatten_constant(d, LLVMGetAggregateElement(value, i), slots);
        else
            *slots++ = decode_constant(d, scalar_constant(d, value));
    return end;
}

Slots decode_value(Decoder *d, LLVMValueRef value) {
    void **known = map_slot(d->s, &d->values, (const void *)&value, sizeof(LLVMValueRef));
    int count = decode_slot_count(LLVMTypeOf(value));
    if (!*known) {
        if (!LLVMIsConstant(value))
            decode_refuse(d, value);
        *known = NEW_ARRAY(d->s, int, count);
        flatten_constant(d, value, *known);
    }
    return (Slots){count, *known};
}

Slots decode_operand(Decoder *d, int index) {
    return decode_value(d, LLVMGetOperand(d->instruction, (unsigned)index));
}

LLVMTypeRef decode_operand_type(const Decoder *d, int index) {
    return LLVMTypeOf(LLVMGetOperand(d->instruction, (unsigned)index));
}

Slots decode_concatenate(Decoder *d, Slots first, Slots second) {
    Slots both = {first.count + second.count, NEW_ARRAY(d->s, int, first.count + second.count)};
    for (int i = 0; i < both.count; i++)
        both.at[i] = i < first.count ? first.at[i] : second.at[i - first.count];
    return both;
}

Slots decode_step(Decoder *d, WaveStep step, Slots inputs, int output_count) {
    Slots outputs = step.outputs ? (Slots){output_count, step.outputs} : decode_fresh(d, output_count);
    step.input_count = inputs.count;
    step.output_count = output_count;
    step.inputs = decode_concatenate(d, inputs, outputs).at;
    step.outputs = step.inputs + inputs.count;
    step.loc = d->loc;
    PUSH(d->s, d->program->steps, step);
    return outputs;
}

Slots decode_each(Decoder *d, WaveStep step, int operand_count, int result_count) {
    enum { MOST_OPERANDS = 8 };
    Slots operands[MOST_OPERANDS], results = decode_fresh(d, result_count);
    if (operand_count > MOST_OPERANDS)
        decode_refuse(d, d->instruction);
    for (int i = 0; i < operand_count; i++) {
        operands[i] = decode_operand(d, i);
        if (operands[i].count != 1 && operands[i].count != result_count)
            decode_refuse(d, d->instruction);
    }
    for (int element = 0; element < result_count; element++) {
        int inputs[MOST_OPERANDS];
        for (int i = 0; i < operand_count; i++)
            inputs[i] = operands[i].at[element % operands[i].count];
        step.outputs = &results.at[element];
        decode_step(d, step, (Slots){operand_count, inputs}, 1);
    }
    return results;
}

Slots decode_recut(Decoder *d, Slots slots, int from, int to) {
    if (from == to)
        return slots;
    if (MAX(from, to) % MIN(from, to) || slots.count * from % to)
        decode_refuse(d, d->instruction);
    Slots cut = decode_fresh(d, slots.count * from / to);
    for (int i = 0; i < cut.count; i++) {
        WaveStep step = {from > to ? DO_FIELD : DO_JOIN, from > to ? i * to % from : from, to, .outputs = &cut.at[i]};
        decode_step(d, step, (Slots){MAX(to / from, 1), &slots.at[i * to / from]}, 1);
    }
    return cut;
}
