/* Builtins that work element by element. */
#include "ast_walk/front.h"

Val *builtin_to_tensor(Walk *w, Val **args, int variant) {
    return to_tensor(w, args[0]);
}

Val *builtin_cast(Walk *w, Val **args, int variant) {
    Val *v = to_tensor(w, args[0]);
    const DType *from = v->dtype, *to = need_dtype(w, args[1]);
    if (need_bool(w, args[3], "`bitcast`"))
        return bitcast(w, v, to);
    if (from == to)
        return v;
    if (to->scalar == TY_F64 && is_number(args[0]))
        return literal(w, args[0], to);
    int toward_zero = need_option(w, args[2], "fp_downcast_rounding", OPTIONS("rtne", "rtz"), -1);
    if (toward_zero >= 0 && !(is_float(from) && is_float(to) && bits_of(to) < bits_of(from)))
        fail(w, "fp_downcast_rounding is for narrowing a float, not for %s to %s", from->name, to->name);
    if (toward_zero <= 0)
        return cast(w, v, to);
    const Type *type = type_with_scalar(w->c, v->ir->type, to->scalar);
    return val_tensor(w, ir_build(&w->b, OP_FCAST, type, 1, &v->ir, ATTRS(1)), to);
}

Val *builtin_arithmetic(Walk *w, Val **args, int kind) {
    if (is_number(args[0]) && is_number(args[1]))
        promote(w, &args[0], &args[1], false);
    return binary(w, (NodeKind)kind, args[0], args[1]);
}

Val *builtin_logical(Walk *w, Val **args, int kind) {
    return logical(w, (NodeKind)kind, cast(w, args[0], BOOL), cast(w, args[1], BOOL));
}

Val *builtin_where(Walk *w, Val **args, int variant) {
    return choose(w, args[0], args[1], args[2]);
}

static Val *without_bfloat16(Walk *w, Val *v) {
    v = to_tensor(w, v);
    return v->dtype->scalar == TY_BF16 ? cast(w, v, FLOAT32) : v;
}

static bool keeps_nan(Walk *w, const Val *option) {
    if (option->kind != V_OBJECT || !is_instance(option->object, GET(w->core, "PropagateNan")))
        fail(w, "propagate_nan must be tl.PropagateNan.NONE or tl.PropagateNan.ALL, not %s", describe(w, option));
    return PyObject_IsTrue(GET(option->object, "value")) > 0;
}

Val *builtin_extreme(Walk *w, Val **args, int is_max) {
    Val *both[2];
    for (int i = 0; i < 2; i++)
        both[i] = without_bfloat16(w, args[i]);
    promote(w, &both[0], &both[1], false);
    const DType *t = both[0]->dtype;
    if (is_float(t))
        return apply(w, is_max ? OP_FMAX : OP_FMIN, 2, both, keeps_nan(w, args[2]));
    return apply(w, t->is_unsigned ? (is_max ? OP_UMAX : OP_UMIN) : is_max ? OP_SMAX : OP_SMIN, 2, both, 0);
}

static void need_float(Walk *w, const Val *v) {
    if (!is_float(v->dtype))
        fail(w, "it takes floats, not %s", v->dtype->name);
}

/* Gives the first three arguments one float type. */
static void promote_three(Walk *w, Val **args, int first, int second, int third) {
    promote(w, &args[first], &args[second], false);
    promote(w, &args[third], &args[first], false);
    promote(w, &args[third], &args[second], false);
    need_float(w, args[0]);
}

Val *builtin_clamp(Walk *w, Val **args, int variant) {
    for (int i = 0; i < 3; i++)
        args[i] = without_bfloat16(w, args[i]);
    promote_three(w, args, 1, 2, 0);
    bool keep_nan = keeps_nan(w, args[3]);
    return apply(w, OP_FMIN, 2, VALS(apply(w, OP_FMAX, 2, args, keep_nan), args[2]), keep_nan);
}

Val *builtin_fma(Walk *w, Val **args, int variant) {
    for (int i = 0; i < 3; i++)
        args[i] = to_tensor(w, args[i]);
    promote_three(w, args, 0, 1, 2);
    return apply(w, OP_FMA, 3, args, 0);
}

Val *builtin_abs(Walk *w, Val **args, int variant) {
    Val *v = to_tensor(w, args[0]);
    if (v->dtype->element)
        fail(w, "it does not take pointers");
    Scalar scalar = v->dtype->scalar;
    /* In the formats without -0, the sign bit alone is NaN. */
    if (is_fp8(v->dtype) && scalar != TY_F8E4M3FNUZ && scalar != TY_F8E5M2FNUZ)
        return bitcast(w, binary(w, N_BIT_AND, bitcast(w, v, dtype_of(TY_I8)), val_int(w, 0x7f)), v->dtype);
    return v->dtype->is_unsigned ? v : apply(w, is_float(v->dtype) ? OP_FABS : OP_ABS, 1, &v, 0);
}

