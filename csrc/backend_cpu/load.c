/* Loads: which are borrowed, and where the others go. */
#include "backend_cpu/access.h"

enum { PARTLY_BORROWED_BITS = 9 };

static bool may_change_memory(const Op *op) {
    return op && (op_is(op, WRITES) || op->code == OP_BARRIER || (op->code == OP_LOAD && op->attr[ATTR_VOLATILE]));
}

/* Memory must stay as it is until the last read. The store that makes that read checks for an overlap itself. */
static bool may_borrow(Cpu *k, const Rows *rows, const Tile *tile) {
    int last = tile->buffer->busy_until;
    const Usage *usage = &k->usage[k->ops.at[k->now]->results[0]->id];
    bool has_rows = rows->bits < rows->order.bits;
    if (!rows->consecutive || (has_rows && (!usage->feeds_dot || rows->bits < k->lane_bits)))
        return false;
    for (int at = k->now + 1; at < last; at++)
        if (may_change_memory(k->ops.at[at]))
            return false;
    const Op *reader = k->ops.at[last];
    if (last == k->now || !may_change_memory(reader))
        return true;
    Rows written = cpu_rows_of(k, reader);
    return !has_rows && reader->code == OP_STORE && written.consecutive && written.bits == written.order.bits &&
           !usage->is_address;
}

/* Whether a long row stays in memory up to its mask's edge. A dot would have to copy it in any case. */
static bool may_borrow_part(const Access *a) {
    const Value *result = a->op->results[0];
    return a->rows.bits == a->rows.order.bits && a->rows.bits >= PARTLY_BORROWED_BITS &&
           cpu_rows_are_long_and_masked(a) && !a->k->usage[result->id].feeds_dot && !a->k->serves[a->op->id];
}

static void copy_whole_row(const Access *a, Reg ahead) {
    Cpu *k = a->k;
    int lane_bits = a->rows.lane_bits, widest = log2_ceil(k->target->vector_bytes / scalar_bytes(a->scalar));
    while (!a->cast && lane_bits < MIN(widest, a->rows.bits) &&
           cpu_same_order(&a->tile->order, &a->rows.order, lane_bits + 1))
        lane_bits++;
    Tile memory = cpu_row_at(a, cpu_pointer(k, a->first));
    Place place = cpu_along_row(k, &a->rows, &a->row, lane_bits, NULL);
    cpu_prefetch_row(k, a->op, ahead, lane_bits);
    cpu_keep_loaded(a, &place, cpu_load(k, a->scalar, 1 << lane_bits, cpu_tile_address(k, &memory, &place)));
    cpu_end_loop(k);
}

static void repeat_element(const Access *a) {
    Cpu *k = a->k;
    Reg element = cpu_load(k, a->scalar, 1, cpu_pointer(k, a->first));
    Place place = cpu_along_row(k, &a->rows, &a->row, a->rows.lane_bits, NULL);
    cpu_keep_loaded(a, &place, element);
    cpu_end_loop(k);
}

/* Of a long row whose mask ends somewhere, the vectors before that are copied, and those after it get the default.
 * With `edge`, a variable for Tile.edge, most of the first kind stay where they are. */
static void load_around_edge(Access *a, Reg edge) {
    Cpu *k = a->k;
    cpu_find_broken_vectors(a, a->consecutive);
    Tile memory = cpu_row_at(a, cpu_pointer(k, a->first));
    Reg left = emit_i64(k->e, 0), all = emit_i64(k->e, (int64_t)1 << (a->rows.bits - a->rows.lane_bits));
    if (edge) {
        left = with_int(k->e, LLVMAnd, a->broken[0], -(MAX_LANES >> a->rows.lane_bits));
        cpu_set(k, edge, with_int(k->e, LLVMMul, left, scalar_bytes(a->scalar) << a->rows.lane_bits));
    }
    Place place = cpu_along_row(k, &a->rows, &a->row, a->rows.lane_bits, REGS(left, a->broken[0]));
    cpu_keep_loaded(a, &place, cpu_load(k, a->scalar, 1 << place.lane_bits, cpu_tile_address(k, &memory, &place)));
    cpu_end_loop(k);
    place = cpu_along_row(k, &a->rows, &a->row, a->rows.lane_bits, REGS(a->broken[1], all));
    cpu_keep_loaded(a, &place, cpu_evaluate(k, a->op->operands[ACCESS_VALUE], &place));
    cpu_end_loop(k);
}

/* The axis that the rows are, if the load gives a dot a matrix that may end early in zeros; else -1. */
static int padded_axis(const Cpu *k, const Op *load, const Op *cast, const Rows *rows) {
    const Value *result = (cast ? cast : load)->results[0];
    if (result->type->rank != 2 || !k->usage[result->id].feeds_dot || !ir_is_const(load->operands[ACCESS_VALUE], 0) ||
        ir_is_const(load->operands[ACCESS_MASK], 1))
        return -1;
    Place row = cpu_lanes_of(&rows->order, rows->bits);
    int axis = 1;
    while (axis >= 0 && type_axis_mask(result->type, axis) != cpu_lane_mask(&row))
        axis--;
    return axis;
}

