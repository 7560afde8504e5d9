/* Stores: which rows are computed straight into memory, and which of those bypass the caches. */
#include "backend_cpu/access.h"
#include "passes/coalesce.h"

enum { CACHED_BYTES = 16 << 20, SHORTEST_BYPASS_BYTES = 16 };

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
static Reg bypasses_caches(const Access *a, Reg is_direct, Reg overflows) {
    Cpu *k = a->k;
    int64_t row_bytes = (int64_t)scalar_bytes(a->scalar) << a->rows.bits;
    if (row_bytes < CACHE_LINE || scalar_bytes(a->scalar) << a->rows.lane_bits < SHORTEST_BYPASS_BYTES ||
        k->roots[a->op->operands[ACCESS_POINTER]->id] & k->cached_roots)
        return emit_const(k->e, TY_I1, 0);
    Reg offset = with_int(k->e, LLVMAnd, a->first, CACHE_LINE - 1);
    return cpu_both(k, cpu_both(k, overflows, is_direct), test_int(k->e, LLVMIntEQ, offset, 0));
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

/* Of a long row whose mask ends somewhere, the vectors before that go straight to memory, and those after it are not
 * computed. */
static void store_row(Access *a, const Tile *spare, Reg overflows) {
    Cpu *k = a->k;
    Emit *e = k->e;
    Reg spares = spares_borrowed(a), whole = cpu_both(k, cpu_row_is_whole(a), spares);
    if (cpu_rows_are_long_and_masked(a))
        cpu_find_broken_vectors(a, cpu_both(k, a->consecutive, spares));
    Reg bypasses = bypasses_caches(a, a->broken[0] ? test_int(e, LLVMIntNE, a->broken[0], 0) : whole, overflows),
        nowhere = LLVMBuildPtrToInt(e->b, k->scratch, e->i64, "");
    bool is_stream = cpu_note_row(k, a->op, a->number, choose(e, bypasses, nowhere, a->first));
    Reg ahead = is_stream ? NULL : cpu_row_ahead(k, a->op, &a->rows, &a->row);
    ahead = ahead ? choose(e, bypasses, nowhere, ahead) : NULL;
    Reg memory = cpu_pointer(k, a->first), scratch = cpu_tile_start(k, spare);
    Place place = cpu_along_row(k, &a->rows, &a->row, a->rows.lane_bits,
                                a->broken[1] ? REGS(emit_i64(e, 0), a->broken[1]) : NULL);
    Reg direct = a->broken[0] ? LLVMBuildICmp(e->b, LLVMIntULT, k->scope->index, a->broken[0], "") : whole;
    Tile destination = cpu_row_at(a, choose(e, direct, memory, scratch));
    cpu_prefetch(k);
    cpu_prefetch_row(k, a->op, ahead, place.lane_bits);
    Reg value = cpu_evaluate_lanes(k, a->op->operands[ACCESS_VALUE], &place);
    write_vector(k, value, cpu_tile_address(k, &destination, &place), cpu_both(k, bypasses, direct));
    cpu_end_loop(k);
    if (cpu_is_true(whole))
        return;
    Branch broken = cpu_if(k, a->broken[0] ? emit_const(e, TY_I1, 1) : LLVMBuildNot(e->b, whole, ""), ODDS_EVEN);
    a->tile = spare;
    cpu_move_broken_row(a);
    cpu_end_if(k, &broken);
}

void cpu_lower_store(Cpu *k, Op *op) {
    Rows rows = cpu_rows_of(k, op);
    Reg overflows = rows.consecutive ? overflows_caches(k, op) : NULL;
    Access a = cpu_begin_rows(k, op, &rows);
    if (rows.consecutive) {
        Order row = rows.order;
        row.bits = rows.bits;
        store_row(&a, cpu_new_tile(k, a.scalar, &row, k->now), overflows);
    } else {
        cpu_move_broken_row(&a);
    }
    cpu_end_sweep(k);
}
