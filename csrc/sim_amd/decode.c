/* Turns the kernel of an LLVM module into steps. */
#include <llvm-c/IRReader.h>

#include "sim_amd/decoder.h"

static Slots part_of(Slots slots, int first, int count) {
    return (Slots){count, slots.at + first};
}

static int integer(Decoder *d, LLVMOpcode opcode, int bits, int x, int y) {
    return decode_step(d, (WaveStep){DO_INTEGER, (int)opcode, bits, .from = AS_INTEGER}, SLOTS(x, y), 1).at[0];
}

static int is_equal(Decoder *d, int x, uint64_t value) {
    return decode_step(d, (WaveStep){DO_INTEGER_COMPARE, LLVMIntEQ, .bits = 64}, SLOTS(x, decode_constant(d, value)), 1)
        .at[0];
}

static int choose(Decoder *d, int condition, int x, int y) {
    return decode_step(d, (WaveStep){.action = DO_SELECT}, SLOTS(condition, x, y), 1).at[0];
}

static int sign_extend(Decoder *d, int slot, int from, int to) {
    return from == to ? slot : decode_step(d, (WaveStep){DO_SIGN_EXTEND, from, .bits = to}, SLOTS(slot), 1).at[0];
}

static bool is_wide(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMIntegerTypeKind && LLVMGetIntTypeWidth(type) > 64;
}

static Slots element_address(Decoder *d, int bits, int count) {
    Slots base = decode_operand(d, 0), result = decode_fresh(d, count);
    for (int element = 0; element < count; element++) {
        int address = base.at[element % base.count];
        LLVMTypeRef type = NULL;
        for (int i = 1; i < LLVMGetNumOperands(d->instruction); i++) {
            bool is_field;
            int64_t stride = decode_stride(d, d->instruction, i, &type, &is_field);
            Slots index = decode_operand(d, i);
            int offset = decode_constant(d, (uint64_t)stride);
            if (!is_field) {
                int steps =
                    sign_extend(d, index.at[element % index.count], decode_bits(d, decode_operand_type(d, i)), bits);
                offset = stride == 1 ? steps : integer(d, LLVMMul, bits, steps, offset);
            }
            address = integer(d, LLVMAdd, bits, address, offset);
        }
        result.at[element] = address;
    }
    return result;
}

static Slots resize(Decoder *d, WaveStep step, bool is_signed, int count) {
    Slots source = decode_operand(d, 0);
    int from = decode_bits(d, decode_operand_type(d, 0));
    if (is_wide(LLVMTypeOf(d->instruction))) {
        if (source.count != 1 || LLVMGetIntTypeWidth(LLVMTypeOf(d->instruction)) != 128)
            decode_refuse(d, d->instruction);
        int low = is_signed ? sign_extend(d, source.at[0], from, 64) : source.at[0];
        int high = is_signed ? integer(d, LLVMAShr, 64, low, decode_constant(d, 63)) : decode_constant(d, 0);
        return decode_concatenate(d, SLOTS(low), SLOTS(high));
    }
    step.action = is_signed ? DO_SIGN_EXTEND : DO_FIELD;
    step.variant = is_signed ? from : 0;
    if (is_wide(decode_operand_type(d, 0)))
        return decode_step(d, step, part_of(source, 0, 1), 1);
    return !is_signed && from <= step.bits ? source : decode_each(d, step, 1, count);
}

static Slots extract_element(Decoder *d) {
    Slots vector = decode_operand(d, 0);
    LLVMValueRef index = LLVMGetOperand(d->instruction, 1);
    if (LLVMIsAConstantInt(index) && LLVMConstIntGetZExtValue(index) < (uint64_t)vector.count)
        return part_of(vector, (int)LLVMConstIntGetZExtValue(index), 1);
    return decode_step(d, (WaveStep){.action = DO_PICK}, decode_concatenate(d, decode_operand(d, 1), vector), 1);
}

