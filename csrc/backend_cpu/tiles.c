/* Stored tiles: their room in scratch memory, and reading and writing them. */
#include "backend_cpu/cpu.h"

enum {
    MOST_PIECES = 2, /* of a vector that is read without transposing the tile first */
    WINDOW_BITS = 2, /* a piece may be this many bits longer than the vector */
};

int64_t cpu_tile_bytes(const Tile *tile) {
    return (int64_t)scalar_bytes(tile->scalar) << tile->order.bits;
}

/* The first gap that is large enough. A spare line keeps equal indices of large tiles in different sets of the cache.
 */
static Buffer *new_buffer(Cpu *k, int64_t bytes, int until) {
    Buffer *buffer = NEW(&k->c->s, Buffer);
    *buffer = (Buffer){0, round_up(bytes, CACHE_LINE) + (bytes >= 2048 ? CACHE_LINE : 0), until, 0};
    int at = 0;
    for (; at < k->buffers.count && k->buffers.at[at]->offset < buffer->offset + buffer->bytes; at++)
        buffer->offset = k->buffers.at[at]->offset + k->buffers.at[at]->bytes;
    PUSH(&k->c->s, k->buffers, buffer);
    for (int i = k->buffers.count - 1; i > at; i--)
        k->buffers.at[i] = k->buffers.at[i - 1];
    k->buffers.at[at] = buffer;
    k->needs.scratch_bytes = MAX(k->needs.scratch_bytes, buffer->offset + buffer->bytes);
    return buffer;
}

void cpu_release_buffers(Cpu *k) {
    int kept = 0;
    for (int i = 0; i < k->buffers.count; i++)
        if (MAX(k->buffers.at[i]->busy_until, k->buffers.at[i]->reserved_until) >= k->now)
            k->buffers.at[kept++] = k->buffers.at[i];
    k->buffers.count = kept;
}

Tile *cpu_new_tile(Cpu *k, Scalar scalar, const Order *order, int until) {
    Tile *tile = NEW(&k->c->s, Tile);
    *tile = (Tile){.scalar = scalar, .order = *order};
    tile->buffer = new_buffer(k, cpu_tile_bytes(tile), MAX(until, k->now));
    return tile;
}

static bool is_free_after_now(const Cpu *k, const Tile *tile) {
    return tile && !tile->borrowed && !tile->rows && tile->buffer->busy_until <= k->now;
}

Tile *cpu_dying_tile(Cpu *k, const Value *value) {
    Tile *tile = k->tiles[value->id];
    return is_free_after_now(k, tile) ? tile : NULL;
}

Tile *cpu_carrying_tile(const Cpu *k, const Value *value) {
    const Region *body = value->op->parent;
    const Op *next = body->last;
    for (int i = 0; next->code == OP_NEXT && next->target == body->owner && i < next->operand_count; i++)
        if (next->operands[i] == value)
            return k->tiles[body->args[i + (body->owner->code == OP_FOR)]->id];
    return NULL;
}

/* Whether the op reads the buffer only through `source`, and there only where it writes. */
static bool may_overwrite(Cpu *k, const Op *op, Value *source, const Buffer *buffer) {
    for (int i = 0; op->code == OP_DOT && i < 2; i++)
        if (cpu_reading(k, op->operands[i], buffer))
            return false;
    return cpu_reading(k, source, buffer) != READS_ANYWHERE;
}

Tile *cpu_define_tile(Cpu *k, Value *value, const Order *order, Value *source) {
    int until = MAX(k->usage[value->id].last_read, k->ends[value->op->id]);
    Tile *candidates[] = {source ? cpu_carrying_tile(k, value) : NULL, source ? k->tiles[source->id] : NULL};
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        Tile *tile = candidates[i];
        if (is_free_after_now(k, tile) && cpu_same_order(&tile->order, order, order->bits) &&
            may_overwrite(k, value->op, source, tile->buffer)) {
            tile->buffer->busy_until = until;
            return tile;
        }
    }
    return cpu_new_tile(k, value->type->scalar, order, until);
}

/* ---- Addresses ---- */

void cpu_positions(const Order *order, int8_t *positions) {
    memset(positions, -1, MAX_TILE_BITS);
    for (int i = 0; i < order->bits; i++)
        positions[order->at[i]] = (int8_t)i;
}

static Reg buffer_start(Cpu *k, const Tile *tile) {
    return cpu_advance(k, k->scratch, emit_i64(k->e, tile->buffer->offset));
}

Reg cpu_tile_start(Cpu *k, const Tile *tile) {
    return tile->borrowed ? tile->borrowed : buffer_start(k, tile);
}

/* The offset that the order's bits from `first` to `end` give in an array of elements of this size. */
static Reg offset_of(Cpu *k, const Order *order, int first, int end, int bytes, const Place *place) {
    int8_t positions[MAX_TILE_BITS];
    memset(positions, -1, sizeof positions);
    for (int i = first; i < end; i++)
        positions[order->at[i]] = (int8_t)(i - first + log2_ceil((uint64_t)bytes));
    return cpu_shared_offset(k, place, positions);
}

