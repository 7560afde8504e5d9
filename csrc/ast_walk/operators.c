/* Python's operators and broadcasting. On compile-time values the operators are Python's own. */
#include "ast_walk/front.h"

static const struct {
    const char *symbol, *python;
} operators[N_UNSUPPORTED] = {
#define X(kind, class, symbol, python) [N_##kind] = {symbol, python},
    OPERATORS(X)
#undef X
};

const Type *common_shape(Walk *w, const Type *a, const Type *b) {
    if (!b->rank || type_same_shape(a, b))
        return a;
    if (!a->rank)
        return b;
    int rank = MAX(a->rank, b->rank), shape[MAX_RANK] = {0};
    for (int back = 1; back <= rank; back++) {
        int left = back <= a->rank ? a->shape[a->rank - back] : 1;
        int right = back <= b->rank ? b->shape[b->rank - back] : 1;
        if (left != right && left != 1 && right != 1)
            fail(w, "shapes %s and %s cannot be broadcast together", describe_shape(w, a), describe_shape(w, b));
        shape[rank - back] = MAX(left, right);
    }
    return checked_shape(w, rank, shape);
}

Val *stretch(Walk *w, Val *v, const Type *shape) {
    v = to_tensor(w, v);
    Value *x = v->ir;
    if (type_same_shape(x->type, shape))
        return v;
    int added = shape->rank - x->type->rank, padded[MAX_RANK] = {0};
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
        padded[axis] = axis < added ? 1 : x->type->shape[axis - added];
        fits = padded[axis] == 1 || padded[axis] == shape->shape[axis];
    }
    if (!fits)
        fail(w, "shape %s cannot be broadcast to %s", describe_shape(w, x->type), describe_shape(w, shape));
    if (x->type->rank)
        x = ir_reshape(&w->b, x, shape->rank, padded);
    return val_tensor(w, ir_stretch(&w->b, x, shape), v->dtype);
}

void broadcast_all(Walk *w, int count, Val **tensors) {
    const Type *shape = NULL;
    for (int i = 0; i < count; i++) {
        tensors[i] = to_tensor(w, tensors[i]);
        shape = i ? common_shape(w, shape, tensors[i]->ir->type) : tensors[i]->ir->type;
    }
    for (int i = 0; i < count; i++)
        tensors[i] = stretch(w, tensors[i], shape);
}

/* The same operation on one-bit integers, if it is one of logic. */
static Opcode as_logic(Opcode code) {
    switch (code) {
    case OP_ADD:
    case OP_SUB:
    case OP_XOR: return OP_XOR;
    case OP_MUL:
    case OP_UMIN:
    case OP_AND: return OP_AND;
    case OP_UMAX:
    case OP_OR: return OP_OR;
    default: return OPCODE_COUNT;
    }
}

Val *apply(Walk *w, Opcode code, int count, Val **operands, int64_t attr) {
    const DType *own = operands[0]->dtype, *wide = is_fp8(own) ? FLOAT32 : own;
    if (own == BOOL && as_logic(code) != OPCODE_COUNT)
        code = as_logic(code);
    else if (own == BOOL)
        wide = dtype_int(32, true);
    Val *widened[3];
    Value *values[3];
    for (int i = 0; i < count; i++)
        widened[i] = cast(w, operands[i], wide);
    broadcast_all(w, count, widened);
    for (int i = 0; i < count; i++)
        values[i] = widened[i]->ir;
    Value *result = ir_build(&w->b, code, values[0]->type, count, values, ATTRS(attr));
    return val_tensor(w, ir_cast(&w->b, is_float(own) ? OP_FCAST : OP_TRUNC, result, own->scalar), own);
}

static Val *python_operator(Walk *w, NodeKind kind, Val *x, Val *y) {
    static PyObject *functions[N_UNSUPPORTED]; /* set up once, under the GIL */
    if (!functions[kind]) {
        PyObject *module = keep(w, PyImport_ImportModule("_operator"));
        functions[kind] = Py_NewRef(keep(w, PyObject_GetAttrString(module, operators[kind].python)));
    }
    return from_python(w, CALL(functions[kind], to_python(w, x), y ? to_python(w, y) : NULL));
}

