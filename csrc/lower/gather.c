/* Gathers, by shuffles where each warp holds all that it may ask for, else from a copy of the source in scratch.
 * An index outside the axis wraps around. */
#include "lower/exchange.h"

typedef struct Gather {
    Lower *l;
    Op *op;
    Scalar scalar;
    uint32_t along; /* the source's index bits of the axis */
    BitMap rest;    /* from an index of the result to that of the source, at position 0 of the axis */
    Reg *source;
} Gather;

static Gather gather_new(Lower *l, Op *op) {
    int axis = (int)op->attr[ATTR_AXIS];
    const Type *source = op->operands[0]->type, *result = op->results[0]->type;
    Gather g = {l,
                op,
                source->scalar,
                type_axis_mask(source, axis),
                drop_axis_map(result, axis),
                lower_registers(l, op->operands[0], op->layout)};
    for (int bit = 0; bit < g.rest.bits; bit++)
        if (g.rest.basis[bit] >> type_axis_shift(source, axis))
            g.rest.basis[bit] <<= type_axis_bits(source, axis);
    return g;
}

/* The bits `along` of the source index that this element of the result asks for. */
static Reg wanted(const Gather *g, uint32_t offset) {
    Emit *e = &g->l->e;
    Reg position = lower_element(g->l, g->op->operands[1], g->op->results[0]->layout, offset);
    Reg shifted = LLVMBuildMul(e->b, position, emit_i32(e, lowest_bit(g->along)), "");
    return LLVMBuildAnd(e->b, shifted, emit_i32(e, g->along), "");
}

static Reg lane_of(const Gather *g, Reg index) {
    Emit *e = &g->l->e;
    const Layout *layout = g->op->layout;
    uint32_t lanes = layout_selectors(layout, g->along);
    Reg lane = LLVMBuildAnd(e->b, g->l->thread, emit_i32(e, (int32_t)~lanes), "");
    while (lanes) {
        int first = __builtin_ctz(lanes), shift = __builtin_ctz(layout->thread[first]) - first;
        uint32_t run = 0;
        for (int t = first; lanes >> t & 1 && __builtin_ctz(layout->thread[t]) - t == shift; t++)
            run |= 1U << t;
        Reg moved = LLVMBuildBinOp(e->b, shift > 0 ? LLVMLShr : LLVMShl, index, emit_i32(e, MAX(shift, -shift)), "");
        lane = LLVMBuildOr(e->b, lane, LLVMBuildAnd(e->b, moved, emit_i32(e, run), ""), "");
        lanes &= ~run;
    }
    return lane;
}

static Reg read_by_shuffles(const Gather *g, uint32_t offset) {
    Emit *e = &g->l->e;
    const Layout *layout = g->op->layout;
    uint32_t bits = g->along & layout->register_mask, first = bitmap_apply(&g->rest, offset);
    int count = subset_count(bits);
    Reg index = wanted(g, offset), *choices = NEW_ARRAY(&e->c->s, Reg, count);
    for (int n = 0; n < count; n++)
        choices[n] = g->source[layout_register_at(layout, first | subset_at(bits, n))];
    if (bits != g->along)
        choices = words_shuffle(g->l, g->scalar, count, choices, lane_of(g, index), 0);
    for (; bits; bits &= ~highest_bit(bits)) {
        Reg high = LLVMBuildIsNotNull(e->b, LLVMBuildAnd(e->b, index, emit_i32(e, highest_bit(bits)), ""), "");
        count /= 2;
        for (int n = 0; n < count; n++)
            choices[n] = LLVMBuildSelect(e->b, high, choices[count + n], choices[n], "");
    }
    return choices[0];
}

/* Stores the source in row-major order; returns where the rows of this thread's results start. */
static Reg store_source(const Gather *g) {
    Lower *l = g->l;
    const Layout *layout = g->op->results[0]->layout;
    uint32_t size = (uint32_t)scalar_bytes(g->scalar), basis[MAX_THREAD_BITS] = {0};
    BitMap bytes = {.bits = g->op->layout->index_bits};
    for (int bit = 0; bit < bytes.bits; bit++)
        bytes.basis[bit] = size << bit;
    lower_shared_store(l, g->scalar, g->op->layout, g->source, &bytes, emit_i32(&l->e, g->op->shared_offset), 0);
    l->backend->barrier(l);
    for (int t = 0; t < layout->thread_bits; t++)
        basis[t] = size * bitmap_apply(&g->rest, layout->thread[t]);
    return lower_thread_linear(l, basis);
}

static Reg read_from_scratch(const Gather *g, Reg start, uint32_t offset) {
    Emit *e = &g->l->e;
    int size = scalar_bytes(g->scalar);
    Reg at = LLVMBuildAdd(e->b, start, LLVMBuildMul(e->b, wanted(g, offset), emit_i32(e, size), ""), "");
    Reg pointer = lower_shared_pointer(g->l, at, g->op->shared_offset + size * (int)bitmap_apply(&g->rest, offset));
    Reg packed = LLVMBuildLoad2(e->b, LLVMIntTypeInContext(e->context, (unsigned)(8 * size)), pointer, ""), element;
    LLVMSetAlignment(packed, (unsigned)size);
    emit_unpack(e, g->scalar, 1, packed, &element);
    return element;
}

void lower_gather(Lower *l, Op *op) {
    Gather g = gather_new(l, op);
    const Layout *layout = op->results[0]->layout;
    Reg start = gather_by_shuffles(l->c->target, op) ? NULL : store_source(&g);
    Reg *result = NEW_ARRAY(&l->c->s, Reg, layout_registers(layout));
    for (int reg = 0; reg < layout_registers(layout); reg++) {
        uint32_t offset = layout_offset(layout, reg);
        result[reg] = start ? read_from_scratch(&g, start, offset) : read_by_shuffles(&g, offset);
    }
    lower_define(l, op->results[0], result);
}
