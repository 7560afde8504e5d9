/* Products on matrix cores: see ir/matrix_core.h. */
#include "backend_amd/amd.h"
#include "ir/matrix_core.h"
#include "lower/exchange.h"

enum { MOST_ELEMENTS = 16 };

/* An operand in registers: the tile itself, or the slice of it that was last loaded from shared memory. */
typedef struct Operand {
    Value *value;
    const Layout *layout;
    BitMap from_result;
    int k_shift;
    Slice slice;
} Operand;

typedef struct Product {
    Lower *l;
    const Op *op;
    const MatrixCore *core;
    Operand sides[2];
    const char *intrinsic;
    Map fragments;
} Product;

static Operand operand_of(Lower *l, const Op *op, int side) {
    Value *value = op->operands[side];
    return (Operand){value,
                     dot_operand_layout(l->c, op, side),
                     dot_operand_map(op, side),
                     type_axis_shift(value->type, value->type->rank - 1 - side),
                     {.registers = NULL}};
}

static const char *kind_of(const Value *fp8) {
    return amd_fp8_kind(fp8->type->scalar);
}

static const char *intrinsic_of(Compile *c, const Op *op) {
    const MatrixCore *core = matrix_core_of(op);
    bool fp8 = core->scalar == TY_F8E4M3;
    return tp_format(&c->s, "llvm.amdgcn.%s%s%s", core->name, fp8 ? kind_of(op->operands[1]) : "",
                     fp8 ? kind_of(op->operands[0]) : "");
}

static Reg in_form(const Product *p, Scalar scalar, const Reg *elements) {
    Emit *e = &p->l->e;
    unsigned count = (unsigned)p->core->elements;
    if (scalar_bytes(scalar) >= 4)
        return amd_gather(e, (int)count, elements);
    Reg words = amd_pack(p->l, scalar, (int)count, elements);
    switch (p->core->form) {
    case AS_ELEMENTS: return emit_bitcast(e, words, LLVMVectorType(emit_type(e, scalar), count));
    case AS_I16: return emit_bitcast(e, words, LLVMVectorType(e->i16, count));
    case AS_I64: return emit_bitcast(e, words, e->i64);
    default: return words;
    }
}

/* Each half of the wave holds 8 of an instruction's 16 elements, and every lane needs them all. */
static void join_halves(const Product *p, Scalar scalar, Reg *elements) {
    Reg own[MOST_ELEMENTS], words[MOST_ELEMENTS];
    int count = word_count(scalar, HALVED_RUN);
    words_pack(p->l, scalar, HALVED_RUN, elements, own);
    for (int i = 0; i < 2 * count; i++)
        words[i] = amd_from_half(&p->l->e, own[i % count], i / count);
    words_unpack(p->l, scalar, 2 * HALVED_RUN, words, elements);
}

/* What an instruction takes of one side: the elements from `k` on, in the line of result offset `at`. */
static Reg fragment(Product *p, int side, uint32_t at, uint32_t k) {
    const Operand *x = &p->sides[side];
    uint32_t first = bitmap_apply(&x->from_result, at) | k << x->k_shift, key[2] = {(uint32_t)side, first};
    void **known = map_slot(&p->l->c->s, &p->fragments, key, sizeof key);
    if (!*known) {
        Reg elements[MOST_ELEMENTS];
        bool is_halved = !side && matrix_core_is_halved(p->op);
        for (int i = 0; i < (is_halved ? HALVED_RUN : p->core->elements); i++) {
            uint32_t offset = first | (uint32_t)i << x->k_shift;
            elements[i] = x->slice.registers ? slice_element(&x->slice, offset)
                                             : lower_element(p->l, x->value, x->layout, offset);
        }
        if (is_halved)
            join_halves(p, x->value->type->scalar, elements);
        *known = in_form(p, x->value->type->scalar, elements);
    }
    return *known;
}

