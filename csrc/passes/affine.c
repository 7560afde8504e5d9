#include "passes/affine.h"

#include "passes/fact.h"

enum { MOST_VISITS = 1000 }; /* bounds the work for one access, and the depth of recursion */

static const Poly *poly_of(Affine *a, Value *value, const BitMap *at);

static Session *session(const Affine *a) {
    return &a->guards->c->s;
}

static const Fact *fact(const Affine *a, Value *value) {
    return fact_of(a->guards->facts, value);
}

Affine affine_begin(Guards *guards, Sampler *sampler, Feature feature, const Type *tile, int inner, int outer) {
    return (Affine){.guards = guards,
                    .sampler = sampler,
                    .feature = feature,
                    .shift = {type_axis_shift(tile, inner), outer < 0 ? 0 : type_axis_shift(tile, outer)},
                    .bits = {type_axis_bits(tile, inner), outer < 0 ? 0 : type_axis_bits(tile, outer)},
                    .count = 2,
                    .varying = POSITIONS};
}

/* ---- Unknowns ---- */

static bool host_knows(const Affine *a, Value *scalar) {
    Guards trial = guards_begin(a->guards->facts);
    bool uniform = guards_is_uniform(&trial, guards_value(&trial, scalar));
    guards_undo(&trial);
    return uniform;
}

static const Poly *unknown(Affine *a, Value *scalar, Op *loop) {
    int i = 2;
    while (i < a->count && (a->unknowns[i].scalar != scalar || a->unknowns[i].loop != loop))
        i++;
    if (i == MOST_UNKNOWNS)
        return NULL;
    if (i == a->count) {
        a->unknowns[a->count++] = (Unknown){scalar, loop, scalar ? fact_zeros(fact(a, scalar), 0) : 0};
        a->varying |= (uint64_t)(!scalar || !host_knows(a, scalar)) << i;
    }
    return poly_unknown(session(a), i);
}

/* The value's first element as one unknown, plus the terms of `slopes` that have positions. */
static const Poly *opaque(Affine *a, Value *value, const Poly *slopes) {
    Session *s = session(a);
    Value *first = slopes ? sample_first(a->sampler, value) : NULL;
    if (!first)
        return NULL;
    Interval range = fact(a, first)->range;
    const Poly *origin = range.least == range.most ? poly_const(s, range.least) : unknown(a, first, NULL);
    return poly_add(s, origin, poly_with(s, slopes, POSITIONS));
}

/* The positions times the steps that the facts prove, if those are evenly spaced. */
static const Poly *proved_slopes(Affine *a, Value *value, const BitMap *at) {
    Session *s = session(a);
    const Fact *f = fact(a, value);
    const Poly *slopes = poly_const(s, 0);
    if (bitmap_image(at) & ~f->known)
        return NULL;
    for (int axis = INNER; axis <= OUTER; axis++) {
        int64_t slope = 0;
        for (int bit = 0; bit < a->bits[axis]; bit++) {
            uint32_t basis = at->basis[a->shift[axis] + bit];
            int64_t step = basis ? f->step[__builtin_ctz(basis)] : 0;
            slope = bit ? slope : step;
            if (step != slope * ((Wide)1 << bit))
                return NULL;
        }
        slopes = poly_add(s, slopes, poly_scale(s, poly_unknown(s, axis), slope));
    }
    return slopes;
}

static int64_t step_of(const Op *loop) {
    int64_t step;
    return ir_as_const(ir_current(loop->operands[FOR_STEP]), &step) && step != INT64_MIN ? step : 0;
}

/* Counting trips lets a bound that falls meet a pointer that rises. */
static const Poly *argument(Affine *a, Value *value, const BitMap *at) {
    Session *s = session(a);
    Op *loop = value->region->owner;
    if (loop->code != OP_FOR || value->index || !step_of(loop) || !host_knows(a, loop->operands[FOR_START]))
        return NULL;
    return poly_add(s, poly_of(a, loop->operands[FOR_START], at), poly_scale(s, unknown(a, NULL, loop), step_of(loop)));
}

/* ---- Ops ---- */

static bool guarded_natural(Affine *a, Value *value, Feature feature) {
    return fact(a, value)->range.least >= 0 || (feature && guards_require_natural(a->guards, feature, value));
}

