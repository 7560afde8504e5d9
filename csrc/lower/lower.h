/* The lowering that GPUs share: laid-out tile IR becomes the code of one thread. */
#ifndef TP_LOWER_LOWER_H
#define TP_LOWER_LOWER_H

#include "ir/layout.h"
#include "lower/emit.h"

typedef struct Lower {
    Emit e;
    Compile *c;
    const struct Backend *backend;
    /* The threads that run the current region: the whole block, or one warp role. */
    Reg thread; /* i32, from 0 */
    int thread_bits, barrier;
    Reg shared;          /* the block's shared memory, aligned to 1024 */
    const Op *roles;     /* or NULL */
    const Op *mailboxes; /* the spread_open */
    Reg mail_turn;       /* points to the number of exchanges so far */
    Reg frame;           /* in local memory, of the kept strips; made when first needed */
    const Op *op;        /* the one being lowered */
    OpList *users;
    struct LowerState *state;
    struct BackendState *own; /* the back end's */
} Lower;

/* Words that a thread, if it `sends`, writes into the mailboxes of `receiver_count` blocks of a spread program. Word i
 * goes to byte own rank * rank_stride + place + offsets[i]. Every block receives `bytes` in all. */
typedef struct Mail {
    Reg sends, first_receiver, place;
    int receiver_count, rank_stride, word_count, bytes;
    Reg *words;
    int *offsets;
} Mail;

/* What differs between GPUs. */
typedef struct Backend {
    /* Makes the module's function and sets `thread` and `shared`; fills one Reg for each parameter. */
    void (*begin_kernel)(Lower *l, Reg *params);
    void (*end_kernel)(Lower *l);
    /* Warp roles: which way a thread goes, and the start of a role, which sets `thread`, `thread_bits` and `barrier`.
     */
    Reg (*is_producer)(Lower *l);
    void (*begin_role)(Lower *l, Region *role);
    /* Makes this thread's stores to shared memory visible to asynchronous readers, from the next barrier on. */
    void (*publish_shared)(Lower *l);
    /* Lowers the op if it is one of this back end's own; else false. */
    bool (*lower_op)(Lower *l, Op *op);
    Reg (*program_id)(Lower *l, int axis);
    Reg (*num_programs)(Lower *l, int axis);
    void (*barrier)(Lower *l);
    void (*trap)(Lower *l);
    /* The i32 that lane `lane`, or lane (own ^ mask), passes. */
    Reg (*shuffle)(Lower *l, Reg word, Reg lane);
    Reg (*shuffle_xor)(Lower *l, Reg word, int mask);
    /* 1, 2 or 4 matrices of 8 rows of 16 bytes, one word of each for a lane; lane 8j + r points to row r of matrix j.
     */
    void (*load_matrices)(Lower *l, Reg row, int count, bool transposed, Reg *words);
    void (*store_matrices)(Lower *l, Reg row, int count, bool transposed, const Reg *words);
    /* Combines the i32 of all lanes by add, and, or, xor, or an integer min or max. */
    Reg (*reduce_warp)(Lower *l, Opcode code, Reg word);
    /* Sends, waits for this block's mail, and returns where in shared memory it is. */
    Reg (*exchange_mail)(Lower *l, const Mail *mail);
    /* These three may be NULL. The register bits along which a tile passes from block to block in vectors, or 0; and
     * from its registers to such vectors, and back. */
    uint32_t (*bundle_of)(Lower *l, const Value *value);
    Reg *(*bundle)(Lower *l, const Value *value, uint32_t bits, const Reg *registers);
    Reg *(*unbundle)(Lower *l, const Value *value, uint32_t bits, const Reg *bundles);
} Backend;

/* ---- kernel.c ---- */

/* Lowers c->kernel into the module of `e`, whose context, module, builder and types are set. */
void lower_kernel(const Emit *e);
/* Runs a scalar region, of a reduce, scan or map, once. */
void lower_scalar_region(Lower *l, Region *region, const Reg *args, Reg *results);

