/* Which threads print which lines, and which report an assertion. */
#include "lower/arithmetic.h"
#include "lower/lower.h"

void lower_print_lines(Lower *l, const Op *op, LineWriter *write, Reg buffer) {
    Emit *e = &l->e;
    const Layout *layout = op->layout;
    Reg args[MAX_PRINT_ARGS];
    for (int axis = 0; axis < 3; axis++)
        args[axis] = l->backend->program_id(l, axis);
    Reg thread_index = layout ? lower_thread_linear(l, layout->thread) : emit_i32(e, 0);
    LLVMBasicBlockRef end = emit_if(e, lower_is_first_copy(l, layout));
    lower_enter(l);
    int shown = op->operand_count - (int)op->attr[PRINT_MASKED];
    for (int k = 0; k < MAX(shown, 1); k++)
        for (int r = 0; r < (layout ? layout_registers(layout) : 1); r++) {
            uint32_t offset = layout ? layout_offset(layout, r) : 0;
            int count = 3;
            Reg element = op->operand_count ? lower_element(l, op->operands[k], layout, offset) : NULL;
            const char *format =
                emit_print_line(e, op, k, with_int(e, LLVMOr, thread_index, offset), element, args, &count);
            LLVMBasicBlockRef skip =
                op->attr[PRINT_MASKED] ? emit_if(e, lower_element(l, op->operands[shown], layout, offset)) : NULL;
            write(e, format, count, args, buffer);
            if (skip)
                emit_end_if(e, skip);
        }
    lower_leave(l);
    emit_end_if(e, end);
}

Reg lower_assert_fails(Lower *l, const Op *op) {
    Emit *e = &l->e;
    const Layout *layout = op->layout;
    Reg holds = emit_const(e, TY_I1, 1);
    for (int r = 0; r < (layout ? layout_registers(layout) : 1); r++)
        holds =
            binary(e, LLVMAnd, holds, lower_element(l, op->operands[0], layout, layout ? layout_offset(layout, r) : 0));
    Reg fails = LLVMBuildNot(e->b, holds, "");
    return layout ? binary(e, LLVMAnd, fails, lower_is_first_copy(l, layout)) : fails;
}
