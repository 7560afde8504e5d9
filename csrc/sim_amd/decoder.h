/* The state of turning an LLVM function into steps. */
#ifndef TP_SIM_AMD_DECODER_H
#define TP_SIM_AMD_DECODER_H

#include <llvm-c/Target.h>

#include "sim_amd/program.h"

typedef struct Slots {
    int count;
    int *at;
} Slots;

typedef struct Decoder {
    Session *s;
    AmdProgram *program;
    const char *ir, *processor;
    LLVMContextRef context;
    LLVMTargetDataRef layout;
    Map values, arrivals, constants, globals, blocks; /* `arrivals` holds what each phi takes next */
    VEC(LLVMBasicBlockRef) postorder;
    LLVMValueRef instruction;
    const Loc *loc;
} Decoder;

#define SLOTS(...) ((Slots){COUNT_OF(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__}})

/* ---- values.c ---- */

_Noreturn void decode_refuse(Decoder *d, LLVMValueRef what);
int decode_slot_count(LLVMTypeRef type);
/* These two describe each slot of a scalar or a vector. */
int decode_bits(const Decoder *d, LLVMTypeRef type);
Format decode_format(LLVMTypeRef type);
Slots decode_fresh(Decoder *d, int count);
int decode_constant(Decoder *d, uint64_t value);
Slots decode_value(Decoder *d, LLVMValueRef value);
Slots decode_operand(Decoder *d, int index);
LLVMTypeRef decode_operand_type(const Decoder *d, int index);
Slots decode_concatenate(Decoder *d, Slots first, Slots second);
/* Appends a step, and returns its results. */
Slots decode_step(Decoder *d, WaveStep step, Slots inputs, int output_count);
/* One step for each slot of the result, on the first operands of the instruction. A scalar serves every element. */
Slots decode_each(Decoder *d, WaveStep step, int operand_count, int result_count);
/* The same bits in slots of another width. */
Slots decode_recut(Decoder *d, Slots slots, int from, int to);
/* The bytes that a getelementptr's index number `index` steps over, or for a field, its offset; moves `type` on. */
int64_t decode_stride(const Decoder *d, LLVMValueRef gep, int index, LLVMTypeRef *type, bool *is_field);

/* ---- calls.c ---- */

Slots decode_call(Decoder *d);

#endif
