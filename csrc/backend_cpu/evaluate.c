/* Evaluates a tile at a place: once in a scope, and outside the loops that it does not depend on. */
#include "backend_cpu/cpu.h"

enum { MOST_OPERANDS = 8, SEARCHED_OPS = 32 };

typedef struct Key {
    int value;
    Place place;
} Key;

static Reg evaluate_range(Cpu *k, const Op *op, const Place *place) {
    Emit *e = k->e;
    int8_t positions[MAX_TILE_BITS];
    int64_t offsets[MAX_LANES];
    Order order = cpu_row_major(op->results[0]->type);
    int lanes = 1 << place->lane_bits;
    cpu_positions(&order, positions);
    cpu_lane_offsets(place, positions, offsets);
    for (int lane = 0; lane < lanes; lane++)
        offsets[lane] += op->attr[0];
    Reg shared = resize(e, cpu_shared_offset(k, place, positions), e->i32, false);
    return binary(e, LLVMAdd, cpu_spread(k, shared, lanes), cpu_lane_numbers(e->i32, lanes, offsets));
}

static Reg evaluate_join(Cpu *k, const Op *op, const Place *place) {
    Emit *e = k->e;
    Place before = cpu_place_before(op, 0, place);
    if (place->from[0].counter == ZERO)
        return cpu_evaluate(k, op->operands[place->flip & 1], &before);
    int lanes = 1 << place->lane_bits, picks[MAX_LANES];
    Reg first = cpu_spread(k, cpu_evaluate(k, op->operands[0], &before), lanes);
    Reg second = cpu_spread(k, cpu_evaluate(k, op->operands[1], &before), lanes);
    if (place->from[0].counter == LANE) {
        for (int lane = 0; lane < lanes; lane++)
            picks[lane] = lane + (lane >> place->from[0].bit & 1) * lanes;
        return cpu_shuffle(k, first, second, lanes, picks);
    }
    int8_t positions[MAX_TILE_BITS];
    cpu_positions(&(Order){1, {0}}, positions);
    return choose(e, test_int(e, LLVMIntNE, cpu_shared_offset(k, place, positions), 0), second, first);
}

static Reg evaluate_butterfly(Cpu *k, const Op *op, const Place *place) {
    uint32_t mask = (uint32_t)op->attr[BUTTERFLY_MASK] << type_axis_shift(op->results[0]->type, (int)op->attr[0]);
    Place before = *place;
    before.flip ^= mask & ~cpu_lane_mask(place);
    int across = 0, picks[MAX_LANES];
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        if (mask >> bit & 1 && place->from[bit].counter == LANE)
            across |= 1 << place->from[bit].bit;
    for (int lane = 0; lane < 1 << place->lane_bits; lane++)
        picks[lane] = lane ^ across;
    return cpu_shuffle(k, cpu_evaluate(k, op->operands[0], &before), NULL, 1 << place->lane_bits, picks);
}

static Reg compute(Cpu *k, Value *value, const Place *place) {
    const Op *op = value->op;
    if (k->tiles[value->id])
        return cpu_read(k, k->tiles[value->id], place);
    switch (op->code) {
    case OP_RANGE: return evaluate_range(k, op, place);
    case OP_JOIN: return evaluate_join(k, op, place);
    case OP_BUTTERFLY: return evaluate_butterfly(k, op, place);
    default: break;
    }
    if (!op_is(op, ELEMENTWISE)) {
        Place before = cpu_place_before(op, value->index, place);
        return cpu_evaluate(k, op->operands[0], &before);
    }
    Reg few[MOST_OPERANDS];
    Reg *args = op->operand_count <= MOST_OPERANDS ? few : NEW_ARRAY(&k->c->s, Reg, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        args[i] = cpu_evaluate(k, op->operands[i], place);
    return cpu_elementwise(k, op, args);
}

static bool is_invariant(const Cpu *k, const Place *place) {
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        if (k->counters.at[place->from[bit].counter].depth >= k->scope->depth)
            return false;
    return k->scope->head && k->scope->outer;
}

Reg cpu_evaluate(Cpu *k, Value *value, const Place *place) {
    if (!value->type->rank)
        return k->scalars[value->id];
    Key key = {value->id, *place};
    for (const Scope *scope = k->scope; scope; scope = scope->outer) {
        Reg known = map_get(&scope->values, &key, sizeof key);
        if (known)
            return known;
    }
    if (is_invariant(k, place)) {
        Excursion excursion = cpu_step_out(k, false);
        Reg result = cpu_evaluate(k, value, place);
        cpu_come_back(k, excursion);
        return result;
    }
    const Loc *user = k->e->loc;
    emit_locate(k->e, k->tiles[value->id] ? user : value->op->loc);
    Reg result = compute(k, value, place);
    emit_locate(k->e, user);
    *map_slot(&k->c->s, &k->scope->values, &key, sizeof key) = result;
    return result;
}

Reg cpu_evaluate_lanes(Cpu *k, Value *value, const Place *place) {
    return cpu_spread(k, cpu_evaluate(k, value, place), 1 << place->lane_bits);
}

/* ---- Whole tiles ---- */

bool cpu_as_tile(Cpu *k, Value *value, Tile *tile) {
    if (k->tiles[value->id]) {
        *tile = *k->tiles[value->id];
        return true;
    }
    const Op *op = value->op;
    if (!value->type->rank || (op->code != OP_TRANS && op->code != OP_RESHAPE) ||
        !cpu_as_tile(k, op->operands[0], tile))
        return false;
    int8_t source[MAX_TILE_BITS], positions[MAX_TILE_BITS];
    cpu_view_bits(op, source);
    cpu_positions(&tile->order, positions);
    for (int bit = 0; bit < tile->order.bits; bit++)
        tile->order.at[positions[source[bit]]] = (int8_t)bit;
    return true;
}

static const Tile *first_stored_operand(Cpu *k, const Value *value, int *budget) {
    if (k->tiles[value->id] || !cpu_is_expression(value) || !op_is(value->op, ELEMENTWISE) || --*budget < 0)
        return k->tiles[value->id];
    const Tile *found = NULL;
    for (int i = 0; !found && i < value->op->operand_count; i++)
        found = first_stored_operand(k, value->op->operands[i], budget);
    return found;
}

Order cpu_natural_order(Cpu *k, Value *value) {
    const Tile *tile = first_stored_operand(k, value, &(int){SEARCHED_OPS});
    return tile ? tile->order : cpu_row_major(value->type);
}

void cpu_fill(Cpu *k, const Tile *tile, Value *value) {
    Tile source;
    if (cpu_as_tile(k, value, &source)) {
        if (source.buffer != tile->buffer)
            cpu_transpose(k, tile, &source, NULL);
        return;
    }
    Place place = cpu_sweep(k, value->type, &tile->order, k->lane_bits);
    cpu_prefetch(k);
    cpu_write(k, tile, &place, cpu_evaluate(k, value, &place));
    cpu_end_sweep(k);
}

void cpu_lower_stored(Cpu *k, Value *value) {
    const Op *dot = k->usage[value->id].dot;
    Order order = dot ? cpu_panel_order(k, dot) : cpu_natural_order(k, value);
    Tile *tile = cpu_define_tile(k, value, &order, value);
    cpu_fill(k, tile, value);
    k->tiles[value->id] = tile;
}
