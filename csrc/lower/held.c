/* Whole-array steps on the registers that a thread holds of an op's operands. */
#include "lower/exchange.h"

Held held_new(const Held *like, const Layout *layout) {
    Session *s = &like->l->c->s;
    Held held = {like->l, like->op, *layout, NEW_ARRAY(s, Reg *, like->op->operand_count)};
    for (int i = 0; i < held.op->operand_count; i++)
        held.of[i] = NEW_ARRAY(s, Reg, layout_registers(layout));
    return held;
}

Held held_operands(Lower *l, const Op *op, const Layout *layout) {
    Held held = {l, op, *layout, NEW_ARRAY(&l->c->s, Reg *, op->operand_count)};
    for (int i = 0; i < op->operand_count; i++)
        held.of[i] = lower_registers(l, op->operands[i], layout);
    return held;
}

void held_define_results(const Held *held) {
    for (int i = 0; i < held->op->result_count; i++)
        lower_define(held->l, held->op->results[i], held->of[i]);
}

Held held_slice(const Held *held, uint32_t bits, uint32_t value) {
    Layout layout = layout_without(&held->layout, bits);
    Held slice = held_new(held, &layout);
    for (int reg = 0; reg < layout_registers(&layout); reg++) {
        int from = layout_register_at(&held->layout, layout_offset(&layout, reg) | (value & bits));
        for (int i = 0; i < held->op->operand_count; i++)
            slice.of[i][reg] = held->of[i][from];
    }
    return slice;
}

void held_insert(Held *held, uint32_t value, const Held *slice) {
    for (int reg = 0; reg < layout_registers(&slice->layout); reg++) {
        int to = subset_number(held->layout.register_mask, layout_offset(&slice->layout, reg) | value);
        for (int i = 0; i < held->op->operand_count; i++)
            held->of[i][to] = slice->of[i][reg];
    }
}

Reg held_constant(const Held *held, int operand) {
    Reg first = held->of[operand][0];
    for (int reg = 1; reg < layout_registers(&held->layout); reg++)
        if (held->of[operand][reg] != first)
            return NULL;
    return LLVMIsConstant(first) ? first : NULL;
}

void held_keep_constants(Held *moved, const Held *held) {
    for (int i = 0; i < held->op->operand_count; i++) {
        Reg constant = held_constant(held, i);
        for (int reg = 0; constant && reg < layout_registers(&moved->layout); reg++)
            moved->of[i][reg] = constant;
    }
}

Held held_select(Reg condition, const Held *x, const Held *y) {
    Held chosen = held_new(x, &x->layout);
    for (int i = 0; i < x->op->operand_count; i++)
        for (int reg = 0; reg < layout_registers(&x->layout); reg++)
            chosen.of[i][reg] = x->of[i][reg] == y->of[i][reg]
                                    ? x->of[i][reg]
                                    : LLVMBuildSelect(x->l->e.b, condition, x->of[i][reg], y->of[i][reg], "");
    return chosen;
}

Held held_shuffle(const Held *held, Reg lane, uint32_t mask) {
    Held received = held_new(held, &held->layout);
    for (int i = 0; i < held->op->operand_count; i++)
        received.of[i] = held_constant(held, i)
                             ? held->of[i]
                             : words_shuffle(held->l, held->op->operands[i]->type->scalar,
                                             layout_registers(&held->layout), held->of[i], lane, mask);
    return received;
}

Held held_combine(const Held *earlier, const Held *later) {
    Lower *l = earlier->l;
    const Op *op = earlier->op;
    int count = op->operand_count, registers = layout_registers(&earlier->layout), simple = 0;
    Held combined = held_new(earlier, &earlier->layout);
    while (simple < count && combining_op(op, simple))
        simple++;
    if (simple == count) {
        for (int i = 0; i < count; i++)
            emit_elementwise(&l->e, combining_op(op, i), registers, (Reg *const[]){earlier->of[i], later->of[i]},
                             &combined.of[i]);
        return combined;
    }
    Reg *args = NEW_ARRAY(&l->c->s, Reg, 2 * count), *results = NEW_ARRAY(&l->c->s, Reg, count);
    for (int reg = 0; reg < registers; reg++) {
        for (int i = 0; i < count; i++) {
            args[i] = earlier->of[i][reg];
            args[count + i] = later->of[i][reg];
        }
        lower_scalar_region(l, op->regions[0], args, results);
        for (int i = 0; i < count; i++)
            combined.of[i][reg] = results[i];
    }
    return combined;
}
