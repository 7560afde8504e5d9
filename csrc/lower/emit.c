/* Small helpers for writing LLVM IR. They fold what they can see, because LLVM's time grows with what it is given. */
#include "lower/driver.h"

LLVMTypeRef emit_type(Emit *e, Scalar scalar) {
    switch (scalar) {
    case TY_I1: return e->i1;
    case TY_I16: return e->i16;
    case TY_I32: return e->i32;
    case TY_I64: return e->i64;
    case TY_F16: return LLVMHalfTypeInContext(e->context);
    case TY_BF16: return LLVMBFloatTypeInContext(e->context);
    case TY_F32: return e->f32;
    case TY_F64: return e->f64;
    case TY_PTR: return e->global_ptr;
    default: return e->i8;
    }
}

static LLVMTypeRef int_type(Emit *e, int bits) {
    return LLVMIntTypeInContext(e->context, (unsigned)bits);
}

static Reg int_const(LLVMTypeRef type, int64_t value) {
    return LLVMConstInt(type, (uint64_t)value & UINT64_MAX >> (64 - LLVMGetIntTypeWidth(type)), false);
}

Reg emit_const(Emit *e, Scalar scalar, int64_t bits) {
    Reg integer = int_const(int_type(e, scalar_bits(scalar)), bits);
    return scalar == TY_PTR ? LLVMConstIntToPtr(integer, e->global_ptr)
                            : LLVMConstBitCast(integer, emit_type(e, scalar));
}

Reg emit_i32(Emit *e, int64_t value) {
    return int_const(e->i32, value);
}

Reg emit_i64(Emit *e, int64_t value) {
    return int_const(e->i64, value);
}

static bool is_vector(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind;
}

static LLVMTypeRef element_type(LLVMTypeRef type) {
    return is_vector(type) ? LLVMGetElementType(type) : type;
}

static Reg splat_const(LLVMTypeRef type, Reg element) {
    if (!is_vector(type))
        return element;
    Reg elements[64];
    unsigned count = MIN(LLVMGetVectorSize(type), (unsigned)COUNT_OF(elements));
    for (unsigned i = 0; i < count; i++)
        elements[i] = element;
    return LLVMConstVector(elements, count);
}

Reg emit_int_like(Reg like, int64_t value) {
    return splat_const(LLVMTypeOf(like), int_const(element_type(LLVMTypeOf(like)), value));
}

Reg emit_float_like(Reg like, double value) {
    return splat_const(LLVMTypeOf(like), LLVMConstReal(element_type(LLVMTypeOf(like)), value));
}

static LLVMTypeRef signature(Emit *e, LLVMTypeRef result, int count, Reg *args) {
    LLVMTypeRef few[16];
    LLVMTypeRef *types = count <= COUNT_OF(few) ? few : NEW_ARRAY(&e->c->s, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        types[i] = LLVMTypeOf(args[i]);
    return LLVMFunctionType(result, types, (unsigned)count, false);
}

Reg emit_call(Emit *e, const char *name, LLVMTypeRef result, int count, Reg *args) {
    LLVMTypeRef type = signature(e, result, count, args);
    Reg function = LLVMGetNamedFunction(e->module, name);
    if (!function)
        function = LLVMAddFunction(e->module, name, type);
    return LLVMBuildCall2(e->b, type, function, args, (unsigned)count, "");
}

Reg emit_intrinsic(Emit *e, const char *name, int count, Reg *args) {
    LLVMTypeRef type = LLVMTypeOf(args[0]);
    Reg function = LLVMGetIntrinsicDeclaration(e->module, LLVMLookupIntrinsicID(name, strlen(name)), &type, 1);
    return LLVMBuildCall2(e->b, LLVMGlobalGetValueType(function), function, args, (unsigned)count, "");
}

static void add_attribute(Emit *e, Reg call, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(e->context, kind, 0));
}

void emit_text_attribute(Emit *e, unsigned index, const char *key, const char *value) {
    LLVMAddAttributeAtIndex(
        e->function, index,
        LLVMCreateStringAttribute(e->context, key, (unsigned)strlen(key), value, (unsigned)strlen(value)));
}

