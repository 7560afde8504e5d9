/* Lowering for CPUs. docs/cpu.md has the design.
 *
 * A tile is either stored, in the thread's scratch memory, or lazy: evaluated a vector at a time inside the loops of
 * the op that uses it. A Reg for a tile is a vector of the lanes at hand, or a scalar if they are all equal. Pointers
 * are i64, and floats narrower than f32 are integers with their bits. */
#ifndef TP_BACKEND_CPU_CPU_H
#define TP_BACKEND_CPU_CPU_H

#include "backend_cpu/abi.h"
#include "backend_cpu/targets.h"
#include "lower/arithmetic.h"
#include "passes/facts.h"
#include "passes/roots.h"

enum { MAX_LANE_BITS = 6, MAX_LANES = 1 << MAX_LANE_BITS };

/* A sequence of a tile's index bits (see ir.h), the fastest first. */
typedef struct Order {
    int bits;
    int8_t at[MAX_TILE_BITS];
} Order;

/* Which elements of a tile the lanes stand for: each index bit is a bit of the lane's number, a bit of a loop's
 * counter, or zero; those that are not the lane's are then inverted by `flip`. */
enum { ZERO, LANE };
typedef struct Place {
    int lane_bits;
    uint32_t flip;
    struct Source {
        uint8_t counter, bit; /* ZERO, LANE or an index into Cpu.counters */
    } from[MAX_TILE_BITS];
} Place;

/* A piece of scratch memory. Times are those of Cpu.starts. */
typedef struct Buffer {
    int64_t offset, bytes;
    int busy_until;     /* the last read of what it holds now */
    int reserved_until; /* of the op whose results or arguments it will hold */
} Buffer;

typedef struct Tile {
    Scalar scalar;
    Order order;
    Buffer *buffer;
    Reg borrowed; /* if not NULL, where the elements are: in the buffer, or still in the memory that a load names */
    Reg edge;     /* if not NULL, only so many bytes are there, a multiple of any vector's; the buffer has the rest */
    /* If not NULL, the address of each row, which is the first `row_bits` of the order; that may be borrowed too. */
    const struct Tile *rows;
    int row_bits;
} Tile;

typedef struct Usage {
    bool stored;
    bool ends_chain;  /* stored to keep an expression shallow, so nothing looks through it */
    bool is_address;  /* part of a pointer or a mask */
    int weight;       /* roughly, the instructions that evaluating it takes */
    int fused_weight; /* the same, now that it is known which operands are stored */
    int last_read;
    bool feeds_dot; /* a factor is evaluated from it, in its own region */
    const Op *dot;  /* a dot in an inner loop whose right operand it is */
} Usage;

/* A loop or a branch inside the lowering of one op, and what was evaluated there. */
typedef struct Scope {
    struct Scope *outer;
    int depth, counter_count;
    Map values;
    LLVMBasicBlockRef preheader, head; /* NULL for a branch; the preheader stays open until the loop ends */
    Reg index;
    int64_t first, end, step;
    Reg bounds[2]; /* if not NULL, the part of all that which runs; it may be empty */
} Scope;

typedef struct Counter {
    Reg value; /* an i64 */
    int bits, depth;
} Counter;

/* A factor of a dot that a thread keeps, packed, for later programs. */
typedef struct Kept {
    const Op *dot;
    int side;
    ValueList key;
    int64_t bytes, slot_count;
    const Tile *catalogue, *slots;
    /* In the trip at hand. A factor that is missing is made; it then either fills the slot, or does not use it. */
    Reg is_missing, fills, uses_slot;
    Reg label, slot, next_slot;
} Kept;

typedef struct Cpu {
    Emit *e;
    Compile *c;
    const CpuTarget *target;
    Reg scratch, worker, ids[6]; /* see CpuEntry */
    Reg trips;                   /* a variable that counts those of `while` loops */
    LLVMTypeRef pointer;
    int lane_bits; /* of a native vector of 32-bit elements */
    CpuNeeds needs;

    /* By Value.id. */
    Usage *usage;
    Reg *scalars;
    Tile **tiles;
    struct Steps **steps;
    Reg (*extents)[2]; /* of a loaded matrix: on each axis, where nothing but masked zeros follow; or NULL */
    Roots *roots;
    /* By Op.id. Ops are numbered in program order; an op ends with the last one inside it. */
    int *starts, *ends;
    Interval *shares; /* of the prefetching in its region */
    Reg *stencils;
    const Kept **serves; /* the factor that is all the op is needed for, or NULL */
    struct Landing **exits, **nexts;
    OpList ops; /* by number */
    int now;

    Roots cached_roots; /* that the kernel reads; all, if it has atomics */
    OpList *users;
    Facts *facts;
    VEC(Buffer *) buffers; /* in use, by offset */
    VEC(Value *) borrowed;
    VEC(struct Stream *) streams;
    VEC(Kept *) kept;
    Reg needed_if; /* if not NULL, the tiles that are being read are valid only if this holds */
    Scope *scope;
    VEC(Counter) counters;
} Cpu;

