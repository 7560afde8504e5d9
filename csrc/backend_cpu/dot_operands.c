/* The blocking of a dot, and getting its operands into the orders that this needs. */
#include "backend_cpu/dot.h"

enum {
    UNROLLED_WEIGHT = 48, /* of a right operand that is evaluated a whole row of a panel at a time */
    MANY_PANELS_BITS = 3, /* each reads the left operand, whose rows may fight for a few sets of the caches */
};

Shape dot_shape_of(const Cpu *k, const Op *dot) {
    const Type *left = dot->operands[0]->type, *result = dot->results[0]->type;
    Shape s = {.row_bits = type_axis_bits(result, result->rank - 2),
               .depth_bits = type_axis_bits(left, left->rank - 1),
               .column_bits = type_axis_bits(result, result->rank - 1),
               .batch_bits = result->rank > 2 ? type_axis_bits(result, 0) : 0,
               .word_bits = log2_ceil((uint64_t)(scalar_bytes(result->scalar) / scalar_bytes(left->scalar)))};
    s.lane_bits = MIN(log2_ceil((uint64_t)(k->target->vector_bytes / scalar_bytes(result->scalar))), s.column_bits);
    s.panel_bits = MIN(s.lane_bits + (k->target->vector_registers >= 32 ? 2 : 1), s.column_bits);
    /* A quarter of the registers is for the operands. */
    s.block_rows = MIN(k->target->vector_registers * 3 / 4 >> (s.panel_bits - s.lane_bits), MOST_ROWS);
    if (!cpu_has(k, CPU_FMA) || (left->scalar == TY_I16 && s.block_rows == 6))
        s.block_rows = s.block_rows * 2 / 3; /* each product needs one too */
    if (s.block_rows == MOST_ROWS && s.row_bits <= 4)
        s.block_rows = 8;
    return s;
}

static void append_bits(Order *order, int first, int end) {
    for (int bit = first; bit < end; bit++)
        order->at[order->bits++] = (int8_t)bit;
}

Order cpu_panel_order(Cpu *k, const Op *dot) {
    Shape s = dot_shape_of(k, dot);
    Order order = {0};
    int depth = s.column_bits, batch = depth + s.depth_bits;
    append_bits(&order, depth, depth + s.word_bits);
    append_bits(&order, 0, s.panel_bits);
    append_bits(&order, depth + s.word_bits, batch);
    append_bits(&order, s.panel_bits, depth);
    append_bits(&order, batch, batch + s.batch_bits);
    return order;
}

Order cpu_sum_order(Cpu *k, const Op *dot) {
    Shape s = dot_shape_of(k, dot);
    Order order = {0};
    int batch = s.column_bits + s.row_bits;
    append_bits(&order, 0, s.panel_bits);
    append_bits(&order, s.column_bits, batch);
    append_bits(&order, s.panel_bits, s.column_bits);
    append_bits(&order, batch, batch + s.batch_bits);
    return order;
}

void dot_bind_bits(Place *place, int first, int end, int counter) {
    Order order = {0};
    append_bits(&order, first, end);
    cpu_bind(place, &order, 0, order.bits, counter);
}

/* The instruction for bytes takes its left factors as unsigned. So they get 128 added, and each column of the result
 * loses 128 times the sum of that column of the right operand. */
static void bias_left(const Dot *d, const Tile *to, const Tile *from) {
    Cpu *k = d->k;
    Place place = cpu_sweep(k, d->op->operands[0]->type, &from->order, MAX_LANE_BITS);
    cpu_write(k, to, &place, with_int(k->e, LLVMXor, cpu_read(k, from, &place), 0x80));
    cpu_end_sweep(k);
}

/* A new tile for the left operand, which is the slot whenever that is in use. */
static Tile room_for_left(const Dot *d, const Order *order) {
    Cpu *k = d->k;
    Tile room = *cpu_new_tile(k, d->factor, order, k->now);
    if (d->kept[0])
        room.borrowed = choose(k->e, d->kept[0]->uses_slot, d->kept[0]->slot, cpu_tile_start(k, &room));
    return room;
}

void dot_arrange_left(Dot *d) {
    Cpu *k = d->k;
    const Shape *s = &d->shape;
    const Kept *kept = d->kept[0];
    Value *left = d->op->operands[0];
    Order by_rows = cpu_row_major(left->type);
    Order by_columns = cpu_order_first(&by_rows, type_axis_mask(left->type, left->type->rank - 2));
    Tile source;
    cpu_as_tile(k, left, &source);
    bool in_one_piece = !source.rows && !source.edge;
    bool transposed = !s->word_bits && in_one_piece && cpu_same_order(&source.order, &by_columns, by_rows.bits);
    bool rows_serve = source.row_bits >= s->depth_bits && !kept && s->column_bits - s->panel_bits < MANY_PANELS_BITS;
    bool serves =
        transposed || ((in_one_piece || rows_serve) && cpu_same_order(&source.order, &by_rows, s->depth_bits));
    d->step_stride = (int64_t)scalar_bytes(d->sum) << (transposed ? s->row_bits : 0);
    bool moves = !serves || d->factor == TY_I8;
    d->left = moves ? room_for_left(d, serves ? &source.order : &by_rows) : source;
    if (!moves && !kept)
        return;
    if (!moves)
        d->left.borrowed = choose(k->e, kept->uses_slot, kept->slot, cpu_tile_start(k, &source));
    Detour needed = cpu_only_if(k, !kept ? emit_const(k->e, TY_I1, 1) : moves ? kept->is_missing : kept->fills);
    if (!serves || !moves)
        cpu_transpose(k, &d->left, &source, NULL);
    if (d->factor == TY_I8)
        bias_left(d, &d->left, serves ? &source : &d->left);
    cpu_end_only_if(k, &needed);
}

