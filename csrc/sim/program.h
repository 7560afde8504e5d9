/* A parsed PTX module. Immediates, addresses of variables and special registers all become registers that are filled
 * before a warp starts, so every operand is a vector of 32 lanes. */
#ifndef TP_SIM_PROGRAM_H
#define TP_SIM_PROGRAM_H

#include "sim/sim.h"

enum { LANES = 32, MAX_OPERANDS = 10 };
#define ALL_LANES UINT32_MAX

/* Every state space but global has 32-bit addresses, and a generic address is one of those plus GENERIC_WINDOW. A
 * shared address names the executing block, or from bit PEER_SHIFT on holds a block's rank in its cluster plus one. */
#define GENERIC_WINDOW UINT64_C(0x7ff0000000000000)
enum {
    SHARED_BASE = 1024,
    PEER_SHIFT = 24,
    LOCAL_BASE = 0x40000000, /* also holds the parameters of calls */
    PARAM_BASE = 0x50000000,
    DATA_BASE = 0x60000000, /* .const and .global variables */
    SPACE_BYTES = 0x10000000,
};

/* name, text, bits, the type of one element */
/* clang-format off */
#define PTX_TYPES(X)                                                                                                   \
    X(NONE, "", 32, NONE) X(PRED, "pred", 1, PRED) X(B8, "b8", 8, B8) X(B16, "b16", 16, B16) X(B32, "b32", 32, B32)    \
    X(B64, "b64", 64, B64) X(B1024, "b1024", 64, B64) X(U8, "u8", 8, U8) X(U16, "u16", 16, U16) X(U32, "u32", 32, U32) \
    X(U64, "u64", 64, U64) X(U16X2, "u16x2", 32, U16) X(S8, "s8", 8, S8) X(S16, "s16", 16, S16) X(S32, "s32", 32, S32) \
    X(S64, "s64", 64, S64) X(S16X2, "s16x2", 32, S16) X(E4M3, "e4m3", 8, E4M3) X(E5M2, "e5m2", 8, E5M2)                \
    X(F16, "f16", 16, F16) X(BF16, "bf16", 16, BF16) X(TF32, "tf32", 32, TF32) X(F32, "f32", 32, F32)                  \
    X(F64, "f64", 64, F64) X(E4M3X2, "e4m3x2", 16, E4M3) X(E5M2X2, "e5m2x2", 16, E5M2) X(F16X2, "f16x2", 32, F16)      \
    X(BF16X2, "bf16x2", 32, BF16) X(F32X2, "f32x2", 64, F32)
/* clang-format on */

typedef enum PtxType {
#define X(name, text, bits, element) PTX_##name,
    PTX_TYPES(X)
#undef X
} PtxType;

static inline int ptx_bits(PtxType type) {
#define X(name, text, bits, element) bits,
    static const uint8_t table[] = {PTX_TYPES(X)};
#undef X
    return table[type];
}
static inline PtxType ptx_element(PtxType type) {
#define X(name, text, bits, element) PTX_##element,
    static const uint8_t table[] = {PTX_TYPES(X)};
#undef X
    return table[type];
}
static inline bool ptx_is_signed(PtxType type) {
    return type >= PTX_S8 && type <= PTX_S16X2;
}
static inline bool ptx_is_float(PtxType type) {
    return type >= PTX_E4M3;
}

typedef enum Space {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_CLUSTER,
    SPACE_LOCAL,
    SPACE_PARAM,
    SPACE_CONST
} Space;

typedef enum Rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

/* Modifiers that choose among the forms of an instruction. */
/* clang-format off */
#define PTX_MODES(X)                                                                                                   \
    X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) X(nan) X(ls) X(hs) X(and)     \
    X(or) X(xor) X(add) X(min) X(max) X(inc) X(dec) X(exch) X(cas) X(popc) X(up) X(down) X(bfly) X(idx) X(all) X(any)  \
    X(uni) X(ballot) X(f4e) X(b4e) X(rc8) X(ecl) X(ecr) X(rc16) X(finite) X(infinite) X(number) X(notanumber)          \
    X(normal) X(subnormal) X(global_address) X(rank) X(box_dim) X(global_dim) X(global_stride) X(element_stride)       \
    X(elemtype) X(interleave_layout) X(swizzle_mode) X(fill_mode)
/* clang-format on */

typedef enum Mode {
    MODE_none,
#define X(name) MODE_##name,
    PTX_MODES(X)
#undef X
} Mode;

/* Modifiers that are present or not. */
enum {
    HAS_FTZ = 1 << 0,
    HAS_SAT = 1 << 1,
    HAS_SATFINITE = 1 << 2,
    HAS_RELU = 1 << 3,
    HAS_APPROX = 1 << 4,
    HAS_LO = 1 << 5,
    HAS_HI = 1 << 6,
    HAS_WIDE = 1 << 7,
    HAS_CC = 1 << 8,
    HAS_NAN = 1 << 9,
    HAS_XORSIGN = 1 << 10,
    HAS_ABS = 1 << 11,
    HAS_TO = 1 << 12,
    HAS_TRANS = 1 << 13,
    HAS_NOINC = 1 << 14,
    HAS_PARITY = 1 << 15,
    HAS_READ = 1 << 16,
    HAS_MULTICAST = 1 << 17,
    HAS_EXPECT_TX = 1 << 18,
    HAS_POLL = 1 << 19, /* a load that sees other threads' stores */
    HAS_LEFT = 1 << 20,
    HAS_CLAMP = 1 << 21,
    HAS_SHIFTAMT = 1 << 22,
    HAS_CACHE_HINT = 1 << 23,
    HAS_TENSOR = 1 << 24,
    HAS_ARRIVE = 1 << 25,
    HAS_RED = 1 << 26,
    HAS_INTEGRAL = 1 << 27, /* .rni and the like */
    HAS_CG = 1 << 28,
    MAY_OVERHANG = 1 << 29, /* a realigned load: only a part of it need lie in a tensor */
};

