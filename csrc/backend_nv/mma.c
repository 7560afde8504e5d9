/* Tensor cores: mma.sync for one warp, and wgmma for four. An instruction always covers 32 bytes of K. */
#include "backend_nv/nv.h"
#include "passes/dots.h"

static const char *operand_name(Scalar scalar) {
    switch (scalar) {
    case TY_F16: return "f16";
    case TY_BF16: return "bf16";
    case TY_F32: return "tf32";
    case TY_F8E4M3: return "e4m3";
    case TY_F8E5M2: return "e5m2";
    default: return "s8";
    }
}

/* The parts of one mma that both instructions need. */
typedef struct Product {
    Lower *l;
    const Op *op;
    bool integer;
    int word, steps;   /* elements in 32 bits; instructions along K */
    int column_bits;   /* of the result, so row r is index r << column_bits */
    const char *types; /* ".f32.f16.f16" */
} Product;

static Product product_of(Lower *l, const Op *op) {
    const Type *a = op->operands[0]->type, *b = op->operands[1]->type;
    bool integer = scalar_is_int(a->scalar);
    int word = 4 / scalar_bytes(a->scalar);
    const char *types =
        tp_format(&l->c->s, ".%s.%s.%s", integer ? "s32" : "f32", operand_name(a->scalar), operand_name(b->scalar));
    return (Product){l, op, integer, word, a->shape[a->rank - 1] / (8 * word), type_axis_bits(b, b->rank - 1), types};
}

/* The offset of accumulator register i of an instruction (PTX ISA, "Register fragment for accumulator matrix D"). */
static uint32_t accumulator_offset(const Product *p, uint32_t i) {
    return (i & 1) | (i >> 1 & 1) << (p->column_bits + 3) | i >> 2 << 3;
}

/* Along K, where a thread's element number `n` is: its runs alternate with those of three other lanes. */
static uint32_t k_offset(const Product *p, uint32_t n) {
    uint32_t run = (uint32_t)p->op->attr[MMA_K_RUN];
    return n % run + n / run * 4 * run;
}

/* Whether the step has only padding of K. */
static bool skips_step(const Product *p, int step) {
    int64_t depth = p->op->attr[DOT_DEPTH];
    return depth && k_offset(p, (uint32_t)(2 * step * p->word)) >= depth;
}

/* How many columns from a register's offset on are computed; 0 if it holds padding in every thread. It rounds up to
 * what an instruction covers. */
static int live_columns(const Op *mma, uint32_t at) {
    const Type *type = mma->results[0]->type;
    int last = type->rank - 1, unit = scalar_is_int(type->scalar) && mma_is_async(mma) ? 16 : 8;
    int64_t row = (at & type_axis_mask(type, last - 1)) >> type_axis_shift(type, last - 1);
    if (mma->attr[DOT_ROWS] && row >= round_up(mma->attr[DOT_ROWS], 16))
        return 0;
    int64_t columns = mma->attr[DOT_COLUMNS] ? round_up(mma->attr[DOT_COLUMNS], unit) : type->shape[last];
    return (int)MAX(MIN(columns, type->shape[last]) - (int64_t)(at & type_axis_mask(type, last)), 0);
}

/* The registers that an mma computes. The others become constants, so that LLVM drops all arithmetic on them. */
typedef VEC(int) RegisterList;
static RegisterList keep_live(Lower *l, const Op *mma, const Layout *layout, Reg *registers) {
    RegisterList live = {0};
    for (int r = 0; r < layout_registers(layout); r++)
        if (!mma || live_columns(mma, layout_offset(layout, r)))
            PUSH(&l->c->s, live, r);
        else
            registers[r] = LLVMConstNull(scalar_is_int(mma->results[0]->type->scalar) ? l->e.i32 : l->e.f32);
    return live;
}

/* An operand in registers: the tile itself, or the slice of it that was last loaded from shared memory. */
typedef struct Fragments {
    Value *value;
    const Layout *layout;
    BitMap from_result;
    int k_shift;
    Slice slice;
} Fragments;

static Fragments fragments_of(const Product *p, int side) {
    Value *value = p->op->operands[side];
    return (Fragments){value,
                       dot_operand_layout(p->l->c, p->op, side),
                       dot_operand_map(p->op, side),
                       type_axis_shift(value->type, value->type->rank - 1 - side),
                       {.registers = NULL}};
}

/* The word for half `half` of K step `step`, in the row or column of result offset `at`. */
static Reg fragment_word(const Product *p, const Fragments *f, uint32_t at, int step, int half) {
    Reg elements[4];
    for (int i = 0; i < p->word; i++) {
        uint32_t k = k_offset(p, (uint32_t)((2 * step + half) * p->word + i));
        uint32_t offset = bitmap_apply(&f->from_result, at) | k << f->k_shift;
        elements[i] =
            f->slice.registers ? slice_element(&f->slice, offset) : lower_element(p->l, f->value, f->layout, offset);
    }
    return emit_pack(&p->l->e, f->value->type->scalar, p->word, elements);
}