/* ---- values.c ---- */

Reg lower_scalar(Lower *l, Value *value); /* also the i32 offset of a handle into shared memory */
/* This thread's element at a register offset of the layout, which is the value's own unless it has none. A scalar
 * ignores both. Index expressions are computed here, on demand, so ask only for the elements that are needed. */
Reg lower_element(Lower *l, Value *value, const Layout *layout, uint32_t offset);
/* All of them, by register. The array is the caller's to change. */
Reg *lower_registers(Lower *l, Value *value, const Layout *layout);
/* Gives an op's result its registers, in the order of its layout; one for a scalar. The array is kept. */
void lower_define(Lower *l, Value *value, Reg *registers);
void lower_define_scalar(Lower *l, Value *value, Reg reg);
/* Elements computed between these two are forgotten: bracket any branch of your own in which you ask for elements. */
void lower_enter(Lower *l);
void lower_leave(Lower *l);
/* The XOR of basis[t] over the set bits t of `thread`, as an i32. */
Reg lower_thread_linear(Lower *l, const uint32_t *basis);
/* Whether this thread is the first of those that hold copies of its elements; of all threads if `layout` is NULL. */
Reg lower_is_first_copy(Lower *l, const Layout *layout);
/* A pointer to an i32 offset in shared memory, plus a constant. */
Reg lower_shared_pointer(Lower *l, Reg offset, int constant);

/* ---- shared.c ---- */

/* Move a tile between registers and shared memory, where element i is at byte base + (start ^ bitmap_apply(bytes, i)).
 * `base` is an i32, a multiple of 16. They pick the widest instructions and add no barrier. */
void lower_shared_store(Lower *l, Scalar scalar, const Layout *layout, const Reg *registers, const BitMap *bytes,
                        Reg base, uint32_t start);
Reg *lower_shared_load(Lower *l, Scalar scalar, const Layout *layout, const BitMap *bytes, Reg base, uint32_t start);

/* ---- slice.c ---- */

/* A tile without the index bits that were fixed, all of them register bits. */
typedef struct Slice {
    Layout layout;
    Reg *registers;
} Slice;
/* Loads the slice in which the fixed bits are those of `index`. */
Slice lower_shared_slice(Lower *l, Scalar scalar, const Layout *layout, const BitMap *bytes, Reg base, uint32_t fixed,
                         uint32_t index);
Reg slice_element(const Slice *slice, uint32_t offset); /* by the whole tile's offset */

/* ---- debug.c ---- */

enum { MAX_PRINT_ARGS = 3 + MAX_RANK + 1 };
/* Calls `write` for each line of a print, with a format for printf, its i32, i64 or f64 arguments, and `buffer`. */
typedef void LineWriter(Emit *e, const char *format, int count, Reg *args, Reg buffer);
void lower_print_lines(Lower *l, const Op *op, LineWriter *write, Reg buffer);
/* Whether this thread is one that must report the assert. */
Reg lower_assert_fails(Lower *l, const Op *op);

/* ---- One op each ----
 * The layouts pass promises these:
 *   convert     the operand and the result have any two layouts;
 *   reduce      the operands are in op->layout; the results in its image under drop_axis_map;
 *   scan, butterfly   operands and results are in op->layout;
 *   gather      the source is in op->layout; the indices and the result are in the result's layout;
 *   histogram   the operands are in op->layout; the result has any layout;
 *   an ACCESS, print, assert   all tiles are in op->layout, which is NULL if the op is scalar.
 * Any of those operands may be an index expression instead. */
void lower_convert(Lower *l, Op *op);
void lower_reduce(Lower *l, Op *op);
void lower_scan(Lower *l, Op *op);
void lower_butterfly(Lower *l, Op *op);
void lower_gather(Lower *l, Op *op);
void lower_histogram(Lower *l, Op *op);
void lower_keep(Lower *l, Op *op);
void lower_fma_dot(Lower *l, Op *op);

#endif
