/* Atomics on global memory.
 *
 * A scalar atomic acts for the whole program: one thread runs it, after a barrier if it releases and before one if it
 * acquires. The atomics of a tile have no order among themselves, so they are relaxed and share their fences. */
#include "backend_nv/access.h"
#include "lower/arithmetic.h"

typedef struct Atomic {
    const Access *a;
    const char *order, *scope;
    bool returns; /* `atom` and not `red` */
} Atomic;

static AtomicKind kind_of(const Op *op) {
    return (AtomicKind)op->attr[ATTR_ATOMIC_KIND];
}

static bool has_instruction(const Access *a) {
    if (a->op->code == OP_CAS || a->bytes >= 4)
        return true;
    return kind_of(a->op) == ATOMIC_FADD && (a->scalar == TY_F16 || a->l->c->target->version >= 90);
}

/* Only float additions come in vectors: pairs of 16-bit floats, and from sm_90 on up to 16 bytes. */
static int width_of(const Access *a) {
    if (a->op->code == OP_CAS || kind_of(a->op) != ATOMIC_FADD || a->bytes > 4 || !has_instruction(a))
        return 1;
    return a->l->c->target->version >= 90 ? a->mask_run : MIN(a->mask_run, 4 / a->bytes);
}

static const char *operation_of(const Access *a, int count, int word_count) {
    static const char *const names[] = {"add.u", "add.f", "and.b", "or.b",  "xor.b",
                                        "min.s", "max.s", "min.u", "max.u", "exch.b"};
    Session *s = &a->l->c->s;
    const char *vector = word_count == 4 ? ".v4" : word_count == 2 ? ".v2" : "";
    if (kind_of(a->op) != ATOMIC_FADD)
        return tp_format(s, "%s%d", names[kind_of(a->op)], 8 * a->bytes);
    if (a->bytes == 2)
        return tp_format(s, "add.noftz%s.%s%s", vector, scalar_name(a->scalar), count > 1 ? "x2" : "");
    return tp_format(s, "add%s.%s", vector, scalar_name(a->scalar));
}

static Reg compare_and_swap(const Atomic *t, int element, Reg predicate, Reg expected, Reg desired) {
    const Access *a = t->a;
    Instruction i = {0};
    Reg old = LLVMConstNull(LLVMTypeOf(desired));
    text_printf(&a->l->c->s, &i.text, "atom.%s.%s.global.cas.b%d ", t->order, t->scope, 8 * a->bytes);
    instruction_outputs(a, &i, LLVMTypeOf(desired), 1);
    instruction_address(a, &i, access_place(a, element));
    instruction_inputs(a, &i, 1, &expected);
    instruction_inputs(a, &i, 1, &desired);
    instruction_emit(a, &i, predicate, &old);
    return old;
}

/* On the bits of 16-bit values. */
static Reg combine(const Access *a, Reg old, Reg value) {
    Emit *e = a->e;
    LLVMTypeRef type = emit_type(e, a->scalar);
    switch (kind_of(a->op)) {
    case ATOMIC_ADD: return binary(e, LLVMAdd, old, value);
    case ATOMIC_FADD:
        old = emit_bitcast(e, old, type);
        return emit_bitcast(e, binary(e, LLVMFAdd, old, emit_bitcast(e, value, type)), e->i16);
    case ATOMIC_AND: return binary(e, LLVMAnd, old, value);
    case ATOMIC_OR: return binary(e, LLVMOr, old, value);
    case ATOMIC_XOR: return binary(e, LLVMXor, old, value);
    case ATOMIC_SMIN: return emit_intrinsic(e, "llvm.smin", 2, REGS(old, value));
    case ATOMIC_SMAX: return emit_intrinsic(e, "llvm.smax", 2, REGS(old, value));
    case ATOMIC_UMIN: return emit_intrinsic(e, "llvm.umin", 2, REGS(old, value));
    case ATOMIC_UMAX: return emit_intrinsic(e, "llvm.umax", 2, REGS(old, value));
    default: return value;
    }
}

