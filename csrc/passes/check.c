/* Guards each access to global memory, in plain tile ops, so that every back end can run it. All that the kernel
 * reports is a minimum or maximum, which makes the report the same in whatever order the programs run. */
#include "passes/check.h"

#include "passes/exact.h"
#include "passes/flow.h"

typedef struct Checker {
    Compile *c;
    Builder start; /* of the kernel */
    Value *record, *program, *low_bits;
    Value *(*fields)[CHECK_FIELDS];
    int param_count;
    CheckSites sites;
} Checker;

static Value *load_word(Checker *k, int word) {
    Builder *b = &k->start;
    Value *always = ir_const(b, type_scalar(k->c, TY_I1), 1), *zero = ir_i64(b, 0);
    Op *load = ir_create(b, OP_LOAD, 3, VALUES(ir_addptr(b, k->record, ir_i32(b, word), 8), always, zero));
    return ir_add_result(k->c, load, zero->type);
}

static Value *field(Checker *k, int param, CheckField which) {
    Value **known = &k->fields[param][which];
    if (!*known)
        *known = load_word(k, 1 + param * CHECK_FIELDS + (int)which);
    return *known;
}

static Value *program_number(Builder *b) {
    const Type *i32 = type_scalar(b->c, TY_I32);
    Value *number = ir_i64(b, 0);
    for (int axis = 2; axis >= 0; axis--) {
        Value *size = ir_resize(b, ir_build(b, OP_NUM_PROGRAMS, i32, 0, NULL, ATTRS(axis)), TY_I64);
        Value *id = ir_resize(b, ir_build(b, OP_PROGRAM_ID, i32, 0, NULL, ATTRS(axis)), TY_I64);
        number = ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, number, size), id);
    }
    return number;
}

static Value *with_scalar(Builder *b, Opcode code, Value *tile, Value *scalar) {
    return ir_binary(b, code, tile, ir_stretch(b, scalar, tile->type));
}

static Value *compare_with(Builder *b, Predicate predicate, Value *tile, Value *scalar) {
    return ir_compare(b, predicate, tile, ir_stretch(b, scalar, tile->type));
}

static Value *inverse(Builder *b, Value *x) {
    return ir_binary_const(b, OP_XOR, x, -1);
}

static void update(Checker *k, Builder *b, AtomicKind kind, Value *word, Value *mask, Value *value) {
    Value *pointer = ir_addptr(b, ir_stretch(b, k->record, word->type), word, 8);
    value = ir_stretch(b, value, mask->type);
    Op *atomic = ir_create(b, OP_ATOMIC, 3, VALUES(ir_stretch(b, pointer, mask->type), mask, value));
    atomic->attr[ATTR_ORDER] = ORDER_RELAXED;
    atomic->attr[ATTR_ATOMIC_KIND] = kind;
    ir_add_result(k->c, atomic, value->type);
}

static Value *is_inside(Checker *k, Builder *b, const CheckSite *site, Value *address) {
    Value *last = ir_binary_const(b, OP_SUB, field(k, site->param, CHECK_END), site->bytes);
    return ir_binary(b, OP_AND, compare_with(b, CMP_GE, address, field(k, site->param, CHECK_BEGIN)),
                     compare_with(b, CMP_LE, address, last));
}

static void report(Checker *k, Builder *b, int site, Value *faulty, Value *unwrapped, Value *distance) {
    Value *half = ir_binary(b, OP_SHL, ir_i64(b, 1), ir_binary_const(b, OP_SUB, k->low_bits, 2));
    Value *range = ir_binary(b, OP_ADD, half, half);
    Value *finding = ir_binary_const(b, OP_SMAX, with_scalar(b, OP_ADD, distance, half), 0);
    finding = with_scalar(b, OP_SMIN, finding, ir_binary_const(b, OP_SUB, range, 1));
    finding = ir_select(b, unwrapped, with_scalar(b, OP_OR, finding, range), finding);
    finding = with_scalar(b, OP_OR, finding, ir_binary(b, OP_SHL, k->program, k->low_bits));
    update(k, b, ATOMIC_UMIN, ir_i32(b, 1 + k->param_count * CHECK_FIELDS + site), faulty, finding);
}

static void widen_range(Checker *k, Builder *b, Value *cell, int word, Value *mask, Value *value) {
    update(k, b, ATOMIC_UMAX, ir_binary_const(b, OP_ADD, cell, word), mask, value);
    update(k, b, ATOMIC_UMAX, ir_binary_const(b, OP_ADD, cell, word + 1), mask, inverse(b, value));
}

