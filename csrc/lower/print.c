/* The lines that `print` writes, as formats for printf. */
#include "lower/arithmetic.h"

/* The user's text, escaped, with a space before it and a colon if values follow. */
static void append_prefix(Session *s, Text *format, const Op *op) {
    size_t length = strlen(op->text);
    while (op->operand_count && length && (op->text[length - 1] == ' ' || op->text[length - 1] == ':'))
        length--;
    if (length && op->text[0] != ' ')
        text_printf(s, format, " ");
    for (size_t i = 0; i < length; i++)
        text_append(s, format, op->text[i] == '%' ? "%%" : op->text + i, op->text[i] == '%' ? 2 : 1);
    if (op->operand_count)
        text_printf(s, format, ": ");
}

/* Appends the conversion for an element, and returns it as printf takes it. */
static Reg append_element(Emit *e, Text *format, const Op *print, int operand, Reg x) {
    Session *s = &e->c->s;
    Value *value = print->operands[operand];
    Scalar scalar = value->type->scalar;
    bool wide = scalar_bits(scalar) == 64;
    if (print->attr[PRINT_HEX] || scalar == TY_PTR) {
        text_printf(s, format, "0x%%0%d%sx", scalar == TY_PTR ? 1 : 2 * scalar_bytes(scalar), wide ? "ll" : "");
        return resize(e, emit_pack(e, scalar, 1, &x), wide ? e->i64 : e->i32, false);
    }
    if (scalar_is_int(scalar)) {
        bool is_signed = scalar != TY_I1 && !(operand < 64 && print->attr[PRINT_UNSIGNED_MASK] >> operand & 1);
        text_printf(s, format, "%%%s%c", wide ? "ll" : "", is_signed ? 'i' : 'u');
        return resize(e, x, wide ? e->i64 : e->i32, is_signed);
    }
    text_printf(s, format, "%%f");
    Value as_double = {.type = type_scalar(e->c, TY_F64)};
    Op cast = {.code = OP_FCAST, .operands = &value, .results = (Value *[]){&as_double}};
    Reg result = NULL;
    emit_cast(e, &cast, 1, &x, &result);
    return result;
}

/* Appends " idx (i, j)" and its arguments, for the element with this index. */
static void append_position(Emit *e, Text *format, const Type *type, Reg index, Reg *args) {
    Session *s = &e->c->s;
    text_printf(s, format, " idx (");
    for (int axis = 0; axis < type->rank; axis++) {
        int digits = (int)strlen(tp_format(s, "%d", type->shape[axis] - 1));
        text_printf(s, format, "%s%%%du", axis ? ", " : "", digits);
        Reg field = with_int(e, LLVMAnd, index, type_axis_mask(type, axis));
        args[axis] = with_int(e, LLVMLShr, field, type_axis_shift(type, axis));
    }
    text_printf(s, format, ")");
}

const char *emit_print_line(Emit *e, const Op *op, int operand, Reg index, Reg element, Reg *args, int *count) {
    Session *s = &e->c->s;
    Text format = {0};
    text_printf(s, &format, "pid (%%u, %%u, %%u)");
    if (op->operand_count) {
        const Type *type = op->operands[operand]->type;
        append_position(e, &format, type, index, args + *count);
        *count += type->rank;
    }
    append_prefix(s, &format, op);
    if (op->operand_count - op->attr[PRINT_MASKED] > 1)
        text_printf(s, &format, "(operand %d) ", operand);
    if (op->operand_count)
        args[(*count)++] = append_element(e, &format, op, operand, element);
    text_printf(s, &format, "\n");
    return format.data;
}
