/* The launch plan: what the host checks and builds from the arguments before a compiled kernel may run.
 * It is plain data without pointers, so that it is stored and loaded as it is. Exported kernels hold plans too:
 * tilepy/_export/plans.py knows these structs, and exported C files hold this file and plan.c. */
#ifndef TP_IR_PLAN_H
#define TP_IR_PLAN_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_PLAN_NODES = 192, MAX_GUARDS = 48, MAX_TENSOR_MAPS = 16, MAX_MAP_RANK = 5 };

/* Integer expressions of the arguments and the grid. A node's value is an interval that holds it for every program; an
 * operation that may wrap at `bits` gives the whole signed range. Operands are earlier nodes. */
typedef enum PlanOp {
    PLAN_CONST,        /* value */
    PLAN_PARAM,        /* parameter number `value`, sign-extended from `bits`; a pointer's address */
    PLAN_PROGRAM_ID,   /* 0 to grid[value] - 1 */
    PLAN_NUM_PROGRAMS, /* grid[value] */
    PLAN_HULL,         /* anything from the least to the greatest value of x and y */
    PLAN_TRUNC,        /* x at `bits` */
    PLAN_ADD,
    PLAN_SUB,
    PLAN_MUL,
    PLAN_SDIV,
    PLAN_SREM,
    PLAN_SMIN,
    PLAN_SMAX,
    PLAN_APART, /* 1 if the pointer parameters x and y differ, else 0; see also launcher/overlaps.h */
} PlanOp;

typedef struct PlanNode {
    uint8_t op, bits;
    uint16_t x, y;
    int64_t value;
} PlanNode;

typedef struct Interval {
    int64_t least, most;
} Interval;

/* The node must lie within `allowed`. If not, the kernel is compiled again with `feature` (a Feature) off too. */
typedef struct Guard {
    uint64_t feature;
    int node;
    Interval allowed;
} Guard;

/* A TMA tensor map, innermost axis first; `base`, `extent` and `stride` are nodes with single values. Elements are
 * moved as unsigned integers of their size unless `scalar` is a float, which reductions need. Outside reads give 0. */
typedef struct TensorMap {
    int rank, scalar, swizzle; /* swizzle: 0, 32, 64 or 128 bytes */
    int base;
    int extent[MAX_MAP_RANK];
    int stride[MAX_MAP_RANK]; /* bytes; stride[0] is unused */
    int box[MAX_MAP_RANK];
} TensorMap;

/* The machine-level parameters are: the kernel's own (i1 as a byte); if `persistent`, the grid as three i32; then each
 * tensor map, as 128 bytes aligned to 64. */
typedef struct Plan {
    int threads, shared_bytes;
    int cluster; /* blocks in a cluster, along x; 0 or 1: no clusters */
    int spread;  /* blocks that run one program together, so the grid's x is multiplied by it; 0 reads as 1 */
    /* Blocks loop over the programs: launch a one-axis grid of at most as many blocks as are resident at once, and
     * at most as many as there are programs, in whole clusters. */
    bool persistent;
    /* The kernel may start before the one ahead of it in the stream has finished, so it must wait for that one
     * (SPECIAL_GRID_WAIT) before it touches global memory. `launch_pdl` has the same effect on the launch. */
    bool dependent;
    bool reports; /* on an AMD GPU: a last parameter points to a ReportBuffer (backend_amd/report.h) */
    int node_count, guard_count, map_count;
    PlanNode nodes[MAX_PLAN_NODES];
    Guard guards[MAX_GUARDS];
    TensorMap maps[MAX_TENSOR_MAPS];
} Plan;

/* Fills `values`, one for each node, from the parameters' bits. Returns the features of the guards that fail. */
uint64_t plan_evaluate(const Plan *plan, const uint64_t *params, const int64_t grid[3], Interval *values);
/* The hardware's grid for a grid of programs. */
void plan_count_blocks(const Plan *plan, const int64_t grid[3], int64_t resident_blocks, int64_t blocks[3]);

#endif
