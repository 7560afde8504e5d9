/* Element-wise ops on vectors, from the scalar code that GPUs use too, so that the results have the same bits.
 *
 * The shared code writes each op once, as a function on scalars: its stencil. Each use replays the stencil's
 * instructions on vectors. Where a stencil branches, the common way is the one for a false condition; if any lane takes
 * the other, the stencil itself is called for that lane. */
#include "backend_cpu/cpu.h"

typedef struct Pair {
    Reg from, to;
} Pair;

typedef struct Replay {
    Cpu *k;
    VEC(Pair) pairs;
    Reg rare; /* the lanes that leave the common way, or NULL */
} Replay;

static Reg stencil_of(Cpu *k, const Op *op) {
    Emit *e = k->e;
    if (k->stencils[op->id])
        return k->stencils[op->id];
    LLVMTypeRef types[3];
    for (int i = 0; i < op->operand_count; i++) {
        Scalar scalar = op->operands[i]->type->scalar;
        types[i] = scalar == TY_PTR ? e->i64 : emit_type(e, scalar);
    }
    LLVMTypeRef result_type = emit_type(e, op->results[0]->type->scalar);
    Reg kernel = e->function, args[3], *inputs[3], result = NULL;
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b);
    e->function = LLVMAddFunction(e->module, "", LLVMFunctionType(result_type, types, op->operand_count, false));
    LLVMSetLinkage(e->function, LLVMInternalLinkage);
    LLVMPositionBuilderAtEnd(e->b, emit_block(e, ""));
    for (int i = 0; i < op->operand_count; i++) {
        Scalar scalar = op->operands[i]->type->scalar;
        int64_t bits;
        bool is_constant = scalar != TY_PTR && ir_as_const(op->operands[i], &bits);
        args[i] = is_constant ? emit_const(e, scalar, bits) : LLVMGetParam(e->function, (unsigned)i);
        inputs[i] = &args[i];
    }
    emit_elementwise(e, op, 1, inputs, (Reg *[]){&result});
    LLVMBuildRet(e->b, result);
    k->stencils[op->id] = e->function;
    e->function = kernel;
    LLVMPositionBuilderAtEnd(e->b, here);
    return k->stencils[op->id];
}

void cpu_drop_stencils(Cpu *k) {
    for (int i = 0; i < k->c->op_count; i++)
        if (k->stencils[i] && !LLVMGetFirstUse(k->stencils[i]))
            LLVMDeleteFunction(k->stencils[i]);
}

/* TY_F16 or TY_BF16, or else TY_I1. */
static Scalar half_kind(LLVMTypeRef type) {
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    return kind == LLVMHalfTypeKind ? TY_F16 : kind == LLVMBFloatTypeKind ? TY_BF16 : TY_I1;
}

static bool is_half(LLVMTypeRef type) {
    return half_kind(type) != TY_I1;
}

static Reg replayed(const Replay *r, Reg value) {
    for (int i = r->pairs.count - 1; i >= 0; i--)
        if (r->pairs.at[i].from == value)
            return r->pairs.at[i].to;
    return is_half(LLVMTypeOf(value)) ? LLVMConstBitCast(value, r->k->e->i16) : value;
}

static Reg replay_cast(Cpu *k, Reg instruction, Reg x) {
    Emit *e = k->e;
    LLVMOpcode code = LLVMGetInstructionOpcode(instruction);
    LLVMTypeRef from = LLVMTypeOf(LLVMGetOperand(instruction, 0)), to = LLVMTypeOf(instruction);
    if (code == LLVMFPExt && is_half(from))
        return LLVMBuildFPCast(e->b, cpu_from_half(k, half_kind(from), x), cpu_type_like(to, x), "");
    if (code == LLVMFPTrunc && is_half(to))
        return cpu_to_half(k, half_kind(to), x);
    return LLVMBuildCast(e->b, code, x, cpu_type_like(is_half(to) ? e->i16 : to, x), "");
}

/* No processor divides vectors of integers, but f64 holds the quotient of 32-bit ones closely enough. */
static Reg divide_vectors(Cpu *k, bool is_signed, Reg x, Reg y) {
    Emit *e = k->e;
    LLVMTypeRef doubles = cpu_type_like(e->f64, x);
    LLVMOpcode up = is_signed ? LLVMSIToFP : LLVMUIToFP, down = is_signed ? LLVMFPToSI : LLVMFPToUI;
    Reg dividend = LLVMBuildCast(e->b, up, x, doubles, ""), divisor = LLVMBuildCast(e->b, up, y, doubles, "");
    return LLVMBuildCast(e->b, down, binary(e, LLVMFDiv, dividend, divisor), LLVMTypeOf(x), "");
}

static Reg replay_call(Cpu *k, Reg call, int count, Reg *args) {
    Emit *e = k->e;
    Reg callee = LLVMGetCalledValue(call);
    size_t length = 0;
    const char *name = LLVMGetValueName2(callee, &length);
    if (!strcmp(name, CPU_EXP2_CALL))
        return cpu_exp2(k, args[0]);
    if (!LLVMGetIntrinsicID(callee) || is_half(LLVMTypeOf(call)))
        INTERNAL_ERROR(k->c, e->loc, "no vector form of %s", name);
    if (!strncmp(name, "llvm.abs.", strlen("llvm.abs.")))
        args[1] = LLVMGetOperand(call, 1);
    LLVMTypeRef type = LLVMTypeOf(args[0]);
    Reg function = LLVMGetIntrinsicDeclaration(e->module, LLVMGetIntrinsicID(callee), &type, 1);
    return LLVMBuildCall2(e->b, LLVMGlobalGetValueType(function), function, args, (unsigned)count, "");
}