static _Noreturn void fail_operands(Walk *w, NodeKind kind, const Val *x, const Val *y, const char *why) {
    fail(w, "`%s` cannot take %s and %s%s", operators[kind].symbol, describe(w, x), describe(w, y), why);
}

static bool is_pointer(const Val *v) {
    return v->kind == V_TENSOR && v->dtype->element;
}

static Val *move_pointer(Walk *w, NodeKind kind, Val *pointer, Val *offset) {
    const DType *t = to_tensor(w, offset)->dtype;
    if (!is_int(t))
        fail_operands(w, kind, pointer, offset, ": a pointer moves by integers");
    offset = cast(w, offset, bits_of(t) + t->is_unsigned > 32 ? INT64 : INT32);
    Val *both[] = {pointer, kind == N_SUB ? unary(w, N_MINUS, offset) : offset};
    broadcast_all(w, 2, both);
    int scale = scalar_bytes(pointer->dtype->element->scalar);
    return val_tensor(w, ir_addptr(&w->b, both[0]->ir, both[1]->ir, scale), pointer->dtype);
}

static Opcode integer_opcode(NodeKind kind, bool is_unsigned) {
    switch (kind) {
    case N_ADD: return OP_ADD;
    case N_SUB: return OP_SUB;
    case N_MUL: return OP_MUL;
    case N_FLOOR_DIV: return is_unsigned ? OP_UDIV : OP_SDIV;
    case N_MOD: return is_unsigned ? OP_UREM : OP_SREM;
    case N_SHL: return OP_SHL;
    case N_SHR: return is_unsigned ? OP_LSHR : OP_ASHR;
    case N_BIT_AND: return OP_AND;
    case N_BIT_OR: return OP_OR;
    default: return OP_XOR;
    }
}

static Val *arithmetic(Walk *w, NodeKind kind, Val *x, Val *y) {
    Val *both[] = {x, y};
    promote(w, &both[0], &both[1], kind == N_DIV || kind == N_FLOOR_DIV || kind == N_MOD);
    const DType *t = both[0]->dtype;
    if (is_int(t) && kind != N_DIV) {
        bool is_unsigned = kind == N_SHR ? (x->kind == V_TENSOR ? x : y)->dtype->is_unsigned : t->is_unsigned;
        return apply(w, integer_opcode(kind, is_unsigned), 2, both, 0);
    }
    for (int i = 0; is_int(t) && i < 2; i++)
        both[i] = cast(w, both[i], FLOAT32);
    switch (kind) {
    case N_ADD: return apply(w, OP_FADD, 2, both, 0);
    case N_SUB: return apply(w, OP_FSUB, 2, both, 0);
    case N_MUL: return apply(w, OP_FMUL, 2, both, 0);
    case N_DIV: return apply(w, OP_FDIV, 2, both, 0);
    case N_MOD: return apply(w, OP_FREM, 2, both, 0);
    default: fail_operands(w, kind, x, y, ": it needs integers");
    }
}

static bool is_numeric(const Val *v) {
    return v->kind == V_TENSOR || is_number(v);
}

/* The bits of an integer, or the items of a tuple or string. */
static double size_of(Walk *w, const Val *v) {
    if (v->kind != V_OBJECT)
        return v->count;
    if (PyLong_Check(v->object))
        return PyLong_AsDouble(CALL(GET(v->object, "bit_length")));
    return PyUnicode_Check(v->object) ? (double)PyUnicode_GetLength(v->object) : 0;
}

static double magnitude(Walk *w, const Val *v) {
    int64_t value;
    return known_int(w, v, &value) ? (double)value : v->kind == V_OBJECT && PyLong_Check(v->object) ? 1e19 : 0;
}

