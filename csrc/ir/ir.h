/* Tile IR: structured SSA over scalars and tiles. ops.def lists the ops and says what each means. */
#ifndef TP_IR_IR_H
#define TP_IR_IR_H

#include "support/session.h"

typedef struct Compile Compile;
typedef struct Layout Layout;
typedef struct Op Op;
typedef struct Region Region;

enum { MAX_RANK = 16, MAX_TILE_BITS = 20, MAX_ATTRS = 9 };

/* ---- Types (type.c). They are interned: equal types are one pointer. ---- */

/* X(code, name, bits). Pointers are opaque and address global memory. */
#define SCALARS(X)                                                                                                     \
    X(I1, "i1", 1)                                                                                                     \
    X(I8, "i8", 8)                                                                                                     \
    X(I16, "i16", 16)                                                                                                  \
    X(I32, "i32", 32)                                                                                                  \
    X(I64, "i64", 64)                                                                                                  \
    X(F8E4M3, "f8e4m3", 8)         /* float8e4nv */                                                                    \
    X(F8E5M2, "f8e5m2", 8)         /* float8e5 */                                                                      \
    X(F8E4M3B15, "f8e4m3b15", 8)   /* float8e4b15 */                                                                   \
    X(F8E4M3FNUZ, "f8e4m3fnuz", 8) /* float8e4b8 */                                                                    \
    X(F8E5M2FNUZ, "f8e5m2fnuz", 8) /* float8e5b16 */                                                                   \
    X(F16, "f16", 16)                                                                                                  \
    X(BF16, "bf16", 16)                                                                                                \
    X(F32, "f32", 32)                                                                                                  \
    X(F64, "f64", 64)                                                                                                  \
    X(PTR, "ptr", 64)

typedef enum Scalar {
#define X(code, name, bits) TY_##code,
    SCALARS(X)
#undef X
        SCALAR_COUNT
} Scalar;

typedef struct Type {
    Scalar scalar;
    int shared;          /* 1: a handle to such a tile in shared memory */
    int rank;            /* 0: a scalar, which is the same in all threads */
    int shape[MAX_RANK]; /* true sizes; powers of two once the pad pass has run */
} Type;

const char *scalar_name(Scalar scalar);
int scalar_bits(Scalar scalar);
int scalar_bytes(Scalar scalar); /* 1 for i1 */
bool scalar_is_int(Scalar scalar);
bool scalar_is_float(Scalar scalar);
Scalar scalar_int_of_bits(int bits);

const Type *type_scalar(Compile *c, Scalar scalar);
const Type *type_tile(Compile *c, Scalar scalar, int rank, const int *shape);
const Type *type_with_scalar(Compile *c, const Type *shape_of, Scalar scalar);
const Type *type_with_shared(Compile *c, const Type *tile, bool shared);
int64_t type_elements(const Type *type);
bool type_same_shape(const Type *a, const Type *b);

/* An element's index is its row-major position in the shape padded to powers of two, so each axis owns a bit field. */
int type_index_bits(const Type *type);
int type_axis_bits(const Type *type, int axis);
int type_axis_shift(const Type *type, int axis);
uint32_t type_axis_mask(const Type *type, int axis);

/* ---- Ops ---- */

enum { ANY = -1 };
enum OpFlag {
    PURE = 1 << 0, /* may be merged, moved and dropped */
    ELEMENTWISE = 1 << 1,
    COMMUTES = 1 << 2,
    VIEW = 1 << 3,
    READS = 1 << 4,  /* global memory */
    WRITES = 1 << 5, /* global memory */
    EFFECT = 1 << 6, /* anything else that must stay, and stay in order */
    ACCESS = 1 << 7, /* has the ATTR_AXIS to ATTR_MASK_RUN attributes */
    TERMINATOR = 1 << 8,
    GPU = 1 << 9,
};

typedef enum Opcode {
#define OP(code, ...) OP_##code,
#include "ir/ops.def"
#undef OP
    OPCODE_COUNT
} Opcode;

