/* One compilation: its target, options, IR and outputs. Data moves one way:
 *     compile_new -> the AST walk fills `kernel` -> compile_optimize -> compile_emit -> compile_free.
 * The steps leave through tp_fail, so run them under tp_try. Those after the walk need no GIL. */
#ifndef TP_IR_COMPILE_H
#define TP_IR_COMPILE_H

#include "ir/ir.h"
#include "ir/plan.h"

/* AMD's families come in the order of their age. */
typedef enum Family { NOT_AMD, CDNA2, CDNA3, CDNA4, RDNA3, RDNA4 } Family;

typedef struct Target {
    const char *name;              /* "sm_90" */
    const char *processor;         /* LLVM's and the assembler's: "sm_90a" */
    int version;                   /* 90 */
    int lane_bits;                 /* log2 of a warp's threads */
    int shared_limit;              /* bytes for one block */
    bool warpgroup_mma;            /* wgmma */
    bool tensor_maps;              /* TMA, mbarrier transactions, clusters, stmatrix */
    bool fp8_mma;                  /* tensor cores and conversions take e4m3 and e5m2 */
    bool matrix_loads;             /* ldmatrix */
    bool warp_reductions;          /* redux */
    const struct Backend *backend; /* lower/lower.h */
    const struct Machine *machine; /* lower/machine.h */
    Family family;
} Target;
/* These know the GPUs; backend_cpu/targets.h has the others. */
const Target *target_find(const char *name); /* NULL if unknown */
const Target *target_at(int index);          /* NULL past the last */
static inline bool target_is_cpu(const Target *target) {
    return !target->backend;
}

static inline bool target_is_amd(const Target *target) {
    return target->family != NOT_AMD;
}

/* Optimisations that can be switched off, by TILEPY_DISABLE=name,name or by a failed guard. X(code, name) */
#define FEATURES(X)                                                                                                    \
    X(SIGNS, "signs") /* guards that prove index values non-negative */                                                \
    X(WRAPS, "wraps") /* guards that prove that `% n` does not wrap inside a tile */                                   \
    X(TMA, "tma")                                                                                                      \
    X(EXTENTS, "extents") /* tensor maps that describe the tensor itself */                                            \
    X(WINDOWS, "windows") /* tensor maps that describe one tile, anywhere */                                           \
    X(TMA_STORE, "tma_store")                                                                                          \
    X(PIPELINE, "pipeline")                                                                                            \
    X(ROLES, "roles")     /* warp specialisation */                                                                    \
    X(OVERLAP, "overlap") /* of arithmetic with tensor-core work */                                                    \
    X(TURNS, "turns")     /* of two warpgroups at the tensor cores */                                                  \
    X(WIDEN, "widen")     /* more warps than asked for, in a kernel with products */                                   \
    X(NARROW, "narrow")   /* fewer, in a kernel that sorts */                                                          \
    X(PERSISTENT, "persistent")                                                                                        \
    X(CLUSTERS, "clusters")                                                                                            \
    X(THRIFT, "thrift")       /* off: pairs, or without clusters strips, also where they do not pay */                 \
    X(DEPENDENT, "dependent") /* launch */                                                                             \
    X(WGMMA, "wgmma")                                                                                                  \
    X(REALIGN, "realign") /* vector accesses for rows that start unaligned */                                          \
    X(BATCHES, "batches") /* of trips whose loads start together */                                                    \
    X(APART, "apart")     /* guards that two arguments share no memory, in place of a barrier or a reload */           \
    X(COMPACT, "compact") /* repeated values are loaded once */                                                        \
    X(PREPARE, "prepare") /* the producer makes operands in its registers */                                           \
    X(PREFETCH, "prefetch")                                                                                            \
    X(UNWRAP, "unwrap")     /* `% n` that only keeps loads in bounds becomes a mask */                                 \
    X(PEEL, "peel")         /* the trips on which a mask holds everywhere get a loop without it */                     \
    X(BUFFERS, "buffers")   /* AMD's accesses by a base and an offset */                                               \
    X(PARK, "park")         /* of large operands that outlast a loop in AMD's shared memory */                         \
    X(BARRIERS, "barriers") /* not an optimisation: off only to show that the simulator notices */                     \
    X(STRIPS, "strips")     /* loops over the parts of tiles that are too large */                                     \
    X(RELOADS, "reloads")   /* such loops load again, past stores through other arguments */                           \
    X(REUSE, "reuse")       /* of a tile that is still in registers, in place of a second load */                      \
    X(FENCES, "fences")     /* sums that nobody can acquire release nothing */                                         \
    X(BANDS, "bands")       /* of a grid's rows, whose programs run together */                                        \
    X(EARLY, "early")       /* loads start before the reductions and stores that precede them */                       \
    X(DEEP, "deep")         /* batches of long trips too, in a grid that leaves the memory idle */

