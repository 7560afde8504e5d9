/* Print, assert and the special registers, through the runtime's services. */
#include "backend_cpu/cpu.h"

static void append_string(Session *s, Text *text, const char *string) {
    text_append(s, text, string ? string : "", strlen(string ? string : "") + 1);
}

/* See tilepy_fail. */
static Reg site_of(Cpu *k, const Loc *loc, const char *message) {
    Session *s = &k->c->s;
    Text site = {0};
    append_string(s, &site, message);
    for (; loc; loc = loc->caller) {
        append_string(s, &site, tp_format(s, "%d %d %d", loc->line, loc->column, loc->end_column));
        append_string(s, &site, loc->file);
        append_string(s, &site, loc->function);
    }
    append_string(s, &site, "");
    return emit_data(k->e, site.data, site.length);
}

void cpu_fail_if(Cpu *k, Reg condition, const Loc *loc, const char *message) {
    if (LLVMIsNull(condition))
        return;
    Branch fails = cpu_if(k, condition, ODDS_RARE);
    emit_call(k->e, "tilepy_fail", k->e->none, 2, REGS(k->worker, site_of(k, loc, message)));
    cpu_end_if(k, &fails);
}

void cpu_lower_assert(Cpu *k, Op *op) {
    Value *condition = op->operands[0];
    Order order = cpu_natural_order(k, condition);
    Place place = cpu_sweep(k, condition->type, &order, k->lane_bits);
    Reg fails = LLVMBuildNot(k->e->b, cpu_all(k, cpu_evaluate(k, condition, &place)), "");
    cpu_fail_if(k, fails, op->loc, tp_format(&k->c->s, "assertion failed: %s", op->text ? op->text : ""));
    cpu_end_sweep(k);
}

static void print_line(Cpu *k, const Op *op, int operand, Reg index, Reg element) {
    Emit *e = k->e;
    LLVMTypeRef type = LLVMFunctionType(e->none, (LLVMTypeRef[]){k->pointer, k->pointer}, 2, true);
    Reg function = LLVMGetNamedFunction(e->module, "tilepy_print");
    Reg args[5 + MAX_RANK + 1] = {k->worker, NULL, k->ids[0], k->ids[1], k->ids[2]};
    int count = 5;
    const char *format = emit_print_line(e, op, operand, index, element, args, &count);
    args[1] = emit_data(e, format, strlen(format) + 1);
    LLVMBuildCall2(e->b, type, function ? function : LLVMAddFunction(e->module, "tilepy_print", type), args,
                   (unsigned)count, "");
}

void cpu_lower_print(Cpu *k, Op *op) {
    int shown = op->operand_count - (int)op->attr[PRINT_MASKED];
    k->needs.flags |= NEEDS_ORDER;
    if (!shown)
        print_line(k, op, 0, NULL, NULL);
    for (int i = 0; i < shown; i++) {
        Order order = cpu_row_major(op->operands[i]->type);
        Place place = {0};
        cpu_loop(k, &place, &order, 0, order.bits);
        Reg index = resize(k->e, k->scope->index, k->e->i32, false);
        Reg real = op->attr[PRINT_MASKED] ? cpu_evaluate(k, op->operands[shown], &place) : emit_const(k->e, TY_I1, 1);
        Branch prints = cpu_if(k, real, ODDS_EVEN);
        print_line(k, op, i, index, cpu_evaluate(k, op->operands[i], &place));
        cpu_end_if(k, &prints);
        cpu_end_loop(k);
    }
}

/* A launch starts only when the last has ended, so the ops that order launches do nothing. */
void cpu_lower_special(Cpu *k, Op *op) {
    if (op->attr[0] == SPECIAL_SM_ID)
        k->scalars[op->results[0]->id] = emit_call(k->e, "tilepy_worker_number", k->e->i32, 1, &k->worker);
    else if (op->attr[0] == SPECIAL_TIMER)
        k->scalars[op->results[0]->id] = emit_call(k->e, "tilepy_clock", k->e->i64, 0, NULL);
}