static inline bool cpu_has(const Cpu *k, unsigned feature) {
    return k->target->features & feature;
}

/* ---- vectors.c ---- */

LLVMTypeRef cpu_type(Cpu *k, Scalar scalar);
LLVMTypeRef cpu_vector_type(LLVMTypeRef element, int lanes); /* the element itself for one lane */
LLVMTypeRef cpu_type_like(LLVMTypeRef element, Reg like);
LLVMTypeRef cpu_element_of(Reg x);
int cpu_lanes(Reg x);
Reg cpu_spread(Cpu *k, Reg x, int lanes); /* a scalar into all lanes; a vector stays */
Reg cpu_lane_numbers(LLVMTypeRef element, int lanes, const int64_t *numbers);
/* Lane i of the result is lane picks[i] of x followed by y, which may be NULL. */
Reg cpu_shuffle(Cpu *k, Reg x, Reg y, int lanes, const int *picks);
Reg cpu_first_lane(Cpu *k, Reg x);
Reg cpu_any(Cpu *k, Reg mask);
Reg cpu_all(Cpu *k, Reg mask);
Reg cpu_both(Cpu *k, Reg x, Reg y); /* of two scalar conditions; folds constants */
bool cpu_is_true(Reg condition);
Reg cpu_overloaded(Cpu *k, const char *intrinsic, int type_count, LLVMTypeRef *types, int count, Reg *args);
Reg cpu_pointer(Cpu *k, Reg address); /* from an i64, or a vector of them */
Reg cpu_advance(Cpu *k, Reg pointer, Reg bytes);
/* Memory is aligned only to its elements. An i1 takes a byte. */
Reg cpu_load(Cpu *k, Scalar scalar, int lanes, Reg pointer);
Reg cpu_store(Cpu *k, Reg value, Reg pointer);
/* A place for a value that LLVM keeps in registers. */
Reg cpu_variable(Cpu *k, LLVMTypeRef type);
void cpu_set(Cpu *k, Reg variable, Reg value);
Reg cpu_get(Cpu *k, Reg variable);

/* ---- loops.c ---- */

/* Loops from `first` to `end`, which it reaches. Returns the counter, whose values have `bits` bits. */
int cpu_loop_over(Cpu *k, int64_t first, int64_t end, int64_t step, int bits);
/* Loops over `count` bits of the order from position `first` on, and notes that in the place. */
int cpu_loop(Cpu *k, Place *place, const Order *order, int first, int count);
void cpu_end_loop(Cpu *k);
int cpu_add_counter(Cpu *k, Reg value, int bits);
/* Code that follows goes before the innermost loop, or before the outermost one, until cpu_come_back. */
typedef struct Excursion {
    Scope *from, *loop;
    LLVMBasicBlockRef block;
} Excursion;
Excursion cpu_step_out(Cpu *k, bool all_the_way);
void cpu_come_back(Cpu *k, Excursion excursion);

typedef enum Odds { ODDS_EVEN, ODDS_LIKELY, ODDS_RARE } Odds;
typedef struct Branch {
    LLVMBasicBlockRef otherwise, end;
} Branch;
Branch cpu_if(Cpu *k, Reg condition, Odds odds);
void cpu_else(Cpu *k, Branch *branch);
void cpu_end_if(Cpu *k, Branch *branch);
/* A branch around code that is outside all loops, or takes itself to be. */
typedef struct Detour {
    Branch branch;
    Scope *scope;
} Detour;
Detour cpu_only_if(Cpu *k, Reg condition);
void cpu_end_only_if(Cpu *k, Detour *detour);

/* Runs the code up to cpu_end_lanes for each lane that the mask holds in. */
typedef struct Lanes {
    Reg left, lane; /* `lane` is NULL if there is only one */
    LLVMBasicBlockRef before, head;
    Reg variable, memory; /* the one whose lanes are set, and where it is meanwhile */
    Branch any;
} Lanes;
Lanes cpu_each_lane(Cpu *k, Reg mask, int lanes);
Reg cpu_lane_of(Cpu *k, const Lanes *each, Reg x);
void cpu_set_lane(Cpu *k, Lanes *each, Reg variable, Reg value);
void cpu_end_lanes(Cpu *k, Lanes *each);

/* ---- places.c ---- */