void dot_arrange_right(Dot *d) {
    Cpu *k = d->k;
    const Tile *stored = k->tiles[d->op->operands[1]->id];
    Order order = cpu_panel_order(k, d->op);
    if (stored && !d->kept[1] && !stored->rows && !stored->borrowed &&
        cpu_same_order(&stored->order, &order, order.bits)) {
        d->right = stored;
    } else {
        order.bits = d->shape.panel_bits + d->shape.depth_bits;
        d->panel = cpu_new_tile(k, d->factor, &order, k->now);
    }
}

/* Narrow factors from neighbouring rows become words by shifts, which is faster than shuffling bytes. */
static void pack_words(const Dot *d, Place part) {
    Cpu *k = d->k;
    Emit *e = k->e;
    const Shape *s = &d->shape;
    const Order *order = &d->panel->order;
    int first_looped = s->word_bits + s->lane_bits;
    part.lane_bits = s->lane_bits;
    dot_bind_bits(&part, 0, s->lane_bits, LANE);
    cpu_loop(k, &part, order, first_looped, order->bits - first_looped);
    Reg words = NULL;
    for (int i = (1 << s->word_bits) - 1; i >= 0; i--) {
        part.flip = (uint32_t)i << s->column_bits;
        Reg factors = cpu_evaluate_lanes(k, d->op->operands[1], &part);
        factors =
            with_int(e, LLVMShl, resize(e, factors, cpu_type_like(e->i32, factors), false), i * scalar_bits(d->factor));
        words = words ? binary(e, LLVMOr, words, factors) : factors;
    }
    cpu_store(k, words, cpu_tile_address(k, d->panel, &part));
    cpu_end_loop(k);
}

static void evaluate_panel(const Dot *d, Place part) {
    Cpu *k = d->k;
    const Shape *s = &d->shape;
    const Order *order = &d->panel->order;
    Value *right = d->op->operands[1];
    part.lane_bits = s->lane_bits;
    dot_bind_bits(&part, 0, s->lane_bits, LANE);
    int unrolled = k->usage[right->id].fused_weight <= UNROLLED_WEIGHT ? s->panel_bits : s->lane_bits;
    cpu_loop(k, &part, order, unrolled, order->bits - unrolled);
    for (part.flip = 0; part.flip < 1U << unrolled; part.flip += 1U << s->lane_bits)
        cpu_write(k, d->panel, &part, cpu_evaluate(k, right, &part));
    cpu_end_loop(k);
}

static void fill_panel(const Dot *d, const Place *part) {
    Tile source;
    if (cpu_as_tile(d->k, d->op->operands[1], &source) && source.order.bits &&
        source.order.at[0] >= d->shape.column_bits)
        cpu_transpose(d->k, d->panel, &source, part);
    else if (d->shape.word_bits)
        pack_words(d, *part);
    else
        evaluate_panel(d, *part);
}

/* Each panel is made just before its use, so it never leaves the first cache. A slot gets even those of padding, which
 * a later program may need. */
Reg dot_make_panel(const Dot *d, Reg is_needed) {
    Cpu *k = d->k;
    const Shape *s = &d->shape;
    const Kept *kept = d->kept[1];
    Place part = {0};
    dot_bind_bits(&part, s->panel_bits, s->column_bits, d->columns);
    dot_bind_bits(&part, s->column_bits + s->depth_bits, type_index_bits(d->op->operands[1]->type), d->batch);
    if (d->right)
        return cpu_tile_address(k, d->right, &part);
    Tile panel = *d->panel;
    if (kept) {
        Tile slot = {.scalar = d->factor, .order = cpu_panel_order(k, d->op), .borrowed = kept->slot};
        panel.borrowed = choose(k->e, kept->uses_slot, cpu_tile_address(k, &slot, &part), cpu_tile_start(k, &panel));
        is_needed = binary(k->e, LLVMOr, kept->fills, cpu_both(k, kept->is_missing, is_needed));
        k->needed_if = kept->is_missing;
    }
    Dot filling = *d;
    filling.panel = &panel;
    Branch needed = cpu_if(k, is_needed, ODDS_EVEN);
    fill_panel(&filling, &part);
    cpu_end_if(k, &needed);
    k->needed_if = NULL;
    return cpu_tile_start(k, &panel);
}