/* The value, whose polynomial is `poly` if nothing wraps. */
static const Poly *unwrapped(Affine *a, Value *value, const Poly *poly) {
    bool exact = scalar_bits(value->type->scalar) == 64 || (value->op->code != OP_TRUNC && fact(a, value)->never_wraps);
    if (!poly || exact || poly_is_const(poly_without(session(a), poly, POSITIONS), 0))
        return poly;
    return a->feature && guards_require_no_wrap(a->guards, a->feature, value) ? poly : opaque(a, value, poly);
}

/* The polynomial of a value that is about to be widened or compared, so that it matters where it wraps. */
static const Poly *smooth(Affine *a, Value *value, const BitMap *at) {
    value = ir_current(value);
    const Poly *poly = poly_of(a, value, at);
    int width = scalar_bits(value->type->scalar);
    if (!poly || width == 1)
        return NULL;
    if (width == 64 || !(poly_unknowns(poly) & POSITIONS) ||
        !(bitmap_image(at) & ~fact_exact_steps(fact(a, value), width)))
        return poly;
    while (value->op && op_is(value->op, VIEW))
        value = ir_current(value->op->operands[0]);
    if (width == 32 && (a->in_address || map_get(&a->addressing, &value->id, sizeof value->id)))
        return poly;
    return guards_require_no_wrap(a->guards, FEATURE_SIGNS, value) ? poly : NULL;
}

static const Poly *sum(Affine *a, Op *op, const BitMap *at) {
    Session *s = session(a);
    const Poly *x = poly_of(a, op->operands[0], at), *y = x ? poly_of(a, op->operands[1], at) : NULL;
    const Poly *poly = op->code == OP_ADD ? poly_add(s, x, y) : poly_sub(s, x, y);
    bool adds_nothing = poly_is_const(poly_without(s, y, POSITIONS), 0) ||
                        (op->code == OP_ADD && poly_is_const(poly_without(s, x, POSITIONS), 0));
    return adds_nothing ? poly : unwrapped(a, op->results[0], poly);
}

static const Poly *quotient(Affine *a, Op *op, const BitMap *at, int64_t divisor) {
    Session *s = session(a);
    const Poly *rest, *x = smooth(a, op->operands[0], at);
    const Poly *poly = poly_divide(s, x, (Term){.factor = divisor}, &rest);
    if (!poly || poly_unknowns(rest) & POSITIONS)
        return NULL;
    bool moves = poly_unknowns(x) & POSITIONS, exact = !rest->count;
    if (!exact && !moves)
        return NULL;
    bool any_sign = op->code == OP_ASHR || (exact && op->code == OP_SDIV);
    /* A wrap in the dividend would move the address by less than 2^32 elements. */
    Value *dividend = op->operands[0];
    if (moves && bitmap_image(at) & ~fact_exact_steps(fact(a, dividend), scalar_bits(dividend->type->scalar)))
        return NULL;
    if (!any_sign && !guarded_natural(a, dividend, moves ? FEATURE_SIGNS : a->feature))
        return NULL;
    return exact ? poly : opaque(a, op->results[0], poly);
}

/* (start + position) % size does not wrap inside the tile if both are multiples of the tile's length. */
static const Poly *wrapped_position(Affine *a, Op *op, const BitMap *at) {
    Session *s = session(a);
    Value *x = op->operands[0], *size = op->operands[1];
    const Poly *slopes = proved_slopes(a, x, at);
    if (!slopes || slopes->count != 1 || slopes->terms[0].factor != 1 || bitmap_image(at) & ~fact_same(fact(a, size)))
        return NULL;
    int bits = a->bits[slopes->terms[0].unknowns[0]];
    Value *start = sample_first(a->sampler, x), *modulus = sample_first(a->sampler, size);
    if (!start || !modulus || fact_zeros(fact(a, start), 0) < bits || !guarded_natural(a, start, FEATURE_WRAPS))
        return NULL;
    if (fact_zeros(fact(a, modulus), 0) < bits &&
        !guards_require_multiple(a->guards, FEATURE_WRAPS, guards_value(a->guards, modulus), 1 << bits))
        return NULL;
    return opaque(a, op->results[0], poly_with(s, slopes, POSITIONS));
}

static const Poly *hinted(Affine *a, Op *op, const BitMap *at) {
    const Poly *poly = poly_of(a, op->operands[0], at);
    if (poly && !op->results[0]->type->rank && poly->count == 1 && poly->terms[0].factor == 1 &&
        poly->terms[0].degree == 1) {
        Unknown *hinted = &a->unknowns[poly->terms[0].unknowns[0]];
        hinted->zeros = MAX(hinted->zeros, fact_zeros(fact(a, op->results[0]), 0));
    }
    return poly;
}

