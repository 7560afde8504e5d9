/* Element types, literals, casts and promotion. The rules are Triton's; docs/language.md states them. */
#include "ast_walk/front.h"

#include <float.h>
#include <math.h>

enum { FIRST_UNSIGNED = TY_PTR };

/* Indexed by Scalar; the unsigned types follow. */
static const DType dtypes[] = {
    [TY_I1] = {"int1", "u1", TY_I1, .is_unsigned = true},
    [TY_I8] = {"int8", "i8", .scalar = TY_I8},
    [TY_I16] = {"int16", "i16", .scalar = TY_I16},
    [TY_I32] = {"int32", "i32", .scalar = TY_I32},
    [TY_I64] = {"int64", "i64", .scalar = TY_I64},
    [TY_F8E4M3] = {"float8e4nv", "fp8e4nv", .scalar = TY_F8E4M3},
    [TY_F8E5M2] = {"float8e5", "fp8e5", .scalar = TY_F8E5M2},
    [TY_F8E4M3B15] = {"float8e4b15", "fp8e4b15", .scalar = TY_F8E4M3B15},
    [TY_F8E4M3FNUZ] = {"float8e4b8", "fp8e4b8", .scalar = TY_F8E4M3FNUZ},
    [TY_F8E5M2FNUZ] = {"float8e5b16", "fp8e5b16", .scalar = TY_F8E5M2FNUZ},
    [TY_F16] = {"float16", "fp16", .scalar = TY_F16},
    [TY_BF16] = {"bfloat16", "bf16", .scalar = TY_BF16},
    [TY_F32] = {"float32", "fp32", .scalar = TY_F32},
    [TY_F64] = {"float64", "fp64", .scalar = TY_F64},
    [FIRST_UNSIGNED] = {"uint8", "u8", TY_I8, .is_unsigned = true},
    {"uint16", "u16", TY_I16, .is_unsigned = true},
    {"uint32", "u32", TY_I32, .is_unsigned = true},
    {"uint64", "u64", TY_I64, .is_unsigned = true},
};

const DType *dtype_of(Scalar scalar) {
    return &dtypes[scalar];
}

const DType *dtype_int(int bits, bool is_unsigned) {
    Scalar scalar = scalar_int_of_bits(bits);
    return &dtypes[is_unsigned && bits > 1 ? FIRST_UNSIGNED + scalar - TY_I8 : scalar];
}

static const DType *dtype_pointer(Walk *w, const DType *element, bool is_const) {
    const void *key[] = {element, is_const ? element : NULL};
    void **slot = map_slot(w->s, &w->pointer_types, key, sizeof key);
    if (!*slot) {
        const char *name = tp_format(w->s, "%spointer<%s>", is_const ? "const_" : "", element->name);
        *slot = tp_copy(w->s, &(DType){name, name, TY_PTR, false, is_const, element}, sizeof(DType));
    }
    return *slot;
}

const DType *dtype_parse(Walk *w, const char *code) {
    if (code[0] == '*')
        return dtype_pointer(w, dtype_parse(w, code + 1 + (code[1] == 'k')), code[1] == 'k');
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        if (!strcmp(code, dtypes[i].code) || !strcmp(code, dtypes[i].name))
            return &dtypes[i];
    if (!strcmp(code, "i1"))
        return BOOL;
    fail(w, "a run-time value cannot have the type %s", code);
}

const DType *need_dtype(Walk *w, const Val *v) {
    if (v->kind != V_OBJECT || !is_instance(v->object, w->dtype_class))
        fail(w, "expected a type such as tl.float32, not %s", describe(w, v));
    const char *code = PyUnicode_AsUTF8AndSize(GET(v->object, "_code"), NULL);
    if (!code)
        fail_python(w);
    return dtype_parse(w, code);
}

PyObject *dtype_to_python(Walk *w, const DType *t) {
    if (!t->element)
        return keep(w, PyObject_GetAttrString(w->types, t->name));
    return CALL(GET(w->core, "pointer_type"), dtype_to_python(w, t->element), val_int(w, 1)->object,
                t->is_const ? Py_True : Py_False);
}

static double as_double(Walk *w, const Val *number) {
    double value = PyFloat_AsDouble(number->object);
    if (value == -1 && PyErr_Occurred())
        fail_python(w);
    return value;
}

