/* Atomics. No CPU has an atomic instruction on vectors, so each runs under the lock of its page of memory, and the lock
 * is kept for as long as the op stays in that page. Some use atomic instructions as well: those of system scope,
 * since another process does not see the locks; and those that may be waiting for a plain store, which takes none. */
#include "backend_cpu/cpu.h"
#include "passes/flow.h"

typedef struct Atomic {
    Cpu *k;
    const Op *op;
    Scalar scalar;
    bool exchanges; /* by an atomic instruction, an element at a time */
    Reg held;       /* a variable: the number of the page whose lock is held */
} Atomic;

static void lock(const Atomic *a, Reg address) {
    Cpu *k = a->k;
    Emit *e = k->e;
    Reg page = with_int(e, LLVMLShr, address, LOCK_SPAN_BITS);
    Branch moves = cpu_if(k, LLVMBuildICmp(e->b, LLVMIntNE, page, cpu_get(k, a->held), ""), ODDS_RARE);
    emit_call(e, "tilepy_lock", e->none, 2, REGS(k->worker, address));
    cpu_set(k, a->held, page);
    cpu_end_if(k, &moves);
}

static Reg as_integer(Cpu *k, Scalar scalar, Reg x) {
    return LLVMBuildBitCast(k->e->b, x, cpu_type_like(cpu_type(k, scalar_int_of_bits(scalar_bits(scalar))), x), "");
}

static Reg add_floats(const Atomic *a, Reg old, Reg value) {
    Cpu *k = a->k;
    if (scalar_bits(a->scalar) > 16)
        return binary(k->e, LLVMFAdd, old, value);
    old = cpu_from_half(k, a->scalar, old);
    return cpu_to_half(k, a->scalar, binary(k->e, LLVMFAdd, old, cpu_from_half(k, a->scalar, value)));
}

