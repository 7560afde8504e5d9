/* See homes.h. The period is a power of two below 2^32, so indices that wrap change nothing. */
#include "passes/homes.h"

#include "passes/flow.h"

enum { MAX_VISITS = 64 };

typedef struct Search {
    Home home;
    int visits;
} Search;

static bool add_term(Home *home, const Value *scalar, uint64_t scale) {
    if (scalar->type->rank || home->count == MAX_HOME_TERMS)
        return false;
    const Op *place = scalar->op ? scalar->op : scalar->region->first;
    home->varies |= flow_enclosing_loop(place) != NULL;
    home->terms[home->count].scalar = scalar;
    home->terms[home->count++].scale = scale;
    return true;
}

static bool add_scaled(Search *s, const Value *value, uint64_t scale) {
    Home *home = &s->home;
    const Op *op = value->op, *loop = op ? NULL : value->region->owner;
    int64_t known = 0;
    scale &= home->period - 1;
    if (!scale)
        return true;
    if (s->visits++ == MAX_VISITS)
        return false;
    if (loop && loop->code == OP_FOR && !value->index && ir_as_const(loop->operands[FOR_STEP], &known) &&
        !(scale * (uint64_t)known & (home->period - 1)))
        return add_scaled(s, loop->operands[FOR_START], scale);
    if (!op)
        return add_term(home, value, scale);
    switch (op->code) {
    case OP_RANGE: home->position_scale += scale; /* fall through */
    case OP_CONST: home->constant += scale * (uint64_t)op->attr[0]; return true;
    case OP_ADD: return add_scaled(s, op->operands[0], scale) && add_scaled(s, op->operands[1], scale);
    case OP_SUB: return add_scaled(s, op->operands[0], scale) && add_scaled(s, op->operands[1], -scale);
    case OP_ADDPTR:
        return add_scaled(s, op->operands[0], scale) && add_scaled(s, op->operands[1], scale * (uint64_t)op->attr[0]);
    case OP_MUL:
        if (ir_as_const(op->operands[1], &known))
            return add_scaled(s, op->operands[0], scale * (uint64_t)known);
        break;
    case OP_SPLAT:
    case OP_RESHAPE:
    case OP_HINT:
    case OP_SEXT:
    case OP_ZEXT:
        if (scalar_bits(op->operands[0]->type->scalar) >= 32)
            return add_scaled(s, op->operands[0], scale);
        break;
    default: break;
    }
    return add_term(home, value, scale);
}

Home home_of(const Op *access) {
    const Type *type = access->operands[ACCESS_VALUE]->type;
    uint64_t size = (uint64_t)scalar_bytes(type->scalar);
    Search s = {.home.period = size << type_index_bits(type)};
    if (!type->rank || !add_scaled(&s, access->operands[ACCESS_POINTER], 1) || s.home.position_scale != size)
        return (Home){0};
    s.home.constant &= s.home.period - 1;
    return s.home;
}

bool homes_agree(const Home *x, const Home *y, bool earlier_trip) {
    return x->period && x->period == y->period && x->position_scale == y->position_scale &&
           x->constant == y->constant && x->count == y->count && !(earlier_trip && x->varies) &&
           !memcmp(x->terms, y->terms, sizeof x->terms[0] * (size_t)x->count);
}