Reg cpu_tile_address(Cpu *k, const Tile *tile, const Place *place) {
    const Order *order = &tile->order;
    Reg start = cpu_tile_start(k, tile->rows ? tile->rows : tile);
    if (tile->rows) {
        Reg slot = cpu_advance(k, start, offset_of(k, order, tile->row_bits, order->bits, 8, place));
        start = cpu_pointer(k, cpu_load(k, TY_I64, 1, slot));
    }
    int end = tile->rows ? tile->row_bits : order->bits;
    Reg offset = offset_of(k, order, 0, end, scalar_bytes(tile->scalar), place);
    if (tile->edge)
        start = choose(k->e, LLVMBuildICmp(k->e->b, LLVMIntULT, offset, tile->edge, ""), start, buffer_start(k, tile));
    return cpu_advance(k, start, offset);
}

void cpu_write(Cpu *k, const Tile *tile, const Place *place, Reg value) {
    cpu_store(k, cpu_spread(k, value, 1 << place->lane_bits), cpu_tile_address(k, tile, place));
}

/* ---- Reading ---- */

/* The first bits of the tile's order that one load covers: those of lanes, and constant ones below them. */
static int piece_bits_of(const Tile *tile, const Place *place) {
    int bits = 0, constants = 0;
    for (int i = 0; i < (tile->rows ? tile->row_bits : tile->order.bits) && i < MAX_LANE_BITS; i++) {
        int counter = place->from[tile->order.at[i]].counter;
        if (counter > LANE || (counter == ZERO && ++constants > WINDOW_BITS))
            break;
        if (counter == LANE)
            bits = i + 1;
    }
    return bits;
}

static Reg concatenate(Cpu *k, Reg *pieces, int count) {
    int picks[4 * MAX_LANES];
    for (int i = 0; i < COUNT_OF(picks); i++)
        picks[i] = i;
    for (; count > 1; count /= 2)
        for (int i = 0; i < count / 2; i++)
            pieces[i] = cpu_shuffle(k, pieces[2 * i], pieces[2 * i + 1], 2 * cpu_lanes(pieces[2 * i]), picks);
    return pieces[0];
}

/* A copy, made before the loops, in which the lanes are neighbours. */
static const Tile *transposed_copy(Cpu *k, const Tile *tile, const Place *place) {
    Order order = cpu_order_first(&tile->order, cpu_lane_mask(place));
    Excursion excursion = cpu_step_out(k, true);
    struct {
        const Tile *tile;
        uint64_t lanes;
        Reg needed_if;
    } key = {tile, cpu_lane_mask(place), k->needed_if};
    Tile **copy = (Tile **)map_slot(&k->c->s, &excursion.loop->values, &key, sizeof key);
    if (!*copy) {
        *copy = cpu_new_tile(k, tile->scalar, &order, k->ends[k->ops.at[k->now]->id]);
        Detour needed = cpu_only_if(k, k->needed_if ? k->needed_if : emit_const(k->e, TY_I1, 1));
        cpu_transpose(k, *copy, tile, NULL);
        cpu_end_only_if(k, &needed);
    }
    cpu_come_back(k, excursion);
    return *copy;
}

Reg cpu_read(Cpu *k, const Tile *tile, const Place *place) {
    int piece_bits = piece_bits_of(tile, place), joined_bits = piece_bits, within = 0;
    int8_t joined[MAX_TILE_BITS]; /* where each index bit is in the pieces, laid end to end */
    uint32_t piece_starts[MAX_LANES] = {0};
    Place first = *place;
    memset(joined, -1, sizeof joined);
    for (int i = 0; i < tile->order.bits; i++) {
        int bit = (uint8_t)tile->order.at[i];
        if (i < piece_bits) {
            joined[bit] = (int8_t)i;
            within |= (int)(place->flip >> bit & 1) << i;
            first.flip &= ~(1U << bit);
        } else if (place->from[bit].counter == LANE) {
            int count = 1 << (joined_bits - piece_bits);
            for (int p = 0; p < count; p++)
                piece_starts[count + p] = piece_starts[p] | 1U << bit;
            joined[bit] = (int8_t)joined_bits++;
        }
    }
    int piece_count = 1 << (joined_bits - piece_bits);
    if (piece_count > MOST_PIECES && tile->order.bits > place->lane_bits)
        return cpu_read(k, transposed_copy(k, tile, place), place);
    Reg pieces[MAX_LANES];
    for (int p = 0; p < piece_count; p++) {
        Place start = cpu_without_lanes(&first);
        start.flip |= piece_starts[p];
        pieces[p] = cpu_load(k, tile->scalar, 1 << piece_bits, cpu_tile_address(k, tile, &start));
    }
    int64_t offsets[MAX_LANES];
    int picks[MAX_LANES];
    cpu_lane_offsets(place, joined, offsets);
    for (int lane = 0; lane < 1 << place->lane_bits; lane++)
        picks[lane] = (int)offsets[lane] | within;
    return cpu_shuffle(k, concatenate(k, pieces, piece_count), NULL, 1 << place->lane_bits, picks);
}