static Slots insert_element(Decoder *d) {
    Slots vector = decode_concatenate(d, decode_operand(d, 0), (Slots){0});
    LLVMValueRef index = LLVMGetOperand(d->instruction, 2);
    int element = decode_operand(d, 1).at[0];
    for (int i = 0; i < vector.count; i++)
        if (!LLVMIsAConstantInt(index))
            vector.at[i] = choose(d, is_equal(d, decode_operand(d, 2).at[0], (uint64_t)i), element, vector.at[i]);
        else if (LLVMConstIntGetZExtValue(index) == (uint64_t)i)
            vector.at[i] = element;
    return vector;
}

static Slots shuffle(Decoder *d, int bits, int count) {
    Slots both = decode_concatenate(d, decode_operand(d, 0), decode_operand(d, 1)), result = decode_fresh(d, count);
    for (int i = 0; i < count; i++) {
        int source = LLVMGetMaskValue(d->instruction, (unsigned)i);
        result.at[i] = source < 0 ? decode_constant(d, GARBAGE & ones(bits)) : both.at[source];
    }
    return result;
}

/* The first slot of the member that an extractvalue or an insertvalue names. */
static int member_start(const Decoder *d) {
    LLVMTypeRef type = decode_operand_type(d, 0);
    int start = 0;
    for (unsigned level = 0; level < LLVMGetNumIndices(d->instruction); level++) {
        unsigned index = LLVMGetIndices(d->instruction)[level];
        LLVMTypeRef outer = type;
        for (unsigned i = 0; i <= index; i++) {
            bool is_struct = LLVMGetTypeKind(outer) == LLVMStructTypeKind;
            type = is_struct ? LLVMStructGetTypeAtIndex(outer, i) : LLVMGetElementType(outer);
            start += i < index ? decode_slot_count(type) : 0;
        }
    }
    return start;
}

static Slots insert_member(Decoder *d) {
    Slots whole = decode_concatenate(d, decode_operand(d, 0), (Slots){0}), member = decode_operand(d, 1);
    memcpy(whole.at + member_start(d), member.at, sizeof(int) * (size_t)member.count);
    return whole;
}

static Slots access_memory(Decoder *d, Action action, int count) {
    LLVMValueRef in = d->instruction;
    int pointer = action == DO_STORE;
    LLVMTypeRef type = action == DO_LOAD ? LLVMTypeOf(in) : decode_operand_type(d, !pointer);
    WaveStep step = {action, (int)LLVMGetPointerAddressSpace(decode_operand_type(d, pointer)), decode_bits(d, type),
                     .from = decode_format(type)};
    if ((uint64_t)step.bits * (uint64_t)decode_slot_count(type) != 8 * LLVMStoreSizeOfType(d->layout, type))
        decode_refuse(d, in);
    step.to = step.from;
    step.access.alignment = (int)LLVMGetAlignment(in);
    step.access.is_atomic = action == DO_COMPARE_AND_SWAP || LLVMGetOrdering(in) != LLVMAtomicOrderingNotAtomic;
    if (action == DO_ATOMIC)
        step.access.update = LLVMGetAtomicRMWBinOp(in);
    Slots inputs = decode_operand(d, pointer);
    for (int i = 0; i < LLVMGetNumOperands(in); i++)
        inputs = i == pointer ? inputs : decode_concatenate(d, inputs, decode_operand(d, i));
    return decode_step(d, step, inputs, count);
}

static Slots allocate_private(Decoder *d) {
    if (!LLVMIsAConstantInt(LLVMGetOperand(d->instruction, 0)))
        decode_refuse(d, d->instruction);
    int start = (int)round_up(d->program->private_bytes, LLVMGetAlignment(d->instruction));
    d->program->private_bytes = start + (int)(LLVMABISizeOfType(d->layout, LLVMGetAllocatedType(d->instruction)) *
                                              LLVMConstIntGetZExtValue(LLVMGetOperand(d->instruction, 0)));
    return decode_concatenate(d, SLOTS(decode_constant(d, (uint64_t)start)), (Slots){0});
}

static int *arrival_slots(Decoder *d, LLVMValueRef phi) {
    void **known = map_slot(d->s, &d->arrivals, (const void *)&phi, sizeof(LLVMValueRef));
    if (!*known)
        *known = decode_fresh(d, decode_slot_count(LLVMTypeOf(phi))).at;
    return *known;
}