typedef struct OpInfo {
    const char *name;
    int operands, results, regions;
    unsigned flags;
    const char *attrs; /* names, with commas between */
} OpInfo;
extern const OpInfo op_table[OPCODE_COUNT];

/* Indices into Op.attr. An op with a single attribute has it at 0. */
enum { FOR_STAGES, FOR_UNROLL, FOR_FLATTEN, FOR_NO_HOIST, FOR_TRIPS /* see passes/trips.c */ }; /* 0: the default */
enum { HINT_KIND, HINT_AXIS, HINT_AMOUNT };
enum { ASM_PURE, ASM_PACK };
enum { REDUCE_SPREAD = 1, SCAN_REVERSE = 1, BUTTERFLY_MASK = 1, BUTTERFLY_ORDER = 2, MUL_BOTH_HALVES = 0 };
enum { DOT_TF32, DOT_PROMOTE_EVERY, DOT_ROWS, DOT_COLUMNS, DOT_DEPTH }; /* an mma has the last three too */
enum { PRINT_HEX, PRINT_UNSIGNED_MASK, PRINT_MASKED };
enum { ALLOC_SLOTS, ALLOC_INNER, ALLOC_SWIZZLE, ALLOC_RING, ALLOC_FOLDS };
enum { KEEP_SLOTS, KEEP_OFFSET, KEEP_LOCAL_BYTES, KEEP_UNIT = 16 }; /* a slot is whole units, in bytes */
enum { MMA_UNIT, MMA_K_RUN, MMA_CORE = DOT_DEPTH + 1 };
enum { RING_SLOTS, RING_BOX_BYTES, RING_COPIES, RING_OWN_WARPS, RING_PAIRED };
enum { ROLES_WARPS, ROLES_BLOCKS };
enum { BOX_MAP, BOX_ROWS, BOX_ORDERED, BOX_ADDS, BOX_PAIRED = BOX_ORDERED };
/* Of an ACCESS, along ATTR_AXIS and counting elements in aligned groups (powers of two; 0 reads as 1): */
enum {
    ATTR_AXIS,     /* the axis on which addresses are closest; also the axis of a reduce, scan, gather or butterfly */
    ATTR_RUN,      /* this many have consecutive addresses */
    ATTR_VECTOR,   /* and this many start at a multiple of their total size, which is at most 16 bytes */
    ATTR_MASK_RUN, /* this many share a mask; at most ATTR_VECTOR */
    ATTR_CACHE,
    ATTR_EVICT,
    ATTR_VOLATILE, /* loads only */
    ATTR_REALIGN,  /* see passes/realign.c */
    ATTR_BUFFER,   /* see passes/buffers.c */
    ATTR_ORDER = ATTR_CACHE,
    ATTR_SCOPE,
    ATTR_ATOMIC_KIND,
};
enum { ACCESS_POINTER, ACCESS_MASK, ACCESS_VALUE, ACCESS_EXPECTED }; /* operands */
enum { FOR_START, FOR_STOP, FOR_STEP, FOR_INITIAL };                 /* operands */

/* fcmp takes the first six. */
typedef enum Predicate { CMP_EQ, CMP_NE, CMP_LT, CMP_LE, CMP_GT, CMP_GE, CMP_ULT, CMP_ULE, CMP_UGT, CMP_UGE } Predicate;
typedef enum Unit { UNIT_FMA, UNIT_WARP, UNIT_WARPGROUP } Unit;
typedef enum TurnStep { TURN_OPEN, TURN_TAKE, TURN_PASS } TurnStep;
typedef enum PairOrder { PAIRS_SWAPPED, PAIRS_RISING, PAIRS_FALLING, PAIRS_URISING, PAIRS_UFALLING } PairOrder;
typedef enum RingCopies { COPIES_ASYNC = 1, COPIES_STORED = 2 } RingCopies; /* cp.async, shared_store, or both */
typedef enum HintKind { HINT_MULTIPLE, HINT_CONTIGUOUS, HINT_CONSTANT } HintKind;
typedef enum CacheMode { CACHE_DEFAULT, CACHE_CA, CACHE_CG, CACHE_CS, CACHE_CV, CACHE_WB, CACHE_WT } CacheMode;
typedef enum Eviction { EVICT_DEFAULT, EVICT_FIRST, EVICT_LAST } Eviction;
typedef enum MemoryOrder { ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE, ORDER_ACQ_REL } MemoryOrder;
typedef enum MemoryScope { SCOPE_GPU, SCOPE_CTA, SCOPE_SYS } MemoryScope;
typedef enum AtomicKind {
    ATOMIC_ADD,
    ATOMIC_FADD,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_SMIN,
    ATOMIC_SMAX,
    ATOMIC_UMIN,
    ATOMIC_UMAX,
    ATOMIC_XCHG,
} AtomicKind;
/* The first gives an i32, the second an i64, the others nothing. */
typedef enum SpecialKind { SPECIAL_SM_ID, SPECIAL_TIMER, SPECIAL_GRID_WAIT, SPECIAL_GRID_RELEASE } SpecialKind;