/* NULL where the op has no rule, or the rule does not apply. */
static const Poly *expand(Affine *a, Op *op, const BitMap *at) {
    Session *s = session(a);
    Value *result = op->results[0], *const *in = op->operands;
    int64_t amount = -1;
    if (op_is(op, VIEW)) {
        BitMap inner = bitmap_through(at, op);
        return poly_of(a, in[0], &inner);
    }
    if (op->operand_count == 2 && !ir_as_const(ir_current(in[1]), &amount))
        amount = -1;
    bool shifts = amount >= 0 && amount < scalar_bits(result->type->scalar) - 1;
    const Poly *x;
    switch (op->code) {
    case OP_RANGE: return poly_add(s, poly_const(s, op->attr[0]), proved_slopes(a, result, at));
    case OP_HINT: return hinted(a, op, at);
    case OP_BITCAST: return scalar_is_float(in[0]->type->scalar) ? NULL : poly_of(a, in[0], at);
    case OP_ADD:
    case OP_SUB: return sum(a, op, at);
    case OP_MUL: x = poly_of(a, in[0], at); return unwrapped(a, result, poly_mul(s, x, poly_of(a, in[1], at)));
    case OP_SHL:
        return shifts ? unwrapped(a, result, poly_scale(s, poly_of(a, in[0], at), (int64_t)1 << amount)) : NULL;
    case OP_TRUNC: return unwrapped(a, result, poly_of(a, in[0], at));
    case OP_SEXT: return smooth(a, in[0], at);
    case OP_ZEXT:
        x = smooth(a, in[0], at);
        if (x && guarded_natural(a, in[0], a->feature))
            return x;
        return a->in_address && in[0]->type->scalar == TY_I32 ? opaque(a, result, x) : NULL;
    case OP_ADDPTR: x = poly_of(a, in[0], at); return poly_add(s, x, poly_scale(s, smooth(a, in[1], at), op->attr[0]));
    case OP_SDIV:
    case OP_UDIV: return amount > 0 ? quotient(a, op, at, amount) : NULL;
    case OP_ASHR:
    case OP_LSHR: return shifts ? quotient(a, op, at, (int64_t)1 << amount) : NULL;
    case OP_SREM:
    case OP_UREM: return proved_slopes(a, result, at) ? NULL : wrapped_position(a, op, at);
    default: return NULL;
    }
}

static const Poly *derive(Affine *a, Value *value, const BitMap *at) {
    Interval range = fact(a, value)->range;
    if (scalar_is_float(value->type->scalar) || value->type->scalar == TY_I1)
        return NULL;
    if (range.least == range.most)
        return poly_const(session(a), range.least);
    const Poly *poly = value->op ? expand(a, value->op, at) : argument(a, value, at);
    return poly ? poly : opaque(a, value, proved_slopes(a, value, at));
}

static const Poly *poly_of(Affine *a, Value *value, const BitMap *at) {
    static const Poly failed;
    value = ir_current(value);
    struct {
        int id;
        uint32_t basis[MAX_INDEX_BITS];
    } key = {value->id, {0}};
    memcpy(key.basis, at->basis, sizeof(uint32_t) * (size_t)at->bits);
    const Poly **slot = (const Poly **)map_slot(session(a), &a->polys, &key, sizeof key);
    if (!*slot) {
        const Poly *poly = ++a->visits > MOST_VISITS ? NULL : derive(a, value, at);
        *slot = poly ? poly : &failed;
        if (a->in_address)
            *map_slot(session(a), &a->addressing, &value->id, sizeof value->id) = value;
    }
    return *slot == &failed ? NULL : *slot;
}

const Poly *affine_address(Affine *a, Value *pointer) {
    BitMap at = bitmap_identity(type_index_bits(pointer->type));
    a->in_address = true;
    const Poly *poly = poly_of(a, pointer, &at);
    a->in_address = false;
    return poly;
}

const Poly *affine_index(Affine *a, Value *value, const BitMap *at) {
    return smooth(a, value, at);
}

/* ---- Using polynomials ---- */

int affine_zeros(const Affine *a, const Poly *poly) {
    int least = 64;
    for (int i = 0; i < poly->count; i++) {
        int zeros = __builtin_ctzll((uint64_t)poly->terms[i].factor);
        for (int j = 0; j < poly->terms[i].degree; j++)
            zeros += a->unknowns[poly->terms[i].unknowns[j]].zeros;
        least = MIN(least, zeros);
    }
    return least;
}