static void note_in_shadow(Checker *k, Builder *b, const Op *access, int site, Value *address) {
    int param = k->sites.at[site].param;
    Value *offset = with_scalar(b, OP_SUB, address, field(k, param, CHECK_WATCHED_BEGIN));
    Value *watched = compare_with(b, CMP_ULT, offset, field(k, param, CHECK_WATCHED_BYTES));
    watched = ir_binary(b, OP_AND, watched, access->operands[ACCESS_MASK]);
    Value *cell = with_scalar(b, OP_LSHR, offset, field(k, param, CHECK_GRANULE_BITS));
    cell = with_scalar(b, OP_ADD, ir_binary_const(b, OP_MUL, cell, CELL_WORDS), field(k, param, CHECK_SHADOW));
    Value *who = ir_binary_const(b, OP_SHL, ir_binary_const(b, OP_ADD, k->program, 1), CHECK_SITE_BITS);
    who = ir_binary_const(b, OP_OR, who, site);
    widen_range(k, b, cell, access->code == OP_STORE ? CELL_WRITERS : CELL_OTHERS, watched, who);
    if (access->code == OP_STORE) {
        Value *stored = access->operands[ACCESS_VALUE];
        Value *bits = ir_cast(b, OP_BITCAST, stored, scalar_int_of_bits(scalar_bits(stored->type->scalar)));
        widen_range(k, b, cell, CELL_VALUES, watched, ir_cast(b, OP_ZEXT, bits, TY_I64));
    }
}

static void add_sites(Checker *k, const Op *access, const Roots *roots) {
    Roots from = roots[access->operands[ACCESS_POINTER]->id];
    CheckSite site = {access->loc, access->code, -1, scalar_bytes(access->operands[ACCESS_VALUE]->type->scalar)};
    if (!from || from == UINT64_MAX) {
        PUSH(&k->c->s, k->sites, site);
        return;
    }
    for (site.param = 0; site.param < k->param_count; site.param++)
        if (roots[k->c->kernel->regions[0]->args[site.param]->id] & from)
            PUSH(&k->c->s, k->sites, site);
}

static void guard(Checker *k, Op *access, const Roots *roots, Value *exact, bool may_race) {
    Builder b = ir_before(k->c, access);
    int first = k->sites.count;
    add_sites(k, access, roots);
    bool known = k->sites.at[first].param >= 0;
    Value *address = ir_cast(&b, OP_BITCAST, access->operands[ACCESS_POINTER], TY_I64);
    exact = exact ? exact : address;
    Value *unwrapped = ir_compare(&b, CMP_EQ, address, exact), *inside = ir_const(&b, unwrapped->type, !known);
    for (int site = first; known && site < k->sites.count; site++)
        inside = ir_binary(&b, OP_OR, inside, is_inside(k, &b, &k->sites.at[site], address));
    Value *sound = ir_binary(&b, OP_AND, unwrapped, inside), *mask = access->operands[ACCESS_MASK];
    Value *faulty = ir_binary(&b, OP_AND, mask, inverse(&b, sound));
    access->operands[ACCESS_MASK] = ir_binary(&b, OP_AND, mask, sound);
    for (int site = first; site < k->sites.count; site++) {
        Value *origin = known ? k->c->kernel->regions[0]->args[k->sites.at[site].param] : address;
        Value *distance = with_scalar(&b, OP_SUB, exact, ir_cast(&b, OP_BITCAST, origin, TY_I64));
        report(k, &b, site, faulty, unwrapped, distance);
        if (known && may_race && site < 1 << CHECK_SITE_BITS)
            note_in_shadow(k, &b, access, site, address);
    }
}

/* Whether a program may learn through this op how far another has got. */
static bool may_synchronize(const Op *op, const OpList *users) {
    switch (op->code) {
    case OP_LOAD: return op->attr[ATTR_VOLATILE] || op->attr[ATTR_CACHE] == CACHE_CV;
    case OP_ATOMIC:
    case OP_CAS: return users[op->results[0]->id].count;
    case OP_ASM: return !op->attr[ASM_PURE];
    default: return false;
    }
}

/* Of two accesses that programs keep in order, the later comes after such an op. So races are looked for only up to
 * the first, or to the outermost loop around it. */
static const Op *first_that_may_be_ordered(Compile *c) {
    const OpList *users = ir_users(c);
    FOR_OPS_DEEP (op, c->kernel)
        if (may_synchronize(op, users)) {
            while (flow_enclosing_loop(op))
                op = flow_enclosing_loop(op);
            return op;
        }
    return NULL;
}

CheckSites check_instrument(Compile *c) {
    ir_resolve(c);
    const Op *ordered = first_that_may_be_ordered(c);
    const Roots *roots = roots_find(c);
    OpList accesses = {0};
    int unordered = INT32_MAX;
    FOR_OPS_DEEP (op, c->kernel) {
        unordered = op == ordered ? accesses.count : unordered;
        if (op_is(op, ACCESS))
            PUSH(&c->s, accesses, op);
    }
    Value **exact = exact_addresses(c, &accesses);

    Checker k = {.c = c, .start = ir_at_start(c, c->kernel->regions[0]), .param_count = c->params.count};
    k.fields = tp_alloc(&c->s, sizeof *k.fields * (size_t)k.param_count);
    k.record = compile_add_param(c, "check.record", TY_PTR, 8);
    k.program = program_number(&k.start);
    k.low_bits = load_word(&k, 0);
    /* What is added at the start later on must still come before what guards a kernel's very first op. */
    k.start = ir_before(c, k.low_bits->op);
    for (int i = 0; i < accesses.count; i++)
        guard(&k, accesses.at[i], roots, exact[accesses.at[i]->operands[ACCESS_POINTER]->id], i < unordered);
    return k.sites;
}