static void feed_phis(Decoder *d, LLVMBasicBlockRef to) {
    for (LLVMValueRef phi = LLVMGetFirstInstruction(to); LLVMIsAPHINode(phi); phi = LLVMGetNextInstruction(phi))
        for (unsigned i = 0; i < LLVMCountIncoming(phi); i++) {
            if (LLVMGetIncomingBlock(phi, i) != LLVMGetInstructionParent(d->instruction))
                continue;
            Slots value = decode_value(d, LLVMGetIncomingValue(phi, i));
            decode_step(d, (WaveStep){DO_MOVE, .outputs = arrival_slots(d, phi)}, value, value.count);
        }
}

static int stretch_of(const Decoder *d, LLVMBasicBlockRef block) {
    return d->postorder.count - 1 - *(int *)map_get(&d->blocks, (const void *)&block, sizeof(LLVMBasicBlockRef));
}

static Slots branch(Decoder *d) {
    LLVMValueRef in = d->instruction;
    int count = (int)LLVMGetNumSuccessors(in), choice = decode_constant(d, 0);
    WaveStep step = {DO_BRANCH, count, .targets = NEW_ARRAY(d->s, int, count)};
    if (LLVMIsASwitchInst(in)) {
        for (int i = 1; i < count; i++) {
            uint64_t value = LLVMConstIntGetZExtValue(LLVMGetSwitchCaseValue(in, (unsigned)i));
            choice = choose(d, is_equal(d, decode_operand(d, 0).at[0], value), decode_constant(d, (uint64_t)i), choice);
        }
    } else if (count == 2) {
        choice = is_equal(d, decode_value(d, LLVMGetCondition(in)).at[0], 0);
    }
    for (int i = 0; i < count; i++) {
        feed_phis(d, LLVMGetSuccessor(in, (unsigned)i));
        step.targets[i] = stretch_of(d, LLVMGetSuccessor(in, (unsigned)i));
    }
    return decode_step(d, step, SLOTS(choice), 0);
}

static WaveStep as(WaveStep step, Action action, int variant) {
    step.action = action;
    step.variant = variant;
    return step;
}

static Slots negate(Decoder *d, int bits) {
    Slots result = decode_concatenate(d, decode_operand(d, 0), (Slots){0});
    for (int i = 0; i < result.count; i++)
        result.at[i] = integer(d, LLVMXor, bits, result.at[i], decode_constant(d, UINT64_C(1) << (bits - 1)));
    return result;
}

