/* Plans for moving data between threads. Allocation reads their sizes, and the lowering carries them out.
 *
 * A Layout held by value here may be a part of a tile: index bits that it gives to neither threads nor registers are
 * fixed or already combined. Costs are in half clocks of one multiprocessor, for one warp. */
#ifndef TP_PASSES_EXCHANGE_H
#define TP_PASSES_EXCHANGE_H

#include "ir/compile.h"
#include "ir/layout.h"

static inline uint32_t lowest_bit(uint32_t mask) {
    return mask & -mask;
}
static inline uint32_t highest_bit(uint32_t mask) {
    return mask ? 1U << (31 - __builtin_clz(mask)) : 0;
}
static inline int subset_count(uint32_t mask) {
    return 1 << __builtin_popcount(mask);
}

/* ---- exchange_bits.c ---- */

/* The subsets of a mask, numbered in rising order. Bits outside the mask do not count. */
uint32_t subset_at(uint32_t mask, int number);
int subset_number(uint32_t mask, uint32_t subset);
/* The index bits that the thread bits from `first` up to `end` select. */
uint32_t layout_selected(const Layout *layout, int first, int end);
/* The thread bits that select any of these index bits. */
uint32_t layout_selectors(const Layout *layout, uint32_t bits);
Layout layout_without(const Layout *layout, uint32_t bits);
/* The register bit along which narrow elements most likely share a word; 0 if a thread has one element. */
uint32_t layout_pair_bit(const Layout *layout, const Type *type);

/* ---- exchange_shared.c ---- */

/* Element i is `origin ^ bitmap_apply(bytes, i)` bytes from the base. */
typedef struct SharedTile {
    int size; /* of an element */
    BitMap bytes;
    uint32_t origin;
} SharedTile;

typedef enum MoveKind { MOVE_VECTOR, MOVE_MATRIX, MOVE_TRANSPOSED } MoveKind;
/* The instruction that moves a tile between registers and shared memory. */
typedef struct SharedMove {
    MoveKind kind;
    int bit_count;
    uint32_t bits[4];                  /* the register bits that one instruction covers, in its order */
    uint32_t address[MAX_THREAD_BITS]; /* what each thread bit contributes to the address that the thread passes */
    int span;                          /* bytes at each address */
    uint32_t together;                 /* the index bits in which addresses that are served together differ */
    int conflicts;                     /* 1 if there are none */
    int cost;                          /* of the whole tile */
} SharedMove;
/* `pair` is the register bit to keep within a word where there is a choice. */
SharedMove plan_shared_move(const Target *target, const Layout *layout, const SharedTile *tile, uint32_t pair,
                            bool store);

/* A change of layout through scratch, for all operands of an op at once. */
typedef struct Staging {
    uint32_t rounds; /* index bits, all registers of the receiver: one round for each of their values */
    Layout from, to; /* of one round */
    int bytes;
} Staging;
Staging plan_staging(const Op *op, const Layout *from, const Layout *to);
int staging_operand_bytes(const Staging *staging, const Type *type);
/* The arrangement that serves both sides best. */
SharedTile staging_tile(const Target *target, const Staging *staging, const Type *type, int *cost);

/* ---- exchange_warp.c ---- */

/* A change of layout inside each warp. */
typedef struct Shuffling {
    bool possible;
    /* A thread reads the lane that is the XOR of these over its own bits, and of the lanes that hold its register. */
    uint32_t source[MAX_THREAD_BITS];
    bool own_lane; /* that XOR over its own bits is its own lane */
    /* By thread bit: a sender keeps only the registers in which this index bit equals that bit of its own. */
    uint32_t picked[MAX_THREAD_BITS];
    /* Index bits that trade places: `sent` goes from registers to lanes, and `received` from lanes to registers. */
    int trade_count;
    struct {
        uint32_t sent, received;
    } trades[MAX_THREAD_BITS];
    uint32_t packed; /* register bits of both layouts that travel in one word */
    int cost;
} Shuffling;
Shuffling plan_shuffling(const Target *target, int size, const Layout *from, const Layout *to);
/* Whether a `convert` stays out of shared memory. */
bool convert_by_shuffles(const Target *target, const Type *type, const Layout *from, const Layout *to);
bool gather_by_shuffles(const Target *target, const Op *gather);
/* The index bits that a butterfly flips. */
uint32_t butterfly_flips(const Op *butterfly);

/* ---- exchange_reduce.c ---- */

typedef enum Combining {
    COMBINE_ORDERED,
    COMBINE_UNORDERED, /* commutes, as argmax does, unless it meets a NaN */
    COMBINE_SIMPLE,    /* each result is one commutative op of its own two arguments */
} Combining;
Combining combining_of(const Op *reduce_or_scan);
/* The op that gives this result, if it is as COMBINE_SIMPLE says. */
Op *combining_op(const Op *reduce_or_scan, int result);

typedef enum ReduceStepKind {
    STEP_REGISTERS, /* combines along register bits */
    STEP_LANE,      /* along one lane bit */
    STEP_HALVE,     /* likewise, but each of the two lanes takes over half of the registers */
    STEP_WARP,      /* along all lane bits, in one instruction */
    STEP_STAGE,     /* moves what is left of the axis out of the warp bits, through scratch */
    STEP_MAIL,      /* likewise across blocks, whose ranks become further index bits above the tile's */
    STEP_SHARE,     /* undoes the halving */
    STEP_RETURN,    /* ends the steps that only some warps take: they pass the results on, through further scratch */
} ReduceStepKind;
typedef struct ReduceStep {
    ReduceStepKind kind;
    uint32_t bits; /* the index bits that it combines */
    Layout after;
    uint32_t unsure_lanes; /* afterwards, only lanes in which these bits are clear surely have the right values */
} ReduceStep;
enum { MAILBOX_HEADER = 8 };
typedef struct Reduction {
    int count;
    ReduceStep steps[MAX_INDEX_BITS + 4];
    int scratch_bytes, mail_bytes;
    int return_offset;   /* in scratch, for STEP_RETURN */
    uint32_t idle_warps; /* threads with one of these bits set skip from STEP_STAGE to STEP_RETURN */
} Reduction;
const Reduction *plan_reduction(Compile *c, const Op *reduce);
/* The layout in which each warp has all of the index bits `axis`, at least `in_registers` of them in registers. */
Layout layout_in_each_warp(const Target *target, const Layout *layout, uint32_t axis, int in_registers);
/* The layout in which a scan goes on with the bits `axis`, the lowest of which is a warp bit. */
Layout scan_staged_layout(const Target *target, const Layout *layout, uint32_t axis);

#endif