/* Python would take minutes or gigabytes over such as 10**10**10. */
static void check_result_size(Walk *w, NodeKind kind, const Val *x, const Val *y) {
    double size = 0;
    if (kind == N_POW)
        size = (size_of(w, x) - 1) * magnitude(w, y);
    else if (kind == N_SHL)
        size = size_of(w, x) + magnitude(w, y);
    else if (kind == N_MUL && is_number(x) != is_number(y))
        size = is_number(x) ? size_of(w, y) * magnitude(w, x) : size_of(w, x) * magnitude(w, y);
    else if ((kind == N_MUL && magnitude(w, x) > INT32_MAX) || (kind == N_ADD && !is_number(x)))
        size = size_of(w, x) + size_of(w, y);
    if (size > LIMIT_UNROLL)
        fail(w, "the result of `%s` is too large: the limit is %d bits or items", operators[kind].symbol, LIMIT_UNROLL);
}

/* What an aggregate's own method for the operator gives, or NULL. `y` is NULL for a unary one. */
static Val *overloaded(Walk *w, NodeKind kind, Val *x, Val *y) {
    if (x->kind != V_RECORD && (!y || y->kind != V_RECORD))
        return NULL;
    const char *name = tp_format(w->s, "%.*s", (int)strcspn(operators[kind].python, "_"), operators[kind].python);
    Val *method = special_method(w, x, name);
    if (method)
        return call_positional(w, method, y != NULL, &y);
    method = y && kind < N_EQ ? special_method(w, y, tp_format(w->s, "r%s", name)) : NULL;
    return method ? call_positional(w, method, 1, &x) : NULL;
}

Val *binary(Walk *w, NodeKind kind, Val *x, Val *y) {
    Val *own = overloaded(w, kind, x, y);
    if (own)
        return own;
    if (x->kind != V_TENSOR && y->kind != V_TENSOR) {
        if (x->kind == V_BLOCK_POINTER || y->kind == V_BLOCK_POINTER)
            fail_operands(w, kind, x, y, ": move it with tl.advance");
        if (kind == N_ADD && x->kind == V_TUPLE && y->kind == V_TUPLE)
            return concatenate(w, x, y);
        check_result_size(w, kind, x, y);
        return python_operator(w, kind, x, y);
    }
    if (kind == N_MUL && (x->kind == V_TUPLE || y->kind == V_TUPLE))
        return binary(w, kind, x->kind == V_TUPLE ? x : y,
                      val_int(w, need_int(w, x->ir ? x : y, "the count of copies")));
    if (!is_numeric(x) || !is_numeric(y))
        fail_operands(w, kind, x, y, "");
    if (kind == N_POW || kind == N_MATMUL)
        return call_library(w, kind == N_POW ? "power" : "matmul", 2, VALS(x, y));
    if (is_pointer(x) && (kind == N_ADD || kind == N_SUB))
        return move_pointer(w, kind, x, y);
    if (is_pointer(y) && kind == N_ADD)
        return move_pointer(w, kind, y, x);
    return arithmetic(w, kind, x, y);
}

static Val *contains(Walk *w, Val *item, Val *container) {
    if (item->kind != V_TENSOR && is_constant(w, container))
        return python_operator(w, N_IN, container, item);
    container = iterate(w, container);
    Val *found = val_bool(w, false);
    for (int i = 0; i < container->count; i++)
        found = binary(w, N_BIT_OR, found, compare(w, N_EQ, item, container->items[i]));
    return found;
}

static Val *equal_tuples(Walk *w, const Val *x, const Val *y) {
    Val *equal = val_bool(w, x->count == y->count);
    descend(w);
    for (int i = 0; x->count == y->count && i < x->count; i++)
        equal = binary(w, N_BIT_AND, equal, compare(w, N_EQ, x->items[i], y->items[i]));
    w->nesting--;
    return equal;
}

