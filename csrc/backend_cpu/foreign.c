/* Calls of libdevice's functions. library.c has them all, on scalars; a few are instructions on vectors. */
#include <math.h>

#include "backend_cpu/cpu.h"

static Scalar scalar_of(char letter) {
    return letter == 'f' ? TY_F32 : letter == 'd' ? TY_F64 : letter == 'i' ? TY_I32 : TY_I64;
}

static const LibraryFunction *checked_function(Cpu *k, const Op *op) {
    const LibraryFunction *function = cpu_library_at(0);
    for (int i = 1; function && strcmp(function->name, op->text) != 0; i++)
        function = cpu_library_at(i);
    if (!function)
        SOURCE_ERROR(k->c, op->loc, "libdevice has no function %s on the CPU", op->text);
    Scalar result = op->results[0]->type->scalar;
    bool fits = (int)strlen(function->arguments) == op->operand_count &&
                scalar_of(*function->result) == (result == TY_I1 ? TY_I32 : result);
    for (int i = 0; fits && i < op->operand_count; i++)
        fits = scalar_of(function->arguments[i]) == op->operands[i]->type->scalar;
    if (!fits)
        SOURCE_ERROR(k->c, op->loc, "the types of this call differ from those of libdevice's %s", op->text);
    return function;
}

static Reg as_instruction(Cpu *k, const Op *op, Reg *args) {
    static const char *const intrinsics[][3] = {
        {"__nv_rintf", "__nv_rint", "llvm.rint"},
        {"__nv_nearbyintf", "__nv_nearbyint", "llvm.rint"},
        {"__nv_truncf", "__nv_trunc", "llvm.trunc"},
        {"__nv_roundf", "__nv_round", "llvm.round"},
        {"__nv_copysignf", "__nv_copysign", "llvm.copysign"},
    };
    for (int i = 0; i < COUNT_OF(intrinsics); i++)
        if (!strcmp(op->text, intrinsics[i][0]) || !strcmp(op->text, intrinsics[i][1]))
            return emit_intrinsic(k->e, intrinsics[i][2], op->operand_count, args);
    bool tests_nan = !strncmp(op->text, "__nv_isnan", strlen("__nv_isnan"));
    if (!tests_nan && strncmp(op->text, "__nv_isinf", strlen("__nv_isinf")) != 0)
        return NULL;
    Reg holds = test_float(k->e, tests_nan ? LLVMRealUNO : LLVMRealOEQ, magnitude(k->e, args[0]), INFINITY);
    return resize(k->e, holds, cpu_type_like(cpu_type(k, op->results[0]->type->scalar), holds), false);
}

Reg cpu_extern(Cpu *k, const Op *op, Reg *args) {
    Emit *e = k->e;
    const LibraryFunction *function = checked_function(k, op);
    LLVMTypeRef type = cpu_type(k, scalar_of(*function->result));
    int lanes = 1;
    for (int i = 0; i < op->operand_count; i++)
        lanes = MAX(lanes, cpu_lanes(args[i]));
    for (int i = 0; i < op->operand_count; i++)
        args[i] = cpu_spread(k, args[i], lanes);
    Reg direct = as_instruction(k, op, args);
    if (direct)
        return direct;
    Reg results = cpu_variable(k, cpu_vector_type(type, lanes)), scalars[4];
    Lanes each = cpu_each_lane(k, emit_const(e, TY_I1, 1), lanes);
    for (int i = 0; i < op->operand_count; i++)
        scalars[i] = cpu_lane_of(k, &each, args[i]);
    cpu_set_lane(k, &each, results, emit_call(e, function->name, type, op->operand_count, scalars));
    cpu_end_lanes(k, &each);
    Reg result = cpu_get(k, results);
    return op->results[0]->type->scalar == TY_I1 ? test_int(e, LLVMIntNE, result, 0) : result;
}