Order cpu_row_major(const Type *type);
/* The index bits of `mask` first, and then the others; both as they follow each other in `order`. */
Order cpu_order_first(const Order *order, uint32_t mask);
bool cpu_same_order(const Order *a, const Order *b, int bits); /* in the first `bits` */
void cpu_bind(Place *place, const Order *order, int first, int count, int counter);
/* The place whose lanes are the first bits of the order. */
Place cpu_lanes_of(const Order *order, int lane_bits);
Place cpu_without_lanes(const Place *place); /* that of the first lane */
uint32_t cpu_lane_mask(const Place *place);  /* the index bits that lanes differ in */
/* For each index bit of the result of a view or a split, that of the operand, or -1. */
void cpu_view_bits(const Op *view, int8_t *source);
Place cpu_place_before(const Op *view, int result, const Place *place);
/* The sum of 2^positions[b] over the set index bits b whose position is not negative. The first gives the part that
 * all lanes share, as an i64; the second each lane's own. */
Reg cpu_shared_offset(Cpu *k, const Place *place, const int8_t *positions);
void cpu_lane_offsets(const Place *place, const int8_t *positions, int64_t *offsets);
/* Opens two loops that cover a tile of this type; cpu_end_sweep closes them. */
Place cpu_sweep(Cpu *k, const Type *type, const Order *order, int lane_bits);
void cpu_end_sweep(Cpu *k);

/* ---- usage.c ---- */

void cpu_find_usage(Cpu *k);
/* Whether the value is evaluated from its operands where it is used, or else where it is stored. */
bool cpu_is_expression(const Value *value);
typedef enum Reading { READS_NOTHING, READS_IN_PLACE, READS_ANYWHERE } Reading;
/* How evaluating the value reads the buffer. In place: each element needs only the one with its own index. */
Reading cpu_reading(Cpu *k, Value *value, const Buffer *buffer);

/* ---- tiles.c ---- */

Tile *cpu_new_tile(Cpu *k, Scalar scalar, const Order *order, int until);
/* Gives a result its tile. `source` is what will be written to it, or NULL if that reads no stored tile. */
Tile *cpu_define_tile(Cpu *k, Value *value, const Order *order, Value *source);
/* The tile of a value that is read for the last time now, and may be overwritten; or NULL. */
Tile *cpu_dying_tile(Cpu *k, const Value *value);
/* The tile in which the loop around the value carries it to the next trip, or NULL. */
Tile *cpu_carrying_tile(const Cpu *k, const Value *value);
void cpu_release_buffers(Cpu *k);
int64_t cpu_tile_bytes(const Tile *tile);
void cpu_positions(const Order *order, int8_t *positions); /* the inverse, with -1 for bits that it lacks */
Reg cpu_tile_start(Cpu *k, const Tile *tile);
Reg cpu_tile_address(Cpu *k, const Tile *tile, const Place *place); /* of the first lane */
Reg cpu_read(Cpu *k, const Tile *tile, const Place *place);
/* The lanes are the first bits of the tile's order. */
void cpu_write(Cpu *k, const Tile *tile, const Place *place, Reg value);

/* ---- transpose.c ---- */

/* Copies between two orders of the same index bits. `to` may have fewer: `part` then gives the others. */
void cpu_transpose(Cpu *k, const Tile *to, const Tile *from, const Place *part);

/* ---- evaluate.c ---- */

Reg cpu_evaluate(Cpu *k, Value *value, const Place *place);
Reg cpu_evaluate_lanes(Cpu *k, Value *value, const Place *place); /* a vector even if the lanes are equal */
/* The stored tile that the value is, or is a rearranging view of; false if there is none. */
bool cpu_as_tile(Cpu *k, Value *value, Tile *tile);
/* The order in which the value is cheapest to evaluate. */
Order cpu_natural_order(Cpu *k, Value *value);
void cpu_fill(Cpu *k, const Tile *tile, Value *value);
void cpu_lower_stored(Cpu *k, Value *value);

/* ---- widen.c ---- */

/* An ELEMENTWISE op other than `map` on scalars and vectors of one length. */
Reg cpu_elementwise(Cpu *k, const Op *op, Reg *args);
void cpu_drop_stencils(Cpu *k);

/* ---- floats.c ---- */

Reg cpu_from_half(Cpu *k, Scalar half, Reg bits); /* from f16 or bf16 to f32 */
Reg cpu_to_half(Cpu *k, Scalar half, Reg x);
Reg cpu_multiply_add(Cpu *k, Reg x, Reg y, Reg z); /* fused where that is fast */
Reg cpu_exp2(Cpu *k, Reg x);
#define CPU_EXP2_CALL "tilepy.exp2" /* stands for it in a stencil */