static Reg call_wmma(const Product *p, Reg first, Reg second, Reg sum) {
    Emit *e = &p->l->e;
    Reg is_signed = emit_const(e, TY_I1, 1), clamps = emit_const(e, TY_I1, 0);
    LLVMTypeRef types[] = {LLVMTypeOf(sum), LLVMTypeOf(first)};
    Reg function = LLVMGetIntrinsicDeclaration(e->module, LLVMLookupIntrinsicID(p->intrinsic, strlen(p->intrinsic)),
                                               types, COUNT_OF(types));
    bool integer = p->core->scalar == TY_I8;
    return LLVMBuildCall2(e->b, LLVMGlobalGetValueType(function), function,
                          integer ? REGS(is_signed, first, is_signed, second, sum, clamps) : REGS(first, second, sum),
                          integer ? 6 : 3, "");
}

static Reg multiply(Product *p, uint32_t at, uint32_t k, Reg sum) {
    Emit *e = &p->l->e;
    Reg first = fragment(p, 1, at, k), second = fragment(p, 0, at, k), none = emit_i32(e, 0);
    if (is_rdna(e->c->target))
        return call_wmma(p, first, second, sum);
    return emit_call(e, p->intrinsic, LLVMTypeOf(sum), 6, REGS(first, second, sum, none, none, none));
}

static void load_run(const Product *p, Operand *x, uint32_t k, uint32_t run_bits) {
    if (!x->value->type->shared)
        return;
    BitMap bytes = shared_layout(x->value);
    x->slice = lower_shared_slice(p->l, x->value->type->scalar, x->layout, &bytes, lower_scalar(p->l, x->value),
                                  run_bits << x->k_shift, k << x->k_shift);
}

/* Whether the result holds padding from this register offset on, in every thread. */
static bool is_padding(const Op *mma, uint32_t at) {
    const Type *type = mma->results[0]->type;
    int last = type->rank - 1;
    int64_t row = (at & type_axis_mask(type, last - 1)) >> type_axis_shift(type, last - 1);
    return (mma->attr[DOT_ROWS] && row >= mma->attr[DOT_ROWS]) ||
           (mma->attr[DOT_COLUMNS] && (at & type_axis_mask(type, last)) >= mma->attr[DOT_COLUMNS]);
}

/* The registers of one instruction's result are consecutive, as they differ in the lowest columns. */
void amd_lower_mma(Lower *l, Op *op) {
    Compile *c = l->c;
    Product p = {l, op, matrix_core_of(op), {operand_of(l, op, 0), operand_of(l, op, 1)}, intrinsic_of(c, op), {0}};
    const Type *a = op->operands[0]->type;
    int width = p.core->size >> matrix_core_group_bits(c->target, p.core), tiles = layout_registers(op->layout) / width;
    Reg *registers = lower_registers(l, op->operands[2], op->layout), *sums = NEW_ARRAY(&c->s, Reg, tiles);
    for (int tile = 0; tile < tiles; tile++)
        sums[tile] = amd_gather(&l->e, width, registers + (ptrdiff_t)tile * width);
    uint32_t run = (uint32_t)MAX(op->attr[MMA_K_RUN], p.core->elements),
             stride = run << matrix_core_k_bits(c->target, p.core);
    uint32_t padded = (uint32_t)a->shape[a->rank - 1];
    uint32_t depth = op->attr[DOT_DEPTH] ? MIN((uint32_t)op->attr[DOT_DEPTH], padded) : padded;
    for (uint32_t start = 0; start < depth; start += stride) {
        for (int side = 0; side < 2; side++)
            load_run(&p, &p.sides[side], start, padded - stride);
        for (uint32_t k = start; k < start + run; k += (uint32_t)p.core->elements)
            for (int tile = 0; tile < tiles; tile++)
                if (!is_padding(op, layout_offset(op->layout, tile * width)))
                    sums[tile] = multiply(&p, layout_offset(op->layout, tile * width), k, sums[tile]);
    }
    for (int tile = 0; tile < tiles; tile++)
        amd_scatter(&l->e, width, sums[tile], registers + (ptrdiff_t)tile * width);
    lower_define(l, op->results[0], registers);
}