static bool identical(Walk *w, Val *x, Val *y) {
    if (x->kind != y->kind || x->kind != V_OBJECT)
        return x == y || (x->kind == V_TENSOR && x->ir == y->ir && x->dtype == y->dtype);
    if (is_instance(x->object, w->dtype_class))
        return need_bool(w, python_operator(w, N_EQ, x, y), "a comparison");
    return x->object == y->object;
}

Val *compare(Walk *w, NodeKind kind, Val *x, Val *y) {
    if (kind == N_IS || kind == N_IS_NOT)
        return val_bool(w, identical(w, x, y) == (kind == N_IS));
    if (kind == N_IN || kind == N_NOT_IN)
        return kind == N_IN ? contains(w, x, y) : unary(w, N_NOT, contains(w, x, y));
    if ((kind == N_EQ || kind == N_NE) && (is_none(x) || is_none(y)))
        return val_bool(w, (is_none(x) && is_none(y)) == (kind == N_EQ));
    Val *own = overloaded(w, kind, x, y);
    if (own)
        return own;
    if ((kind == N_EQ || kind == N_NE) && x->kind == V_TUPLE && y->kind == V_TUPLE)
        return kind == N_EQ ? equal_tuples(w, x, y) : unary(w, N_NOT, equal_tuples(w, x, y));
    if (x->kind != V_TENSOR && y->kind != V_TENSOR)
        return python_operator(w, kind, x, y);
    if (!is_numeric(x) || !is_numeric(y))
        fail_operands(w, kind, x, y, "");
    Val *both[] = {to_tensor(w, x), to_tensor(w, y)};
    promote(w, &both[0], &both[1], false);
    const DType *t = both[0]->dtype;
    for (int i = 0; is_fp8(t) && i < 2; i++)
        both[i] = cast(w, both[i], FLOAT32);
    broadcast_all(w, 2, both);
    int predicate = (int)(kind - N_EQ) + (t->is_unsigned && kind >= N_LT ? CMP_ULT - CMP_LT : 0);
    return val_tensor(w, ir_compare(&w->b, (Predicate)predicate, both[0]->ir, both[1]->ir), BOOL);
}

Val *unary(Walk *w, NodeKind kind, Val *x) {
    Val *own = overloaded(w, kind, x, NULL);
    if (own)
        return own;
    if (x->kind != V_TENSOR)
        return kind == N_NOT ? val_bool(w, !need_bool(w, x, "the operand")) : python_operator(w, kind, x, NULL);
    if (kind == N_NOT)
        return unary(w, N_INVERT, cast(w, x, BOOL));
    if (x->dtype->element || (kind == N_INVERT && !is_int(x->dtype)))
        fail(w, "`%s` cannot take %s", operators[kind].symbol, describe(w, x));
    if (kind == N_INVERT)
        return val_tensor(w, ir_binary_const(&w->b, OP_XOR, x->ir, -1), x->dtype);
    return kind == N_PLUS ? x : arithmetic(w, N_SUB, literal(w, val_int(w, 0), x->dtype), x);
}

Val *choose(Walk *w, Val *condition, Val *x, Val *y) {
    if (!is_pointer(x) || !is_pointer(y))
        promote(w, &x, &y, false);
    if (x->dtype != y->dtype)
        fail(w, "cannot choose between %s and %s", x->dtype->name, y->dtype->name);
    Val *all[] = {cast(w, condition, BOOL), x, y};
    broadcast_all(w, 3, all);
    return val_tensor(w, ir_select(&w->b, all[0]->ir, all[1]->ir, all[2]->ir), x->dtype);
}

Val *logical(Walk *w, NodeKind kind, Val *x, Val *y) {
    if (x->dtype != BOOL && y->dtype != BOOL)
        return kind == N_AND ? choose(w, x, y, x) : choose(w, x, x, y);
    return apply(w, kind == N_AND ? OP_AND : OP_OR, 2, VALS(cast(w, x, BOOL), cast(w, y, BOOL)), 0);
}