const DType *literal_dtype(Walk *w, const Val *number) {
    if (PyBool_Check(number->object))
        return BOOL;
    if (PyFloat_Check(number->object)) {
        double size = fabs(as_double(w, number));
        return size == 0 || !isfinite(size) || (size >= FLT_MIN && size <= FLT_MAX) ? FLOAT32 : dtype_of(TY_F64);
    }
    int64_t value;
    if (known_int(w, number, &value))
        return value == (int32_t)value ? INT32 : value == (uint32_t)value ? dtype_int(32, true) : INT64;
    PyLong_AsUnsignedLongLong(number->object);
    if (!PyErr_Occurred())
        return dtype_int(64, true);
    PyErr_Clear();
    fail(w, "the integer %s does not fit in 64 bits", describe(w, number));
}

/* The nearest value of a 16-bit IEEE format, ties to even. */
static int64_t half_bits(double value, int mantissa) {
    int bias = (1 << (14 - mantissa)) - 1, exponent;
    int64_t sign = signbit(value) ? 0x8000 : 0, infinity = (int64_t)(2 * bias + 1) << mantissa;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1 << (mantissa - 1) : 0);
    frexp(value, &exponent);
    exponent = MAX(exponent - 1, 1 - bias);
    int64_t units = (int64_t)nearbyint(ldexp(fabs(value), mantissa - exponent));
    return sign | MIN(((int64_t)(exponent + bias - 1) << mantissa) + units, infinity);
}

static Value *float_constant(Walk *w, double value, Scalar scalar) {
    const Type *type = type_scalar(w->c, scalar);
    if (value == 0) /* -0.0 too, as in Triton */
        return ir_const(&w->b, type, 0);
    if (scalar_bits(scalar) == 8)
        return ir_cast(&w->b, OP_FCAST, float_constant(w, value, TY_F32), scalar);
    if (scalar_bits(scalar) == 16)
        return ir_const(&w->b, type, half_bits(value, scalar == TY_F16 ? 10 : 7));
    union {
        float single;
        uint32_t single_bits;
        double wide;
        int64_t wide_bits;
    } pun = {.wide = value};
    if (scalar == TY_F32)
        pun.single = (float)value;
    return ir_const(&w->b, type, scalar == TY_F32 ? pun.single_bits : pun.wide_bits);
}

Val *literal(Walk *w, const Val *number, const DType *t) {
    if (is_float(t))
        return val_tensor(w, float_constant(w, as_double(w, number), t->scalar), t);
    const DType *own = literal_dtype(w, number);
    if (is_float(own) || t->element)
        return cast(w, literal(w, number, own), t);
    int64_t bits = (int64_t)PyLong_AsUnsignedLongLongMask(number->object);
    return val_tensor(w, ir_const(&w->b, type_scalar(w->c, t->scalar), t == BOOL ? bits != 0 : bits), t);
}

Val *to_tensor(Walk *w, Val *v) {
    if (v->kind == V_TENSOR)
        return v;
    if (!is_number(v))
        fail(w, "expected a tensor or a number, not %s", describe(w, v));
    return literal(w, v, literal_dtype(w, v));
}

Val *decay(Walk *w, Val *v) {
    if (v->kind != V_TUPLE)
        return is_number(v) ? to_tensor(w, v) : v;
    descend(w);
    Val *copy = val_items(w, V_TUPLE, v->object, v->count, NULL);
    for (int i = 0; i < v->count; i++)
        copy->items[i] = decay(w, v->items[i]);
    w->nesting--;
    return copy;
}

static Value *cast_value(Walk *w, Value *x, const DType *from, const DType *to) {
    Builder *b = &w->b;
    if (from->scalar == to->scalar)
        return x;
    if (from->element && is_int(to) && (bits_of(to) == 64 || to == BOOL))
        return cast_value(w, ir_cast(b, OP_BITCAST, x, TY_I64), INT64, to);
    if (is_int(from) && to->element)
        return ir_cast(b, OP_BITCAST, cast_value(w, x, from, INT64), TY_PTR);
    if (from->element || to->element)
        fail(w, "cannot cast %s to %s; a pointer converts to and from 64-bit integers", from->name, to->name);
    if (is_float(from) && is_float(to))
        return ir_cast(b, OP_FCAST, x, to->scalar);
    if (is_fp8(from) || is_fp8(to))
        return cast_value(w, cast_value(w, x, from, FLOAT32), FLOAT32, to);
    if (to == BOOL)
        return ir_compare(b, CMP_NE, x, ir_const(b, x->type, 0));
    if (is_float(from))
        return ir_cast(b, to->is_unsigned ? OP_FPTOUI : OP_FPTOSI, x, to->scalar);
    if (is_float(to))
        return ir_cast(b, from->is_unsigned ? OP_UITOFP : OP_SITOFP, x, to->scalar);
    return ir_cast(b, bits_of(to) < bits_of(from) ? OP_TRUNC : from->is_unsigned ? OP_ZEXT : OP_SEXT, x, to->scalar);
}