typedef struct Value {
    const Type *type;
    int id;                    /* below Compile.value_count: the index into a pass's side tables */
    int index;                 /* among the results or arguments */
    Op *op;                    /* the op whose result this is, or NULL */
    Region *region;            /* else the region whose argument this is */
    const Layout *layout;      /* see layout.h */
    struct Value *replacement; /* see ir_replace */
} Value;

struct Op {
    Opcode code;
    int id; /* below Compile.op_count */
    int operand_count, result_count, region_count;
    Value **operands, **results;
    Region *regions[2];
    int64_t attr[MAX_ATTRS];
    const char *text;
    Op *target;           /* of an exit or next */
    const Layout *layout; /* in which an op without a tile result, or an ACCESS, reads its tiles */
    int shared_offset;    /* where its scratch space or buffer starts, once allocated */
    const Loc *loc;
    Region *parent;
    Op *prev, *next;
};

struct Region {
    Op *owner, *first, *last;
    int arg_count;
    Value **args;
};

typedef VEC(Value *) ValueList;
typedef VEC(Op *) OpList;

static inline bool op_is(const Op *op, unsigned flags) {
    return op_table[op->code].flags & flags;
}
/* The op with this code that made the value, or NULL. */
static inline Op *value_from(const Value *value, Opcode code) {
    return value->op && value->op->code == code ? value->op : NULL;
}

/* ---- Structure (ir.c) ---- */

