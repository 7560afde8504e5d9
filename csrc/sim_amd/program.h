/* A kernel as the simulator holds it: steps on slots. A slot has up to 64 bits a lane, zero-extended, so a vector or a
 * struct of LLVM's is several slots. */
#ifndef TP_SIM_AMD_PROGRAM_H
#define TP_SIM_AMD_PROGRAM_H

#include <llvm-c/Core.h>

#include "sim/floats.h"
#include "sim_amd/sim_amd.h"

enum { MOST_LANES = 64, LDS_SPACE = 3, PRIVATE_SPACE = 5, BUFFER_SPACE = 8 };

/* What stands for undefined values. As a float of any width it is large, and as an address it is out of bounds. */
#define GARBAGE UINT64_C(0x7a5b7a5b7a5b7a5b)

typedef enum Action {
    /* integers.c; `variant` is LLVM's opcode, predicate or one of IntegerFunction */
    DO_MOVE,
    DO_SIGN_EXTEND, /* from `variant` bits */
    DO_FIELD,       /* from bit `variant` */
    DO_JOIN,        /* parts of `variant` bits, lowest first */
    DO_SELECT,
    DO_PICK, /* the input that the first one numbers */
    DO_INTEGER,
    DO_WIDE_INTEGER,
    DO_INTEGER_COMPARE,
    DO_INTEGER_FUNCTION,
    /* reals.c */
    DO_REAL, /* `variant` is a RealFunction */
    DO_REAL_COMPARE,
    DO_REAL_CLASS,
    DO_FROM_INTEGER, /* `variant` holds Conversion flags */
    DO_TO_INTEGER,
    DO_EXPONENT,
    /* memory.c; `variant` is the address space */
    DO_LOAD,
    DO_STORE,
    DO_ATOMIC,
    DO_COMPARE_AND_SWAP,
    /* lanes.c and matrix.c */
    DO_EXCHANGE,
    DO_MATRIX,
    /* run.c */
    DO_SPECIAL,
    DO_BARRIER,
    DO_BRANCH, /* to the target that the input numbers */
    DO_RETURN,
    DO_END_WAVE,
    DO_TRAP,
} Action;

/* X(code, the intrinsic's name after "llvm.") */
/* clang-format off */
#define INTEGER_FUNCTIONS(X)                                                                                           \
    X(SMIN, "smin") X(SMAX, "smax") X(UMIN, "umin") X(UMAX, "umax") X(ABS, "abs") X(FSHL, "fshl") X(FSHR, "fshr")      \
    X(CTPOP, "ctpop") X(CTLZ, "ctlz") X(CTTZ, "cttz") X(BSWAP, "bswap") X(BITREVERSE, "bitreverse")                    \
    X(UADD_SAT, "uadd.sat") X(USUB_SAT, "usub.sat") X(SADD_SAT, "sadd.sat") X(SSUB_SAT, "ssub.sat") X(SCMP, "scmp")    \
    X(UCMP, "ucmp") X(COPYSIGN, "copysign") X(FABS, "fabs") X(PERM, "amdgcn.perm")
/* clang-format on */
/* clang-format off */
#define REAL_FUNCTIONS(X)                                                                                              \
    X(SAME, "canonicalize") X(FMA, "fma") X(FMULADD, "fmuladd") X(SQRT, "sqrt") X(FLOOR, "floor") X(CEIL, "ceil")      \
    X(TRUNC, "trunc") X(RINT, "rint") X(NEARBYINT, "nearbyint") X(ROUNDEVEN, "roundeven") X(ROUND, "round")            \
    X(MINNUM, "minnum") X(MAXNUM, "maxnum") X(MINIMUMNUM, "minimumnum") X(MAXIMUMNUM, "maximumnum")                    \
    X(MINIMUM, "minimum") X(MAXIMUM, "maximum") X(EXP, "exp") X(EXP2, "exp2") X(LOG, "log") X(LOG2, "log2")            \
    X(LOG10, "log10") X(LDEXP, "ldexp") X(FRACTION, "frexp") X(RAW_EXP2, "amdgcn.exp2") X(RAW_LOG2, "amdgcn.log")      \
    X(RAW_RCP, "amdgcn.rcp") X(RAW_RSQ, "amdgcn.rsq") X(RAW_SQRT, "amdgcn.sqrt") X(MEDIAN, "amdgcn.fmed3") \
 X(TWO_OVER_PI, "amdgcn.trig.preop")