/* ---- foreign.c ---- */

Reg cpu_extern(Cpu *k, const Op *op, Reg *args);

/* ---- rows.c ---- */

/* An access goes row by row. A row is the first `bits` bits of the order. */
typedef struct Rows {
    Order order;
    int bits, lane_bits;
    bool consecutive; /* its addresses are, where cpu_row_is_consecutive says so */
    bool uniform;     /* or else, for a load, they are all the same, where that says so */
    bool doubtful;    /* and that may well be false */
    bool indirect;    /* where a row starts depends on a tile that was loaded */
    bool scattered;   /* they are known not to be */
} Rows;
Rows cpu_rows_of(Cpu *k, const Op *access);
/* These take a place whose lanes are a whole row. Where they are false, the row may be so all the same. */
Reg cpu_row_is_consecutive(Cpu *k, const Op *access, const Rows *rows, const Place *row);
Reg cpu_row_is_unmasked(Cpu *k, const Op *access, const Place *row);
/* How many elements at the row's start are surely not masked; or with `perhaps`, up to where any may be. */
Reg cpu_unmasked_length(Cpu *k, const Op *access, const Place *row, bool perhaps);
/* Opens the loop along a row: over all its vectors, or if `part` is not NULL, from part[0] to part[1]. */
Place cpu_along_row(Cpu *k, const Rows *rows, const Place *row, int lane_bits, const Reg *part);

/* ---- kept.c ---- */

void cpu_find_kept(Cpu *k);
const Kept *cpu_kept_factor(const Cpu *k, const Op *dot, int side); /* or NULL */
void cpu_make_room_for_kept(Cpu *k);
void cpu_look_up_kept(Cpu *k, const Region *body); /* at its start */
void cpu_lower_servant(Cpu *k, Op *op, void (*lower)(Cpu *k, Op *op));
void cpu_note_filled(Cpu *k, const Kept *kept);

/* ---- streams.c ---- */

/* Comes before all other tiles. Returns CpuNeeds.zeroed_bytes. */
int64_t cpu_find_streams(Cpu *k);
bool cpu_note_row(Cpu *k, const Op *access, Reg row, Reg address); /* false if it is not prefetched */
/* Goes in the innermost loop of an op, once. */
void cpu_prefetch(Cpu *k);
/* Whether a few lines in each of so many trips are enough, so that it may go in an outer loop instead. */
bool cpu_prefetch_is_sparse(const Cpu *k, int64_t trips);
/* Goes in the loop over rows: the address of a row that follows soon, or NULL if there is only one. The second goes in
 * the loop along a row, and prefetches that one. */
Reg cpu_row_ahead(Cpu *k, const Op *access, const Rows *rows, const Place *row);
void cpu_prefetch_row(Cpu *k, const Op *access, Reg ahead, int lane_bits);
void cpu_ask_for(Cpu *k, Reg pointer, bool first_cache);

/* ---- The ops: load.c, store.c, atomics.c, reduce.c, irregular.c, dot.c, debug.c ---- */

void cpu_lower_load(Cpu *k, Op *op);
void cpu_lower_store(Cpu *k, Op *op);
void cpu_lower_atomic(Cpu *k, Op *op);
void cpu_lower_reduce(Cpu *k, Op *op);
void cpu_lower_scan(Cpu *k, Op *op);
void cpu_lower_gather(Cpu *k, Op *op);
void cpu_lower_histogram(Cpu *k, Op *op);
void cpu_lower_map(Cpu *k, Op *op);
void cpu_lower_dot(Cpu *k, Op *op);
Order cpu_panel_order(Cpu *k, const Op *dot); /* of its right operand */
Order cpu_sum_order(Cpu *k, const Op *dot);   /* of its result, where a loop carries that */
void cpu_lower_print(Cpu *k, Op *op);
void cpu_lower_assert(Cpu *k, Op *op);
void cpu_lower_special(Cpu *k, Op *op);
void cpu_fail_if(Cpu *k, Reg condition, const Loc *loc, const char *message);

/* ---- function.c ---- */

Cpu cpu_analyze(Compile *c); /* enough for what emits nothing */
void cpu_lower_kernel(Emit *e);

/* ---- kernel.c ---- */

void cpu_lower_body(Cpu *k);
bool cpu_watches_memory(const Op *loop);
Reg cpu_has_more_trips(Cpu *k, const Op *loop); /* inside a `for` */
/* Whether a region on scalars has only arithmetic, so that it takes vectors as well. */
bool cpu_region_takes_vectors(const Region *region);
void cpu_apply_region(Cpu *k, Region *region, const Reg *args, Reg *results);

#endif
