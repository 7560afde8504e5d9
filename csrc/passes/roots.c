/* Follows pointers from the parameters. Sets only grow, so the search ends. */
#include "passes/roots.h"

#include "passes/passes.h"

static const Roots ALL_ROOTS = UINT64_MAX;

typedef struct Search {
    Roots *roots;
    bool grew_behind; /* at a place that this round has passed */
} Search;

static Roots root_of_param(int index) {
    return (Roots)1 << MIN(index, 63);
}

static Roots roots_of(const Roots *roots, Value *value) {
    return roots[ir_current(value)->id];
}

static Roots of_operands(const Roots *roots, const Op *op) {
    Roots all = 0;
    for (int i = 0; i < op->operand_count; i++)
        all |= roots_of(roots, op->operands[i]);
    return all;
}

static bool add(Search *search, const Value *to, Roots more) {
    if (to->type->scalar != TY_PTR || !(more & ~search->roots[to->id]))
        return false;
    search->roots[to->id] |= more;
    return true;
}

static void add_to_all(Search *search, Value *const *values, int count, Roots more) {
    for (int i = 0; i < count; i++)
        add(search, values[i], more);
}

static bool is_control(const Op *op) {
    return op->code == OP_BLOCK || op->code == OP_IF || op->code == OP_FOR || op->code == OP_LOOP;
}

static void visit_terminator(Search *search, const Op *op) {
    const Op *target = op->target;
    if (!is_control(target))
        return;
    for (int i = 0; i < op->operand_count; i++) {
        Roots sent = roots_of(search->roots, op->operands[i]);
        if (op->code == OP_NEXT)
            search->grew_behind |= add(search, target->regions[0]->args[i + (target->code == OP_FOR)], sent);
        if (op->code == OP_EXIT || target->code == OP_FOR)
            add(search, target->results[i], sent);
    }
}

static void visit_loop(Search *search, const Op *op) {
    int first = op->code == OP_FOR ? FOR_INITIAL : 0;
    for (int i = 0; first + i < op->operand_count; i++) {
        Roots initial = roots_of(search->roots, op->operands[first + i]);
        add(search, op->regions[0]->args[i + (op->code == OP_FOR)], initial);
        if (op->code == OP_FOR)
            add(search, op->results[i], initial);
    }
}

static Roots of_results(const Roots *roots, const Op *op) {
    if (op->code == OP_CONST)
        return op->attr[0] ? ALL_ROOTS : 0;
    bool passes_on = op_is(op, PURE) && !op->region_count && op->code != OP_EXTERN &&
                     (op->code != OP_BITCAST || op->operands[0]->type->scalar == TY_PTR);
    return passes_on ? of_operands(roots, op) : ALL_ROOTS;
}

Roots *roots_find(Compile *c) {
    Search search = {NEW_ARRAY(&c->s, Roots, c->value_count), false};
    const Region *body = c->kernel->regions[0];
    for (int i = 0; i < body->arg_count; i++)
        add(&search, body->args[i], root_of_param(i));
    do {
        search.grew_behind = false;
        FOR_OPS_DEEP (op, c->kernel) {
            if (op_is(op, TERMINATOR)) {
                visit_terminator(&search, op);
            } else if (op->code == OP_FOR || op->code == OP_LOOP) {
                visit_loop(&search, op);
            } else if (!is_control(op)) {
                add_to_all(&search, op->results, op->result_count, of_results(search.roots, op));
                for (int r = 0; r < op->region_count; r++)
                    add_to_all(&search, op->regions[r]->args, op->regions[r]->arg_count, ALL_ROOTS);
            }
        }
    } while (search.grew_behind);
    return search.roots;
}

/* Assembly may do anything with a pointer, also with one that it gets as an integer. */
void pass_usage(Compile *c) {
    const Roots *roots = roots_find(c);
    Roots read = 0, written = 0, exposed = 0;
    bool has_assembly = false;
    FOR_OPS_DEEP (op, c->kernel) {
        Roots used = op_is(op, ACCESS) ? roots_of(roots, op->operands[ACCESS_POINTER]) : of_operands(roots, op);
        read |= op_is(op, READS) ? used : 0;
        written |= op_is(op, WRITES) ? used : 0;
        exposed |= op->code == OP_ASM || op->code == OP_BITCAST ? used : 0;
        has_assembly |= op->code == OP_ASM;
    }
    const Region *body = c->kernel->regions[0];
    c->param_read = NEW_ARRAY(&c->s, bool, body->arg_count);
    c->param_written = NEW_ARRAY(&c->s, bool, body->arg_count);
    for (int i = 0; i < body->arg_count; i++) {
        Roots root = roots[body->args[i]->id];
        c->param_read[i] = root & (read | (has_assembly ? exposed : 0));
        c->param_written[i] = root & (written | (has_assembly ? exposed : 0));
    }
}
