/* Device-side print and assert, through the driver's vprintf and __assertfail; and the special registers. */
#include "backend_nv/nv.h"
#include "lower/arithmetic.h"

static LLVMTypeRef generic_pointer(Emit *e) {
    return LLVMPointerTypeInContext(e->context, 0);
}

static Reg string(Emit *e, const char *text) {
    return LLVMBuildAddrSpaceCast(e->b, emit_data(e, text, strlen(text) + 1), generic_pointer(e), "");
}

/* ---- print ---- */

/* vprintf reads its arguments from a buffer, each at its natural alignment. */
static void call_printf(Emit *e, const char *format, int count, Reg *args, Reg buffer) {
    int offset = 0;
    for (int i = 0; i < count; i++) {
        int bytes = LLVMTypeOf(args[i]) == e->i32 ? 4 : 8;
        offset = (int)round_up(offset, bytes);
        LLVMBuildStore(e->b, args[i], LLVMBuildGEP2(e->b, e->i8, buffer, REGS(emit_i32(e, offset)), 1, ""));
        offset += bytes;
    }
    emit_call(e, "vprintf", e->i32, 2, REGS(string(e, format), buffer));
}

static Reg stack_buffer(Emit *e, int words) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(e->context);
    LLVMPositionBuilder(builder, entry, LLVMGetFirstInstruction(entry));
    Reg buffer = LLVMBuildAlloca(builder, LLVMArrayType2(e->i64, (uint64_t)words), "");
    LLVMDisposeBuilder(builder);
    LLVMPositionBuilderAtEnd(e->b, here);
    return buffer;
}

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

static void lower_print(Lower *l, Op *op) {
    Emit *e = &l->e;
    Session *s = &l->c->s;
    const Layout *layout = op->layout;
    Reg args[3 + MAX_RANK + 1], buffer = stack_buffer(e, COUNT_OF(args));
    for (int axis = 0; axis < 3; axis++)
        args[axis] = l->backend->program_id(l, axis);
    Reg thread_index = layout ? lower_thread_linear(l, layout->thread) : emit_i32(e, 0);
    LLVMBasicBlockRef end = emit_if(e, lower_is_first_copy(l, layout));
    lower_enter(l);
    int shown = op->operand_count - (int)op->attr[PRINT_MASKED];
    for (int k = 0; k < MAX(shown, 1); k++)
        for (int r = 0; r < (layout ? layout_registers(layout) : 1); r++) {
            uint32_t offset = layout ? layout_offset(layout, r) : 0;
            Text format = {0};
            int count = 3;
            text_printf(s, &format, "pid (%%u, %%u, %%u)");
            if (op->operand_count) {
                const Type *type = op->operands[k]->type;
                append_position(e, &format, type, with_int(e, LLVMOr, thread_index, offset), args + count);
                count += type->rank;
            }
            append_prefix(s, &format, op);
            if (shown > 1)
                text_printf(s, &format, "(operand %d) ", k);
            if (op->operand_count)
                args[count++] = append_element(e, &format, op, k, lower_element(l, op->operands[k], layout, offset));
            text_printf(s, &format, "\n");
            LLVMBasicBlockRef skip =
                op->attr[PRINT_MASKED] ? emit_if(e, lower_element(l, op->operands[shown], layout, offset)) : NULL;
            call_printf(e, format.data, count, args, buffer);
            if (skip)
                emit_end_if(e, skip);
        }
    lower_leave(l);
    emit_end_if(e, end);
}

/* ---- assert ---- */

static void lower_assert(Lower *l, Op *op) {
    Emit *e = &l->e;
    const Layout *layout = op->layout;
    Reg holds = emit_const(e, TY_I1, 1);
    for (int r = 0; r < (layout ? layout_registers(layout) : 1); r++)
        holds =
            binary(e, LLVMAnd, holds, lower_element(l, op->operands[0], layout, layout ? layout_offset(layout, r) : 0));
    Reg fails = LLVMBuildNot(e->b, holds, "");
    LLVMBasicBlockRef end = emit_if(e, layout ? binary(e, LLVMAnd, fails, lower_is_first_copy(l, layout)) : fails);
    const Loc *loc = op->loc;
    Reg args[] = {string(e, op->text ? op->text : ""), string(e, loc && loc->file ? loc->file : "unknown"),
                  emit_i32(e, loc ? loc->line : 0), string(e, loc && loc->function ? loc->function : l->c->name),
                  emit_i64(e, 1)};
    emit_call(e, "__assertfail", e->none, COUNT_OF(args), args);
    emit_end_if(e, end);
    /* No thread may run ahead into the fault that the assertion guards against: that would hide the message. */
    if (layout)
        l->backend->barrier(l);
}

void nv_lower_debug(Lower *l, Op *op) {
    if (op->code == OP_PRINT)
        lower_print(l, op);
    else
        lower_assert(l, op);
}

/* ---- special ---- */

void nv_lower_special(Lower *l, Op *op) {
    Emit *e = &l->e;
    switch ((SpecialKind)op->attr[0]) {
    case SPECIAL_SM_ID:
        lower_define_scalar(l, op->results[0], emit_asm(e, "mov.u32 $0, %smid;", "=r", e->i32, 0, NULL, true));
        break;
    case SPECIAL_TIMER:
        lower_define_scalar(l, op->results[0], emit_asm(e, "mov.u64 $0, %globaltimer;", "=l", e->i64, 0, NULL, true));
        break;
    default: /* Before sm_90 a kernel starts only when the last has ended, so there is nothing to do. */
        if (l->c->target->version >= 90)
            emit_asm(e, op->attr[0] == SPECIAL_GRID_WAIT ? "griddepcontrol.wait;" : "griddepcontrol.launch_dependents;",
                     "", e->none, 0, NULL, true);
    }
}
