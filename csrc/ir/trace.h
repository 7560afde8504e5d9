/* What the explorer records of a compilation. Compile.trace is NULL in any other, and then nothing is recorded.
 *
 * Each op gets a copy of its Loc with a stamp of its own. Passes hand an op's Loc on to the ops that they make from it,
 * so a stamp found on a second op names that op's parent. In the machine code, stamps take the place of line numbers.
 */
#ifndef TP_IR_TRACE_H
#define TP_IR_TRACE_H

#include "ir/compile.h"
#include "ir/layout.h"

typedef struct TracedOp {
    const Op *op;
    int parent, heir; /* stamps, or 0: what it was made from, and what took over its result */
    int born, seen;   /* the first and the last step whose IR has it */
} TracedOp;

typedef struct TracedStep {
    const char *name;
    int64_t nanoseconds;
    Text ir;
} TracedStep;

/* Bytes of shared memory, and the stamps of their owner and of the first and last ops that need them. */
typedef struct TracedArea {
    int stamp, first, last;
    int64_t offset, bytes;
} TracedArea;

/* One instruction of a move between registers and shared memory: see SharedMove. */
typedef struct TracedMove {
    int stamp, bytes, span, conflicts;
    bool store, matrix;
    uint32_t address[MAX_THREAD_BITS];
} TracedMove;

typedef struct Trace {
    VEC(TracedOp) ops; /* by stamp, less one */
    VEC(TracedStep) steps;
    VEC(TracedArea) areas;
    VEC(TracedMove) moves;
    int tile_step; /* the step that gave `ttir` */
    Text tiles, laid_out;
    int64_t since;
} Trace;

void trace_begin(Compile *c);
/* Records the IR, and the processor time since the last step. */
void trace_step(Compile *c, const char *name);

static inline int stamp_of(const Loc *loc) {
    return loc ? loc->stamp : 0;
}

#endif