Val *cast(Walk *w, Val *v, const DType *to) {
    if (is_number(v) && !to->element)
        return literal(w, v, to);
    v = to_tensor(w, v);
    return v->dtype == to ? v : val_tensor(w, cast_value(w, v->ir, v->dtype, to), to);
}

Val *bitcast(Walk *w, Val *v, const DType *to) {
    v = to_tensor(w, v);
    if (v->dtype->element || to->element)
        return cast(w, v, to);
    if (bits_of(v->dtype) != bits_of(to))
        fail(w, "cannot bitcast %s (%d bits) to %s (%d bits)", v->dtype->name, bits_of(v->dtype), to->name,
             bits_of(to));
    return val_tensor(w, ir_cast(&w->b, OP_BITCAST, v->ir, to->scalar), to);
}

const DType *promote_ints(const DType *a, const DType *b) {
    if (bits_of(a) != bits_of(b))
        return bits_of(a) > bits_of(b) ? a : b;
    return a->is_unsigned ? a : b;
}

static const DType *promote_types(Walk *w, const DType *a, const DType *b, bool divides) {
    if (is_int(a) && is_int(b)) {
        if (divides && a->is_unsigned != b->is_unsigned)
            fail(w, "cannot divide %s by %s: cast both to a signed or both to an unsigned type", a->name, b->name);
        return promote_ints(a, b);
    }
    static const Scalar by_rank[] = {TY_F64, TY_F32, TY_F16};
    for (int i = 0; i < COUNT_OF(by_rank); i++)
        if (a->scalar == by_rank[i] || b->scalar == by_rank[i])
            return dtype_of(by_rank[i]);
    if (a == b)
        return a;
    if (a->scalar == TY_BF16 || b->scalar == TY_BF16)
        return FLOAT32;
    if (!is_fp8(a) || !is_fp8(b))
        fail(w, "%s and %s have no common type; cast the 8-bit float to a wider one", a->name, b->name);
    return dtype_of(TY_F16);
}

static int kind_of(const DType *t) {
    return t == BOOL ? 0 : is_int(t) ? 1 : 2;
}

static void check_fits(Walk *w, const Val *v, const DType *t) {
    if (!is_number(v) || !is_int(t))
        return;
    int64_t value;
    int bits = bits_of(t) - !t->is_unsigned;
    bool fits = !known_int(w, v, &value) ? bits == 64
                : value < 0              ? !t->is_unsigned && !(~value >> bits)
                                         : bits == 64 || !(value >> bits);
    if (!fits)
        fail(w, "%s is out of range for %s; cast the other operand to a type that holds it", describe(w, v), t->name);
}

void promote(Walk *w, Val **x, Val **y, bool divides) {
    const DType *a = is_number(*x) ? literal_dtype(w, *x) : to_tensor(w, *x)->dtype;
    const DType *b = is_number(*y) ? literal_dtype(w, *y) : to_tensor(w, *y)->dtype;
    if (a->element || b->element)
        fail(w, "this operation does not take pointers (%s and %s); read them with tl.load, or cast them to tl.int64",
             a->name, b->name);
    const DType *common = is_number(*x) && !is_number(*y) && kind_of(a) <= kind_of(b) ? b
                          : is_number(*y) && !is_number(*x) && kind_of(b) <= kind_of(a)
                              ? a
                              : promote_types(w, a, b, divides);
    if (divides && is_float(common) && bits_of(common) == 16 && (common == a || common == b))
        common = FLOAT32;
    check_fits(w, *x, common);
    check_fits(w, *y, common);
    *x = cast(w, *x, common);
    *y = cast(w, *y, common);
}
