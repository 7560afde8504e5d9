/* Questions about control flow that the GPU passes share. */
#ifndef TP_PASSES_FLOW_H
#define TP_PASSES_FLOW_H

#include "passes/roots.h"

/* The region argument or result to which an operand of a loop, exit or next goes; NULL for any other operand. */
Value *flow_destination(const Op *op, int operand);
/* For each such argument and result, the values that may arrive: a snapshot, indexed by Value.id. */
ValueList *flow_incoming(Compile *c);
/* Marks, by Value.id, all that the value is computed from, itself included. */
void flow_mark_sources(const ValueList *incoming, Value *value, bool *marked);

Op *flow_enclosing_loop(const Op *op);                 /* the innermost, or NULL */
Op *flow_roles(const Compile *c);                      /* or NULL */
bool flow_comes_before(const Op *op, const Op *later); /* or is it, in one region */
bool flow_contains(const Op *op, Opcode code);
/* Whether the op holds a loop. A reduce, scan or map then may hang or trap on values that the program never gives it.
 */
bool flow_holds_loop(const Op *op);
bool flow_is_special(const Op *op, SpecialKind kind);
/* Whether both are atomics that may run in either order: of one kind, no exchange, and with unused results. */
bool flow_atomics_commute(const Op *x, const Op *y, const OpList *users);
/* Whether the op is assembly that asks for the block's number, size or threads, taking them for the program's. */
bool flow_reads_block_place(const Op *op);
/* Whether an exit or next inside the op, or the op itself, goes past it. */
bool flow_escapes(const Op *op);
/* A `for` that runs its whole body on every trip. */
bool flow_is_plain_loop(const Op *op);
Builder flow_after_definition(Compile *c, Value *value);

/* Numbers the ops in program order; an op's `last` is that of the last op inside it. Indexed by Op.id. */
typedef struct Span {
    int first, last;
} Span;
Span *flow_spans(Compile *c);

/* What the ops inside `root` write; everything if one of them synchronises with other threads or programs. A wait
 * for the previous kernel counts only against a loop: no load moves past one, except from a later trip. */
Roots flow_written(const Op *root, const Roots *roots, const OpList *users);

/* The ops of a plain loop's body, and its carried arguments, that some values need from trip to trip. */
typedef struct LoopSlice {
    bool *ops, *args; /* by Op.id, and by argument */
} LoopSlice;
LoopSlice slice_new(Compile *c, const Op *loop);
/* False if the value needs an op that cannot run ahead of its trip: one with effects, a load of what `written` covers,
 * or one that makes threads meet. */
bool slice_add(LoopSlice *slice, const Op *loop, Value *value, const Roots *roots, Roots written);
/* Moves the slice's ops to the start of the body, and returns the first other op. */
Op *slice_move_first(Compile *c, const LoopSlice *slice, const Op *loop);

#endif
