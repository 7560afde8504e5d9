/* Loads, stores and atomics. */
#include "ast_walk/front.h"

/* Memory holds a bool as a byte. */
static const DType *stored_dtype(const Access *access) {
    const DType *element = access->pointer->dtype->element;
    return element == BOOL ? dtype_of(TY_I8) : element;
}

static Value *as_stored(Walk *w, const Access *access, Val *value) {
    return stretch(w, cast(w, value, stored_dtype(access)), access->pointer->ir->type)->ir;
}

static Value *emit(Walk *w, Opcode code, const Access *access, Value *value) {
    Op *op = ir_create(&w->b, code, 3, VALUES(access->pointer->ir, access->mask->ir, value));
    memcpy(op->attr, access->attrs, sizeof op->attr);
    return code == OP_STORE ? NULL : ir_add_result(w->c, op, value->type);
}

static void check_writable(Walk *w, const Access *access) {
    if (access->pointer->dtype->is_const)
        fail(w, "cannot write through a pointer that is declared tl.const");
}

Val *emit_load(Walk *w, const Access *access, Val *other) {
    Value *loaded = emit(w, OP_LOAD, access, as_stored(w, access, other));
    return cast(w, val_tensor(w, loaded, stored_dtype(access)), access->pointer->dtype->element);
}

void emit_store(Walk *w, const Access *access, Val *value) {
    check_writable(w, access);
    emit(w, OP_STORE, access, as_stored(w, access, value));
}

/* As integers, floats without the sign bit are in order, and those with it in reverse order. */
static Val *float_extreme(Walk *w, const Access *access, bool is_max, Val *value) {
    const DType *t = value->dtype;
    Val *bits = bitcast(w, value, dtype_int(bits_of(t), false)), *old[2];
    Val *negative = compare(w, N_LT, bits, val_int(w, 0));
    for (int sign = 0; sign < 2; sign++) {
        Access half = *access;
        half.mask = logical(w, N_AND, access->mask, sign ? negative : unary(w, N_NOT, negative));
        half.attrs[ATTR_ATOMIC_KIND] = sign ? (is_max ? ATOMIC_UMIN : ATOMIC_UMAX) : is_max ? ATOMIC_SMAX : ATOMIC_SMIN;
        old[sign] = val_tensor(w, emit(w, OP_ATOMIC, &half, bits->ir), bits->dtype);
    }
    return bitcast(w, choose(w, negative, old[1], old[0]), t);
}

Val *emit_atomic(Walk *w, Access *access, Update update, Val *value) {
    check_writable(w, access);
    const DType *t = access->pointer->dtype->element;
    bool bitwise = update == UPDATE_AND || update == UPDATE_OR || update == UPDATE_XOR;
    bool half_add = is_float(t) && bits_of(t) == 16 && update == UPDATE_ADD;
    if ((bits_of(t) < 32 && !half_add) || t->element)
        fail(w, "it does not take %s; it takes 32-bit and 64-bit numbers%s", t->name,
             update == UPDATE_ADD ? ", and 16-bit floats" : "");
    value = val_tensor(w, as_stored(w, access, value), t);
    if (is_float(t) && (update == UPDATE_MIN || update == UPDATE_MAX))
        return float_extreme(w, access, update == UPDATE_MAX, value);
    const AtomicKind kinds[] = {
        [UPDATE_ADD] = is_float(t) ? ATOMIC_FADD : ATOMIC_ADD,
        [UPDATE_AND] = ATOMIC_AND,
        [UPDATE_OR] = ATOMIC_OR,
        [UPDATE_XOR] = ATOMIC_XOR,
        [UPDATE_MIN] = t->is_unsigned ? ATOMIC_UMIN : ATOMIC_SMIN,
        [UPDATE_MAX] = t->is_unsigned ? ATOMIC_UMAX : ATOMIC_SMAX,
        [UPDATE_XCHG] = ATOMIC_XCHG,
    };
    access->attrs[ATTR_ATOMIC_KIND] = kinds[update];
    const DType *moved = bitwise || update == UPDATE_XCHG ? dtype_int(bits_of(t), false) : t;
    return bitcast(w, val_tensor(w, emit(w, OP_ATOMIC, access, bitcast(w, value, moved)->ir), moved), t);
}

/* Only a load stretches its pointers, to the shapes of the mask and of `other`. */
static void plain_access(Walk *w, Access *access, Val *pointer, Val *mask, Val *value, bool is_load) {
    if (pointer->kind != V_TENSOR || !pointer->dtype->element)
        fail(w, "it needs a pointer or a tile of pointers, not %s", describe(w, pointer));
    mask = to_tensor(w, is_none(mask) ? val_bool(w, true) : mask);
    if (mask->dtype != BOOL)
        fail(w, "the mask must be int1, such as the result of a comparison, not %s", mask->dtype->name);
    const Type *own = pointer->ir->type, *shape = common_shape(w, own, mask->ir->type);
    if (value->kind == V_TENSOR)
        shape = common_shape(w, shape, value->ir->type);
    if (!type_same_shape(shape, own) && (!is_load || !own->rank))
        fail(w, "the pointers have shape %s, but the mask and the values need %s", describe_shape(w, own),
             describe_shape(w, shape));
    access->pointer = stretch(w, pointer, shape);
    access->mask = stretch(w, mask, shape);
}