static Slots calculate(Decoder *d, LLVMOpcode opcode, int count) {
    LLVMTypeRef type = LLVMTypeOf(d->instruction), source = decode_operand_type(d, 0);
    WaveStep step = {.bits = decode_bits(d, type), .from = decode_format(source), .to = decode_format(type)};
    WaveStep by_source = {.bits = decode_bits(d, source), .from = step.from, .to = step.to};
    switch (opcode) {
    case LLVMFNeg: return negate(d, step.bits);
    case LLVMFAdd: return decode_each(d, as(step, DO_REAL, FN_ADD), 2, count);
    case LLVMFSub: return decode_each(d, as(step, DO_REAL, FN_SUB), 2, count);
    case LLVMFMul: return decode_each(d, as(step, DO_REAL, FN_MUL), 2, count);
    case LLVMFDiv: return decode_each(d, as(step, DO_REAL, FN_DIV), 2, count);
    case LLVMFRem: return decode_each(d, as(step, DO_REAL, FN_REM), 2, count);
    case LLVMFPExt:
    case LLVMFPTrunc: return decode_each(d, as(step, DO_REAL, FN_SAME), 1, count);
    case LLVMFPToUI: return decode_each(d, as(step, DO_TO_INTEGER, 0), 1, count);
    case LLVMFPToSI: return decode_each(d, as(step, DO_TO_INTEGER, CONVERT_SIGNED), 1, count);
    case LLVMUIToFP: return decode_each(d, as(by_source, DO_FROM_INTEGER, 0), 1, count);
    case LLVMSIToFP: return decode_each(d, as(by_source, DO_FROM_INTEGER, CONVERT_SIGNED), 1, count);
    case LLVMICmp:
        return decode_each(d, as(by_source, DO_INTEGER_COMPARE, (int)LLVMGetICmpPredicate(d->instruction)), 2, count);
    case LLVMFCmp:
        return decode_each(d, as(by_source, DO_REAL_COMPARE, (int)LLVMGetFCmpPredicate(d->instruction)), 2, count);
    case LLVMSelect: return decode_each(d, as(step, DO_SELECT, 0), 3, count);
    case LLVMTrunc:
    case LLVMZExt:
    case LLVMSExt:
    case LLVMPtrToInt:
    case LLVMIntToPtr: return resize(d, step, opcode == LLVMSExt, count);
    case LLVMBitCast: return decode_recut(d, decode_operand(d, 0), by_source.bits, step.bits);
    case LLVMGetElementPtr: return element_address(d, step.bits, count);
    case LLVMShuffleVector: return shuffle(d, step.bits, count);
    case LLVMAddrSpaceCast:
        if (step.bits != 64 || by_source.bits != 64)
            decode_refuse(d, d->instruction);
        return decode_operand(d, 0);
    default: break;
    }
    if (!LLVMIsABinaryOperator(d->instruction) || (is_wide(type) && LLVMGetIntTypeWidth(type) != 128))
        decode_refuse(d, d->instruction);
    if (is_wide(type))
        return decode_step(d, as(step, DO_WIDE_INTEGER, (int)opcode),
                           decode_concatenate(d, decode_operand(d, 0), decode_operand(d, 1)), 2);
    return decode_each(d, as(step, DO_INTEGER, (int)opcode), 2, count);
}

static Slots translate(Decoder *d) {
    int count = decode_slot_count(LLVMTypeOf(d->instruction));
    LLVMOpcode opcode = LLVMGetInstructionOpcode(d->instruction);
    switch (opcode) {
    case LLVMRet: return decode_step(d, (WaveStep){.action = DO_RETURN}, (Slots){0}, 0);
    case LLVMUnreachable: return decode_step(d, (WaveStep){.action = DO_TRAP}, (Slots){0}, 0);
    case LLVMBr:
    case LLVMSwitch: return branch(d);
    case LLVMPHI:
        return decode_step(d, (WaveStep){.action = DO_MOVE}, (Slots){count, arrival_slots(d, d->instruction)}, count);
    case LLVMFence: return (Slots){0};
    case LLVMCall: return decode_call(d);
    case LLVMAlloca: return allocate_private(d);
    case LLVMLoad: return access_memory(d, DO_LOAD, count);
    case LLVMStore: return access_memory(d, DO_STORE, count);
    case LLVMAtomicRMW: return access_memory(d, DO_ATOMIC, count);
    case LLVMAtomicCmpXchg: return access_memory(d, DO_COMPARE_AND_SWAP, count);
    case LLVMFreeze: return decode_operand(d, 0);
    case LLVMExtractElement: return extract_element(d);
    case LLVMInsertElement: return insert_element(d);
    case LLVMExtractValue: return part_of(decode_operand(d, 0), member_start(d), count);
    case LLVMInsertValue: return insert_member(d);
    default: return calculate(d, opcode, count);
    }
}

static void locate(Decoder *d) {
    int line = (int)LLVMGetDebugLocLine(d->instruction),
        column = MAX((int)LLVMGetDebugLocColumn(d->instruction) - 1, 0);
    if (!line || (d->loc && d->loc->line == line && d->loc->column == column))
        return;
    unsigned name_length, folder_length;
    const char *name = LLVMGetDebugLocFilename(d->instruction, &name_length);
    const char *folder = LLVMGetDebugLocDirectory(d->instruction, &folder_length);
    folder_length = name_length && name[0] != '/' ? folder_length : 0;
    const char *file = tp_format(d->s, "%.*s%s%.*s", (int)folder_length, folder_length ? folder : "",
                                 folder_length ? "/" : "", (int)name_length, name_length ? name : "");
    d->loc = tp_copy(d->s, &(Loc){file, d->program->name, line, column, column, NULL, 0}, sizeof(Loc));
}