static void a_words(const Product *p, const Fragments *a, uint32_t at, int step, Reg words[4]) {
    for (int r = 0; r < 4; r++)
        words[r] = fragment_word(p, a, at | (uint32_t)(r & 1) << (p->column_bits + 3), step, r >> 1);
}

static void load_fragments(const Product *p, Fragments *f, int step, int steps) {
    if (!f->value->type->shared)
        return;
    uint32_t k_step = 8 * (uint32_t)p->word, fixed = (uint32_t)(p->steps - steps) * k_step << f->k_shift;
    BitMap bytes = shared_layout(f->value);
    f->slice = lower_shared_slice(p->l, f->value->type->scalar, f->layout, &bytes, lower_scalar(p->l, f->value), fixed,
                                  (uint32_t)step * k_step << f->k_shift);
}

void nv_lower_warp_mma(Lower *l, Op *op) {
    Emit *e = &l->e;
    Product p = product_of(l, op);
    Fragments a = fragments_of(&p, 0), b = fragments_of(&p, 1);
    Reg *sums = lower_registers(l, op->operands[2], op->layout);
    const char *text = tp_format(&l->c->s,
                                 "mma.sync.aligned.m16n8k%d.row.col%s.%s {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, "
                                 "{$10,$11,$12,$13};",
                                 8 * p.word, p.types, p.integer ? "s32" : "f32");
    const char *constraints = p.integer ? "=r,=r,=r,=r,r,r,r,r,r,r,r,r,r,r" : "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f";
    LLVMTypeRef result = emit_struct_of(e, LLVMTypeOf(sums[0]), 4);
    /* A slice holds whole runs of K, and enough of a narrow B to fill an ldmatrix. */
    int slice_steps = (int)op->attr[MMA_K_RUN] / (2 * p.word);
    slice_steps = MIN(MAX(slice_steps, layout_registers(b.layout) <= 2 * p.word * p.steps ? 2 : 1), p.steps);
    keep_live(l, op, op->layout, sums);
    for (int step = 0; step < p.steps && !skips_step(&p, step); step++) {
        if (step % slice_steps == 0) {
            load_fragments(&p, &a, step, slice_steps);
            load_fragments(&p, &b, step, slice_steps);
        }
        Map words = {0}; /* each fragment is packed once a step */
        for (int r = 0; r < layout_registers(op->layout); r++) {
            uint32_t at = layout_offset(op->layout, r);
            if (at & accumulator_offset(&p, 3) || !live_columns(op, at))
                continue;
            Reg args[10];
            for (int side = 0; side < 2; side++) {
                uint32_t key[2] = {(uint32_t)side, bitmap_apply(side ? &b.from_result : &a.from_result, at)};
                void **slot = map_slot(&l->c->s, &words, key, sizeof key);
                if (!*slot) {
                    Reg *fresh = *slot = NEW_ARRAY(&l->c->s, Reg, 4);
                    if (!side)
                        a_words(&p, &a, at, step, fresh);
                    for (int half = 0; side && half < 2; half++)
                        fresh[half] = fragment_word(&p, &b, at, step, half);
                }
                memcpy(side ? args + 4 : args, *slot, sizeof(Reg) * (side ? 2 : 4));
            }
            for (uint32_t i = 0; i < 4; i++)
                args[6 + i] = sums[layout_register_at(op->layout, at | accumulator_offset(&p, i))];
            Reg done = emit_asm(e, text, constraints, result, 10, args, true);
            for (uint32_t i = 0; i < 4; i++)
                sums[layout_register_at(op->layout, at | accumulator_offset(&p, i))] =
                    LLVMBuildExtractValue(e->b, done, i, "");
        }
    }
    lower_define(l, op->results[0], sums);
}

/* A matrix descriptor (PTX ISA, "Matrix Descriptor Format") of the warpgroup's part of an operand. */
typedef struct Descriptor {
    Reg start;
    BitMap bytes;
    bool transposed; /* M or N is contiguous, not K */
} Descriptor;