static Val *need_wide_float(Walk *w, Val *v, bool also_float64) {
    v = to_tensor(w, v);
    if (v->dtype != FLOAT32 && !(also_float64 && v->dtype->scalar == TY_F64))
        fail(w, "it takes float32%s, not %s; cast with `.to(tl.float32)`", also_float64 ? " or float64" : "",
             v->dtype->name);
    return v;
}

Val *builtin_math(Walk *w, Val **args, int code) {
    return apply(w, (Opcode)code, 1, VALS(need_wide_float(w, args[0], true)), 0);
}

Val *builtin_sqrt_rn(Walk *w, Val **args, int variant) {
    return apply(w, OP_SQRT, 1, VALS(need_wide_float(w, args[0], false)), true);
}

Val *builtin_div_rn(Walk *w, Val **args, int variant) {
    for (int i = 0; i < 2; i++)
        args[i] = is_number(args[i]) ? to_tensor(w, args[i]) : need_wide_float(w, args[i], false);
    promote(w, &args[0], &args[1], false);
    need_float(w, args[0]);
    return apply(w, OP_FDIV, 2, args, true);
}

Val *builtin_fdiv(Walk *w, Val **args, int variant) {
    for (int i = 0; i < 2; i++)
        need_float(w, to_tensor(w, args[i]));
    promote(w, &args[0], &args[1], false);
    return apply(w, OP_FDIV, 2, args, need_bool(w, args[2], "`ieee_rounding`"));
}

Val *builtin_umulhi(Walk *w, Val **args, int variant) {
    for (int i = 0; i < 2; i++) {
        args[i] = to_tensor(w, args[i]);
        if (!is_int(args[i]->dtype) || bits_of(args[i]->dtype) < 32)
            fail(w, "it takes 32-bit or 64-bit integers, not %s", args[i]->dtype->name);
    }
    promote(w, &args[0], &args[1], false);
    return apply(w, OP_UMULHI, 2, args, 0);
}

/* An op on the tuple's items, broadcast together. */
static Op *foreign_op(Walk *w, Opcode code, const Val *tuple, const char *text, const Type **shape) {
    Val *operands = val_tuple(w, tuple->count, tuple->items);
    broadcast_all(w, operands->count, operands->items);
    Op *op = ir_create(&w->b, code, 0, NULL);
    for (int i = 0; i < operands->count; i++)
        ir_add_operand(w->c, op, operands->items[i]->ir);
    op->text = text;
    *shape = operands->count ? op->operands[0]->type : type_scalar(w->c, TY_I1);
    return op;
}

static Val *add_typed_result(Walk *w, Op *op, const Type *shape, const Val *dtype) {
    const DType *t = need_dtype(w, dtype);
    return val_tensor(w, ir_add_result(w->c, op, type_with_scalar(w->c, shape, t->scalar)), t);
}

Val *builtin_inline_asm(Walk *w, Val **args, int variant) {
    const char *assembly = need_text(w, args[0], "`asm`"), *constraints = need_text(w, args[1], "`constraints`");
    int64_t pack = need_int(w, args[5], "`pack`");
    if (pack < 1 || pack > 64)
        fail(w, "`pack` must be from 1 to 64, not %lld", (long long)pack);
    Text text = {0};
    for (const char *at = constraints; *at; at++)
        if (!strchr(" \t\r\n", *at))
            text_append(w->s, &text, at, 1);
    text_printf(w->s, &text, "\n%s", assembly);
    const Type *shape;
    Op *op = foreign_op(w, OP_ASM, as_tuple(w, args[2]), text.data, &shape);
    op->attr[ASM_PURE] = need_bool(w, args[4], "`is_pure`");
    op->attr[ASM_PACK] = pack;
    Val *dtypes = as_tuple(w, args[3]), *results = val_tuple(w, dtypes->count, NULL);
    for (int i = 0; i < dtypes->count; i++)
        results->items[i] = add_typed_result(w, op, shape, dtypes->items[i]);
    return args[3]->kind == V_TUPLE ? results : results->items[0];
}

Val *builtin_extern(Walk *w, Val **args, int variant) {
    const Type *shape;
    Op *op = foreign_op(w, OP_EXTERN, as_tuple(w, args[1]), need_text(w, args[0], "the symbol"), &shape);
    return add_typed_result(w, op, shape, args[2]);
}
