/* Starts loads before the reductions, stores and barriers that precede them in straight-line code, which ptxas cannot.
 * A program then waits for memory once and not once for each step. The registers that this takes are limited, and go
 * to the loads that differ between programs, as the others hit a cache. Needs layouts, and keeps them valid. */
#include "passes/early.h"

#include "ir/layout.h"
#include "passes/coalesce.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum { MOST_WORDS = 8, MOST_SLICE = 96 };

int access_words(const Op *access) {
    int size = access_bytes(access), registers = access->layout ? layout_registers(access->layout) : 1;
    return MAX(access->attr[ATTR_VECTOR], 1) * size >= 4 ? (registers * size + 3) / 4 : registers;
}

bool early_is_alone(Compile *c) {
    const OpList *users = NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        users = !users && op->code == OP_ATOMIC ? ir_users(c) : users;
        if (op->code == OP_CAS || (op->code == OP_SPECIAL && op->result_count) ||
            (op->code == OP_ATOMIC && users[op->results[0]->id].count) ||
            (op->code == OP_LOAD && op->attr[ATTR_CACHE] == CACHE_CV) ||
            ((op->code == OP_ASM || op->code == OP_LOAD) && ir_effects(op) & EFFECT))
            return false;
    }
    return true;
}

static Roots written_by(const Op *op, const Roots *roots) {
    return op_is(op, ACCESS) && op_is(op, WRITES) ? roots[op->operands[ACCESS_POINTER]->id] : 0;
}

Roots *early_written_before(Compile *c, const Roots *roots) {
    Roots *before = NEW_ARRAY(&c->s, Roots, c->op_count), written = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        if ((op->code == OP_FOR || op->code == OP_LOOP) && !flow_enclosing_loop(op))
            FOR_OPS_DEEP (inner, op)
                written |= written_by(inner, roots);
        before[op->id] = written;
        written |= written_by(op, roots);
    }
    return before;
}

typedef struct Mover {
    Compile *c;
    const Roots *roots, *written_before;
    bool *by_program; /* by Value.id: it depends on the program or the trip */
    int *needed_by;   /* by Op.id: 1 more than the id of the last load that needed it */
    int *held;        /* by Op.id: the words of the loads that have passed it */
} Mover;

static void find_varying(const Mover *m) {
    FOR_OPS_DEEP (op, m->c->kernel) {
        bool by_program = op->code == OP_PROGRAM_ID || op->region_count;
        for (int i = 0; i < op->operand_count; i++)
            by_program |= m->by_program[op->operands[i]->id];
        for (int i = 0; i < op->result_count; i++)
            m->by_program[op->results[i]->id] = by_program;
        for (int i = 0; op->region_count && i < op->regions[0]->arg_count; i++)
            m->by_program[op->regions[0]->args[i]->id] = true;
    }
}

static void need_operands(const Mover *m, const Op *op, const Op *load) {
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i]->op)
            m->needed_by[op->operands[i]->op->id] = load->id + 1;
}

static bool is_needed(const Mover *m, const Op *op, const Op *load) {
    return m->needed_by[op->id] == load->id + 1;
}

/* Scalars and index expressions, which hold no registers of note. */
static bool can_come_along(const Op *op) {
    return op_is(op, PURE) && !op->region_count && op->result_count == 1 && !op->results[0]->layout &&
           (op_is(op, ELEMENTWISE | VIEW) || !op->operand_count);
}

static bool holds_up_loads(const Op *op) {
    return op_is(op, WRITES | EFFECT) || op->code == OP_CONVERT ||
           (op_is(op, PURE) && !op_is(op, ELEMENTWISE | VIEW) && op->operand_count);
}

/* Adds what the load must then be apart from. It passes no assert, which may be what protects it. */
static bool can_pass(const Mover *m, const Op *load, const Op *op, Roots *written) {
    if (op->code == OP_STORE || (op->code == OP_ATOMIC && op->attr[ATTR_ORDER] == ORDER_RELAXED))
        *written |= m->roots[op->operands[ACCESS_POINTER]->id];
    else if (op->code == OP_BARRIER)
        *written |= m->written_before[op->id];
    else
        return op_is(op, PURE) || op->code == OP_LOAD || op->code == OP_PREFETCH;
    return !(*written & m->roots[load->operands[ACCESS_POINTER]->id]);
}

static void start_early(const Mover *m, Op *load) {
    Op *before = NULL;
    Roots written = 0, passed = 0;
    int words = access_words(load), slice = 0;
    need_operands(m, load, load);
    for (Op *op = load->prev; op; op = op->prev) {
        if (is_needed(m, op, load)) {
            if (!can_come_along(op) || ++slice > MOST_SLICE)
                break;
            need_operands(m, op, load);
        } else if (!can_pass(m, load, op, &written) || m->held[op->id] + words > MOST_WORDS) {
            break;
        } else if (holds_up_loads(op) && op->code != OP_PREFETCH) {
            before = op, passed = written;
        }
    }
    if (!before ||
        (passed && !guards_require_apart(m->c, FEATURE_APART, m->roots[load->operands[ACCESS_POINTER]->id], passed)))
        return;
    /* The arithmetic that leads up to that op already waits for the loads before it. */
    for (Op *op = before->prev; op && op_is(op, PURE) && !holds_up_loads(op); op = op->prev) {
        if (is_needed(m, op, load) ? !can_come_along(op) || slice > MOST_SLICE : m->held[op->id] + words > MOST_WORDS)
            break;
        before = is_needed(m, op, load) ? before : op;
    }
    Builder b = ir_before(m->c, before);
    for (Op *op = before, *next; op != load; op = next) {
        next = op->next;
        if (is_needed(m, op, load))
            ir_move(&b, op);
        else
            m->held[op->id] += words;
    }
    ir_move(&b, load);
    compile_remark(m->c, load->loc, "load: starts early, so that the program waits less often");
}

void pass_early(Compile *c) {
    if (!feature_on(c, FEATURE_EARLY))
        return;
    OpList loads = {0};
    FOR_OPS_DEEP (op, c->kernel) {
        if (op_is(op, GPU) && op->code != OP_CONVERT && op->code != OP_PREFETCH)
            return;
        if (op->code == OP_LOAD && !op->attr[ATTR_REALIGN])
            PUSH(&c->s, loads, op);
    }
    if (loads.count < 2 || flow_contains(c->kernel, OP_DOT) || !early_is_alone(c))
        return;
    Session *s = &c->s;
    const Roots *roots = roots_find(c);
    Mover m = {c,
               roots,
               early_written_before(c, roots),
               NEW_ARRAY(s, bool, c->value_count),
               NEW_ARRAY(s, int, c->op_count),
               NEW_ARRAY(s, int, c->op_count)};
    find_varying(&m);
    for (int i = 0; i < loads.count; i++)
        if (m.by_program[loads.at[i]->operands[ACCESS_POINTER]->id])
            start_early(&m, loads.at[i]);
}