/* Guesses that memory holds 0; each failed swap gives the next guess. */
static Reg swap_until_done(const Atomic *t, int element, Reg predicate, Reg value) {
    Emit *e = t->a->e;
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b), loop = emit_block(e, "swap"), end = emit_block(e, "swapped");
    LLVMBuildBr(e->b, loop);
    LLVMPositionBuilderAtEnd(e->b, loop);
    Reg guess = emit_phi(e, emit_int_like(value, 0), before);
    Reg old = compare_and_swap(t, element, predicate, guess, combine(t->a, guess, value));
    emit_incoming(guess, old, LLVMGetInsertBlock(e->b));
    LLVMBuildCondBr(e->b, LLVMBuildICmp(e->b, LLVMIntEQ, old, guess, ""), end, loop);
    LLVMPositionBuilderAtEnd(e->b, end);
    return old;
}

static void update(const Atomic *t, int element, int count, Reg predicate, Reg *old) {
    const Access *a = t->a;
    Reg words[4] = {0};
    int word_count = access_pack(a, ACCESS_VALUE, element, count, words);
    if (a->op->code == OP_CAS) {
        access_pack(a, ACCESS_EXPECTED, element, 1, words + 1);
        words[0] = compare_and_swap(t, element, predicate, words[1], words[0]);
    } else if (!has_instruction(a)) {
        words[0] = swap_until_done(t, element, predicate, words[0]);
    } else {
        Instruction i = {0};
        text_printf(&a->l->c->s, &i.text, "%s.%s.%s.global.%s ", t->returns ? "atom" : "red", t->order, t->scope,
                    operation_of(a, count, word_count));
        if (t->returns)
            instruction_outputs(a, &i, LLVMTypeOf(words[0]), word_count);
        instruction_address(a, &i, access_place(a, element));
        instruction_inputs(a, &i, word_count, words);
        for (int k = 0; k < word_count; k++)
            words[k] = emit_int_like(words[k], 0);
        instruction_emit(a, &i, predicate, words);
    }
    access_unpack(a, count, words, old);
}

static void fence(const Atomic *t) {
    Emit *e = t->a->e;
    emit_asm(e, tp_format(&e->c->s, "fence.acq_rel.%s;", t->scope), "", e->none, 0, NULL, true);
}

void access_atomic(const Access *a) {
    static const char *const orders[] = {"relaxed", "acquire", "release", "acq_rel"};
    static const char *const scopes[] = {"gpu", "cta", "sys"};
    Lower *l = a->l;
    const Op *op = a->op;
    if (a->bytes == 1)
        SOURCE_ERROR(l->c, op->loc, "atomics need elements of 16 bits or more, not %s", scalar_name(a->scalar));
    int width = width_of(a);
    int64_t order = op->attr[ATTR_ORDER];
    bool is_scalar = !op->layout || !op->layout->index_bits, used = access_result_used(a);
    /* A tile whose old values nobody reads learns nothing that acquiring could order. */
    if (order == ORDER_ACQ_REL && !is_scalar && !used)
        order = ORDER_RELEASE;
    bool releases = order == ORDER_RELEASE || order == ORDER_ACQ_REL;
    bool acquires = order == ORDER_ACQUIRE || order == ORDER_ACQ_REL;
    bool fenced = a->count > width || !has_instruction(a);
    Atomic t = {a, orders[fenced ? ORDER_RELAXED : order], scopes[op->attr[ATTR_SCOPE]],
                used || acquires || (op->code == OP_ATOMIC && kind_of(op) == ATOMIC_XCHG)};
    Reg first = lower_is_first_copy(l, op->layout), *old = NEW_ARRAY(&l->c->s, Reg, a->count);
    if (releases && is_scalar)
        l->backend->barrier(l);
    if (releases && fenced)
        fence(&t);
    for (int i = 0; i < a->count; i += width)
        update(&t, i, width, access_both(a, first, access_operand(a, ACCESS_MASK, i)), old + i);
    if (acquires && fenced)
        fence(&t);
    if (acquires && is_scalar && !access_shares_result(a))
        l->backend->barrier(l);
    access_define(a, old);
}
