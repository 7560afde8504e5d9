/* Changes the order of a stored tile, in registers. A block of vectors is loaded; each index bit that is to enter the
 * lanes trades places with one that is to leave them, by one shuffle for each vector; and the block is stored. */
#include "backend_cpu/cpu.h"

enum { MOST_BLOCK_BITS = 4 };

static uint32_t first_bits(const Order *order, int count) {
    uint32_t mask = 0;
    for (int i = 0; i < count; i++)
        mask |= 1U << order->at[i];
    return mask;
}

static void trade_bits(Cpu *k, Reg *vectors, int count, int vector_bit, int lane_bit) {
    int lanes = cpu_lanes(vectors[0]), low[MAX_LANES], high[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        low[lane] = (lane & ~(1 << lane_bit)) + (lane >> lane_bit & 1) * lanes;
        high[lane] = low[lane] + (1 << lane_bit);
    }
    for (int v = 0; v < count; v++)
        if (!(v >> vector_bit & 1)) {
            Reg x = vectors[v], y = vectors[v | 1 << vector_bit];
            vectors[v] = cpu_shuffle(k, x, y, lanes, low);
            vectors[v | 1 << vector_bit] = cpu_shuffle(k, x, y, lanes, high);
        }
}

static Place with_vector(const Place *block, const int8_t *vector_bits, int count, int vector) {
    Place place = *block;
    for (int i = 0; i < count; i++)
        place.flip |= (uint32_t)(vector >> i & 1) << vector_bits[i];
    return place;
}

void cpu_transpose(Cpu *k, const Tile *to, const Tile *from, const Place *part) {
    Scalar moved = to->scalar == TY_I1 ? TY_I8 : to->scalar;
    int lane_bits = MIN(MIN(k->lane_bits - (scalar_bytes(moved) == 8), MOST_BLOCK_BITS), to->order.bits);
    while (first_bits(&from->order, lane_bits) & ~first_bits(&to->order, to->order.bits))
        lane_bits--;
    uint32_t before = first_bits(&from->order, lane_bits), after = first_bits(&to->order, lane_bits);
    int8_t entering[MOST_BLOCK_BITS], leaving[MOST_BLOCK_BITS];
    int traded = 0;
    for (int i = 0; i < lane_bits; i++)
        if (!(before >> to->order.at[i] & 1))
            entering[traded++] = to->order.at[i];

    Order loops = cpu_order_first(&to->order, before | after);
    Place block = part ? *part : (Place){0};
    cpu_loop(k, &block, &loops, lane_bits + traded, loops.bits - lane_bits - traded);
    Reg vectors[1 << MOST_BLOCK_BITS];
    for (int v = 0; v < 1 << traded; v++) {
        Place place = with_vector(&block, entering, traded, v);
        vectors[v] = cpu_load(k, moved, 1 << lane_bits, cpu_tile_address(k, from, &place));
    }
    Order held = from->order;
    held.bits = lane_bits;
    for (int i = 0, done = 0; i < lane_bits; i++)
        if (!(after >> held.at[i] & 1)) {
            trade_bits(k, vectors, 1 << traded, done, i);
            leaving[done] = held.at[i];
            held.at[i] = entering[done++];
        }
    int8_t positions[MAX_TILE_BITS];
    int64_t offsets[MAX_LANES];
    int picks[MAX_LANES];
    Place wanted = cpu_lanes_of(&to->order, lane_bits);
    cpu_positions(&held, positions);
    cpu_lane_offsets(&wanted, positions, offsets);
    for (int lane = 0; lane < 1 << lane_bits; lane++)
        picks[lane] = (int)offsets[lane];
    for (int v = 0; v < 1 << traded; v++) {
        Place place = with_vector(&block, leaving, traded, v);
        cpu_store(k, cpu_shuffle(k, vectors[v], NULL, 1 << lane_bits, picks), cpu_tile_address(k, to, &place));
    }
    cpu_end_loop(k);
}
