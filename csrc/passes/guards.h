/* Turns IR values into nodes of the launch plan, and puts guards on them. */
#ifndef TP_PASSES_GUARDS_H
#define TP_PASSES_GUARDS_H

#include "passes/facts.h"
#include "passes/roots.h"

/* Stands for a value that the host cannot bound, or a full plan. Whatever is built on it fails too. */
enum { NO_NODE = -1 };

/* One attempt to add to the plan, which can be undone. */
typedef struct Guards {
    Compile *c;
    Facts *facts;
    int node_count, guard_count, map_count; /* at the start */
    Map nodes;
    int visits;
} Guards;
Guards guards_begin(Facts *facts);
void guards_undo(Guards *g);

/* Holds every element of an integer value, or a pointer parameter. It may add guards of FEATURE_SIGNS. */
int guards_value(Guards *g, Value *value);
/* Holds how far a `for` with a step of known sign has moved from its start, as a positive number of 64 bits. */
int guards_distance(Guards *g, Op *loop);
int guards_const(Guards *g, int64_t value);
int guards_node(Guards *g, PlanOp op, int x, int y); /* of 64 bits */
/* Whether the node is the same for all programs, unless something in it wraps. */
bool guards_is_uniform(const Guards *g, int node);

/* Each is false if the guard cannot be added, or would always fail. */
bool guards_require(Guards *g, Feature feature, int node, int64_t least, int64_t most);
bool guards_require_single(Guards *g, Feature feature, int node);
bool guards_require_multiple(Guards *g, Feature feature, int node, int64_t of);
/* These two add nothing if the facts suffice. */
bool guards_require_natural(Guards *g, Feature feature, Value *value);
bool guards_require_no_wrap(Guards *g, Feature feature, Value *value); /* in the sums and products that make it */
/* No array of `read` overlaps one of `written`. This is a whole attempt, and adds nothing if it fails. */
bool guards_require_apart(Compile *c, Feature feature, Roots read, Roots written);
/* The grid has so many programs in all. This too is a whole attempt. */
bool guards_require_programs(Compile *c, Feature feature, int64_t least, int64_t most);

#endif
