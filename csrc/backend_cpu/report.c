/* Says in remarks how each access and dot will be lowered. */
#include "backend_cpu/dot.h"
#include "passes/passes.h"

static void report_access(Cpu *k, const Op *op) {
    Rows rows = cpu_rows_of(k, op);
    const char *name = op_table[op->code].name;
    if (rows.consecutive)
        compile_remark(k->c, op->loc, "%s: rows of %d consecutive elements%s", name, 1 << rows.bits,
                       rows.doubtful ? ", unless one crosses a multiple of a divisor" : "");
    else if (rows.uniform)
        compile_remark(k->c, op->loc, "%s: once for %d elements with the same address%s", name, 1 << rows.bits,
                       rows.doubtful ? ", unless they cross a multiple of a divisor" : "");
    else if (rows.scattered)
        compile_remark(k->c, op->loc, "%s: an element at a time, as %s", name,
                       rows.lane_bits ? "neighbours are not consecutive in memory" : "it is volatile");
    else
        compile_remark(k->c, op->loc, "%s: nothing is known of the addresses, so each vector is tested", name);
}

static void report_dot(Cpu *k, const Op *dot) {
    Shape shape = dot_shape_of(k, dot);
    compile_remark(k->c, dot->loc, "dot: multiplies %s, with %d by %d sums in registers",
                   scalar_name(dot->operands[0]->type->scalar), MIN(shape.block_rows, 1 << shape.row_bits),
                   1 << shape.panel_bits);
    for (int side = 0; side < 2; side++)
        if (cpu_kept_factor(k, dot, side))
            compile_remark(k->c, dot->loc, "dot: a thread keeps the %s factor, packed, for its later programs",
                           side ? "right" : "left");
}

void pass_cpu_report(Compile *c) {
    Cpu k = cpu_analyze(c);
    FOR_OPS_DEEP (op, c->kernel) {
        if (op_is(op, ACCESS) && type_index_bits(op->operands[ACCESS_POINTER]->type))
            report_access(&k, op);
        else if (op->code == OP_DOT)
            report_dot(&k, op);
    }
}
