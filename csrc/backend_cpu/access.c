/* Loads and stores, row by row.
 *
 * A whole row, consecutive and unmasked, needs no work of its own: a store computes straight into memory, and a load of
 * one row is borrowed, which is to say read where it is. Any other row goes through scratch memory and a second, small
 * loop that handles masks and addresses. So arithmetic is compiled once, and its loops have no branches. */
#include "backend_cpu/cpu.h"
#include "passes/coalesce.h"

enum { CACHED_BYTES = 16 << 20, SHORTEST_BYPASS_BYTES = 16 };

typedef struct Access {
    Cpu *k;
    const Op *op;
    Scalar scalar;
    Rows rows;
    Place row;                 /* its lanes are the whole row */
    Reg first;                 /* the address of the row's first element, if the rows are consecutive */
    Reg consecutive;           /* whether this one is */
    Reg number;                /* of the row */
    const Tile *tile;          /* what a load fills, or what a store empties; NULL if a store evaluates its value */
    Reg row_count, row_length; /* variables for Cpu.extents, or NULL */
    const Op *cast;            /* applied to what is loaded, or NULL */
} Access;

static Access begin_rows(Cpu *k, const Op *op, const Rows *rows) {
    Access a = {k, op, op->operands[ACCESS_VALUE]->type->scalar, *rows, .row = cpu_lanes_of(&rows->order, rows->bits)};
    cpu_loop_over(k, 0, 1, 1, 0);
    cpu_loop(k, &a.row, &rows->order, rows->bits, rows->order.bits - rows->bits);
    Place start = cpu_without_lanes(&a.row);
    a.first = rows->consecutive ? cpu_evaluate(k, op->operands[ACCESS_POINTER], &start) : NULL;
    a.number = k->scope->index;
    a.consecutive = cpu_row_is_consecutive(k, op, rows, &a.row);
    return a;
}

static Reg is_whole(const Access *a) {
    return LLVMIsNull(a->consecutive) ? a->consecutive
                                      : cpu_both(a->k, a->consecutive, cpu_row_is_unmasked(a->k, a->op, &a->row));
}

/* The row, as a tile that starts at this pointer. */
static Tile row_at(const Access *a, Reg pointer) {
    Tile tile = {.scalar = a->scalar, .order = a->rows.order, .borrowed = pointer};
    tile.order.bits = a->rows.bits;
    return tile;
}

/* ---- One vector ---- */

static Reg load_lanes(const Access *a, Reg addresses, Reg mask, Reg value) {
    Cpu *k = a->k;
    Reg result = cpu_variable(k, LLVMTypeOf(value));
    cpu_set(k, result, value);
    Lanes each = cpu_each_lane(k, mask, cpu_lanes(value));
    Reg address = cpu_lane_of(k, &each, addresses);
    Reg loaded = cpu_load(k, a->scalar, 1, cpu_pointer(k, address));
    LLVMSetVolatile(loaded, a->op->attr[ATTR_VOLATILE] || a->op->attr[ATTR_CACHE] == CACHE_CV);
    cpu_set_lane(k, &each, result, loaded);
    cpu_end_lanes(k, &each);
    return cpu_get(k, result);
}

static void store_lanes(const Access *a, Reg addresses, Reg mask, Reg value) {
    Cpu *k = a->k;
    Lanes each = cpu_each_lane(k, mask, cpu_lanes(value));
    Reg address = cpu_lane_of(k, &each, addresses);
    cpu_store(k, cpu_lane_of(k, &each, value), cpu_pointer(k, address));
    cpu_end_lanes(k, &each);
}

/* These move a vector, and return what a load read. */
static Reg move_by_intrinsic(const Access *a, const char *name, Reg pointer, Reg mask, Reg value) {
    LLVMTypeRef types[] = {LLVMTypeOf(value), LLVMTypeOf(pointer)};
    mask = cpu_spread(a->k, mask, cpu_lanes(value));
    return cpu_overloaded(a->k, name, 2, types, 3,
                          a->op->code == OP_LOAD ? REGS(pointer, mask, value) : REGS(value, pointer, mask));
}

static Reg move_scattered(const Access *a, Reg addresses, Reg mask, Reg value) {
    Cpu *k = a->k;
    bool loads = a->op->code == OP_LOAD;
    if (cpu_lanes(addresses) >= 4 && scalar_bytes(a->scalar) >= 4 && !a->rows.consecutive &&
        cpu_has(k, loads ? CPU_MASKED_WORDS : CPU_MASKED_BYTES))
        return move_by_intrinsic(a, loads ? "llvm.masked.gather" : "llvm.masked.scatter", cpu_pointer(k, addresses),
                                 mask, value);
    if (loads)
        return load_lanes(a, addresses, mask, value);
    store_lanes(a, addresses, mask, value);
    return value;
}

