/* Copies between global and shared memory that need no registers: cp.async, and TMA boxes. */
#include "backend_nv/nv.h"
#include "passes/exchange.h"

void nv_lower_copy_async(Lower *l, Op *op) {
    Emit *e = &l->e;
    const Layout *layout = op->layout;
    Value *handle = op->operands[2];
    const Type *type = handle->type;
    BitMap bytes = shared_layout(handle);
    int shift = type_axis_shift(type, (int)op->attr[ATTR_AXIS]), vector = 1;
    while (vector < op->attr[ATTR_MASK_RUN] && layout->register_mask >> shift & (uint32_t)vector)
        vector *= 2;
    int size = vector * scalar_bytes(type->scalar);
    uint32_t basis[MAX_THREAD_BITS] = {0}, varying = 0;
    for (int t = 0; t < layout->thread_bits; t++)
        varying |= basis[t] = bitmap_apply(&bytes, layout->thread[t]);
    bool masked = !ir_is_const(op->operands[ACCESS_MASK], 1), shared_out = layout_copy_bits(layout);
    Reg first_copy = lower_is_first_copy(l, layout), own = lower_thread_linear(l, basis);
    uint32_t run = (uint32_t)(op->attr[ATTR_RUN] - 1) << shift; /* takes one pointer */
    for (int r = 0; r < layout_registers(layout); r++) {
        uint32_t offset = layout_offset(layout, r), at = bitmap_apply(&bytes, offset);
        if (offset >> shift & (uint32_t)(vector - 1))
            continue;
        Reg start =
            LLVMBuildAdd(e->b, LLVMBuildXor(e->b, own, emit_i32(e, at & varying), ""), lower_scalar(l, handle), "");
        Reg ignored = LLVMBuildNot(e->b, lower_element(l, op->operands[ACCESS_MASK], layout, offset), "");
        const char *text =
            tp_format(&l->c->s, "%scp.async.%s.shared.global [$0+%u], [$1+%u], %d%s;", shared_out ? "@$3 " : "",
                      size == 16 && op->attr[ATTR_CACHE] != CACHE_CA ? "cg" : "ca", at & ~varying,
                      ((offset & run) >> shift) * (uint32_t)scalar_bytes(type->scalar), size, masked ? ", $2" : "");
        Reg args[] = {nv_shared_address(l, start, 0),
                      lower_element(l, op->operands[ACCESS_POINTER], layout, offset & ~run), ignored, first_copy};
        int count = shared_out ? 4 : masked ? 3 : 2;
        nv_instruction(l, text, count == 4 ? "r,l,b,b" : count == 3 ? "r,l,b" : "r,l", count, args);
    }
}

void nv_lower_prefetch(Lower *l, Op *op) {
    Reg *pointers = lower_registers(l, op->operands[0], op->layout),
        *mask = lower_registers(l, op->operands[1], op->layout);
    for (int r = 0; r < layout_registers(op->layout); r++)
        nv_instruction(l, "@$1 prefetch.global.L2 [$0];", "l,b", 2, REGS(pointers[r], mask[r]));
}

/* The operands of one TMA instruction: $0 says whether this warp issues it, $1 is the shared address, $2 the tensor
 * map, $3 the signal, and the coordinates follow. */
typedef struct Box {
    Reg args[4 + MAX_MAP_RANK];
    int rank;
    const char *place, *constraints;
} Box;

static Box box_at(Lower *l, const Op *op, int first_coordinate, Reg inner, Reg outer) {
    Box box = {.rank = l->c->plan.maps[op->attr[BOX_MAP]].rank};
    Text place = {0};
    box.args[2] = l->own->maps[op->attr[BOX_MAP]];
    for (int i = 0; i < box.rank; i++) {
        Reg coordinate = lower_scalar(l, op->operands[first_coordinate + i]);
        box.args[4 + i] = i < 2 ? LLVMBuildAdd(l->e.b, coordinate, i ? outer : inner, "") : coordinate;
        text_printf(&l->c->s, &place, "%s$%d%s", i ? ", " : "[$2, {", 4 + i, i == box.rank - 1 ? "}]" : "");
    }
    box.place = place.data;
    box.constraints = tp_format(&l->c->s, "b,r,l,r%.*s", 2 * box.rank, ",r,r,r,r,r");
    return box;
}

