/* Moves tiles between registers and shared memory. */
#include "ir/trace.h"
#include "lower/exchange.h"

enum { MAX_MOVED = 16 };

typedef struct Mover {
    Lower *l;
    const Layout *layout;
    const SharedTile *tile;
    SharedMove move;
    int count, words;       /* in one instruction */
    uint32_t rest;          /* the register bits that number the instructions */
    int numbers[MAX_MOVED]; /* what each element of an instruction adds to the register's number */
    Reg base, own;
    uint32_t own_bits; /* the address bits that depend on the thread */
    Map starts;
} Mover;

static void trace_move(const Lower *l, const SharedTile *tile, const SharedMove *move, bool store) {
    TracedMove traced = {.stamp = stamp_of(l->e.loc),
                         .bytes = tile->size << move->bit_count,
                         .span = move->span,
                         .conflicts = move->conflicts,
                         .store = store,
                         .matrix = move->kind != MOVE_VECTOR};
    memcpy(traced.address, move->address, sizeof traced.address);
    PUSH(&l->c->s, l->c->trace->moves, traced);
}

static Mover mover_new(Lower *l, Scalar scalar, const Layout *layout, const SharedTile *tile, Reg base, uint32_t pair,
                       bool store) {
    Mover m = {.l = l, .layout = layout, .tile = tile, .rest = layout->register_mask, .base = base};
    m.move = plan_shared_move(l->c->target, layout, tile, pair, store);
    if (l->c->trace)
        trace_move(l, tile, &m.move, store);
    m.count = 1 << m.move.bit_count;
    m.words = word_count(scalar, m.count);
    for (int bit = 0; bit < m.move.bit_count; bit++) {
        m.rest &= ~m.move.bits[bit];
        for (int i = 0; i < 1 << bit; i++)
            m.numbers[i | 1 << bit] = m.numbers[i] | layout_register_at(layout, m.move.bits[bit]);
    }
    for (int t = 0; t < layout->thread_bits; t++)
        m.own_bits |= m.move.address[t];
    m.own = lower_thread_linear(l, m.move.address);
    return m;
}

/* Address bits that no thread bit touches are an immediate offset; the others take a register for each pattern. */
static Reg address(Mover *m, uint32_t offset) {
    Emit *e = &m->l->e;
    uint32_t bytes = m->tile->origin ^ bitmap_apply(&m->tile->bytes, offset), pattern = bytes & m->own_bits;
    void **start = map_slot(&e->c->s, &m->starts, &pattern, sizeof pattern);
    if (!*start)
        *start = LLVMBuildAdd(e->b, m->base, LLVMBuildXor(e->b, m->own, emit_i32(e, pattern), ""), "");
    return lower_shared_pointer(m->l, *start, (int)(bytes ^ pattern));
}

static LLVMTypeRef vector_type(const Mover *m) {
    const Emit *e = &m->l->e;
    return m->words > 1 ? LLVMVectorType(e->i32, (unsigned)m->words)
                        : LLVMIntTypeInContext(e->context, (unsigned)(8 * m->move.span));
}

static void store_words(Mover *m, Reg pointer, const Reg *words) {
    Emit *e = &m->l->e;
    if (m->move.kind != MOVE_VECTOR) {
        m->l->backend->store_matrices(m->l, pointer, m->words, m->move.kind == MOVE_TRANSPOSED, words);
        return;
    }
    Reg vector =
        m->words > 1 ? LLVMGetPoison(vector_type(m)) : LLVMBuildIntCast2(e->b, *words, vector_type(m), false, "");
    for (int i = 0; m->words > 1 && i < m->words; i++)
        vector = LLVMBuildInsertElement(e->b, vector, words[i], emit_i32(e, i), "");
    LLVMSetAlignment(LLVMBuildStore(e->b, vector, pointer), (unsigned)m->move.span);
}

static void load_words(Mover *m, Reg pointer, Reg *words) {
    Emit *e = &m->l->e;
    if (m->move.kind != MOVE_VECTOR) {
        m->l->backend->load_matrices(m->l, pointer, m->words, m->move.kind == MOVE_TRANSPOSED, words);
        return;
    }
    Reg vector = LLVMBuildLoad2(e->b, vector_type(m), pointer, "");
    LLVMSetAlignment(vector, (unsigned)m->move.span);
    for (int i = 0; i < m->words; i++)
        words[i] = m->words > 1 ? LLVMBuildExtractElement(e->b, vector, emit_i32(e, i), "") : vector;
}

void shared_store_tile(Lower *l, Scalar scalar, const Layout *layout, const Reg *registers, const SharedTile *tile,
                       Reg base, uint32_t pair, uint32_t holder) {
    Mover m = mover_new(l, scalar, layout, tile, base, pair, true);
    uint32_t copies = layout_copy_bits(layout);
    LLVMBasicBlockRef end = copies ? emit_if(&l->e, thread_matches(l, copies, holder)) : NULL;
    lower_enter(l);
    for (int n = 0; n < subset_count(m.rest); n++) {
        uint32_t offset = subset_at(m.rest, n);
        Reg elements[MAX_MOVED], words[4];
        for (int i = 0, first = layout_register_at(layout, offset); i < m.count; i++)
            elements[i] = registers[first | m.numbers[i]];
        words_pack(l, scalar, m.count, elements, words);
        store_words(&m, address(&m, offset), words);
    }
    lower_leave(l);
    if (end)
        emit_end_if(&l->e, end);
}

Reg *shared_load_tile(Lower *l, Scalar scalar, const Layout *layout, const SharedTile *tile, Reg base, uint32_t pair) {
    Mover m = mover_new(l, scalar, layout, tile, base, pair, false);
    Reg *registers = NEW_ARRAY(&l->c->s, Reg, layout_registers(layout));
    for (int n = 0; n < subset_count(m.rest); n++) {
        uint32_t offset = subset_at(m.rest, n);
        Reg elements[MAX_MOVED], words[4];
        load_words(&m, address(&m, offset), words);
        words_unpack(l, scalar, m.count, words, elements);
        for (int i = 0, first = layout_register_at(layout, offset); i < m.count; i++)
            registers[first | m.numbers[i]] = elements[i];
    }
    return registers;
}

/* In tensor-core fragments, the two halves of a word are just below the first lane bit. */
static uint32_t fragment_pair(const Layout *layout) {
    return layout->thread[0] >> 1;
}

void lower_shared_store(Lower *l, Scalar scalar, const Layout *layout, const Reg *registers, const BitMap *bytes,
                        Reg base, uint32_t start) {
    SharedTile tile = {scalar_bytes(scalar), *bytes, start};
    shared_store_tile(l, scalar, layout, registers, &tile, base, fragment_pair(layout), 0);
}

Reg *lower_shared_load(Lower *l, Scalar scalar, const Layout *layout, const BitMap *bytes, Reg base, uint32_t start) {
    SharedTile tile = {scalar_bytes(scalar), *bytes, start};
    return shared_load_tile(l, scalar, layout, &tile, base, fragment_pair(layout));
}