static bool has_masked_moves(const Access *a) {
    return cpu_has(a->k, scalar_bytes(a->scalar) >= 4 ? CPU_MASKED_WORDS : CPU_MASKED_BYTES);
}

static Reg rising_addresses(const Access *a, Reg first, int lanes) {
    int64_t offsets[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++)
        offsets[lane] = (int64_t)lane * scalar_bytes(a->scalar);
    return binary(a->k->e, LLVMAdd, cpu_spread(a->k, first, lanes), cpu_lane_numbers(a->k->e->i64, lanes, offsets));
}

static Reg move_consecutive(const Access *a, Reg pointer, Reg mask, Reg value) {
    bool loads = a->op->code == OP_LOAD;
    if (has_masked_moves(a) && cpu_lanes(mask) > 1)
        return move_by_intrinsic(a, loads ? "llvm.masked.load" : "llvm.masked.store", pointer, mask, value);
    return loads ? cpu_load(a->k, a->scalar, cpu_lanes(value), pointer) : cpu_store(a->k, value, pointer);
}

/* `address` is that of the first lane if the lanes are known to be consecutive, and else NULL. */
static Reg move_vector(const Access *a, const Place *place, Reg address, Reg value) {
    Cpu *k = a->k;
    Emit *e = k->e;
    int lanes = cpu_lanes(value);
    Reg mask = cpu_evaluate(k, a->op->operands[ACCESS_MASK], place), addresses = NULL;
    Reg is_consecutive = emit_const(e, TY_I1, 1);
    if (!address) {
        addresses = cpu_evaluate(k, a->op->operands[ACCESS_POINTER], place);
        if (a->rows.scattered || cpu_lanes(addresses) == 1)
            return move_scattered(a, addresses, mask, value);
        address = cpu_first_lane(k, addresses);
        is_consecutive = cpu_all(k, LLVMBuildICmp(e->b, LLVMIntEQ, addresses, rising_addresses(a, address, lanes), ""));
    }
    if (!has_masked_moves(a))
        is_consecutive = cpu_both(k, is_consecutive, cpu_all(k, mask));
    bool loads = a->op->code == OP_LOAD;
    Reg result = cpu_variable(k, LLVMTypeOf(value));
    cpu_set(k, result, value);
    /* A masked instruction is very slow on a page that is not there. */
    Branch any = cpu_if(k, cpu_any(k, mask), ODDS_EVEN), together = cpu_if(k, is_consecutive, ODDS_EVEN);
    Reg moved = move_consecutive(a, cpu_pointer(k, address), mask, value);
    if (loads)
        cpu_set(k, result, moved);
    if (!cpu_is_true(is_consecutive)) {
        cpu_else(k, &together);
        moved = move_scattered(a, addresses ? addresses : rising_addresses(a, address, lanes), mask, value);
        if (loads)
            cpu_set(k, result, moved);
    }
    cpu_end_if(k, &together);
    cpu_end_if(k, &any);
    return cpu_get(k, result);
}

/* ---- One row that is not whole ---- */

static void keep_loaded(const Access *a, const Place *place, Reg loaded) {
    cpu_write(a->k, a->tile, place, a->cast ? cpu_elementwise(a->k, a->cast, &loaded) : loaded);
}

static void extend_to(const Access *a, Reg any, Reg length) {
    Cpu *k = a->k;
    Reg longest = cpu_get(k, a->row_length);
    cpu_set(k, a->row_count, choose(k->e, any, with_int(k->e, LLVMAdd, a->number, 1), cpu_get(k, a->row_count)));
    cpu_set(k, a->row_length, choose(k->e, any, emit_intrinsic(k->e, "llvm.umax", 2, REGS(longest, length)), longest));
}

static void move_vectors(const Access *a, int lane_bits, bool consecutive) {
    Cpu *k = a->k;
    Place place = cpu_along_row(k, &a->rows, &a->row, lane_bits);
    if (a->row_count)
        extend_to(a, cpu_any(k, cpu_evaluate(k, a->op->operands[ACCESS_MASK], &place)),
                  with_int(k->e, LLVMShl, with_int(k->e, LLVMAdd, k->scope->index, 1), lane_bits));
    Reg address = NULL;
    if (consecutive) {
        Tile memory = row_at(a, cpu_pointer(k, a->first));
        address = LLVMBuildPtrToInt(k->e->b, cpu_tile_address(k, &memory, &place), k->e->i64, "");
    }
    if (a->op->code == OP_STORE && a->tile) {
        move_vector(a, &place, address, cpu_load(k, a->scalar, 1 << lane_bits, cpu_tile_address(k, a->tile, &place)));
    } else {
        Reg moved = move_vector(a, &place, address, cpu_evaluate_lanes(k, a->op->operands[ACCESS_VALUE], &place));
        if (a->op->code == OP_LOAD)
            keep_loaded(a, &place, moved);
    }
    cpu_end_loop(k);
}