static void visit(Decoder *d, LLVMBasicBlockRef block) {
    void **known = map_slot(d->s, &d->blocks, (const void *)&block, sizeof(LLVMBasicBlockRef));
    if (*known)
        return;
    *known = NEW(d->s, int);
    LLVMValueRef last = LLVMGetBasicBlockTerminator(block);
    for (unsigned i = LLVMGetNumSuccessors(last); i > 0; i--)
        visit(d, LLVMGetSuccessor(last, i - 1));
    *(int *)*known = d->postorder.count;
    PUSH(d->s, d->postorder, block);
}

static void define(Decoder *d, LLVMValueRef value, Slots slots) {
    if (slots.count)
        *map_slot(d->s, &d->values, (const void *)&value, sizeof(LLVMValueRef)) = slots.at;
}

/* In reverse postorder, every value but a phi's is defined before it is used. */
static void decode_kernel(Decoder *d, LLVMValueRef kernel) {
    AmdProgram *program = d->program;
    size_t length;
    const char *name = LLVMGetValueName2(kernel, &length);
    program->name = tp_format(d->s, "%.*s", (int)length, name);
    for (LLVMValueRef param = LLVMGetFirstParam(kernel); param; param = LLVMGetNextParam(param)) {
        if (decode_slot_count(LLVMTypeOf(param)) != 1)
            decode_refuse(d, param);
        Slots slots = decode_fresh(d, 1);
        PUSH(d->s, program->parameters, (KernelParameter){slots.at[0], decode_bits(d, LLVMTypeOf(param))});
        define(d, param, slots);
    }
    visit(d, LLVMGetEntryBasicBlock(kernel));
    for (int i = d->postorder.count - 1; i >= 0; i--) {
        PUSH(d->s, program->stretches, (Stretch){program->steps.count, 0});
        for (LLVMValueRef in = LLVMGetFirstInstruction(d->postorder.at[i]); in; in = LLVMGetNextInstruction(in)) {
            d->instruction = in;
            locate(d);
            define(d, in, translate(d));
        }
    }
    amd_sim_arrange(d->s, program);
}

static void decode_module(void *data) {
    Decoder *d = data;
    LLVMMemoryBufferRef text = LLVMCreateMemoryBufferWithMemoryRange(d->ir, strlen(d->ir), "kernel", true);
    LLVMModuleRef module;
    char *message = NULL;
    bool failed = LLVMParseIRInContext2(d->context, text, &module, &message);
    LLVMDisposeMemoryBuffer(text);
    if (failed) {
        const char *copy = tp_format(d->s, "%.1000s", message);
        LLVMDisposeMessage(message);
        tp_fail(d->s, FAIL_RUN, NULL, "the simulator cannot read the LLVM IR: %s", copy);
    }
    d->layout = LLVMGetModuleDataLayout(module);
    LLVMValueRef kernel = LLVMGetFirstFunction(module);
    while (kernel && (LLVMIsDeclaration(kernel) || LLVMGetFunctionCallConv(kernel) != LLVMAMDGPUKERNELCallConv))
        kernel = LLVMGetNextFunction(kernel);
    if (!kernel)
        tp_fail(d->s, FAIL_RUN, NULL, "the LLVM IR holds no kernel for an AMD GPU");
    decode_kernel(d, kernel);
}

AmdProgram *amd_sim_parse(Session *s, const char *ir, const char *processor) {
    Decoder d = {.s = s, .program = NEW(s, AmdProgram), .ir = ir, .processor = processor};
    d.program->lanes = strncmp(processor, "gfx9", 4) ? 32 : 64;
    d.context = LLVMContextCreate();
    bool done = tp_try(s, decode_module, &d);
    LLVMContextDispose(d.context);
    if (!done)
        tp_rethrow(s);
    return d.program;
}

int amd_sim_parameter_count(const AmdProgram *program) {
    return program->parameters.count;
}

size_t amd_sim_parameter_bytes(const AmdProgram *program, int index) {
    return (size_t)(program->parameters.at[index].bits + 7) / 8;
}