/* The ops of a region; the body may remove or move `op`, and ops inserted next to it are not visited. */
#define FOR_OPS(op, region)                                                                                            \
    for (Op *op = (region)->first, *op##_after; op && (op##_after = op->next, true); op = op##_after)
/* All ops inside `root`, each before those that it contains; the body must not remove or move `op`. */
#define FOR_OPS_DEEP(op, root) for (Op *op = ir_following(root, root); op; op = ir_following(op, root))
Op *ir_following(const Op *op, const Op *root);

/* Where new ops go: before `before`, or at the region's end if that is NULL. */
typedef struct Builder {
    Compile *c;
    Region *region;
    Op *before;
    const Loc *loc;
} Builder;
Builder ir_before(Compile *c, Op *op);
Builder ir_after(Compile *c, Op *op);
Builder ir_at_start(Compile *c, Region *region);
Builder ir_at_end(Compile *c, Region *region);

/* Inserts an op as it is, with empty regions and no results. */
Op *ir_create(Builder *b, Opcode code, int operand_count, Value *const *operands);
Value *ir_add_result(Compile *c, Op *op, const Type *type);
Value *ir_add_argument(Compile *c, Region *region, const Type *type);
void ir_add_operand(Compile *c, Op *op, Value *value);
void ir_remove(Op *op);
void ir_move(Builder *to, Op *op);
bool ir_contains(const Op *outer, const Op *op);     /* strictly */
bool ir_defined_in(const Op *outer, const Value *v); /* as a result inside it, or an argument of its regions */
/* The op of `region` that is or contains `op`, or NULL. */
Op *ir_ancestor_in(const Region *region, Op *op);
/* The flags among READS, WRITES and EFFECT of the op and all inside it. An exit past the op counts as an EFFECT. */
unsigned ir_effects(const Op *op);
/* Whether its results depend on its operands alone, so that it may be merged and moved. */
bool op_is_function(const Op *op);

/* There are no use lists. ir_replace only notes the change; ir_resolve applies all notes to all operands, and the pass
 * driver calls it after each pass. Until then, read an operand that may be stale through ir_current. */
void ir_replace(Value *old, Value *with);
Value *ir_current(Value *value);
void ir_resolve(Compile *c);

/* A snapshot of the users of each value, in program order: index it by Value.id. */
OpList *ir_users(Compile *c);

/* Copies ops. Operands and targets that were copied or bound with this Cloner are mapped; others stay. Starts zeroed.
 */
typedef struct Cloner {
    Map map;
} Cloner;
void clone_bind(Compile *c, Cloner *cloner, const void *from, void *to); /* values, or ops as targets */
Value *clone_lookup(const Cloner *cloner, Value *value);
Op *ir_clone(Builder *b, Cloner *cloner, const Op *op);

/* ---- Building values (build.c). Each goes through ir_fold, so the result may be an older value. ---- */

/* Any op with one result and no region. `attrs` holds MAX_ATTRS values or is NULL. */
Value *ir_build(Builder *b, Opcode code, const Type *type, int count, Value *const *operands, const int64_t *attrs);
#define ATTRS(...) ((const int64_t[MAX_ATTRS]){__VA_ARGS__})
#define VALUES(...) ((Value *const[]){__VA_ARGS__})

Value *ir_const(Builder *b, const Type *type, int64_t bits); /* a splat if the type is a tile */
Value *ir_i32(Builder *b, int64_t value);
Value *ir_i64(Builder *b, int64_t value);
Value *ir_range(Builder *b, int start, int count);
Value *ir_unary(Builder *b, Opcode code, Value *x);
Value *ir_binary(Builder *b, Opcode code, Value *x, Value *y);
Value *ir_binary_const(Builder *b, Opcode code, Value *x, int64_t y);
Value *ir_compare(Builder *b, Predicate predicate, Value *x, Value *y); /* cmp or fcmp */
Value *ir_select(Builder *b, Value *condition, Value *x, Value *y);
Value *ir_cast(Builder *b, Opcode code, Value *x, Scalar to);
Value *ir_resize(Builder *b, Value *x, Scalar to); /* sext, trunc or nothing */
Value *ir_addptr(Builder *b, Value *pointer, Value *offset, int scale);
Value *ir_stretch(Builder *b, Value *x, const Type *shape_of); /* splat, broadcast or nothing */
Value *ir_reshape(Builder *b, Value *x, int rank, const int *shape);
Value *ir_trans(Builder *b, Value *x, const int *order);
Value *ir_swap_last_axes(Builder *b, Value *x);
/* The i32 tile of that shape which holds each element's position on the axis. */
Value *ir_positions(Builder *b, const Type *shape_of, int axis);
Op *ir_exit(Builder *b, Opcode exit_or_next, Op *target, int count, Value *const *values);
/* A `for` with its arguments and results, and an empty body. */
Op *ir_for(Builder *b, Value *start, Value *stop, Value *step, int count, Value *const *initial);
/* Carries one more value through a `for` whose only `next` ends its body; returns the argument. The caller adds the
 * operand of that `next`. */
Value *ir_carry(Compile *c, Op *loop, Value *initial);
/* How often a `for` runs, as an unsigned number of the index's type. */
Value *ir_trip_count(Builder *b, const Op *loop);

/* Whether this is a constant or a splat of one. */
bool ir_as_const(const Value *value, int64_t *bits);
bool ir_is_const(const Value *value, int64_t bits);
static inline int trans_source_axis(const Op *trans, int axis) {
    return (int)((uint64_t)trans->attr[0] >> 4 * axis & 15);
}

/* ---- Folding (fold.c) ---- */

/* A simpler value equal to the one that this op would give, built at `b` if need be; or NULL. */
Value *ir_fold(Builder *b, Opcode code, const Type *type, int count, Value *const *operands, const int64_t *attrs);

#endif