Reg emit_asm(Emit *e, const char *text, const char *constraints, LLVMTypeRef result, int count, Reg *args,
             bool ordered) {
    LLVMTypeRef type = signature(e, result, count, args);
    Reg code = LLVMGetInlineAsm(type, text, strlen(text), constraints, strlen(constraints), ordered, false,
                                LLVMInlineAsmDialectATT, false);
    Reg call = LLVMBuildCall2(e->b, type, code, args, (unsigned)count, "");
    add_attribute(e, call, "nounwind");
    if (ordered) {
        add_attribute(e, call, "convergent");
    } else {
        add_attribute(e, call, "memory"); /* 0 is memory(none) */
        add_attribute(e, call, "willreturn");
    }
    return call;
}

LLVMTypeRef emit_struct_of(Emit *e, LLVMTypeRef member, int count) {
    LLVMTypeRef *members = NEW_ARRAY(&e->c->s, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        members[i] = member;
    return LLVMStructTypeInContext(e->context, members, (unsigned)count, false);
}

Reg emit_bitcast(Emit *e, Reg value, LLVMTypeRef type) {
    while (LLVMTypeOf(value) != type && LLVMIsABitCastInst(value))
        value = LLVMGetOperand(value, 0);
    if (LLVMTypeOf(value) == type)
        return value;
    if (LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMPointerTypeKind)
        value = LLVMBuildPtrToInt(e->b, value, e->i64, "");
    if (LLVMGetTypeKind(type) == LLVMPointerTypeKind)
        return LLVMBuildIntToPtr(e->b, LLVMBuildBitCast(e->b, value, e->i64, ""), type, "");
    return LLVMBuildBitCast(e->b, value, type, "");
}

/* The vector of which the values are an aligned run, or NULL. `*run` counts runs. */
static Reg source_vector(int count, const Reg *values, int *run) {
    Reg vector = NULL;
    for (int i = 0; i < count; i++) {
        Reg value = LLVMIsABitCastInst(values[i]) ? LLVMGetOperand(values[i], 0) : values[i];
        if (!LLVMIsAExtractElementInst(value) || !LLVMIsAConstantInt(LLVMGetOperand(value, 1)))
            return NULL;
        int lane = (int)LLVMConstIntGetZExtValue(LLVMGetOperand(value, 1));
        if (!i) {
            vector = LLVMGetOperand(value, 0);
            *run = lane / count;
        }
        if (LLVMGetOperand(value, 0) != vector || lane != *run * count + i)
            return NULL;
    }
    return vector && LLVMGetVectorSize(LLVMTypeOf(vector)) % (unsigned)count == 0 ? vector : NULL;
}

static Reg build_vector(Emit *e, int count, const Reg *values) {
    Reg vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(values[0]), (unsigned)count));
    for (int i = 0; i < count; i++)
        vector = LLVMBuildInsertElement(e->b, vector, values[i], emit_i32(e, i), "");
    return vector;
}

Reg emit_pair(Emit *e, Reg low, Reg high) {
    int run = 0;
    Reg vector = source_vector(2, REGS(low, high), &run);
    if (vector && LLVMGetVectorSize(LLVMTypeOf(vector)) == 2)
        return emit_bitcast(e, vector, LLVMVectorType(LLVMTypeOf(low), 2));
    return build_vector(e, 2, REGS(low, high));
}

void emit_unpair(Emit *e, Reg pair, Reg *values) {
    for (int i = 0; i < 2; i++)
        values[i] = LLVMBuildExtractElement(e->b, pair, emit_i32(e, i), "");
}

