/* The elements, masks and addresses of an access to global memory. */
#include "lower/access.h"

#include "lower/arithmetic.h"
#include "passes/coalesce.h"
#include "passes/fact.h"
#include "passes/realign.h"
#include "passes/scratch.h"

/* The index bits that number the elements of an aligned group along the access's axis. */
static uint32_t group_bits(const Op *op, int64_t size) {
    const Type *type = op->operands[ACCESS_POINTER]->type;
    if (!op->layout || !type->rank)
        return 0;
    int axis = (int)op->attr[ATTR_AXIS];
    return (uint32_t)(MAX(size, 1) - 1) << type_axis_shift(type, axis) & type_axis_mask(type, axis);
}

Access access_describe(Lower *l, Op *op) {
    Scalar scalar = op->operands[ACCESS_VALUE]->type->scalar;
    Access a = {l, &l->e, op, scalar, scalar_bytes(scalar), op->layout ? layout_registers(op->layout) : 1, 1, 1, NULL};
    uint32_t registers = op->layout ? op->layout->register_mask : 0, inner = 0;
    int64_t widest = access_is_realigned(op, op->layout) ? VECTOR_BYTES / a.bytes : op->attr[ATTR_VECTOR];
    for (uint32_t bits = group_bits(op, widest); bits & -bits & registers; bits &= bits - 1)
        inner |= bits & -bits;
    a.vector = 1 << __builtin_popcount(inner);
    a.mask_run = (int)MIN(MAX(op->attr[ATTR_MASK_RUN], 1), a.vector);
    a.offsets = NEW_ARRAY(&l->c->s, uint32_t, a.count);
    uint32_t outer = 0, outer_bits = registers & ~inner;
    for (int i = 0; i < a.count; i += a.vector, outer = (outer - outer_bits) & outer_bits)
        for (int j = 0; j < a.vector; j++)
            a.offsets[i + j] = outer | (uint32_t)j * (inner & -inner);
    return a;
}

Reg access_operand(const Access *a, int operand, int element) {
    return lower_element(a->l, a->op->operands[operand], a->op->layout, a->offsets[element]);
}

Reg access_both(const Access *a, Reg x, Reg y) {
    if (x == y || emit_is_true(y) || LLVMIsNull(x))
        return x;
    return emit_is_true(x) || LLVMIsNull(y) ? y : binary(a->e, LLVMAnd, x, y);
}

bool access_result_used(const Access *a) {
    return a->l->users[a->op->results[0]->id].count > 0;
}

bool access_shares_result(const Access *a) {
    return scratch_bytes(a->l->c, a->op, access_result_used(a)) > 0;
}

void access_define(const Access *a, const Reg *elements) {
    Lower *l = a->l;
    Emit *e = a->e;
    const Layout *layout = a->op->layout;
    Reg *registers = NEW_ARRAY(&l->c->s, Reg, a->count), base = NULL;
    if (access_shares_result(a)) {
        base = with_int(e, LLVMMul, layout ? lower_thread_linear(l, layout->thread) : emit_i32(e, 0), a->bytes);
        LLVMBasicBlockRef end = emit_if(e, lower_is_first_copy(l, layout));
        lower_enter(l);
        for (int i = 0; i < a->count; i++)
            LLVMBuildStore(e->b, elements[i],
                           lower_shared_pointer(l, base, a->op->shared_offset + (int)a->offsets[i] * a->bytes));
        lower_leave(l);
        emit_end_if(e, end);
        l->backend->barrier(l);
    }
    for (int i = 0; i < a->count; i++) {
        Reg at = base ? lower_shared_pointer(l, base, a->op->shared_offset + (int)a->offsets[i] * a->bytes) : NULL;
        registers[layout ? layout_register_at(layout, a->offsets[i]) : 0] =
            at ? LLVMBuildLoad2(e->b, emit_type(e, a->scalar), at, "") : elements[i];
    }
    lower_define(l, a->op->results[0], registers);
}

/* A run of consecutive addresses takes one pointer, and the instruction adds a constant. */
uint32_t access_run_start(const Access *a, int element, int *distance) {
    uint32_t run = group_bits(a->op, MAX(a->op->attr[ATTR_RUN], a->vector)), offset = a->offsets[element];
    *distance = run ? (int)((offset & run) / (run & -run)) * a->bytes : 0;
    return offset & ~run;
}

Place access_place(const Access *a, int element) {
    Place place = {NULL, 0, false};
    uint32_t start = access_run_start(a, element, &place.distance);
    place.pointer = lower_element(a->l, a->op->operands[ACCESS_POINTER], a->op->layout, start);
    return place;
}

Coverage access_coverage(const Access *a, int element) {
    if (a->mask_run < a->vector)
        return lower_coverage(a->l, a->op->operands[ACCESS_MASK], a->op->layout, a->offsets[element],
                              a->offsets[a->vector - 1]);
    Reg mask = access_operand(a, ACCESS_MASK, element);
    return (Coverage){mask, mask};
}
