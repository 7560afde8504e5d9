/* Atomics on global memory. Each is relaxed, between fences that the whole tile shares. A scalar atomic acts for the
 * whole program: one thread runs it, after a barrier if it releases and before one if it acquires. */
#include "backend_amd/amd.h"

static const char *scope_of(const Op *op) {
    static const char *const scopes[] = {"agent", "workgroup", ""};
    return scopes[op->attr[ATTR_SCOPE]];
}

static bool adds_floats(const Op *op) {
    return op->code == OP_ATOMIC && op->attr[ATTR_ATOMIC_KIND] == ATOMIC_FADD;
}

static Reg compare_and_swap(const Access *a, Reg address, Reg expected, Reg desired) {
    Emit *e = a->e;
    Reg pair = LLVMBuildAtomicCmpXchgSyncScope(e->b, address, expected, desired, LLVMAtomicOrderingMonotonic,
                                               LLVMAtomicOrderingMonotonic, amd_scope(e, scope_of(a->op)));
    return LLVMBuildExtractValue(e->b, pair, 0, "");
}

static Reg modify(const Access *a, Reg address, Reg value) {
    static const LLVMAtomicRMWBinOp codes[] = {LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpFAdd, LLVMAtomicRMWBinOpAnd,
                                               LLVMAtomicRMWBinOpOr,  LLVMAtomicRMWBinOpXor,  LLVMAtomicRMWBinOpMin,
                                               LLVMAtomicRMWBinOpMax, LLVMAtomicRMWBinOpUMin, LLVMAtomicRMWBinOpUMax,
                                               LLVMAtomicRMWBinOpXchg};
    Emit *e = a->e;
    Reg old = LLVMBuildAtomicRMWSyncScope(e->b, codes[a->op->attr[ATTR_ATOMIC_KIND]], address, value,
                                          LLVMAtomicOrderingMonotonic, amd_scope(e, scope_of(a->op)));
    /* Without these, most become loops of swaps. Memory that the host shares finely needs the system's scope. */
    if (a->op->attr[ATTR_SCOPE] != SCOPE_SYS)
        amd_set_metadata(e, old, "amdgpu.no.fine.grained.memory", 0, NULL);
    if (adds_floats(a->op) && a->scalar == TY_F32)
        amd_set_metadata(e, old, "amdgpu.ignore.denormal.mode", 0, NULL);
    return old;
}

static void update(const Access *a, int element, int count, Reg predicate, Reg *old) {
    Emit *e = a->e;
    Reg values[2] = {access_operand(a, ACCESS_VALUE, element), access_operand(a, ACCESS_VALUE, element + count - 1)};
    Reg value = adds_floats(a->op) ? amd_gather(e, count, values) : emit_pack(e, a->scalar, 1, values);
    Reg address = amd_address(a, element), found = NULL;
    Branch branch = amd_if(a->l, predicate);
    if (a->op->code == OP_CAS)
        found = compare_and_swap(a, address,
                                 emit_pack(e, a->scalar, 1, REGS(access_operand(a, ACCESS_EXPECTED, element))), value);
    else
        found = modify(a, address, value);
    amd_scatter(e, count, amd_end_if(a->l, branch, found, LLVMConstNull(LLVMTypeOf(found))), old);
    old[0] = emit_bitcast(e, old[0], emit_type(e, a->scalar));
}

/* The fence starts to write the cache back. On CDNA, LLVM 22 waits for that only if the wave has other accesses in
 * flight (llvm-project#178316), so the atomic could overtake what earlier stores left in the cache. */
static void release(Emit *e, const Op *op) {
    enum { ONLY_VECTOR_MEMORY = 0x0F70 };
    amd_fence(e, LLVMAtomicOrderingRelease, scope_of(op));
    if (op->attr[ATTR_SCOPE] != SCOPE_CTA && !is_rdna(e->c->target))
        emit_call(e, "llvm.amdgcn.s.waitcnt", e->none, 1, REGS(emit_i32(e, ONLY_VECTOR_MEMORY)));
}

void amd_lower_atomic(Lower *l, Op *op) {
    const Access access = access_describe(l, op), *a = &access;
    if (a->bytes == 1)
        SOURCE_ERROR(l->c, op->loc, "atomics need elements of 16 bits or more, not %s", scalar_name(a->scalar));
    int width = adds_floats(op) && a->bytes == 2 ? MIN(a->mask_run, 2) : 1;
    int64_t order = op->attr[ATTR_ORDER];
    bool is_scalar = !op->layout || !op->layout->index_bits;
    bool releases = order == ORDER_RELEASE || order == ORDER_ACQ_REL;
    /* A tile whose old values nobody reads learns nothing that acquiring could order. */
    bool acquires = order == ORDER_ACQUIRE || (order == ORDER_ACQ_REL && (is_scalar || access_result_used(a)));
    Reg first = lower_is_first_copy(l, op->layout), *old = NEW_ARRAY(&l->c->s, Reg, a->count);
    if (releases)
        release(a->e, op);
    if (releases && is_scalar)
        l->backend->barrier(l);
    for (int i = 0; i < a->count; i += width)
        update(a, i, width, access_both(a, first, access_operand(a, ACCESS_MASK, i)), old + i);
    if (acquires)
        amd_fence(a->e, LLVMAtomicOrderingAcquire, scope_of(op));
    if (acquires && is_scalar && !access_shares_result(a))
        l->backend->barrier(l);
    access_define(a, old);
}