static Reg replay_instruction(const Replay *r, Reg instruction) {
    Cpu *k = r->k;
    Emit *e = k->e;
    LLVMOpcode code = LLVMGetInstructionOpcode(instruction);
    int count = LLVMGetNumOperands(instruction) - (code == LLVMCall), lanes = 1;
    Reg args[4] = {0};
    for (int i = 0; i < count; i++) {
        args[i] = replayed(r, LLVMGetOperand(instruction, (unsigned)i));
        lanes = MAX(lanes, cpu_lanes(args[i]));
    }
    for (int i = 0; i < count; i++)
        args[i] = cpu_spread(k, args[i], lanes);
    if (LLVMIsACastInst(instruction))
        return replay_cast(k, instruction, args[0]);
    switch (code) {
    case LLVMCall: return replay_call(k, instruction, count, args);
    case LLVMICmp: return LLVMBuildICmp(e->b, LLVMGetICmpPredicate(instruction), args[0], args[1], "");
    case LLVMFCmp: return LLVMBuildFCmp(e->b, LLVMGetFCmpPredicate(instruction), args[0], args[1], "");
    case LLVMSelect: return choose(e, args[0], args[1], args[2]);
    case LLVMFNeg: return LLVMBuildFNeg(e->b, args[0], "");
    default: break;
    }
    if (!LLVMIsABinaryOperator(instruction) || is_half(LLVMTypeOf(instruction)))
        INTERNAL_ERROR(k->c, e->loc, "no vector form of LLVM's instruction %d", code);
    if ((code == LLVMSDiv || code == LLVMUDiv) && lanes > 1 && !LLVMIsConstant(args[1]) &&
        LLVMTypeOf(instruction) == e->i32)
        return divide_vectors(k, code == LLVMSDiv, args[0], args[1]);
    Reg result = binary(e, code, args[0], args[1]);
    if (LLVMCanValueUseFastMathFlags(instruction) && LLVMIsAInstruction(result))
        LLVMSetFastMathFlags(result, LLVMGetFastMathFlags(instruction));
    return result;
}

static Reg incoming_from(Reg phi, LLVMBasicBlockRef from) {
    unsigned at = 0;
    while (LLVMGetIncomingBlock(phi, at) != from)
        at++;
    return LLVMGetIncomingValue(phi, at);
}

static Reg replay_common_way(Replay *r, Reg stencil) {
    Cpu *k = r->k;
    LLVMBasicBlockRef from = NULL, block = LLVMGetEntryBasicBlock(stencil);
    for (;;) {
        Reg at = LLVMGetFirstInstruction(block);
        for (; !LLVMIsATerminatorInst(at); at = LLVMGetNextInstruction(at)) {
            Reg to = LLVMIsAPHINode(at) ? replayed(r, incoming_from(at, from)) : replay_instruction(r, at);
            PUSH(&k->c->s, r->pairs, (Pair){at, to});
        }
        if (LLVMIsAReturnInst(at))
            return replayed(r, LLVMGetOperand(at, 0));
        if (LLVMIsConditional(at)) {
            Reg leaves = replayed(r, LLVMGetCondition(at)), left = r->rare ? r->rare : LLVMConstNull(k->e->i1);
            int lanes = MAX(cpu_lanes(leaves), cpu_lanes(left));
            r->rare = binary(k->e, LLVMOr, cpu_spread(k, left, lanes), cpu_spread(k, leaves, lanes));
        }
        from = block;
        block = LLVMGetSuccessor(at, LLVMGetNumSuccessors(at) - 1);
    }
}

static Reg redo_rare_lanes(Cpu *k, Reg stencil, Reg rare, int count, const Reg *args, Reg common) {
    Reg result = cpu_variable(k, LLVMTypeOf(common)), scalars[3];
    cpu_set(k, result, common);
    Branch any = cpu_if(k, cpu_any(k, rare), ODDS_RARE);
    Lanes each = cpu_each_lane(k, rare, cpu_lanes(common));
    for (int i = 0; i < count; i++)
        scalars[i] = cpu_lane_of(k, &each, args[i]);
    cpu_set_lane(k, &each, result,
                 LLVMBuildCall2(k->e->b, LLVMGlobalGetValueType(stencil), stencil, scalars, (unsigned)count, ""));
    cpu_end_lanes(k, &each);
    cpu_end_if(k, &any);
    return cpu_get(k, result);
}

Reg cpu_elementwise(Cpu *k, const Op *op, Reg *args) {
    Emit *e = k->e;
    int lanes = 1;
    for (int i = 0; i < op->operand_count; i++)
        lanes = MAX(lanes, cpu_lanes(args[i]));
    switch (op->code) {
    case OP_HINT: return args[0];
    case OP_BITCAST:
        return LLVMBuildBitCast(e->b, args[0], cpu_type_like(cpu_type(k, op->results[0]->type->scalar), args[0]), "");
    case OP_SELECT: return choose(e, args[0], cpu_spread(k, args[1], lanes), cpu_spread(k, args[2], lanes));
    case OP_ADDPTR: {
        Reg bytes = with_int(e, LLVMMul, resize(e, args[1], cpu_type_like(e->i64, args[1]), true), op->attr[0]);
        return binary(e, LLVMAdd, cpu_spread(k, args[0], lanes), cpu_spread(k, bytes, lanes));
    }
    case OP_EXTERN: return cpu_extern(k, op, args);
    default: break;
    }
    Reg stencil = stencil_of(k, op);
    Replay replay = {.k = k};
    for (int i = 0; i < op->operand_count; i++)
        PUSH(&k->c->s, replay.pairs, (Pair){LLVMGetParam(stencil, (unsigned)i), args[i]});
    Reg result = replay_common_way(&replay, stencil);
    return replay.rare ? redo_rare_lanes(k, stencil, replay.rare, op->operand_count, args, result) : result;
}
