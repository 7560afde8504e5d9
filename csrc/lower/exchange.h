/* What the ops that exchange data between threads are made of. */
#ifndef TP_LOWER_EXCHANGE_H
#define TP_LOWER_EXCHANGE_H

#include "lower/lower.h"
#include "passes/exchange.h"

/* ---- words.c ---- */

/* Elements as 32-bit words, the first lowest; what is left of the last word is zero. */
int word_count(Scalar scalar, int count);
void words_pack(Lower *l, Scalar scalar, int count, const Reg *elements, Reg *words);
void words_unpack(Lower *l, Scalar scalar, int count, const Reg *words, Reg *elements);
/* The elements that lane `lane` passes, or lane (own ^ mask) if that is NULL. */
Reg *words_shuffle(Lower *l, Scalar scalar, int count, const Reg *elements, Reg lane, uint32_t mask);
/* Whether these bits of the thread number are as in `value`. */
Reg thread_matches(Lower *l, uint32_t bits, uint32_t value);

/* ---- shared.c ---- */

/* `pair` is as for plan_shared_move. Of the threads that hold copies, the one whose copy bits are `holder` stores. */
void shared_store_tile(Lower *l, Scalar scalar, const Layout *layout, const Reg *registers, const SharedTile *tile,
                       Reg base, uint32_t pair, uint32_t holder);
Reg *shared_load_tile(Lower *l, Scalar scalar, const Layout *layout, const SharedTile *tile, Reg base, uint32_t pair);

/* ---- held.c ---- */

/* A thread's registers of the same part of each operand of an op. */
typedef struct Held {
    Lower *l;
    const Op *op;
    Layout layout;
    Reg **of; /* [operand][register] */
} Held;
Held held_new(const Held *like, const Layout *layout);
Held held_operands(Lower *l, const Op *op, const Layout *layout);
void held_define_results(const Held *held);
/* The registers in which the register bits `bits` are as in `value`; and back. */
Held held_slice(const Held *held, uint32_t bits, uint32_t value);
void held_insert(Held *held, uint32_t value, const Held *slice);
/* The constant that all of an operand's elements are, or NULL. It need not move, and what is made from it folds. */
Reg held_constant(const Held *held, int operand);
void held_keep_constants(Held *moved, const Held *held);
Held held_select(Reg condition, const Held *x, const Held *y);
Held held_shuffle(const Held *held, Reg lane, uint32_t mask); /* as words_shuffle */
Held held_combine(const Held *earlier, const Held *later);    /* by the op's region */

/* ---- convert.c ---- */

/* The change must be possible by plan_shuffling. */
Held held_convert_in_warp(const Held *held, const Layout *to);
/* Through the op's scratch, from `start` bytes into it. `holder` is as for shared_store_tile. Element i gets the value
 * of element i ^ `flips`, which must be thread bits of both layouts. */
Held held_stage(const Held *held, const Layout *to, int start, uint32_t holder, uint32_t flips);

/* ---- mail.c ---- */

/* A STEP_MAIL. */
Held held_mail(const Held *held, const Layout *to, uint32_t unsure_lanes);

#endif