static void issue_load(Lower *l, Box *box, Reg condition, bool multicast) {
    box->args[0] = condition;
    const char *text = tp_format(&l->c->s,
                                 NV_ONE_LANE("$0") "@p cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::"
                                                   "complete_tx::bytes%s [$1], %s, [$3]%s;\n}",
                                 box->rank, multicast ? ".multicast::cluster" : "", box->place, multicast ? ", 3" : "");
    nv_instruction(l, text, box->constraints, 4 + box->rank, box->args);
}

/* Two blocks that load the same tile take its boxes in turn, and the first of them changes from slot to slot. */
static void issue_paired_load(Lower *l, const Op *op, Box *box, Reg condition, int number) {
    Emit *e = &l->e;
    Reg same = lower_scalar(l, op->operands[op->operand_count - 1]);
    Reg block = emit_call(e, "llvm.nvvm.read.ptx.sreg.ctaid.x", e->i32, 0, NULL);
    Reg turn =
        LLVMBuildAdd(e->b, LLVMBuildAdd(e->b, block, lower_scalar(l, op->operands[2]), ""), emit_i32(e, number), "");
    Reg own = LLVMBuildAnd(e->b, same, LLVMBuildTrunc(e->b, turn, e->i1, ""), "");
    issue_load(l, box, LLVMBuildAnd(e->b, condition, own, ""), true);
    issue_load(l, box, LLVMBuildAnd(e->b, condition, LLVMBuildNot(e->b, same, ""), ""), false);
}

void nv_lower_box_load(Lower *l, Op *op) {
    Emit *e = &l->e;
    Value *handle = op->operands[0];
    const Type *type = handle->type;
    const Op *alloc = shared_allocation(handle);
    int inner = (int)alloc->attr[ALLOC_INNER], outer = type->rank - 1 - inner, number = 0;
    int rows = (int)type_elements(type) / type->shape[inner];
    int panel = l->c->plan.maps[op->attr[BOX_MAP]].box[0];
    BitMap bytes = shared_layout(handle);
    Reg first_warp = l->thread_bits == 5 ? emit_const(e, TY_I1, 1) : LLVMBuildIsNull(e->b, nv_warp(l), "");
    /* Each box takes a dozen instructions even where it is not issued, and warps that make operands have none to spare.
     */
    LLVMBasicBlockRef issued = NULL;
    if (op->operands[1]->op->attr[RING_COPIES] & COPIES_STORED) {
        issued = emit_if(e, first_warp);
        lower_enter(l);
        first_warp = emit_const(e, TY_I1, 1);
    }
    for (int column = 0; column < type->shape[inner]; column += panel)
        for (int row = 0; row < rows; row += (int)op->attr[BOX_ROWS]) {
            uint32_t index = (uint32_t)(column << type_axis_shift(type, inner) | row << type_axis_shift(type, outer));
            Box box = box_at(l, op, 3, emit_i32(e, column), emit_i32(e, row));
            box.args[1] = nv_shared_address(l, lower_scalar(l, handle), (int)bitmap_apply(&bytes, index));
            box.args[3] = nv_full_signal(l, op->operands[1], op->operands[2]);
            if (op->attr[BOX_PAIRED])
                issue_paired_load(l, op, &box, first_warp, number++);
            else
                issue_load(l, &box, first_warp, false);
        }
    if (issued) {
        lower_leave(l);
        emit_end_if(e, issued);
    }
}

static void warp_barrier(Lower *l) {
    emit_call(&l->e, "llvm.nvvm.bar.warp.sync", l->e.none, 1, REGS(emit_i32(&l->e, -1)));
}

