/* What every back end needs to write LLVM IR: the module, small helpers, and element-wise arithmetic. */
#ifndef TP_LOWER_EMIT_H
#define TP_LOWER_EMIT_H

#include <llvm-c/Core.h>

#include "ir/compile.h"

typedef LLVMValueRef Reg;

typedef struct Emit {
    Compile *c;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef b;
    LLVMValueRef function;
    LLVMTypeRef none, i1, i8, i16, i32, i64, f32, f64, global_ptr, shared_ptr;
    const Loc *loc;        /* of the op being lowered */
    struct Driver *driver; /* see driver.h */
} Emit;

/* ---- emit.c ---- */

/* f16 and bf16 are LLVM's half and bfloat; the 8-bit floats are i8. */
LLVMTypeRef emit_type(Emit *e, Scalar scalar);
Reg emit_const(Emit *e, Scalar scalar, int64_t bits);
Reg emit_i32(Emit *e, int64_t value);
Reg emit_i64(Emit *e, int64_t value);
static inline bool emit_is_true(Reg x) {
    return LLVMIsAConstantInt(x) && !LLVMIsNull(x);
}
#define REGS(...) ((Reg[]){__VA_ARGS__})
/* Calls an intrinsic, given with its full suffix, or an external function; declares it on first use. */
Reg emit_call(Emit *e, const char *name, LLVMTypeRef result, int count, Reg *args);
/* Inline assembly. An ordered one has side effects and is convergent; any other is a function of its operands. */
Reg emit_asm(Emit *e, const char *text, const char *constraints, LLVMTypeRef result, int count, Reg *args,
             bool ordered);
/* Of the function, or of its parameter `index` - 1. */
void emit_text_attribute(Emit *e, unsigned index, const char *key, const char *value);
LLVMTypeRef emit_struct_of(Emit *e, LLVMTypeRef member, int count);
/* `count` values as one integer of their total width, at most 64 bits, the first lowest; and back. i1 takes a byte. */
Reg emit_pack(Emit *e, Scalar scalar, int count, const Reg *values);
void emit_unpack(Emit *e, Scalar scalar, int count, Reg packed, Reg *values);
/* Two values as a vector, and back. Like emit_pack, it adds nothing if they came out of one. */
Reg emit_pair(Emit *e, Reg low, Reg high);
void emit_unpair(Emit *e, Reg pair, Reg *values);
Reg emit_bitcast(Emit *e, Reg value, LLVMTypeRef type); /* also between pointers and i64 */
/* Calls an overloaded intrinsic, such as "llvm.fma", whose result has the type of its first argument. */
Reg emit_intrinsic(Emit *e, const char *name, int count, Reg *args);
/* A constant of the same type as `like`, which may be a vector. */
Reg emit_int_like(Reg like, int64_t value);
Reg emit_float_like(Reg like, double value);
/* A pointer to read-only data in global memory; equal data is stored once. */
Reg emit_data(Emit *e, const void *data, size_t bytes);
Reg emit_phi(Emit *e, Reg first, LLVMBasicBlockRef first_from); /* emit_incoming adds the other edges */
void emit_incoming(Reg phi, Reg value, LLVMBasicBlockRef from);
LLVMBasicBlockRef emit_block(Emit *e, const char *name);
/* Code between these two runs only where the condition holds. */
LLVMBasicBlockRef emit_if(Emit *e, Reg condition);
void emit_end_if(Emit *e, LLVMBasicBlockRef end);

/* ---- line_info.c ---- */

/* Sets `loc`, the source of the instructions that follow. */
void emit_locate(Emit *e, const Loc *loc);

/* ---- print.c ---- */

/* The format for one element of an operand of a `print`. It takes the three program ids, and then what this adds to
 * `args`: at most MAX_RANK + 1 values. */
const char *emit_print_line(Emit *e, const Op *op, int operand, Reg index, Reg element, Reg *args, int *count);

/* ---- scalar.c ---- */

/* Applies an ELEMENTWISE op other than `map` to `count` elements: inputs[operand][i] gives outputs[result][i].
 * Elements 2j and 2j + 1 are usually neighbours in memory and in tensor-core operands, so pair those. */
void emit_elementwise(Emit *e, const Op *op, int count, Reg *const *inputs, Reg **outputs);

#endif