static int64_t stride_of(const Op *loop) {
    return step_of(loop) < 0 ? -step_of(loop) : step_of(loop);
}

static int unknown_node(Affine *a, int index) {
    Guards *g = a->guards;
    const Unknown *u = &a->unknowns[index];
    if (u->scalar)
        return guards_value(g, u->scalar);
    int distance = guards_distance(g, u->loop);
    return guards_node(g, PLAN_SDIV, distance, guards_const(g, stride_of(u->loop)));
}

static int node_of(Affine *a, const Poly *poly) {
    Guards *g = a->guards;
    int total = poly->count ? NO_NODE : guards_const(g, 0);
    for (int i = 0; i < poly->count; i++) {
        Term term = poly->terms[i];
        int product = term.degree ? unknown_node(a, term.unknowns[0]) : guards_const(g, term.factor);
        for (int j = 1; j < term.degree; j++)
            product = guards_node(g, PLAN_MUL, product, unknown_node(a, term.unknowns[j]));
        if (term.degree && term.factor != 1)
            product = guards_node(g, PLAN_MUL, product, guards_const(g, term.factor));
        total = i ? guards_node(g, PLAN_ADD, total, product) : product;
    }
    return total;
}

int affine_single(Affine *a, const Poly *poly, Feature feature) {
    if (!poly || poly_unknowns(poly) & a->varying)
        return NO_NODE;
    for (int i = 0; i < a->count; i++)
        if (poly_unknowns(poly) >> i & 1 && !guards_require_single(a->guards, feature, unknown_node(a, i)))
            return NO_NODE;
    return node_of(a, poly);
}

/* False if the bounds are too large to be of use. */
static bool proved_range(const Affine *a, const Poly *poly, Wide *least, Wide *most) {
    *least = *most = 0;
    for (int i = 0; i < poly->count; i++) {
        Wide low = poly->terms[i].factor, high = low;
        for (int j = 0; j < poly->terms[i].degree; j++) {
            const Unknown *u = &a->unknowns[poly->terms[i].unknowns[j]];
            Interval range = fact(a, u->scalar ? u->scalar : u->loop->regions[0]->args[0])->range;
            Wide from = u->scalar ? range.least : 0;
            Wide to = u->scalar ? range.most : ((Wide)range.most - range.least) / stride_of(u->loop);
            Wide p = low * from, q = low * to, r = high * from, t = high * to;
            low = MIN(MIN(p, q), MIN(r, t));
            high = MAX(MAX(p, q), MAX(r, t));
            if (low < -((Wide)1 << 62) || high > (Wide)1 << 62)
                return false;
        }
        *least += low;
        *most += high;
    }
    return true;
}

bool affine_require(Affine *a, const Poly *poly, Feature feature, int64_t least, int64_t most) {
    Wide low, high;
    if (!poly)
        return false;
    if (proved_range(a, poly, &low, &high) && low >= least && high <= most)
        return true;
    return guards_require(a->guards, feature, node_of(a, poly), least, most);
}

static Value *unknown_value(Affine *a, int index, Scalar scalar) {
    Builder *b = &a->sampler->b;
    const Unknown *u = &a->unknowns[index];
    if (u->scalar)
        return ir_resize(b, u->scalar->type->scalar == TY_PTR ? ir_cast(b, OP_BITCAST, u->scalar, TY_I64) : u->scalar,
                         scalar);
    Value *now = u->loop->regions[0]->args[0], *start = ir_current(u->loop->operands[FOR_START]);
    Value *distance = step_of(u->loop) < 0 ? ir_binary(b, OP_SUB, start, now) : ir_binary(b, OP_SUB, now, start);
    Value *trips = ir_binary_const(b, OP_UDIV, distance, stride_of(u->loop));
    return ir_cast(b, trips->type->scalar == TY_I64 ? OP_TRUNC : OP_ZEXT, trips, scalar);
}

Value *affine_build(Affine *a, const Poly *poly, Scalar scalar) {
    Builder *b = &a->sampler->b;
    Value *total = ir_const(b, type_scalar(b->c, scalar), 0);
    for (int i = 0; i < poly->count; i++) {
        Value *product = ir_const(b, total->type, poly->terms[i].factor);
        for (int j = 0; j < poly->terms[i].degree; j++)
            product = ir_binary(b, OP_MUL, unknown_value(a, poly->terms[i].unknowns[j], scalar), product);
        total = ir_binary(b, OP_ADD, total, product);
    }
    return total;
}
