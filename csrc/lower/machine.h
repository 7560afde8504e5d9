/* What differs between instruction sets: how LLVM is set up, and the few instructions that LLVM IR cannot name. */
#ifndef TP_LOWER_MACHINE_H
#define TP_LOWER_MACHINE_H

#include "lower/emit.h"

/* On f32, within 2 units in the last place. Subnormal operands and results may count as zero. */
typedef enum Estimate { ESTIMATE_EXP2, ESTIMATE_RECIPROCAL, ESTIMATE_SQRT, ESTIMATE_RSQRT } Estimate;

typedef struct Machine {
    const char *triple;
    void (*register_target)(void); /* runs once in a process */
    const char *const *llvm_flags; /* ends with NULL */
    const char *(*features)(const Target *target);
    void (*amend_assembly)(Compile *c); /* may be NULL */
    /* The first gets ready while LLVM runs, or gives NULL if there is none; the second makes c->binary from
     * c->assembly. */
    struct Assembler *(*start_assembler)(Compile *c);
    void (*assemble)(struct Assembler *assembler);
    /* Only for CPUs, which have no assembler: LLVM itself makes c->binary, an object file. */
    void (*lower)(Emit *e);
    const char *passes;
    /* Only for AMD GPUs: makes c->binary, an object file, loadable, and reads its use of registers. */
    void (*link)(Compile *c);
    /* Likewise, for an `extern` op: its result where no library is needed, or NULL; else the library's name for it.
     * The third runs once the library is linked. */
    Reg (*inline_call)(Emit *e, const Op *call, Reg *args);
    const char *(*library_symbol)(Emit *e, const Op *call);
    void (*finish_library)(Emit *e);

    Reg (*estimate)(Emit *e, Estimate function, Reg x);
    /* The f32 quotient within 2 units in the last place, for all operands. */
    Reg (*divide_float)(Emit *e, Reg x, Reg y);
    /* On i32 or i64. It never traps. */
    Reg (*divide_int)(Emit *e, bool is_signed, Reg x, Reg y);
    /* The i64 product of two unsigned i32, as one instruction that stays whole. May be NULL. */
    Reg (*multiply_wide)(Emit *e, Reg x, Reg y);
    /* From f32 or f64 to i32 or i64: truncates and saturates, and NaN gives 0. */
    Reg (*float_to_int)(Emit *e, bool is_signed, Reg x, LLVMTypeRef to);
    /* Casts two floats with one instruction, to the same bits as casts.c would give; false if there is none. */
    bool (*cast_pair)(Emit *e, Scalar from, Scalar to, bool toward_zero, const Reg *in, Reg *out);
    /* (x & mask) ^ flips, on i32. */
    Reg (*and_xor)(Emit *e, Reg x, uint32_t mask, uint32_t flips);
} Machine;

#endif