static Descriptor descriptor_of(const Product *p, const Fragments *f) {
    Emit *e = &p->l->e;
    const Op *alloc = shared_allocation(f->value);
    Descriptor d = {.bytes = shared_layout(f->value)};
    uint64_t swizzle = (uint64_t)alloc->attr[ALLOC_SWIZZLE], mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
    d.transposed = d.bytes.basis[f->k_shift] != (uint32_t)scalar_bytes(f->value->type->scalar);
    uint64_t panel = d.transposed ? swizzle * (uint64_t)(p->steps * 8 * p->word) : 16;
    uint32_t basis[MAX_THREAD_BITS] = {0};
    for (int t = 7; t < p->l->thread_bits; t++)
        basis[t] = bitmap_apply(&d.bytes, f->layout->thread[t]);
    Reg offset = LLVMBuildAdd(e->b, lower_scalar(p->l, f->value), nv_warp_linear(p->l, basis), "");
    Reg address = LLVMBuildLShr(e->b, nv_shared_address(p->l, offset, 0), emit_i32(e, 4), "");
    address = LLVMBuildZExt(e->b, LLVMBuildAnd(e->b, address, emit_i32(e, 0x3FFF), ""), e->i64, "");
    d.start =
        LLVMBuildOr(e->b, address, emit_i64(e, (int64_t)(mode << 62 | 8 * swizzle >> 4 << 32 | panel >> 4 << 16)), "");
    return d;
}

static int add_argument(Compile *c, Regs *args, Text *constraints, const char *constraint, Reg reg) {
    text_printf(&c->s, constraints, ",%s", constraint);
    PUSH(&c->s, *args, reg);
    return args->count - 1;
}

static uint32_t descriptor_step(const Product *p, const Descriptor *d, const Fragments *f, uint32_t at, int step) {
    uint32_t index = bitmap_apply(&f->from_result, at) | (uint32_t)(step * 8 * p->word) << f->k_shift;
    return bitmap_apply(&d->bytes, index) >> 4;
}

/* The fence, every instruction and the commit are one piece of assembly. So LLVM cannot move the arithmetic that makes
 * an operand between them, which would make ptxas run them one by one. */
void nv_lower_warpgroup_mma(Lower *l, Op *op) {
    Compile *c = l->c;
    Session *s = &c->s;
    Product p = product_of(l, op);
    const Layout *layout = op->layout;
    Fragments a = fragments_of(&p, 0), b = fragments_of(&p, 1);
    int widest = MIN(4 << __builtin_popcount(layout->register_mask & ((1U << p.column_bits) - 1)), 256);
    bool fresh = ir_is_const(op->operands[2], 0), shared_a = a.value->type->shared;

    Text text = {0}, constraints = {0};
    Regs args = {0}, held = {0};
    Reg *sums = fresh ? NEW_ARRAY(s, Reg, layout_registers(layout)) : lower_registers(l, op->operands[2], layout);
    RegisterList live = keep_live(l, op, layout, sums);
    int count = live.count, *output_of = NEW_ARRAY(s, int, layout_registers(layout));
    for (int i = 0; i < count; i++) {
        text_printf(s, &constraints, "%s=%c", i ? "," : "", p.integer ? 'r' : 'f');
        output_of[live.at[i]] = i;
    }
    for (int i = 0; !fresh && i < count; i++)
        add_argument(c, &args, &constraints, tp_format(s, "%d", i), sums[live.at[i]]);
    Descriptor from_b = descriptor_of(&p, &b), from_a = shared_a ? descriptor_of(&p, &a) : from_b;
    int b_at = count + add_argument(c, &args, &constraints, "l", from_b.start);
    int a_at = shared_a ? count + add_argument(c, &args, &constraints, "l", from_a.start) : 0;

    text_printf(s, &text, "{\n.reg .b64 a, b;\nwgmma.fence.sync.aligned;\n");
    for (int step = 0; step < p.steps && !skips_step(&p, step); step++)
        for (int r = 0; r < count; r++) {
            uint32_t at = layout_offset(layout, live.at[r]);
            if (at & accumulator_offset(&p, (uint32_t)widest / 2 - 1))
                continue;
            int columns = MIN(widest, live_columns(op, at));
            if (shared_a)
                text_printf(s, &text, "add.s64 a, $%d, %u;\n", a_at, descriptor_step(&p, &from_a, &a, at, step));
            text_printf(s, &text, "add.s64 b, $%d, %u;\nwgmma.mma_async.sync.aligned.m64n%dk%d%s ", b_at,
                        descriptor_step(&p, &from_b, &b, at, step), columns, 8 * p.word, p.types);
            for (uint32_t i = 0; i < (uint32_t)columns / 2; i++)
                text_printf(s, &text, "%c$%d", i ? ',' : '{',
                            output_of[layout_register_at(layout, at | accumulator_offset(&p, i))]);
            text_printf(s, &text, shared_a ? "}, a" : "}, ");
            if (!shared_a) {
                Reg words[4];
                a_words(&p, &a, at, step, words);
                for (int i = 0; i < 4; i++) {
                    text_printf(s, &text, "%c$%d%s", i ? ',' : '{',
                                count + add_argument(c, &args, &constraints, "r", words[i]), i == 3 ? "}" : "");
                    PUSH(s, held, words[i]);
                }
            }
            text_printf(s, &text, ", b, %d%s", !fresh || step, p.integer ? "" : ", 1, 1");
            if (p.word == 2 && shared_a)
                text_printf(s, &text, ", %d", from_a.transposed);
            if (p.word == 2)
                text_printf(s, &text, ", %d", from_b.transposed);
            text_printf(s, &text, ";\n");
        }
    text_printf(s, &text, "wgmma.commit_group.sync.aligned;\n}");
    text_printf(s, &constraints, ",~{memory}");
    LLVMTypeRef result = emit_struct_of(&l->e, p.integer ? l->e.i32 : l->e.f32, count);
    Reg started = emit_asm(&l->e, text.data, constraints.data, result, args.count, args.at, true);
    for (int r = 0; r < count; r++)
        sums[live.at[r]] = LLVMBuildExtractValue(l->e.b, started, (unsigned)r, "");
    lower_define(l, op->results[0], sums);
    PUSH(s, l->own->running, held);
}

