/* Loads and stores on global memory. */
#include "backend_amd/amd.h"

enum { MAX_VECTOR = 16 };

Branch amd_if(Lower *l, Reg condition) {
    Branch branch = {LLVMGetInsertBlock(l->e.b), NULL};
    if (!emit_is_true(condition)) {
        branch.end = emit_if(&l->e, condition);
        lower_enter(l);
    }
    return branch;
}

Reg amd_end_if(Lower *l, Branch branch, Reg inside, Reg outside) {
    if (!branch.end)
        return inside;
    lower_leave(l);
    LLVMBasicBlockRef last = LLVMGetInsertBlock(l->e.b);
    emit_end_if(&l->e, branch.end);
    if (!inside)
        return NULL;
    Reg phi = emit_phi(&l->e, outside, branch.before);
    emit_incoming(phi, inside, last);
    return phi;
}

Reg amd_address(const Access *a, int element) {
    Place place = access_place(a, element);
    return LLVMBuildGEP2(a->e->b, a->e->i8, place.pointer, REGS(emit_i64(a->e, place.distance)), 1, "");
}

static bool is_streamed(const Op *op) {
    return op->attr[ATTR_CACHE] == CACHE_CS || (op->code == OP_LOAD && op->attr[ATTR_CACHE] == CACHE_CG);
}

static bool skips_caches(const Op *op) {
    return op->attr[ATTR_VOLATILE] || op->attr[ATTR_CACHE] == CACHE_CV || op->attr[ATTR_CACHE] == CACHE_WT;
}

/* An address as passes/buffers.c splits it. */
typedef struct Split {
    Reg base, offset;
} Split;

static Split split_pointer(Lower *l, Value *pointer, const Layout *layout, uint32_t at) {
    Emit *e = &l->e;
    const Op *op = pointer->op;
    if (!pointer->type->rank)
        return (Split){lower_scalar(l, pointer), emit_i32(e, 0)};
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        return split_pointer(l, op->operands[0],
                             layout_through(l->c, layout, &map, type_index_bits(op->operands[0]->type)),
                             bitmap_apply(&map, at));
    }
    Split split = split_pointer(l, op->operands[0], layout, at);
    if (op->code != OP_ADDPTR)
        return split;
    bool is_uniform = value_from(op->operands[1], OP_SPLAT);
    Reg step = resize(e, lower_element(l, op->operands[1], layout, at), is_uniform ? e->i64 : e->i32, true);
    step = with_int(e, LLVMMul, step, op->attr[0]);
    if (is_uniform)
        split.base = LLVMBuildGEP2(e->b, e->i8, split.base, &step, 1, "");
    else
        split.offset = binary(e, LLVMAdd, split.offset, step);
    return split;
}

/* Unless it `is_open`, the buffer is empty. For one that may differ between lanes LLVM would make a loop. */
static Reg buffer_at(Lower *l, Reg base, Reg is_open) {
    Emit *e = &l->e;
    enum { BYTES = 0x7FFFFFFE, CDNA_FLAGS = 0x27000, RDNA_FLAGS = 0x31027000 }; /* raw words, checked against BYTES */
    Reg size = choose(e, is_open, emit_i64(e, BYTES), emit_i64(e, 0));
    if (l->own->lanes_make_scalars) {
        base = amd_uniform(e, base);
        size = amd_uniform(e, size);
    }
    return emit_call(
        e, "llvm.amdgcn.make.buffer.rsrc.p8.p1", LLVMPointerTypeInContext(e->context, AMD_BUFFER_SPACE), 4,
        REGS(base, emit_const(e, TY_I16, 0), size, emit_i32(e, is_rdna(e->c->target) ? RDNA_FLAGS : CDNA_FLAGS)));
}

static bool is_in_block(Reg value, LLVMBasicBlockRef block) {
    return LLVMIsAInstruction(value) && LLVMGetInstructionParent(value) == block;
}

/* A lane whose offset is past the buffer's end loads 0 and stores nothing. A part of the mask that was worked out
 * earlier, mostly before the loop, goes in by itself, and in a way that LLVM hoists and does not merge again. */
static Reg only_where(Emit *e, Reg predicate, Reg offset) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->b);
    bool is_both = is_in_block(predicate, here) && LLVMGetInstructionOpcode(predicate) == LLVMAnd;
    for (unsigned i = 0; is_both && i < 2; i++) {
        Reg earlier = LLVMGetOperand(predicate, i), later = LLVMGetOperand(predicate, 1 - i);
        if (!is_in_block(earlier, here)) {
            Reg far = choose(e, earlier, emit_i32(e, 0), emit_i32(e, INT32_MIN));
            return only_where(e, later, LLVMBuildFreeze(e->b, binary(e, LLVMOr, offset, far), ""));
        }
    }
    return emit_is_true(predicate) ? offset : choose(e, predicate, offset, emit_i32(e, INT32_MIN));
}

