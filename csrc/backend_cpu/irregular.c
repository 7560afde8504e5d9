/* The ops that go element by element: gather, histogram and map. */
#include "backend_cpu/cpu.h"

/* The offset in bytes that these positions on the axis add in the tile. They are taken modulo its size. */
static Reg offset_on_axis(Cpu *k, const Tile *tile, const Type *type, int axis, Reg index) {
    Emit *e = k->e;
    int8_t positions[MAX_TILE_BITS];
    cpu_positions(&tile->order, positions);
    const int8_t *own = positions + type_axis_shift(type, axis);
    Reg offset = emit_int_like(index, 0);
    for (int low = 0, high = 1; low < type_axis_bits(type, axis); low = high++) {
        while (high < type_axis_bits(type, axis) && own[high] == own[high - 1] + 1)
            high++;
        Reg field = with_int(e, LLVMAnd, with_int(e, LLVMLShr, index, low), (1 << (high - low)) - 1);
        offset = binary(e, LLVMOr, offset, with_int(e, LLVMMul, field, scalar_bytes(tile->scalar) << own[low]));
    }
    return offset;
}

void cpu_lower_gather(Cpu *k, Op *op) {
    Emit *e = k->e;
    Value *source = op->operands[0], *result = op->results[0];
    const Tile *from = k->tiles[source->id];
    if (from->rows || from->edge) {
        from = cpu_new_tile(k, from->scalar, &from->order, k->now);
        cpu_fill(k, from, source);
    }
    int axis = (int)op->attr[ATTR_AXIS], bytes = scalar_bytes(from->scalar);
    Order order = cpu_natural_order(k, op->operands[1]);
    Tile *tile = cpu_define_tile(k, result, &order, NULL);
    Place place = cpu_sweep(k, result->type, &order, bytes >= 4 && cpu_has(k, CPU_MASKED_WORDS) ? k->lane_bits : 0);
    int lanes = 1 << place.lane_bits;

    int8_t in_source[MAX_TILE_BITS], positions[MAX_TILE_BITS];
    cpu_positions(&from->order, in_source);
    memset(positions, -1, sizeof positions);
    for (int other = 0; other < result->type->rank; other++)
        for (int i = 0; other != axis && i < type_axis_bits(result->type, other); i++)
            positions[type_axis_shift(result->type, other) + i] =
                (int8_t)(in_source[type_axis_shift(source->type, other) + i] + log2_ceil((uint64_t)bytes));
    int64_t lane_offsets[MAX_LANES];
    cpu_lane_offsets(&place, positions, lane_offsets);
    Reg offsets = offset_on_axis(k, from, source->type, axis, cpu_evaluate_lanes(k, op->operands[1], &place));
    Reg pointers = cpu_advance(k, cpu_tile_start(k, from), cpu_shared_offset(k, &place, positions));
    pointers = cpu_advance(k, pointers, binary(e, LLVMOr, offsets, cpu_lane_numbers(e->i32, lanes, lane_offsets)));
    if (lanes == 1) {
        cpu_write(k, tile, &place, cpu_load(k, from->scalar, 1, pointers));
    } else {
        LLVMTypeRef types[] = {cpu_vector_type(cpu_type(k, from->scalar), lanes), LLVMTypeOf(pointers)};
        Reg args[] = {pointers, LLVMConstAllOnes(cpu_vector_type(e->i1, lanes)), LLVMConstNull(types[0])};
        cpu_write(k, tile, &place, cpu_overloaded(k, "llvm.masked.gather", 2, types, 3, args));
    }
    cpu_end_sweep(k);
    k->tiles[result->id] = tile;
}

void cpu_lower_histogram(Cpu *k, Op *op) {
    Emit *e = k->e;
    Value *values = op->operands[0], *result = op->results[0];
    Order bins = cpu_row_major(result->type), order = cpu_natural_order(k, values);
    Tile *counts = k->tiles[result->id] = cpu_define_tile(k, result, &bins, NULL);
    Place place = cpu_sweep(k, result->type, &bins, k->lane_bits);
    cpu_write(k, counts, &place, emit_i32(e, 0));
    cpu_end_sweep(k);

    place = cpu_sweep(k, values->type, &order, k->lane_bits);
    Reg bin = cpu_evaluate_lanes(k, values, &place), mask = cpu_evaluate_lanes(k, op->operands[1], &place);
    mask = binary(e, LLVMAnd, mask, test_int(e, LLVMIntULT, bin, result->type->shape[0]));
    Lanes each = cpu_each_lane(k, mask, cpu_lanes(bin));
    Reg count = cpu_advance(k, cpu_tile_start(k, counts), with_int(e, LLVMMul, cpu_lane_of(k, &each, bin), 4));
    cpu_store(k, with_int(e, LLVMAdd, cpu_load(k, TY_I32, 1, count), 1), count);
    cpu_end_lanes(k, &each);
    cpu_end_sweep(k);
}

/* The region takes `pack` elements of each operand in turn, and gives those of each result likewise. */
void cpu_lower_map(Cpu *k, Op *op) {
    const Type *type = op->results[0]->type;
    Order order = cpu_row_major(type);
    int pack = (int)MAX(op->attr[0], 1), pack_bits = MIN(log2_ceil((uint64_t)pack), order.bits);
    Reg *args = NEW_ARRAY(&k->c->s, Reg, pack * op->operand_count);
    Reg *results = NEW_ARRAY(&k->c->s, Reg, pack * op->result_count);
    for (int i = 0; type->rank && i < op->result_count; i++)
        k->tiles[op->results[i]->id] = cpu_define_tile(k, op->results[i], &order, NULL);
    bool vectors = pack == 1 && cpu_region_takes_vectors(op->regions[0]);
    Place place = cpu_lanes_of(&order, vectors ? MIN(k->lane_bits, order.bits) : 0);
    cpu_loop(k, &place, &order, place.lane_bits + pack_bits, order.bits - place.lane_bits - pack_bits);
    for (int at = 0; at < pack * op->operand_count; at++) {
        place.flip = (uint32_t)(at % pack) & ((1U << pack_bits) - 1);
        args[at] = cpu_evaluate(k, op->operands[at / pack], &place);
    }
    cpu_apply_region(k, op->regions[0], args, results);
    for (int i = 0; i < op->result_count; i++) {
        k->scalars[op->results[i]->id] = results[i * pack];
        for (place.flip = 0; type->rank && place.flip < 1U << pack_bits; place.flip++)
            cpu_write(k, k->tiles[op->results[i]->id], &place, results[i * pack + (int)place.flip]);
    }
    cpu_end_loop(k);
}