/* The staging buffer holds one box for each warp in each slot. No warp waits for another. Bulk groups belong to the
 * thread that commits them, and `elect` picks the same lane each time. */
void nv_lower_box_store(Lower *l, Op *op) {
    Emit *e = &l->e;
    Session *s = &l->c->s;
    const Layout *layout = op->layout;
    const Op *alloc = op->operands[0]->op;
    const Type *type = op->operands[1]->type, *staged = op->operands[0]->type;
    int column_bits = type_axis_bits(type, 1), panel_bits = type_axis_bits(staged, 1),
        slots = (int)alloc->attr[ALLOC_SLOTS];
    int box_bytes = shared_slot_bytes(alloc) >> (l->thread_bits - 5);
    uint32_t in_box = ((1U << panel_bits) - 1) | (uint32_t)(op->attr[BOX_ROWS] - 1) << column_bits;

    BitMap staging = shared_layout(op->operands[0]), bytes = {.bits = layout->index_bits};
    for (int bit = 0; bit < bytes.bits; bit++)
        if (in_box >> bit & 1)
            bytes.basis[bit] = staging.basis[bit < column_bits ? bit : bit - column_bits + panel_bits];
    uint32_t rows[MAX_THREAD_BITS] = {0}, columns[MAX_THREAD_BITS] = {0}, own[MAX_THREAD_BITS] = {0};
    for (int t = 5; t < l->thread_bits; t++) {
        rows[t] = layout->thread[t] >> column_bits;
        columns[t] = layout->thread[t] & ((1U << column_bits) - 1);
        bytes.basis[__builtin_ctz(layout->thread[t])] = own[t] = (uint32_t)box_bytes << (t - 5);
    }
    Reg first_row = nv_warp_linear(l, rows), first_column = nv_warp_linear(l, columns), part = nv_warp_linear(l, own);
    uint32_t fixed = layout->register_mask & ~in_box;
    Layout slice = layout_without(layout, fixed);
    Reg *registers = NEW_ARRAY(s, Reg, layout_registers(&slice));

    if (op->attr[BOX_ORDERED]) {
        nv_instruction(l, "cp.async.bulk.wait_group 0;", "", 0, NULL);
        l->backend->barrier(l);
    }
    for (int piece = 0; piece < subset_count(fixed); piece++) {
        uint32_t at = subset_at(fixed, piece);
        for (int r = 0; r < layout_registers(&slice); r++)
            registers[r] = lower_element(l, op->operands[1], layout, at | layout_offset(&slice, r));
        if (!piece || piece >= slots) {
            nv_instruction(l, tp_format(s, "cp.async.bulk.wait_group.read %d;", piece ? slots - 1 : 0), "", 0, NULL);
            warp_barrier(l);
        }
        int slot = alloc->shared_offset + piece % slots * shared_slot_stride(alloc);
        lower_shared_store(l, type->scalar, &slice, registers, &bytes, emit_i32(e, slot), 0);
        l->backend->publish_shared(l);
        warp_barrier(l);
        Box box = box_at(l, op, 2, LLVMBuildAdd(e->b, first_column, emit_i32(e, at & ((1U << column_bits) - 1)), ""),
                         LLVMBuildAdd(e->b, first_row, emit_i32(e, at >> column_bits), ""));
        box.args[0] = emit_const(e, TY_I1, 1);
        box.args[1] = box.args[3] = nv_shared_address(l, part, slot);
        const char *text =
            tp_format(s,
                      NV_ONE_LANE("$0") "@p cp%s.async.bulk.tensor.%dd.global.shared::cta%s.bulk_group %s, [$1];\n"
                                        "cp.async.bulk.commit_group;\n}",
                      op->attr[BOX_ADDS] ? ".reduce" : "", box.rank, op->attr[BOX_ADDS] ? ".add" : "", box.place);
        nv_instruction(l, text, box.constraints, 4 + box.rank, box.args);
    }
}