/* Of a buffer instruction. `.cg` reads past the cache that only its own compute unit keeps up to date. */
static int cache_policy(const Access *a) {
    enum { GLC = 1, SC0_NT = 3, SCOPE_DEVICE = 16 };
    Family family = a->e->c->target->family;
    if (a->op->code != OP_LOAD || a->op->attr[ATTR_CACHE] != CACHE_CG)
        return 0;
    return family == RDNA4 ? SCOPE_DEVICE : family == CDNA3 || family == CDNA4 ? SC0_NT : GLC;
}

/* A mask, as a scalar and the rest, which is NULL if all lanes are live. Only a buffer's size can stand for a scalar.
 */
typedef struct Mask {
    Reg scalar;
    Value *tile;
} Mask;

static Mask mask_of(const Access *a) {
    Value *mask = a->op->operands[ACCESS_MASK];
    bool fills_with_zero = a->op->code == OP_STORE || ir_is_const(a->op->operands[ACCESS_VALUE], 0);
    if (a->op->attr[ATTR_BUFFER] && fills_with_zero && a->mask_run == a->vector) {
        if (value_from(mask, OP_SPLAT))
            return (Mask){lower_scalar(a->l, mask->op->operands[0]), NULL};
        for (int i = 0; i < 2 && value_from(mask, OP_AND) && !mask->layout; i++)
            if (value_from(mask->op->operands[i], OP_SPLAT))
                return (Mask){lower_scalar(a->l, mask->op->operands[i]->op->operands[0]), mask->op->operands[1 - i]};
    }
    return (Mask){emit_const(a->e, TY_I1, 1), mask};
}

/* Vectors whose masks are known to be equal get the same one. */
static Coverage coverage_of(const Access *a, int first) {
    if (!a->op->attr[ATTR_BUFFER] || a->mask_run < a->vector)
        return access_coverage(a, first);
    Value *tile = mask_of(a).tile;
    uint32_t offset = a->offsets[first] & (uint32_t)a->op->attr[ATTR_BUFFER];
    Reg live = tile ? lower_element(a->l, tile, a->op->layout, offset) : emit_const(a->e, TY_I1, 1);
    return (Coverage){live, live};
}

static Reg transfer_by_buffer(const Access *a, int element, int count, Reg predicate, Reg data) {
    Emit *e = a->e;
    int bytes = count * a->bytes, distance = 0;
    uint32_t start = access_run_start(a, element, &distance);
    Split split = split_pointer(a->l, a->op->operands[ACCESS_POINTER], a->op->layout, start);
    Reg offset = with_int(e, LLVMAdd, split.offset, distance), none = emit_i32(e, 0),
        buffer = buffer_at(a->l, split.base, mask_of(a).scalar);
    offset = only_where(e, predicate, offset);
    const char *type = tp_format(&e->c->s, bytes > 4 ? "v%di32" : "i%d", bytes > 4 ? bytes / 4 : 8 * bytes);
    if (a->op->code == OP_STORE)
        return emit_call(e, tp_format(&e->c->s, "llvm.amdgcn.raw.ptr.buffer.store.%s", type), e->none, 5,
                         REGS(data, buffer, offset, none, none));
    Reg loaded = emit_call(e, tp_format(&e->c->s, "llvm.amdgcn.raw.ptr.buffer.load.%s", type), LLVMTypeOf(data), 4,
                           REGS(buffer, offset, none, emit_i32(e, cache_policy(a))));
    bool fills_with_zero = ir_is_const(a->op->operands[ACCESS_VALUE], 0) && count == a->vector;
    return fills_with_zero || emit_is_true(predicate) ? loaded : choose(e, predicate, loaded, data);
}

/* Stores `data`, or loads in its place, where the predicate holds. */
static Reg transfer(const Access *a, int element, int count, Reg predicate, Reg data) {
    Emit *e = a->e;
    bool is_load = a->op->code == OP_LOAD;
    if (LLVMIsNull(predicate))
        return data;
    if (a->op->attr[ATTR_BUFFER])
        return transfer_by_buffer(a, element, count, predicate, data);
    Reg address = amd_address(a, element);
    Branch branch = amd_if(a->l, predicate);
    Reg access = is_load ? LLVMBuildLoad2(e->b, LLVMTypeOf(data), address, "") : LLVMBuildStore(e->b, data, address);
    LLVMSetAlignment(access, (unsigned)(count * a->bytes));
    LLVMSetVolatile(access, skips_caches(a->op));
    if (is_streamed(a->op))
        amd_set_metadata(e, access, "nontemporal", 1, (LLVMMetadataRef[]){LLVMValueAsMetadata(emit_i32(e, 1))});
    return amd_end_if(a->l, branch, is_load ? access : NULL, data);
}

