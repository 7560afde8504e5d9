/* Small helpers for values that may be scalars or vectors. */
#include "backend_cpu/cpu.h"

LLVMTypeRef cpu_type(Cpu *k, Scalar scalar) {
    Emit *e = k->e;
    return scalar == TY_PTR ? e->i64 : scalar_bits(scalar) == 16 ? e->i16 : emit_type(e, scalar);
}

LLVMTypeRef cpu_vector_type(LLVMTypeRef element, int lanes) {
    return lanes > 1 ? LLVMVectorType(element, (unsigned)lanes) : element;
}

LLVMTypeRef cpu_type_like(LLVMTypeRef element, Reg like) {
    return cpu_vector_type(element, cpu_lanes(like));
}

int cpu_lanes(Reg x) {
    return LLVMGetTypeKind(LLVMTypeOf(x)) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(LLVMTypeOf(x)) : 1;
}

LLVMTypeRef cpu_element_of(Reg x) {
    return cpu_lanes(x) > 1 ? LLVMGetElementType(LLVMTypeOf(x)) : LLVMTypeOf(x);
}

Reg cpu_spread(Cpu *k, Reg x, int lanes) {
    Emit *e = k->e;
    if (lanes == 1 || cpu_lanes(x) > 1)
        return x;
    Reg poison = LLVMGetPoison(cpu_vector_type(LLVMTypeOf(x), lanes));
    Reg first = LLVMBuildInsertElement(e->b, poison, x, emit_i64(e, 0), "");
    return LLVMBuildShuffleVector(e->b, first, poison, LLVMConstNull(cpu_vector_type(e->i32, lanes)), "");
}

Reg cpu_lane_numbers(LLVMTypeRef element, int lanes, const int64_t *numbers) {
    Reg constants[4 * MAX_LANES] = {0};
    for (int i = 0; i < lanes; i++)
        constants[i] = emit_int_like(LLVMConstNull(element), numbers[i]);
    return lanes > 1 ? LLVMConstVector(constants, (unsigned)lanes) : constants[0];
}

Reg cpu_shuffle(Cpu *k, Reg x, Reg y, int lanes, const int *picks) {
    Emit *e = k->e;
    int given = cpu_lanes(x);
    if (given == 1 && !y)
        return x;
    if (lanes == 1) {
        Reg from = picks[0] < given ? x : y;
        return given == 1 ? from : LLVMBuildExtractElement(e->b, from, emit_i64(e, picks[0] % given), "");
    }
    if (given == 1)
        return cpu_shuffle(k, LLVMBuildInsertElement(e->b, cpu_spread(k, x, 2), y, emit_i64(e, 1), ""), NULL, lanes,
                           picks);
    int64_t numbers[4 * MAX_LANES];
    bool changes = lanes != given;
    for (int i = 0; i < lanes; i++) {
        numbers[i] = picks[i];
        changes |= picks[i] != i;
    }
    if (!changes)
        return x;
    return LLVMBuildShuffleVector(e->b, x, y ? y : LLVMGetPoison(LLVMTypeOf(x)),
                                  cpu_lane_numbers(e->i32, lanes, numbers), "");
}

Reg cpu_first_lane(Cpu *k, Reg x) {
    return cpu_shuffle(k, x, NULL, 1, (int[]){0});
}

static Reg mask_differs_from(Cpu *k, Reg mask, int64_t bits, LLVMIntPredicate predicate) {
    if (cpu_lanes(mask) == 1)
        return mask;
    LLVMTypeRef word = LLVMIntTypeInContext(k->e->context, (unsigned)cpu_lanes(mask));
    return test_int(k->e, predicate, LLVMBuildBitCast(k->e->b, mask, word, ""), bits);
}

Reg cpu_any(Cpu *k, Reg mask) {
    return mask_differs_from(k, mask, 0, LLVMIntNE);
}

Reg cpu_all(Cpu *k, Reg mask) {
    return mask_differs_from(k, mask, -1, LLVMIntEQ);
}

bool cpu_is_true(Reg condition) {
    return LLVMIsAConstantInt(condition) && !LLVMIsNull(condition);
}

Reg cpu_both(Cpu *k, Reg x, Reg y) {
    if (cpu_is_true(x) || LLVMIsNull(y))
        return y;
    return cpu_is_true(y) || LLVMIsNull(x) ? x : binary(k->e, LLVMAnd, x, y);
}

Reg cpu_overloaded(Cpu *k, const char *intrinsic, int type_count, LLVMTypeRef *types, int count, Reg *args) {
    unsigned id = LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic));
    Reg function = LLVMGetIntrinsicDeclaration(k->e->module, id, types, (size_t)type_count);
    return LLVMBuildCall2(k->e->b, LLVMGlobalGetValueType(function), function, args, (unsigned)count, "");
}

Reg cpu_pointer(Cpu *k, Reg address) {
    return LLVMBuildIntToPtr(k->e->b, address, cpu_type_like(k->pointer, address), "");
}

Reg cpu_advance(Cpu *k, Reg pointer, Reg bytes) {
    return LLVMIsNull(bytes) && cpu_lanes(bytes) == 1 ? pointer
                                                      : LLVMBuildGEP2(k->e->b, k->e->i8, pointer, &bytes, 1, "");
}

static unsigned bytes_of(Cpu *k, LLVMTypeRef element) {
    return element == k->e->f32 ? 4 : element == k->e->f64 ? 8 : LLVMGetIntTypeWidth(element) / 8;
}

Reg cpu_load(Cpu *k, Scalar scalar, int lanes, Reg pointer) {
    Emit *e = k->e;
    LLVMTypeRef element = scalar == TY_I1 ? e->i8 : cpu_type(k, scalar);
    Reg load = LLVMBuildLoad2(e->b, cpu_vector_type(element, lanes), pointer, "");
    LLVMSetAlignment(load, bytes_of(k, element));
    return scalar == TY_I1 ? test_int(e, LLVMIntNE, load, 0) : load;
}

Reg cpu_store(Cpu *k, Reg value, Reg pointer) {
    Emit *e = k->e;
    if (cpu_element_of(value) == e->i1)
        value = LLVMBuildSExt(e->b, value, cpu_type_like(e->i8, value), "");
    Reg store = LLVMBuildStore(e->b, value, pointer);
    LLVMSetAlignment(store, bytes_of(k, cpu_element_of(value)));
    return store;
}

Reg cpu_variable(Cpu *k, LLVMTypeRef type) {
    Emit *e = k->e;
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMPositionBuilder(e->b, entry, LLVMGetFirstInstruction(entry));
    Reg variable = LLVMBuildAlloca(e->b, type, "");
    LLVMPositionBuilderAtEnd(e->b, here);
    emit_locate(e, e->loc); /* the builder took the line of the entry */
    return variable;
}

void cpu_set(Cpu *k, Reg variable, Reg value) {
    LLVMTypeRef type = LLVMGetAllocatedType(variable);
    int lanes = LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
    LLVMBuildStore(k->e->b, cpu_spread(k, value, lanes), variable);
}

Reg cpu_get(Cpu *k, Reg variable) {
    return LLVMBuildLoad2(k->e->b, LLVMGetAllocatedType(variable), variable, "");
}