static Reg updated(const Atomic *a, Reg old, Reg value, Reg expected) {
    Emit *e = a->k->e;
    if (a->op->code == OP_CAS) {
        Reg found = as_integer(a->k, a->scalar, old);
        return choose(e, LLVMBuildICmp(e->b, LLVMIntEQ, found, as_integer(a->k, a->scalar, expected), ""), value, old);
    }
    switch ((AtomicKind)a->op->attr[ATTR_ATOMIC_KIND]) {
    case ATOMIC_ADD: return binary(e, LLVMAdd, old, value);
    case ATOMIC_FADD: return add_floats(a, old, value);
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

static Reg update_by_exchange(const Atomic *a, Reg pointer, Reg value, Reg expected) {
    Cpu *k = a->k;
    Emit *e = k->e;
    LLVMBasicBlockRef again = emit_block(e, ""), done = emit_block(e, "");
    LLVMBuildBr(e->b, again);
    LLVMPositionBuilderAtEnd(e->b, again);
    Reg old = cpu_load(k, a->scalar, 1, pointer), wanted = updated(a, old, value, expected);
    LLVMSetOrdering(old, LLVMAtomicOrderingMonotonic);
    Reg outcome = LLVMBuildAtomicCmpXchg(e->b, pointer, as_integer(k, a->scalar, old), as_integer(k, a->scalar, wanted),
                                         LLVMAtomicOrderingSequentiallyConsistent, LLVMAtomicOrderingAcquire, false);
    LLVMBuildCondBr(e->b, LLVMBuildExtractValue(e->b, outcome, 1, ""), done, again);
    LLVMPositionBuilderAtEnd(e->b, done);
    return old;
}

static Reg update(const Atomic *a, Reg address, Reg value, Reg expected) {
    Cpu *k = a->k;
    Reg pointer = cpu_pointer(k, address);
    lock(a, address);
    if (a->exchanges)
        return update_by_exchange(a, pointer, value, expected);
    Reg old = cpu_load(k, a->scalar, cpu_lanes(value), pointer);
    cpu_store(k, updated(a, old, value, expected), pointer);
    return old;
}

static void update_lanes(const Atomic *a, const Place *place, Reg value, Reg expected, Reg result) {
    Cpu *k = a->k;
    Reg addresses = cpu_evaluate(k, a->op->operands[ACCESS_POINTER], place);
    Lanes each = cpu_each_lane(k, cpu_evaluate(k, a->op->operands[ACCESS_MASK], place), cpu_lanes(value));
    Reg address = cpu_lane_of(k, &each, addresses);
    value = cpu_lane_of(k, &each, value);
    cpu_set_lane(k, &each, result, update(a, address, value, cpu_lane_of(k, &each, expected)));
    cpu_end_lanes(k, &each);
}

/* `consecutive` says whether the lanes are. */
static Reg update_vector(const Atomic *a, const Place *place, Reg consecutive) {
    Cpu *k = a->k;
    Emit *e = k->e;
    Reg value = cpu_evaluate_lanes(k, a->op->operands[ACCESS_VALUE], place);
    Reg expected = a->op->code == OP_CAS ? cpu_evaluate_lanes(k, a->op->operands[ACCESS_EXPECTED], place) : value;
    Reg result = cpu_variable(k, LLVMTypeOf(value));
    cpu_set(k, result, LLVMConstNull(LLVMTypeOf(value)));
    if (LLVMIsNull(consecutive) || a->exchanges) {
        update_lanes(a, place, value, expected, result);
        return cpu_get(k, result);
    }
    Place first = cpu_without_lanes(place);
    Reg address = cpu_evaluate(k, a->op->operands[ACCESS_POINTER], &first);
    Reg unmasked = cpu_all(k, cpu_evaluate(k, a->op->operands[ACCESS_MASK], place));
    Reg in_one_page = test_int(e, LLVMIntULE, with_int(e, LLVMAnd, address, (1 << LOCK_SPAN_BITS) - 1),
                               (1 << LOCK_SPAN_BITS) - cpu_lanes(value) * scalar_bytes(a->scalar));
    Branch together = cpu_if(k, cpu_both(k, cpu_both(k, consecutive, unmasked), in_one_page), ODDS_LIKELY);
    cpu_set(k, result, update(a, address, value, expected));
    cpu_else(k, &together);
    update_lanes(a, place, value, expected, result);
    cpu_end_if(k, &together);
    return cpu_get(k, result);
}

void cpu_lower_atomic(Cpu *k, Op *op) {
    Emit *e = k->e;
    Value *result = op->results[0];
    bool may_poll = k->users[result->id].count && flow_enclosing_loop(op);
    Atomic a = {k, op, result->type->scalar, may_poll || op->attr[ATTR_SCOPE] == SCOPE_SYS, cpu_variable(k, e->i64)};
    Rows rows = cpu_rows_of(k, op);
    bool keeps = result->type->rank && k->users[result->id].count;
    Tile *tile = keeps ? cpu_define_tile(k, result, &rows.order, NULL) : NULL;
    cpu_set(k, a.held, emit_i64(e, -1));
    if (op->attr[ATTR_ORDER] == ORDER_RELEASE || op->attr[ATTR_ORDER] == ORDER_ACQ_REL)
        LLVMBuildFence(e->b, LLVMAtomicOrderingRelease, false, "");
    Place row = cpu_lanes_of(&rows.order, rows.bits);
    cpu_loop(k, &row, &rows.order, rows.bits, rows.order.bits - rows.bits);
    Place start = cpu_without_lanes(&row);
    bool is_stream =
        rows.consecutive && cpu_note_row(k, op, k->scope->index, cpu_evaluate(k, op->operands[ACCESS_POINTER], &start));
    Reg ahead = is_stream ? NULL : cpu_row_ahead(k, op, &rows, &row);
    Reg consecutive = cpu_row_is_consecutive(k, op, &rows, &row);
    Place place = cpu_along_row(k, &rows, &row, rows.lane_bits, NULL);
    cpu_prefetch(k);
    cpu_prefetch_row(k, op, ahead, rows.lane_bits);
    Reg old = update_vector(&a, &place, consecutive);
    if (tile)
        cpu_write(k, tile, &place, old);
    cpu_end_sweep(k);
    emit_call(e, "tilepy_unlock", e->none, 1, &k->worker);
    k->tiles[result->id] = tile;
    k->scalars[result->id] = old;
}