enum {
#define X(code, name) FEATURE_BIT_##code,
    FEATURES(X)
#undef X
        FEATURE_COUNT
};
typedef enum Feature {
#define X(code, name) FEATURE_##code = (uint64_t)1 << FEATURE_BIT_##code,
    FEATURES(X)
#undef X
} Feature;
#define ALL_FEATURES (((uint64_t)1 << FEATURE_COUNT) - 1)

/* What LLVM makes of the IR for an AMD GPU. Each takes a run of its code generator. */
typedef enum Output { OUTPUT_CODE_OBJECT, OUTPUT_LISTING, OUTPUT_NONE } Output;

typedef struct Options {
    int num_warps, num_stages, num_ctas;
    int max_registers; /* 0: no limit */
    bool debug;        /* asserts are on */
    bool fuse_multiply_add;
    bool dependent_launch, cooperative;
    bool line_info;
    bool verify;                                               /* after every pass */
    uint64_t disabled;                                         /* Features */
    const char *dump_folder, *assembler_path, *libdevice_path; /* each may be NULL */
    int waves_per_unit, matrix_size, k_pack;                   /* for AMD GPUs; 0: the compiler chooses */
    Output output;
} Options;

/* What the launcher knows of a run-time parameter; the parameter itself is an argument of the kernel's region. */
typedef struct Param {
    const char *name;
    int multiple_of; /* a power of two that divides the value, or the address in bytes */
} Param;

typedef struct Remark {
    const Loc *loc;
    const char *text;
} Remark;

typedef enum Stage { STAGE_TILES, STAGE_LAID_OUT } Stage;

struct Compile {
    Session s;
    const Target *target;
    Options options;
    const char *name; /* as the user wrote it */
    Op *kernel;
    VEC(Param) params;
    Stage stage;
    int value_count, op_count;
    Map types, layouts;
    struct Trace *trace; /* see trace.h */
    int stage_limit;     /* on pipeline stages, when the kernel did not fit with more; 0: none */
    int trip_limit;      /* on the trips that a producer loads for at once, likewise */
    uint64_t retreat;    /* the Feature that a failing pass wants off */
    int register_goal;   /* a limit that the passes chose, and that yields to spills; 0: none */
    bool again;          /* a failing pass has lowered a limit */
    bool widen;          /* a failing pass wants twice the warps */
    bool halve;          /* or one more of these: */
    int halvings;        /* see passes/halves.c */

    /* From compile_optimize. The code depends on nothing but `ttgir`, the target and the options; so they serve as the
     * cache key, and specializations that differ only in facts that no pass used share their code. */
    Text ttir, ttgir;
    Plan plan;
    bool *param_read, *param_written; /* whether memory is accessed through a pointer that may derive from each */
    VEC(Remark) remarks;

    /* From compile_emit. `binary` stays empty without an assembler. */
    const char *symbol;
    Text llir, assembly, binary, assembler_log;
    int registers, spill_bytes;
};

Compile *compile_new(const Target *target, const Options *options); /* NULL if out of memory */
void compile_free(Compile *c);
/* Makes the empty `kernel`; compile_add_param then adds its arguments. */
void compile_begin(Compile *c, const char *name, const Loc *loc);
Value *compile_add_param(Compile *c, const char *name, Scalar scalar, int multiple_of);
void compile_optimize(Compile *c); /* passes/pipelines.c */
void compile_emit(Compile *c);     /* lower/driver.c */

static inline bool feature_on(const Compile *c, Feature feature) {
    return !(c->options.disabled & feature);
}
/* Tells the user what a line got, or why a faster path was refused. */
void compile_remark(Compile *c, const Loc *loc, const char *format, ...) TP_PRINTF(3, 4);

#define SOURCE_ERROR(c, loc, ...) tp_fail(&(c)->s, FAIL_SOURCE, loc, __VA_ARGS__)
#define INTERNAL_ERROR(c, loc, ...) tp_fail(&(c)->s, FAIL_INTERNAL, loc, __VA_ARGS__)

#endif