static Reg zeroed_variable(Cpu *k) {
    Reg variable = cpu_variable(k, k->e->i64);
    cpu_set(k, variable, emit_i64(k->e, 0));
    return variable;
}

static void load_rows(Cpu *k, const Op *op, const Rows *rows, Tile *tile, const Op *cast, bool borrows) {
    int axis = padded_axis(k, op, cast, rows);
    Reg row_count = axis >= 0 ? zeroed_variable(k) : NULL, row_length = axis >= 0 ? zeroed_variable(k) : NULL;
    Access a = cpu_begin_rows(k, op, rows);
    a.row_count = row_count;
    a.row_length = row_length;
    a.tile = tile;
    a.cast = cast;
    bool is_stream = cpu_note_row(k, op, a.number, a.first);
    Reg ahead = borrows || (is_stream && !rows->indirect) ? NULL : cpu_row_ahead(k, op, rows, &a.row);
    Reg whole = cpu_row_is_whole(&a), start = cpu_variable(k, k->pointer);
    Reg edge = borrows && may_borrow_part(&a) ? cpu_variable(k, k->e->i64) : NULL;
    cpu_set(k, start, edge ? cpu_pointer(k, a.first) : cpu_tile_address(k, tile, &a.row));
    if (edge)
        cpu_set(k, edge, emit_i64(k->e, cpu_tile_bytes(tile)));
    Branch branch = cpu_if(k, whole, ODDS_EVEN);
    if (axis >= 0) {
        cpu_set(k, row_count, with_int(k->e, LLVMAdd, a.number, 1));
        cpu_set(k, row_length, emit_i64(k->e, (int64_t)1 << rows->bits));
    }
    if (borrows)
        cpu_set(k, start, cpu_pointer(k, a.first));
    else if (rows->uniform)
        repeat_element(&a);
    else if (!LLVMIsNull(whole))
        copy_whole_row(&a, ahead);
    cpu_else(k, &branch);
    if (!cpu_is_true(whole) && axis < 0 && cpu_rows_are_long_and_masked(&a))
        load_around_edge(&a, edge);
    if (!cpu_is_true(whole))
        cpu_move_broken_row(&a);
    cpu_end_if(k, &branch);
    Order numbers = {.bits = rows->order.bits - rows->bits};
    if (borrows && numbers.bits) {
        tile->rows = cpu_new_tile(k, TY_I64, &numbers, tile->buffer->busy_until);
        tile->row_bits = rows->bits;
        Reg slot = cpu_advance(k, cpu_tile_start(k, tile->rows), with_int(k->e, LLVMMul, a.number, 8));
        cpu_store(k, LLVMBuildPtrToInt(k->e->b, cpu_get(k, start), k->e->i64, ""), slot);
    }
    cpu_end_sweep(k);
    if (axis >= 0) {
        k->extents[op->results[0]->id][axis] = cpu_get(k, row_length);
        k->extents[op->results[0]->id][!axis] = cpu_get(k, row_count);
    }
    if (borrows && !numbers.bits)
        tile->borrowed = cpu_get(k, start);
    tile->edge = edge ? cpu_get(k, edge) : NULL;
}

/* The cast that is the load's only user and would be stored in any case; or NULL. */
static const Op *cast_of(const Cpu *k, const Op *load) {
    const OpList *users = &k->users[load->results[0]->id];
    const Op *user = users->count == 1 ? users->at[0] : NULL;
    bool is_cast = user && user->code >= OP_TRUNC && user->code <= OP_FPTOUI && user->parent == load->parent;
    return is_cast && k->usage[user->results[0]->id].stored ? user : NULL;
}

void cpu_lower_load(Cpu *k, Op *op) {
    Rows rows = cpu_rows_of(k, op);
    if (!op->results[0]->type->rank) {
        Access a = {.k = k, .op = op, .scalar = op->results[0]->type->scalar};
        k->scalars[op->results[0]->id] =
            cpu_load_lanes(&a, k->scalars[op->operands[ACCESS_POINTER]->id], k->scalars[op->operands[ACCESS_MASK]->id],
                           k->scalars[op->operands[ACCESS_VALUE]->id]);
        return;
    }
    if (rows.scattered && !(scalar_bytes(op->results[0]->type->scalar) >= 4 && cpu_has(k, CPU_MASKED_WORDS)))
        rows.lane_bits = 0;
    const Op *cast = cast_of(k, op);
    Value *result = (cast ? cast : op)->results[0];
    const Op *dot = k->usage[result->id].dot;
    Order order = dot ? cpu_panel_order(k, dot) : rows.order;
    bool directly = cpu_same_order(&order, &rows.order, rows.lane_bits);
    Tile *tile = cpu_define_tile(k, result, &order, NULL);
    Tile *loaded = directly ? tile : cpu_new_tile(k, tile->scalar, &rows.order, k->now);
    bool borrows = !cast && cpu_same_order(&loaded->order, &rows.order, order.bits) && may_borrow(k, &rows, loaded);
    load_rows(k, op, &rows, loaded, cast, borrows);
    if (!directly)
        cpu_transpose(k, tile, loaded, NULL);
    else if (tile->borrowed)
        PUSH(&k->c->s, k->borrowed, result);
    k->tiles[result->id] = tile;
}
