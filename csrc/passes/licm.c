/* Moves what does not change between trips out of loops, innermost first. A pure op without a loop is harmless, so it
 * may run although its loop or branch would not; a load gets the condition that the loop runs into its mask. */
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/roots.h"

/* For each thread: a tile that may stay live across a loop at no noticeable cost, and the largest load that moves. */
enum { FREE_BYTES = 32, LOAD_BYTES = 128 };

typedef struct Hoister {
    Compile *c;
    Roots *roots; /* found when first needed */
    int root_count;
    Op *loop;
} Hoister;

static bool operands_are_outside(const Op *loop, const Op *op, const Op *apart_from) {
    for (int i = 0; i < op->operand_count; i++) {
        const Value *operand = ir_current(op->operands[i]);
        if (ir_defined_in(loop, operand) && !(apart_from && ir_defined_in(apart_from, operand)))
            return false;
    }
    return true;
}

static bool is_invariant(const Op *loop, const Op *op) {
    if (!operands_are_outside(loop, op, NULL))
        return false;
    FOR_OPS_DEEP (inner, op)
        if (!operands_are_outside(loop, inner, op))
            return false;
    return true;
}

/* For each thread; a view takes no registers of its own. */
static int64_t bytes_held(const Compile *c, Value *value) {
    for (value = ir_current(value); value->op && op_is(value->op, VIEW);)
        value = ir_current(value->op->operands[0]);
    return type_elements(value->type) * scalar_bytes(value->type->scalar) /
           (c->options.num_warps << c->target->lane_bits);
}

static bool is_one_instruction(const Op *op) {
    switch (op->code) {
    case OP_FADD:
    case OP_FSUB:
    case OP_FMUL:
    case OP_FMA:
    case OP_FMIN:
    case OP_FMAX:
    case OP_FABS:
    case OP_FCAST:
    case OP_SITOFP:
    case OP_UITOFP:
    case OP_SELECT: return true;
    default: return false;
    }
}

/* A float tile that is cheap to make again and larger than what it is made from. */
static bool only_raises_pressure(const Compile *c, const Op *op) {
    if (!is_one_instruction(op) || !scalar_is_float(op->results[0]->type->scalar))
        return false;
    int64_t growth = bytes_held(c, op->results[0]);
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i]->type->scalar != TY_I1)
            growth -= bytes_held(c, op->operands[i]);
    return growth > FREE_BYTES;
}

/* Scalars, views and index arithmetic, which are worth moving even out of a branch that may never be taken. */
static bool is_cheap(const Op *op) {
    if (op->region_count || op->text)
        return false;
    const Value *result = op->results[0];
    return !result->type->rank || op->code == OP_RANGE || op_is(op, VIEW) ||
           (op_is(op, ELEMENTWISE) && !scalar_is_float(result->type->scalar) && !result->layout);
}

static Roots roots_of(Hoister *h, Value *pointer) {
    pointer = ir_current(pointer);
    if (!h->roots || pointer->id >= h->root_count) {
        h->roots = roots_find(h->c);
        h->root_count = h->c->value_count;
    }
    return h->roots[pointer->id];
}

/* Whether the op keeps every load of the loop in it. A write to one place on each trip is there to be read, perhaps
 * through a second argument of which the launch knows too little, so it counts although the roots differ. */
static bool pins_loads(const Hoister *h, const Op *op) {
    if (op->region_count || op_is(op, PURE | TERMINATOR) || op->code == OP_ASSUME)
        return false;
    if (op->code == OP_STORE || (op_is(op, ACCESS) && op_is(op, WRITES) && op->attr[ATTR_ORDER] == ORDER_RELAXED))
        return !ir_defined_in(h->loop, ir_current(op->operands[ACCESS_POINTER]));
    return ir_effects(op) & (WRITES | EFFECT);
}

/* The last test before the load moves, as it may leave guards. */
static bool may_be_written(Hoister *h, const Op *load) {
    Roots written = 0;
    FOR_OPS_DEEP (op, h->loop) {
        if (pins_loads(h, op))
            return true;
        written |= op_is(op, WRITES) ? roots_of(h, op->operands[ACCESS_POINTER]) : 0;
    }
    return written && !guards_require_apart(h->c, FEATURE_APART, roots_of(h, load->operands[ACCESS_POINTER]), written);
}

static Value *runs_at_all(Builder *b, const Op *loop) {
    Value *start = ir_current(loop->operands[FOR_START]), *stop = ir_current(loop->operands[FOR_STOP]);
    Value *step = ir_current(loop->operands[FOR_STEP]);
    if (value_from(step, OP_NUM_PROGRAMS))
        return ir_compare(b, CMP_LT, start, stop);
    return ir_select(b, ir_compare(b, CMP_LT, step, ir_const(b, step->type, 0)), ir_compare(b, CMP_GT, start, stop),
                     ir_compare(b, CMP_LT, start, stop));
}

static void hoist_load(Hoister *h, Op *load) {
    if (load->attr[ATTR_VOLATILE] || load->attr[ATTR_CACHE] == CACHE_CV || !is_invariant(h->loop, load) ||
        bytes_held(h->c, load->results[0]) > LOAD_BYTES || may_be_written(h, load))
        return;
    Builder b = ir_before(h->c, h->loop);
    Value *mask = ir_current(load->operands[ACCESS_MASK]);
    load->operands[ACCESS_MASK] = ir_binary(&b, OP_AND, mask, ir_stretch(&b, runs_at_all(&b, h->loop), mask->type));
    ir_move(&b, load);
}

static void hoist_pure(Hoister *h, Region *region, bool in_branch) {
    FOR_OPS (op, region) {
        if (op->code == OP_IF || op->code == OP_BLOCK) {
            for (int r = 0; r < op->region_count; r++)
                hoist_pure(h, op->regions[r], true);
        } else if (op->result_count && op_is_function(op) && !flow_holds_loop(op) && is_invariant(h->loop, op) &&
                   (!in_branch || is_cheap(op)) && !only_raises_pressure(h->c, op)) {
            Builder b = ir_before(h->c, h->loop);
            ir_move(&b, op);
        }
    }
}

/* Takes the loads that every trip reaches; true if any moved. */
static bool hoist_loads(Hoister *h) {
    const Op *before = h->loop->prev;
    FOR_OPS (op, h->loop->regions[0]) {
        if (flow_escapes(op))
            break;
        if (op->code == OP_LOAD)
            hoist_load(h, op);
    }
    return h->loop->prev != before;
}

static void visit(Hoister *h, Region *region) {
    FOR_OPS (op, region) {
        for (int r = 0; r < op->region_count; r++)
            visit(h, op->regions[r]);
        if (op->code != OP_LOOP && (op->code != OP_FOR || op->attr[FOR_NO_HOIST]))
            continue;
        h->loop = op;
        do
            hoist_pure(h, op->regions[0], false);
        while (op->code == OP_FOR && h->c->stage == STAGE_TILES && hoist_loads(h));
    }
}

void pass_licm(Compile *c) {
    Hoister hoister = {.c = c};
    visit(&hoister, c->kernel->regions[0]);
}