static bool follows_arithmetic(const Op *wait) {
    const Op *op = wait->prev;
    bool arithmetic = false;
    for (; op && op->code != OP_MMA_WAIT; op = op->prev)
        arithmetic |= op_is(op, ELEMENTWISE) && op->result_count && op->results[0]->layout;
    return arithmetic && op && op->attr[0];
}

/* ptxas moves a wait as early as its basic block allows, ahead of the arithmetic that was to run beside the product.
 * A branch that is never taken ends the block. */
static void end_block(Lower *l) {
    nv_instruction(l,
                   "{\n.reg .pred p;\n.reg .b32 x, n;\nmov.u32 x, %ctaid.x;\nmov.u32 n, %nctaid.x;\nsetp.eq.u32 p, x, "
                   "n;\nstay:\n@p nanosleep.u32 0;\n@p bra.uni stay;\n}",
                   "", 0, NULL);
}

/* The mma that gives the value in the last trip of any loops between them, or NULL. */
static const Op *mma_behind(const Value *value) {
    for (int hops = 0; hops < 8; hops++) {
        const Op *op = value->op ? value->op : value->region->owner;
        if (op->code == OP_MMA)
            return op;
        const Op *next = op->code == OP_FOR ? op->regions[0]->last : NULL;
        if (next && next->code == OP_NEXT && next->target == op)
            value = next->operands[value->index - !value->op];
        else if (op->code == OP_MMA_WAIT)
            value = op->operands[value->index];
        else
            break;
    }
    return NULL;
}

/* The accumulators pass through the wait, as nothing else stops LLVM from reading them early. The registers of an A are
 * its inputs too, or LLVM would use them again while they are still being read. */
void nv_lower_mma_wait(Lower *l, Op *op) {
    Session *s = &l->c->s;
    Regs args = {0};
    VEC(LLVMTypeRef) types = {0};
    Text outputs = {0}, inputs = {0};
    Reg **tiles = NEW_ARRAY(s, Reg *, op->result_count);
    VEC(Reg *) places = {0};
    for (int i = 0; i < op->result_count; i++) {
        const Value *result = op->results[i];
        Reg *registers = tiles[i] = lower_registers(l, op->operands[i], result->layout);
        RegisterList live = keep_live(l, mma_behind(op->operands[i]), result->layout, registers);
        for (int n = 0; n < live.count; n++) {
            int r = live.at[n];
            PUSH(s, places, &registers[r]);
            text_printf(s, &outputs, "=%c,", scalar_is_int(result->type->scalar) ? 'r' : 'f');
            text_printf(s, &inputs, "%d,", args.count);
            PUSH(s, types, LLVMTypeOf(registers[r]));
            PUSH(s, args, registers[r]);
        }
    }
    for (; l->own->running.count > op->attr[0]; l->own->running.count--, l->own->running.capacity--) {
        const Regs *held = l->own->running.at++;
        for (int i = 0; i < held->count; i++) {
            text_printf(s, &inputs, "r,");
            PUSH(s, args, held->at[i]);
        }
    }
    if (follows_arithmetic(op))
        end_block(l);
    const char *text = tp_format(s, "wgmma.wait_group.sync.aligned %d;", (int)op->attr[0]);
    LLVMTypeRef type =
        types.count ? LLVMStructTypeInContext(l->e.context, types.at, (unsigned)types.count, false) : l->e.none;
    const char *constraints =
        tp_format(s, "%s%s~{memory}", types.count ? outputs.data : "", args.count ? inputs.data : "");
    Reg finished = emit_asm(&l->e, text, constraints, type, args.count, args.at, true);
    for (int r = 0; r < types.count; r++)
        *places.at[r] = LLVMBuildExtractValue(l->e.b, finished, (unsigned)r, "");
    for (int i = 0; i < op->result_count; i++)
        lower_define(l, op->results[i], tiles[i]);
}
