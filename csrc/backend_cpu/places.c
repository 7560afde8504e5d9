/* Orders of index bits, and the places that loops and lanes give them. All sizes are powers of two, so a view only
 * renames bits. */
#include "backend_cpu/cpu.h"

Order cpu_row_major(const Type *type) {
    Order order = {.bits = type_index_bits(type)};
    for (int bit = 0; bit < order.bits; bit++)
        order.at[bit] = (int8_t)bit;
    return order;
}

Order cpu_order_first(const Order *order, uint32_t mask) {
    Order result = {0};
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < order->bits; i++)
            if ((int)(mask >> order->at[i] & 1) != round)
                result.at[result.bits++] = order->at[i];
    return result;
}

bool cpu_same_order(const Order *a, const Order *b, int bits) {
    return !memcmp(a->at, b->at, (size_t)bits);
}

void cpu_bind(Place *place, const Order *order, int first, int count, int counter) {
    for (int i = 0; i < count; i++)
        place->from[order->at[first + i]] = (struct Source){(uint8_t)counter, (uint8_t)(counter == ZERO ? 0 : i)};
}

Place cpu_lanes_of(const Order *order, int lane_bits) {
    Place place = {.lane_bits = lane_bits};
    cpu_bind(&place, order, 0, lane_bits, LANE);
    return place;
}

uint32_t cpu_lane_mask(const Place *place) {
    uint32_t mask = 0;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        mask |= (uint32_t)(place->from[bit].counter == LANE) << bit;
    return mask;
}

Place cpu_without_lanes(const Place *place) {
    Place first = *place;
    first.lane_bits = 0;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        if (first.from[bit].counter == LANE)
            first.from[bit] = (struct Source){ZERO, 0};
    return first;
}

void cpu_view_bits(const Op *view, int8_t *source) {
    const Type *to = view->results[0]->type, *from = view->operands[0]->type;
    memset(source, -1, MAX_TILE_BITS);
    for (int axis = 0; axis < to->rank && view->code != OP_SPLAT; axis++)
        for (int i = 0; i < type_axis_bits(to, axis); i++) {
            int bit = type_axis_shift(to, axis) + i;
            if (view->code == OP_TRANS)
                source[bit] = (int8_t)(type_axis_shift(from, trans_source_axis(view, axis)) + i);
            else if (view->code == OP_BROADCAST)
                source[bit] = (int8_t)(from->shape[axis] > 1 ? type_axis_shift(from, axis) + i : -1);
            else
                source[bit] = (int8_t)(bit + (view->code == OP_SPLIT) - (view->code == OP_JOIN));
        }
}

Place cpu_place_before(const Op *view, int result, const Place *place) {
    int8_t source[MAX_TILE_BITS];
    cpu_view_bits(view, source);
    Place before = {.lane_bits = place->lane_bits, .flip = (uint32_t)result};
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        if (source[bit] >= 0) {
            before.from[source[bit]] = place->from[bit];
            before.flip |= (place->flip >> bit & 1) << source[bit];
        }
    if (!cpu_lane_mask(&before))
        before.lane_bits = 0;
    return before;
}

/* The bits of one counter that stay neighbours move as one field. */
static Reg counter_offset(Cpu *k, int counter, const int8_t *positions, uint32_t flip) {
    Emit *e = k->e;
    const Counter *own = &k->counters.at[counter];
    Reg value = flip ? with_int(e, LLVMXor, own->value, flip) : own->value, sum = NULL;
    for (int low = 0, high = 1; low < own->bits; low = high++) {
        if (positions[low] < 0)
            continue;
        while (high < own->bits && positions[high] == positions[high - 1] + 1)
            high++;
        Reg field = low ? with_int(e, LLVMLShr, value, low) : value;
        if (high < own->bits)
            field = with_int(e, LLVMAnd, field, (1 << (high - low)) - 1);
        field = LLVMBuildNUWMul(e->b, field, emit_i64(e, (int64_t)1 << positions[low]), "");
        sum = sum ? LLVMBuildNUWAdd(e->b, sum, field, "") : field;
    }
    return sum;
}

Reg cpu_shared_offset(Cpu *k, const Place *place, const int8_t *positions) {
    Emit *e = k->e;
    int64_t constant = 0;
    int last = LANE;
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        if (positions[bit] >= 0) {
            last = MAX(last, place->from[bit].counter);
            if (place->from[bit].counter == ZERO)
                constant |= (int64_t)(place->flip >> bit & 1) << positions[bit];
        }
    Reg sum = NULL;
    for (int counter = LANE + 1; counter <= last; counter++) {
        int8_t own[MAX_TILE_BITS];
        uint32_t flip = 0;
        memset(own, -1, sizeof own);
        for (int bit = 0; bit < MAX_TILE_BITS; bit++)
            if (place->from[bit].counter == counter && positions[bit] >= 0) {
                own[place->from[bit].bit] = positions[bit];
                flip |= (place->flip >> bit & 1) << place->from[bit].bit;
            }
        Reg part = counter_offset(k, counter, own, flip);
        if (part)
            sum = sum ? LLVMBuildNUWAdd(e->b, sum, part, "") : part;
    }
    if (!sum)
        return emit_i64(e, constant);
    return constant ? LLVMBuildNUWAdd(e->b, sum, emit_i64(e, constant), "") : sum;
}

void cpu_lane_offsets(const Place *place, const int8_t *positions, int64_t *offsets) {
    for (int lane = 0; lane < 1 << place->lane_bits; lane++) {
        offsets[lane] = 0;
        for (int bit = 0; bit < MAX_TILE_BITS; bit++)
            if (place->from[bit].counter == LANE && positions[bit] >= 0)
                offsets[lane] |= (int64_t)(lane >> place->from[bit].bit & 1) << positions[bit];
    }
}

static int axis_of(const Type *type, int bit) {
    int axis = 0;
    while (!(type_axis_mask(type, axis) >> bit & 1))
        axis++;
    return axis;
}

/* The inner loop stays on one axis, so that what is the same along it can leave that loop. */
Place cpu_sweep(Cpu *k, const Type *type, const Order *order, int lane_bits) {
    lane_bits = MIN(lane_bits, order->bits);
    int inner_end = MIN(lane_bits + 1, order->bits);
    while (inner_end < order->bits && axis_of(type, order->at[inner_end]) == axis_of(type, order->at[lane_bits]))
        inner_end++;
    Place place = cpu_lanes_of(order, lane_bits);
    cpu_loop(k, &place, order, inner_end, order->bits - inner_end);
    cpu_loop(k, &place, order, lane_bits, inner_end - lane_bits);
    return place;
}

void cpu_end_sweep(Cpu *k) {
    cpu_end_loop(k);
    cpu_end_loop(k);
}