Reg emit_pack(Emit *e, Scalar scalar, int count, const Reg *values) {
    if (scalar == TY_I1) {
        Reg bytes[8];
        for (int i = 0; i < count; i++)
            bytes[i] = LLVMBuildZExt(e->b, values[i], e->i8, "");
        return emit_pack(e, TY_I8, count, count ? bytes : NULL);
    }
    int bits = scalar_bits(scalar) * count, run = 0;
    LLVMTypeRef type = int_type(e, bits);
    if (count == 1)
        return emit_bitcast(e, values[0], type);
    Reg vector = source_vector(count, values, &run);
    if (vector) {
        unsigned runs = LLVMGetVectorSize(LLVMTypeOf(vector)) / (unsigned)count;
        if (runs == 1)
            return emit_bitcast(e, vector, type);
        return LLVMBuildExtractElement(e->b, emit_bitcast(e, vector, LLVMVectorType(type, runs)), emit_i32(e, run), "");
    }
    if (count > 2 && (bits > 32 || source_vector(2, values, &run))) {
        Reg halves[2] = {emit_pack(e, scalar, count / 2, values), emit_pack(e, scalar, count / 2, values + count / 2)};
        return emit_pack(e, scalar_int_of_bits(bits / 2), 2, halves);
    }
    return emit_bitcast(e, build_vector(e, count, values), type);
}

void emit_unpack(Emit *e, Scalar scalar, int count, Reg packed, Reg *values) {
    int bits = scalar_bits(scalar) * count;
    if (scalar == TY_I1) {
        emit_unpack(e, TY_I8, count, packed, values);
        for (int i = 0; i < count; i++)
            values[i] = LLVMBuildICmp(e->b, LLVMIntNE, values[i], LLVMConstNull(e->i8), "");
    } else if (count == 1) {
        values[0] = emit_bitcast(e, packed, emit_type(e, scalar));
    } else if (count > 2 && bits > 32) {
        Reg halves[2];
        emit_unpack(e, TY_I32, 2, packed, halves);
        emit_unpack(e, scalar, count / 2, halves[0], values);
        emit_unpack(e, scalar, count / 2, halves[1], values + count / 2);
    } else {
        Reg vector = emit_bitcast(e, packed, LLVMVectorType(emit_type(e, scalar), (unsigned)count));
        for (int i = 0; i < count; i++)
            values[i] = LLVMBuildExtractElement(e->b, vector, emit_i32(e, i), "");
    }
}

Reg emit_data(Emit *e, const void *data, size_t bytes) {
    Session *s = &e->c->s;
    void **slot = map_slot(s, &e->driver->data, data, bytes);
    if (!*slot) {
        Reg contents = LLVMConstStringInContext2(e->context, data, bytes, true);
        const char *name = tp_format(s, "%s_data%u", e->c->symbol, e->driver->data.count);
        Reg global = LLVMAddGlobalInAddressSpace(e->module, LLVMTypeOf(contents), name,
                                                 LLVMGetPointerAddressSpace(e->global_ptr));
        LLVMSetInitializer(global, contents);
        LLVMSetGlobalConstant(global, true);
        LLVMSetLinkage(global, LLVMInternalLinkage);
        LLVMSetAlignment(global, 8);
        *slot = global;
    }
    return *slot;
}

Reg emit_phi(Emit *e, Reg first, LLVMBasicBlockRef first_from) {
    Reg phi = LLVMBuildPhi(e->b, LLVMTypeOf(first), "");
    emit_incoming(phi, first, first_from);
    return phi;
}

void emit_incoming(Reg phi, Reg value, LLVMBasicBlockRef from) {
    LLVMAddIncoming(phi, &value, &from, 1);
}

LLVMBasicBlockRef emit_block(Emit *e, const char *name) {
    return LLVMAppendBasicBlockInContext(e->context, e->function, name);
}

LLVMBasicBlockRef emit_if(Emit *e, Reg condition) {
    LLVMBasicBlockRef then = emit_block(e, "then"), end = emit_block(e, "end");
    LLVMBuildCondBr(e->b, condition, then, end);
    LLVMPositionBuilderAtEnd(e->b, then);
    return end;
}

void emit_end_if(Emit *e, LLVMBasicBlockRef end) {
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->b);
    if (!LLVMGetBasicBlockTerminator(last))
        LLVMBuildBr(e->b, end);
    LLVMMoveBasicBlockAfter(end, last);
    LLVMPositionBuilderAtEnd(e->b, end);
}