static void move_broken_row(const Access *a) {
    Cpu *k = a->k;
    if (!a->rows.consecutive || a->rows.doubtful) {
        move_vectors(a, a->rows.lane_bits, false);
    } else if (ir_is_const(a->op->operands[ACCESS_MASK], 1)) {
        move_vectors(a, 0, false);
    } else if (cpu_is_true(a->consecutive)) {
        move_vectors(a, a->rows.lane_bits, true);
    } else {
        Branch branch = cpu_if(k, a->consecutive, ODDS_LIKELY);
        move_vectors(a, a->rows.lane_bits, true);
        cpu_else(k, &branch);
        move_vectors(a, 0, false); /* an index wraps */
        cpu_end_if(k, &branch);
    }
}

/* ---- Loads ---- */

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

static void copy_whole_row(const Access *a) {
    Cpu *k = a->k;
    int lane_bits = a->rows.lane_bits, widest = log2_ceil(k->target->vector_bytes / scalar_bytes(a->scalar));
    while (!a->cast && lane_bits < MIN(widest, a->rows.bits) &&
           cpu_same_order(&a->tile->order, &a->rows.order, lane_bits + 1))
        lane_bits++;
    Tile memory = row_at(a, cpu_pointer(k, a->first));
    Place place = cpu_along_row(k, &a->rows, &a->row, lane_bits);
    keep_loaded(a, &place, cpu_load(k, a->scalar, 1 << lane_bits, cpu_tile_address(k, &memory, &place)));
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
    Access a = begin_rows(k, op, rows);
    a.row_count = row_count;
    a.row_length = row_length;
    a.tile = tile;
    a.cast = cast;
    cpu_note_row(k, op, a.number, a.first);
    Reg whole = is_whole(&a), start = cpu_variable(k, k->pointer);
    cpu_set(k, start, cpu_tile_address(k, tile, &a.row));
    Branch branch = cpu_if(k, whole, ODDS_EVEN);
    if (axis >= 0) {
        cpu_set(k, row_count, with_int(k->e, LLVMAdd, a.number, 1));
        cpu_set(k, row_length, emit_i64(k->e, (int64_t)1 << rows->bits));
    }
    if (borrows)
        cpu_set(k, start, cpu_pointer(k, a.first));
    else if (!LLVMIsNull(whole))
        copy_whole_row(&a);
    cpu_else(k, &branch);
    if (!cpu_is_true(whole))
        move_broken_row(&a);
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
            load_lanes(&a, k->scalars[op->operands[ACCESS_POINTER]->id], k->scalars[op->operands[ACCESS_MASK]->id],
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

/* ---- Stores ---- */

/* Whether computing into memory leaves alone what the borrowed tiles have yet to give. */
static Reg spares_borrowed(const Access *a) {
    Cpu *k = a->k;
    Emit *e = k->e;
    Reg spares = emit_const(e, TY_I1, 1);
    for (int i = 0; i < k->borrowed.count; i++) {
        const Tile *tile = k->tiles[k->borrowed.at[i]->id];
        if (tile->buffer->busy_until != k->now)
            continue;
        int64_t read = cpu_tile_bytes(tile), written = (int64_t)scalar_bytes(a->scalar) << a->rows.bits;
        Reg distance = binary(e, LLVMSub, a->first, LLVMBuildPtrToInt(e->b, tile->borrowed, e->i64, ""));
        Reg apart = test_int(e, LLVMIntUGE, with_int(e, LLVMAdd, distance, written - 1), read + written - 1);
        if (read == written && cpu_same_order(&tile->order, &a->rows.order, a->rows.bits) &&
            cpu_reading(k, a->op->operands[ACCESS_VALUE], tile->buffer) == READS_IN_PLACE)
            apart = binary(e, LLVMOr, apart, test_int(e, LLVMIntEQ, distance, 0));
        spares = cpu_both(k, spares, apart);
    }
    return spares;
}

/* Whether the launch writes so much that the caches would only lose by it. */
static Reg overflows_caches(Cpu *k, const Op *store) {
    Emit *e = k->e;
    Reg bytes = LLVMConstReal(e->f32, (double)type_elements(store->operands[ACCESS_VALUE]->type) * access_bytes(store));
    for (int axis = 0; axis < 3; axis++)
        bytes = binary(e, LLVMFMul, bytes, LLVMBuildSIToFP(e->b, k->ids[3 + axis], e->f32, ""));
    for (const Op *loop = store->parent->owner; loop != k->c->kernel; loop = loop->parent->owner) {
        Reg bounds[FOR_INITIAL];
        for (int i = 0; loop->code == OP_FOR && i < FOR_INITIAL; i++)
            bounds[i] = LLVMBuildSIToFP(e->b, k->scalars[loop->operands[i]->id], e->f32, "");
        if (loop->code == OP_FOR)
            bytes =
                binary(e, LLVMFMul, bytes,
                       binary(e, LLVMFDiv, binary(e, LLVMFSub, bounds[FOR_STOP], bounds[FOR_START]), bounds[FOR_STEP]));
    }
    return test_float(e, LLVMRealOGE, bytes, CACHED_BYTES);
}

/* Such stores need no read of the line first, if they fill it; and they have no order, so no program may see them. */
static Reg bypasses_caches(const Access *a, Reg whole, Reg overflows) {
    Cpu *k = a->k;
    int64_t row_bytes = (int64_t)scalar_bytes(a->scalar) << a->rows.bits;
    if (row_bytes < CACHE_LINE || scalar_bytes(a->scalar) << a->rows.lane_bits < SHORTEST_BYPASS_BYTES ||
        k->roots[a->op->operands[ACCESS_POINTER]->id] & k->cached_roots)
        return emit_const(k->e, TY_I1, 0);
    Reg offset = with_int(k->e, LLVMAnd, a->first, CACHE_LINE - 1);
    return cpu_both(k, cpu_both(k, overflows, whole), test_int(k->e, LLVMIntEQ, offset, 0));
}

static void write_vector(Cpu *k, Reg value, Reg pointer, Reg bypasses) {
    Emit *e = k->e;
    if (LLVMIsNull(bypasses)) {
        cpu_store(k, value, pointer);
        return;
    }
    Branch branch = cpu_if(k, bypasses, ODDS_EVEN);
    Reg store = cpu_store(k, value, pointer);
    LLVMMetadataRef yes = LLVMMDNodeInContext2(e->context, (LLVMMetadataRef[]){LLVMValueAsMetadata(emit_i32(e, 1))}, 1);
    LLVMSetAlignment(store, MIN(LLVMGetAlignment(store) * (unsigned)cpu_lanes(value), CACHE_LINE));
    LLVMSetMetadata(store, LLVMGetMDKindIDInContext(e->context, "nontemporal", strlen("nontemporal")),
                    LLVMMetadataAsValue(e->context, yes));
    LLVMSetVolatile(store, true); /* or LLVM merges the two stores */
    cpu_else(k, &branch);
    cpu_store(k, value, pointer);
    cpu_end_if(k, &branch);
}

static void store_row(Access *a, const Tile *spare, Reg overflows) {
    Cpu *k = a->k;
    Reg whole = is_whole(a);
    whole = cpu_both(k, whole, spares_borrowed(a));
    Reg bypasses = bypasses_caches(a, whole, overflows),
        nowhere = LLVMBuildPtrToInt(k->e->b, k->scratch, k->e->i64, "");
    cpu_note_row(k, a->op, a->number, choose(k->e, bypasses, nowhere, a->first));
    Tile destination = row_at(a, choose(k->e, whole, cpu_pointer(k, a->first), cpu_tile_start(k, spare)));
    Place place = cpu_along_row(k, &a->rows, &a->row, a->rows.lane_bits);
    cpu_prefetch(k);
    Reg value = cpu_evaluate_lanes(k, a->op->operands[ACCESS_VALUE], &place);
    write_vector(k, value, cpu_tile_address(k, &destination, &place), bypasses);
    cpu_end_loop(k);
    if (cpu_is_true(whole))
        return;
    Branch broken = cpu_if(k, LLVMBuildNot(k->e->b, whole, ""), ODDS_EVEN);
    a->tile = spare;
    move_broken_row(a);
    cpu_end_if(k, &broken);
}

void cpu_lower_store(Cpu *k, Op *op) {
    Rows rows = cpu_rows_of(k, op);
    Reg overflows = rows.consecutive ? overflows_caches(k, op) : NULL;
    Access a = begin_rows(k, op, &rows);
    if (rows.consecutive) {
        Order row = rows.order;
        row.bits = rows.bits;
        store_row(&a, cpu_new_tile(k, a.scalar, &row, k->now), overflows);
    } else {
        move_broken_row(&a);
    }
    cpu_end_sweep(k);
}