/* Moves the live parts of a vector that is only partly live. */
static Reg transfer_parts(const Access *a, int first, Reg is_partial, Reg data) {
    Reg elements[MAX_VECTOR];
    amd_unpack(a->l, a->scalar, a->vector, data, elements);
    for (int i = 0; i < a->vector; i += a->mask_run) {
        Reg live = access_both(a, is_partial, access_operand(a, ACCESS_MASK, first + i));
        Reg part = transfer(a, first + i, a->mask_run, live, amd_pack(a->l, a->scalar, a->mask_run, elements + i));
        if (a->op->code == OP_LOAD)
            amd_unpack(a->l, a->scalar, a->mask_run, part, elements + i);
    }
    return amd_pack(a->l, a->scalar, a->vector, elements);
}

static void mend_partial_vectors(const Access *a, Reg any_partial, const Reg *is_partial, Reg *data) {
    int vectors = a->count / a->vector;
    Reg *mended = NEW_ARRAY(&a->l->c->s, Reg, vectors);
    Branch branch = amd_if(a->l, any_partial);
    for (int v = 0; v < vectors; v++)
        mended[v] = LLVMIsNull(is_partial[v]) ? data[v] : transfer_parts(a, v * a->vector, is_partial[v], data[v]);
    LLVMBasicBlockRef last = LLVMGetInsertBlock(a->e->b);
    amd_end_if(a->l, branch, NULL, NULL);
    for (int v = 0; v < vectors && a->op->code == OP_LOAD; v++) {
        data[v] = branch.end ? emit_phi(a->e, data[v], branch.before) : mended[v];
        if (branch.end)
            emit_incoming(data[v], mended[v], last);
    }
}

static Reg packed_values(const Access *a, int first) {
    Reg elements[MAX_VECTOR];
    for (int i = 0; i < a->vector; i++)
        elements[i] = access_operand(a, ACCESS_VALUE, first + i);
    return amd_pack(a->l, a->scalar, a->vector, elements);
}

/* Whether this is the last of some loads that passes/preload.c put before a product. To save registers, LLVM would
 * move them behind it. */
static bool starts_next_trip(const Op *load) {
    const Op *next = load->next;
    while (op_is(next, PURE))
        next = next->next;
    for (int i = 0; next->code == OP_MMA && i < load->parent->last->operand_count; i++)
        if (load->parent->last->operands[i] == load->results[0])
            return true;
    return false;
}

/* All whole vectors go first, so that they are in flight together; one branch then skips the rare rest. */
void amd_lower_access(Lower *l, Op *op) {
    const Access access = access_describe(l, op), *a = &access;
    Emit *e = &l->e;
    bool is_load = op->code == OP_LOAD;
    int vectors = a->count / a->vector;
    Reg active = !is_load || access_shares_result(a) ? lower_is_first_copy(l, op->layout) : emit_const(e, TY_I1, 1);
    Reg *data = NEW_ARRAY(&l->c->s, Reg, vectors), *is_partial = NEW_ARRAY(&l->c->s, Reg, vectors);
    Reg none = LLVMConstNull(e->i1), any_partial = none;
    for (int v = 0; v < vectors; v++) {
        int first = v * a->vector;
        Coverage coverage = coverage_of(a, first);
        data[v] = packed_values(a, first);
        Reg moved = transfer(a, first, a->vector, access_both(a, coverage.all, active), data[v]);
        data[v] = is_load ? moved : data[v];
        is_partial[v] = none;
        if (coverage.all != coverage.any) {
            is_partial[v] = access_both(a, coverage.any, LLVMBuildNot(e->b, coverage.all, ""));
            any_partial = any_partial == none ? is_partial[v] : binary(e, LLVMOr, any_partial, is_partial[v]);
        }
    }
    if (any_partial != none)
        mend_partial_vectors(a, access_both(a, any_partial, active), is_partial, data);
    if (is_load) {
        Reg *elements = NEW_ARRAY(&l->c->s, Reg, a->count);
        for (int i = 0; i < a->count; i += a->vector)
            amd_unpack(a->l, a->scalar, a->vector, data[i / a->vector], elements + i);
        access_define(a, elements);
    }
    if (is_load && starts_next_trip(op))
        emit_call(e, "llvm.amdgcn.sched.barrier", e->none, 1, REGS(emit_i32(e, 0)));
}
