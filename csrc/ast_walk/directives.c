/* Builtins that speak to the compiler or ask about the launch: hints, assertions, printing, the grid. */
#include "ast_walk/front.h"

Val *builtin_grid(Walk *w, Val **args, int code) {
    int64_t axis = need_int(w, args[0], "the axis");
    if (axis < 0 || axis > 2)
        fail(w, "the axis must be 0, 1 or 2, not %lld", (long long)axis);
    return val_tensor(w, ir_build(&w->b, (Opcode)code, type_scalar(w->c, TY_I32), 0, NULL, ATTRS(axis)), INT32);
}

Val *builtin_team_size(Walk *w, Val **args, int in_threads) {
    return val_int(w, w->c->options.num_warps << (in_threads ? w->c->target->lane_bits : 0));
}

Val *builtin_special(Walk *w, Val **args, int kind) {
    Op *op = ir_create(&w->b, OP_SPECIAL, 0, NULL);
    op->attr[0] = kind;
    const DType *t = kind == SPECIAL_SM_ID ? INT32 : kind == SPECIAL_TIMER ? INT64 : NULL;
    return t ? val_tensor(w, ir_add_result(w->c, op, type_scalar(w->c, t->scalar)), t) : w->none;
}

Val *builtin_barrier(Walk *w, Val **args, int variant) {
    ir_create(&w->b, OP_BARRIER, 0, NULL);
    return w->none;
}

Val *builtin_hint(Walk *w, Val **args, int kind) {
    if (is_number(args[0]))
        return args[0];
    Val *v = to_tensor(w, args[0]), *amounts = as_tuple(w, args[1]);
    Value *x = v->ir;
    if (amounts->count != MAX(x->type->rank, 1))
        fail(w, "%s needs %d values, one for each axis, not %d", describe(w, v), MAX(x->type->rank, 1), amounts->count);
    for (int axis = 0; axis < amounts->count; axis++) {
        int64_t amount = need_int(w, amounts->items[axis], "each value");
        if (amount < 1)
            fail(w, "each value must be positive, not %lld", (long long)amount);
        amount = MIN(amount & -amount, 1 << 30); /* the analyses know only powers of two */
        if (amount > 1 && (kind == HINT_CONSTANT || !is_float(v->dtype)) && (x->type->rank || kind == HINT_MULTIPLE))
            x = ir_build(&w->b, OP_HINT, x->type, 1, &x, ATTRS(kind, axis, amount));
    }
    w->hinted = v;
    return w->hint = val_tensor(w, x, v->dtype);
}

Val *builtin_assume(Walk *w, Val **args, int variant) {
    Value *promise = cast(w, args[0], BOOL)->ir;
    if (!promise->type->rank && !value_from(promise, OP_CONST))
        ir_create(&w->b, OP_ASSUME, 1, &promise);
    return w->none;
}

/* The library's own checks are ordinary errors, which the autotuner does not swallow. */
Val *builtin_static_assert(Walk *w, Val **args, int from_library) {
    if (need_bool(w, args[0], "the condition"))
        return w->none;
    const char *message = text_of(w, to_python(w, args[1]));
    if (from_library)
        fail(w, "%s", message);
    tp_fail(w->s, FAIL_STATIC_ASSERT, w->b.loc, "static assertion failed%s%s", *message ? ": " : "", message);
}

Val *builtin_static_print(Walk *w, Val **args, int variant) {
    return call_plain(w, GET(w->core, "_static_print"), &(Arguments){5, 0, args, NULL});
}

Val *builtin_device_assert(Walk *w, Val **args, int variant) {
    if (!w->c->options.debug)
        return w->none;
    Val *holds = cast(w, args[0], BOOL);
    if (!is_none(args[2]))
        holds = logical(w, N_OR, holds, unary(w, N_NOT, to_tensor(w, args[2])));
    if (!ir_is_const(holds->ir, 1))
        ir_create(&w->b, OP_ASSERT, 1, &holds->ir)->text = text_of(w, to_python(w, args[1]));
    return w->none;
}

Val *builtin_device_print(Walk *w, Val **args, int variant) {
    const char *prefix = need_text(w, args[0], "the prefix");
    Val *values = decay(w, args[1]);
    bool hex = need_bool(w, args[2], "`hex`");
    /* Neighbours of one shape share an op; its mask of unsigned operands has 63 bits. */
    for (int first = 0, end = 0; first < values->count || !end; first = end) {
        Op *op = ir_create(&w->b, OP_PRINT, 0, NULL);
        op->text = prefix;
        op->attr[PRINT_HEX] = hex;
        for (; end < values->count && end - first < 63; end++) {
            const Val *v = to_tensor(w, values->items[end]);
            if (!type_same_shape(v->ir->type, values->items[first]->ir->type))
                break;
            op->attr[PRINT_UNSIGNED_MASK] |= (int64_t)v->dtype->is_unsigned << (end - first);
            ir_add_operand(w->c, op, v->ir);
        }
        end = MAX(end, 1);
    }
    return w->none;
}