typedef enum Mnemonic {
#define INSTRUCTION(name, text, model, operands, convergence) I_##name,
#include "sim/instructions.def"
#undef INSTRUCTION
} Mnemonic;

typedef enum Convergence { CONVERGE_ALONE, CONVERGE_WARP, CONVERGE_MEMBERS } Convergence;

/* A register takes one slot of 32 words, or two if it has 64 bits. The bits of a word above `bits` are zero. Slots 0
 * and 1 are the sink `_`. */
typedef struct Reg {
    uint32_t slot;
    uint8_t bits;
    bool negated, constant;
} Reg;

/* `x`, `{x, y}` and `x|y` have their registers in `list`, and the first in `reg` too. `[x + offset]` has `reg` and
 * `offset`; `[x, {y, z}]` has x in `reg` and the others in `list`. A label is an `offset` in the code. */
typedef struct Operand {
    Reg reg;
    int count;
    Reg *list;
    int64_t offset;
} Operand;

typedef struct Place {
    uint32_t address, bytes;
} Place;

/* Parameters lie in local memory: there is no recursion, so each has one place. The result, if any, comes first. */
typedef struct PtxFunction {
    const char *name;
    int entry; /* -1 without a body */
    Reg return_address;
    VEC(Place) params;
} PtxFunction;

typedef struct Warp Warp;
typedef struct Instr Instr;

typedef enum Step {
    STEP_NEXT,
    STEP_JUMP,  /* the model has set where each active lane goes on */
    STEP_STALL, /* to be tried again */
    STEP_SPIN,  /* done, but the lanes seem to wait for someone else */
} Step;

/* Carries out an instruction for the lanes in `mask`, which is not empty. */
typedef Step Model(Warp *w, const Instr *in, uint32_t mask);

struct Instr {
    Model *model;
    Model *whole; /* the same for all 32 lanes, often faster */
    Operand *arg;
    Reg guard; /* slot 0: none */
    uint32_t flags;
    uint8_t op, convergence, arg_count, rounding;
    uint8_t type[4], space[2], mode[2]; /* in the order written */
    uint8_t vector, rank;               /* .v4 or .x4; .2d */
    uint16_t m, n, k;
    int line, file, source_line, source_column;
    const char *text;
    const PtxFunction *function; /* called, or returned from */
};

/* clang-format off */
#define PTX_SPECIALS(X)                                                                                                \
    X(tid, 3) X(ntid, 3) X(ctaid, 3) X(nctaid, 3) X(clusterid, 3) X(nclusterid, 3) X(cluster_ctaid, 3)                 \
    X(cluster_nctaid, 3) X(cluster_ctarank, 1) X(cluster_nctarank, 1) X(laneid, 1) X(warpid, 1) X(nwarpid, 1)          \
    X(smid, 1) X(nsmid, 1) X(gridid, 1) X(lanemask_eq, 1) X(lanemask_lt, 1) X(lanemask_le, 1) X(lanemask_gt, 1)        \
    X(lanemask_ge, 1) X(dynamic_smem_size, 1) X(total_smem_size, 1) X(clock, 1) X(clock64, 1) X(globaltimer, 1)        \
    X(globaltimer_lo, 1) X(globaltimer_hi, 1)
/* clang-format on */

typedef enum Special {
    SPECIAL_none,
#define X(name, axes) SPECIAL_##name,
    PTX_SPECIALS(X)
#undef X
} Special;

/* A register with a value from the start: `value`, or that axis of a special register. */
typedef struct Preset {
    Reg reg;
    Special special;
    uint64_t value;
} Preset;

struct SimProgram {
    VEC(Instr) code;
    VEC(Preset) constants, specials, timers;
    VEC(const char *) files;
    const PtxFunction *kernel;
    uint32_t slots, local_bytes, param_bytes;
    uint32_t dynamic_shared; /* the address at which it begins */
    Text data;
    int required_threads, most_threads, most_registers, least_blocks, cluster;
};

/* decode.c: fills in what the text of a mnemonic says; returns NULL, or what is not understood. */
const char *sim_decode(Session *s, Map *words, Instr *in, const char *text, size_t length);
/* The type as which an immediate in that operand is read. */
PtxType sim_operand_type(const Instr *in, int operand);
/* Chooses the models once the operands are there; returns NULL, or what is wrong with them. */
const char *sim_bind(Instr *in);
/* PTX_NONE if the word is no type. */
PtxType sim_type_named(const char *word, size_t length);

#endif