static bool is_given(Walk *w, Val *option) {
    return option->kind == V_TUPLE ? option->count > 0 : need_bool(w, option, "an option");
}

static void read_caching(Walk *w, Access *access, const Val *cache, const Val *eviction, bool is_load) {
    /* In the order of CacheMode. */
    const char *const *modes =
        is_load ? OPTIONS("", ".ca", ".cg", ".cs", ".cv") : OPTIONS("", "", ".cg", ".cs", "", ".wb", ".wt");
    access->attrs[ATTR_CACHE] = need_option(w, cache, "cache_modifier", modes, CACHE_DEFAULT);
    access->attrs[ATTR_EVICT] =
        need_option(w, eviction, "eviction_policy", OPTIONS("", "evict_first", "evict_last"), 0);
}

Val *builtin_load(Walk *w, Val **args, int variant) {
    enum { POINTER, MASK, OTHER, BOUNDARY_CHECK, PADDING, CACHE, EVICTION, VOLATILE };
    Access access = {.attrs[ATTR_VOLATILE] = need_bool(w, args[VOLATILE], "`volatile`")};
    read_caching(w, &access, args[CACHE], args[EVICTION], true);
    if (args[POINTER]->kind == V_BLOCK_POINTER) {
        if (!is_none(args[MASK]) || !is_none(args[OTHER]))
            fail(w, "a block pointer takes boundary_check and padding_option, not `mask` or `other`");
        block_pointer_access(w, args[POINTER], args[BOUNDARY_CHECK], &access);
        bool nan = need_option(w, args[PADDING], "padding_option", OPTIONS("zero", "nan"), 0);
        return emit_load(w, &access, padding_value(w, access.pointer->dtype->element, nan));
    }
    plain_access(w, &access, args[POINTER], args[MASK], args[OTHER], true);
    if (is_given(w, args[BOUNDARY_CHECK]) || is_given(w, args[PADDING]))
        fail(w, "boundary_check and padding_option are for block pointers; use `mask` and `other`");
    if (is_none(args[MASK]) && !is_none(args[OTHER]))
        fail(w, "`other` needs a `mask`");
    return emit_load(w, &access, is_none(args[OTHER]) ? val_int(w, 0) : args[OTHER]);
}

Val *builtin_store(Walk *w, Val **args, int variant) {
    enum { POINTER, VALUE, MASK, BOUNDARY_CHECK, CACHE, EVICTION };
    Access access = {0};
    read_caching(w, &access, args[CACHE], args[EVICTION], false);
    if (args[POINTER]->kind == V_BLOCK_POINTER) {
        if (!is_none(args[MASK]))
            fail(w, "a block pointer takes boundary_check, not `mask`");
        block_pointer_access(w, args[POINTER], args[BOUNDARY_CHECK], &access);
        const DType *element = access.pointer->dtype->element;
        if (args[VALUE]->kind == V_TENSOR && args[VALUE]->dtype != element)
            fail(w, "a block pointer to %s cannot store %s; cast it first", element->name, args[VALUE]->dtype->name);
    } else {
        plain_access(w, &access, args[POINTER], args[MASK], args[VALUE], false);
        if (is_given(w, args[BOUNDARY_CHECK]))
            fail(w, "boundary_check is for block pointers; use `mask`");
    }
    emit_store(w, &access, args[VALUE]);
    return w->none;
}

static void read_ordering(Walk *w, Access *access, const Val *order, const Val *scope) {
    access->attrs[ATTR_ORDER] =
        need_option(w, order, "`sem`", OPTIONS("relaxed", "acquire", "release", "acq_rel"), ORDER_ACQ_REL);
    access->attrs[ATTR_SCOPE] = need_option(w, scope, "`scope`", OPTIONS("gpu", "cta", "sys"), SCOPE_GPU);
}

Val *builtin_atomic(Walk *w, Val **args, int update) {
    Access access = {0};
    plain_access(w, &access, args[0], args[2], args[1], false);
    read_ordering(w, &access, args[3], args[4]);
    return emit_atomic(w, &access, (Update)update, args[1]);
}

Val *builtin_cas(Walk *w, Val **args, int is_masked) {
    enum { POINTER, EXPECTED, VALUE, ORDER, SCOPE, MASK };
    Access access = {0};
    plain_access(w, &access, args[POINTER], is_masked ? args[MASK] : w->none, args[VALUE], false);
    read_ordering(w, &access, args[ORDER], args[SCOPE]);
    check_writable(w, &access);
    const DType *t = access.pointer->dtype->element, *bits = dtype_int(bits_of(t), false);
    if (bits_of(t) < 16)
        fail(w, "it takes elements of 16, 32 or 64 bits, not %s", t->name);
    Value *expected = ir_cast(&w->b, OP_BITCAST, as_stored(w, &access, args[EXPECTED]), bits->scalar);
    Value *old = emit(w, OP_CAS, &access, ir_cast(&w->b, OP_BITCAST, as_stored(w, &access, args[VALUE]), bits->scalar));
    ir_add_operand(w->c, old->op, expected);
    return bitcast(w, val_tensor(w, old, bits), t);
}
