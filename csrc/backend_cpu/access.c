/* What loads and stores share: the loops over rows, and the moving of a row that is not whole. */
#include "backend_cpu/access.h"

enum { LONG_ROW_BITS = 3 };

Access cpu_begin_rows(Cpu *k, const Op *op, const Rows *rows) {
    Access a = {k, op, op->operands[ACCESS_VALUE]->type->scalar, *rows, .row = cpu_lanes_of(&rows->order, rows->bits)};
    cpu_loop_over(k, 0, 1, 1, 0);
    cpu_loop(k, &a.row, &rows->order, rows->bits, rows->order.bits - rows->bits);
    Place start = cpu_without_lanes(&a.row);
    a.first = rows->consecutive || rows->uniform ? cpu_evaluate(k, op->operands[ACCESS_POINTER], &start) : NULL;
    a.number = k->scope->index;
    a.consecutive = cpu_row_is_consecutive(k, op, rows, &a.row);
    return a;
}

Reg cpu_row_is_whole(const Access *a) {
    return LLVMIsNull(a->consecutive) ? a->consecutive
                                      : cpu_both(a->k, a->consecutive, cpu_row_is_unmasked(a->k, a->op, &a->row));
}

Tile cpu_row_at(const Access *a, Reg pointer) {
    Tile tile = {.scalar = a->scalar, .order = a->rows.order, .borrowed = pointer};
    tile.order.bits = a->rows.bits;
    return tile;
}

/* ---- One vector ---- */

Reg cpu_load_lanes(const Access *a, Reg addresses, Reg mask, Reg value) {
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

static Reg move_every_lane(const Access *a, Reg addresses, Reg value) {
    Cpu *k = a->k;
    for (int lane = 0; lane < cpu_lanes(value); lane++) {
        Reg pointer = cpu_pointer(k, cpu_shuffle(k, addresses, NULL, 1, &lane));
        if (a->op->code == OP_LOAD)
            value =
                LLVMBuildInsertElement(k->e->b, value, cpu_load(k, a->scalar, 1, pointer), emit_i64(k->e, lane), "");
        else
            cpu_store(k, cpu_shuffle(k, value, NULL, 1, &lane), pointer);
    }
    return value;
}

static Reg move_masked_lanes(const Access *a, Reg addresses, Reg mask, Reg value) {
    if (a->op->code == OP_LOAD)
        return cpu_load_lanes(a, addresses, mask, value);
    store_lanes(a, addresses, mask, value);
    return value;
}

static Reg move_scattered(const Access *a, Reg addresses, Reg mask, Reg value) {
    Cpu *k = a->k;
    bool loads = a->op->code == OP_LOAD;
    if (cpu_lanes(addresses) >= 4 && scalar_bytes(a->scalar) >= 4 && !a->rows.consecutive &&
        cpu_has(k, loads ? CPU_MASKED_WORDS : CPU_MASKED_BYTES))
        return move_by_intrinsic(a, loads ? "llvm.masked.gather" : "llvm.masked.scatter", cpu_pointer(k, addresses),
                                 mask, value);
    if (a->rows.consecutive || cpu_lanes(value) == 1)
        return move_masked_lanes(a, addresses, mask, value);
    Reg result = cpu_variable(k, LLVMTypeOf(value));
    Branch unmasked = cpu_if(k, cpu_all(k, mask), ODDS_LIKELY);
    cpu_set(k, result, move_every_lane(a, addresses, value));
    cpu_else(k, &unmasked);
    cpu_set(k, result, move_masked_lanes(a, addresses, mask, value));
    cpu_end_if(k, &unmasked);
    return cpu_get(k, result);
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

bool cpu_rows_are_long_and_masked(const Access *a) {
    return a->rows.consecutive && a->rows.bits >= a->rows.lane_bits + LONG_ROW_BITS &&
           !ir_is_const(a->op->operands[ACCESS_MASK], 1);
}

void cpu_find_broken_vectors(Access *a, Reg direct) {
    Cpu *k = a->k;
    Emit *e = k->e;
    int lane_bits = a->rows.lane_bits;
    Reg surely = with_int(e, LLVMLShr, cpu_unmasked_length(k, a->op, &a->row, false), lane_bits);
    Reg perhaps = with_int(e, LLVMAdd, cpu_unmasked_length(k, a->op, &a->row, true), (1 << lane_bits) - 1);
    a->broken[0] = choose(e, direct, surely, emit_i64(e, 0));
    a->broken[1] = with_int(e, LLVMLShr, perhaps, lane_bits);
}

void cpu_keep_loaded(const Access *a, const Place *place, Reg loaded) {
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
    Reg part[2] = {0};
    for (int i = 0; a->broken[0] && i < 2; i++)
        part[i] = with_int(k->e, LLVMShl, a->broken[i], a->rows.lane_bits - lane_bits);
    Place place = cpu_along_row(k, &a->rows, &a->row, lane_bits, part);
    if (a->row_count)
        extend_to(a, cpu_any(k, cpu_evaluate(k, a->op->operands[ACCESS_MASK], &place)),
                  with_int(k->e, LLVMShl, with_int(k->e, LLVMAdd, k->scope->index, 1), lane_bits));
    Reg address = NULL;
    if (consecutive) {
        Tile memory = cpu_row_at(a, cpu_pointer(k, a->first));
        address = LLVMBuildPtrToInt(k->e->b, cpu_tile_address(k, &memory, &place), k->e->i64, "");
    }
    if (a->op->code == OP_STORE && a->tile) {
        move_vector(a, &place, address, cpu_load(k, a->scalar, 1 << lane_bits, cpu_tile_address(k, a->tile, &place)));
    } else {
        Reg moved = move_vector(a, &place, address, cpu_evaluate_lanes(k, a->op->operands[ACCESS_VALUE], &place));
        if (a->op->code == OP_LOAD)
            cpu_keep_loaded(a, &place, moved);
    }
    cpu_end_loop(k);
}

void cpu_move_broken_row(const Access *a) {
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