/* clang-format on */
/* clang-format off */
#define EXCHANGES(X)                                                                                                   \
    X(BPERMUTE, "amdgcn.ds.bpermute") X(SWIZZLE, "amdgcn.ds.swizzle") X(DPP, "amdgcn.update.dpp")                      \
    X(OTHER_ROW, "amdgcn.permlanex16") X(SWAP_16, "amdgcn.permlane16.swap") X(SWAP_32, "amdgcn.permlane32.swap")       \
    X(READ_LANE, "amdgcn.readlane") X(READ_FIRST, "amdgcn.readfirstlane") X(BALLOT, "amdgcn.ballot")                   \
    X(COUNT_LOW, "amdgcn.mbcnt.lo") X(COUNT_HIGH, "amdgcn.mbcnt.hi")
/* clang-format on */
/* clang-format off */
#define SPECIALS(X)                                                                                                    \
    X(BLOCK_X, "amdgcn.workgroup.id.x") X(BLOCK_Y, "amdgcn.workgroup.id.y") X(BLOCK_Z, "amdgcn.workgroup.id.z")        \
    X(THREAD, "amdgcn.workitem.id.x") X(HIDDEN_ARGUMENTS, "amdgcn.implicitarg.ptr") X(CLOCK, "amdgcn.s.memrealtime")   \
    X(CLOCK_MESSAGE, "amdgcn.s.sendmsg.rtn")
/* clang-format on */

#define X(code, name) FN_##code,
typedef enum IntegerFunction { INTEGER_FUNCTIONS(X) } IntegerFunction;
typedef enum RealFunction { REAL_FUNCTIONS(X) FN_ADD, FN_SUB, FN_MUL, FN_DIV, FN_REM } RealFunction;
typedef enum Exchange { EXCHANGES(X) FN_TRANSPOSE } Exchange;
typedef enum SpecialValue { SPECIALS(X) } SpecialValue;
#undef X

typedef enum Conversion { CONVERT_SIGNED = 1, CONVERT_SATURATES = 2 } Conversion;

typedef enum Format {
    AS_F16,
    AS_BF16,
    AS_F32,
    AS_F64,
    AS_TF32,
    AS_E4M3,
    AS_E5M2,
    AS_E4M3_FNUZ,
    AS_E5M2_FNUZ,
    AS_I8,
    AS_U8,
    AS_INTEGER,
} Format;

/* The inputs of its step are a lane's elements of A, of B and of C. */
typedef struct Product {
    enum { UNIT_MFMA, UNIT_WMMA_11, UNIT_WMMA_12 } unit;
    int size, depth;
    Format a, b;
    bool clamps;
} Product;

typedef struct WaveStep {
    Action action;
    int variant;
    int bits;        /* of the results; of the inputs where the step compares or stores */
    Format from, to; /* of the inputs and the results */
    int input_count, output_count;
    int *inputs, *outputs;
    union {
        struct {
            int alignment;
            LLVMAtomicRMWBinOp update;
            bool is_atomic;
        } access;
        const Product *product;
        int *targets; /* stretches */
    };
    const Loc *loc;
} WaveStep;

/* A basic block. Of those where lanes of a wave stand, the one of least rank runs next. */
typedef struct Stretch {
    int first, rank;
} Stretch;

/* A slot that is filled before the kernel starts. */
typedef struct FixedSlot {
    int slot;
    uint64_t value;
} FixedSlot;

typedef struct KernelParameter {
    int slot, bits;
} KernelParameter;

struct AmdProgram {
    const char *name;
    int lanes, slot_count, private_bytes;
    VEC(WaveStep) steps;
    VEC(Stretch) stretches;
    VEC(FixedSlot) constants;
    VEC(KernelParameter) parameters;
    VEC(SimBuffer) data;
};

/* Ranks the stretches, and renumbers the slots so that values that are never alive together share one. */
void amd_sim_arrange(Session *s, AmdProgram *program);

static inline uint64_t ones(int bits) {
    return bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
}

static inline int64_t as_signed(uint64_t value, int bits) {
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

#endif
