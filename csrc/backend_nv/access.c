/* Loads and stores on global memory, as predicated inline assembly that LLVM keeps in order. */
#include "backend_nv/access.h"

#include "lower/arithmetic.h"
#include "passes/realign.h"

enum { MAX_WORDS = 4, MAX_VECTOR = 16 };

static int per_word(const Access *a, int count) {
    return MIN(count, MAX(4 / a->bytes, 1));
}

bool access_in_producer(const Access *a) {
    return a->l->roles && ir_ancestor_in(a->l->roles->regions[0], a->op);
}

/* PTX has no 8-bit registers. */
int access_pack_elements(const Access *a, int count, const Reg *elements, Reg *words) {
    int share = per_word(a, count);
    for (int i = 0; i < count; i += share)
        words[i / share] = emit_pack(a->e, a->scalar, share, elements + i);
    if (count * a->bytes == 1)
        words[0] = resize(a->e, words[0], a->e->i16, false);
    return count / share;
}

int access_pack(const Access *a, int operand, int element, int count, Reg *words) {
    Reg elements[MAX_VECTOR];
    for (int i = 0; i < count; i++)
        elements[i] = access_operand(a, operand, element + i);
    return access_pack_elements(a, count, elements, words);
}

void access_unpack(const Access *a, int count, const Reg *words, Reg *elements) {
    int share = per_word(a, count);
    for (int i = 0; i < count; i += share) {
        Reg word = count * a->bytes == 1 ? resize(a->e, words[0], a->e->i8, false) : words[i / share];
        emit_unpack(a->e, a->scalar, share, word, elements + i);
    }
}

/* ---- Instructions ---- */

static char constraint_of(const Emit *e, LLVMTypeRef type) {
    return type == e->i1 ? 'b' : type == e->i16 ? 'h' : type == e->i32 ? 'r' : 'l';
}

/* Returns the operand's number. */
static int add_input(const Access *a, Instruction *i, Reg value) {
    text_printf(&a->l->c->s, &i->constraints, ",%c", constraint_of(a->e, LLVMTypeOf(value)));
    i->args[i->inputs] = value;
    return i->outputs + i->inputs++;
}

static void print_operands(const Access *a, Instruction *i, int first, int count) {
    for (int k = 0; k < count; k++)
        text_printf(&a->l->c->s, &i->text, "%s$%d%s",
                    k           ? ", "
                    : count > 1 ? "{"
                                : "",
                    first + k, count > 1 && k == count - 1 ? "}" : "");
}

void instruction_outputs(const Access *a, Instruction *i, LLVMTypeRef word, int count) {
    i->word = word;
    i->outputs = count;
    for (int k = 0; k < count; k++)
        text_printf(&a->l->c->s, &i->constraints, ",=%c", constraint_of(a->e, word));
    print_operands(a, i, 0, count);
    text_printf(&a->l->c->s, &i->text, ", ");
}

void instruction_inputs(const Access *a, Instruction *i, int count, const Reg *words) {
    int first = i->outputs + i->inputs;
    for (int k = 0; k < count; k++)
        add_input(a, i, words[k]);
    text_printf(&a->l->c->s, &i->text, ", ");
    print_operands(a, i, first, count);
}

void instruction_address(const Access *a, Instruction *i, Place place) {
    text_printf(&a->l->c->s, &i->text, place.distance ? "[$%d+%d]" : "[$%d]", add_input(a, i, place.pointer),
                place.distance);
}

void instruction_emit(const Access *a, Instruction *i, Reg predicate, Reg *words) {
    Emit *e = a->e;
    Session *s = &a->l->c->s;
    const char *guard = "";
    if (LLVMIsNull(predicate))
        return;
    if (!emit_is_true(predicate)) {
        guard = tp_format(s, "@$%d ", add_input(a, i, predicate));
        for (int k = 0; k < i->outputs; k++) {
            text_printf(s, &i->constraints, ",%d", k);
            i->args[i->inputs++] = words[k];
        }
    }
    LLVMTypeRef result = i->outputs > 1 ? emit_struct_of(e, i->word, i->outputs) : i->outputs ? i->word : e->none;
    Reg call = emit_asm(e, tp_format(s, "%s%s;", guard, i->text.data), i->constraints.data + 1, result, i->inputs,
                        i->args, true);
    for (int k = 0; k < i->outputs; k++)
        words[k] = i->outputs > 1 ? LLVMBuildExtractValue(e->b, call, (unsigned)k, "") : call;
}

/* ---- Loads and stores ---- */

void access_transfer(const Access *a, Place place, int count, Reg predicate, Reg *words) {
    static const char *const caches[] = {"", ".ca", ".cg", ".cs", ".cv", ".wb", ".wt"};
    static const char *const evictions[] = {"", "evict_first", "evict_last"};
    Session *s = &a->l->c->s;
    bool is_load = a->op->code == OP_LOAD, is_volatile = is_load && a->op->attr[ATTR_VOLATILE];
    int64_t cache = is_volatile ? CACHE_DEFAULT : a->op->attr[ATTR_CACHE];
    int64_t evict = is_volatile ? EVICT_DEFAULT : a->op->attr[ATTR_EVICT];
    int share = per_word(a, count), word_count = count / share;
    Instruction i = {0};
    text_printf(s, &i.text, "%s%s.global%s", is_load ? "ld" : "st", is_volatile ? ".volatile" : "", caches[cache]);
    if (evict && !cache) /* PTX takes one or the other */
        text_printf(s, &i.text, ".L1::%s", evictions[evict]);
    /* The simulator lets a load with this harmless hint start before a tensor. */
    text_printf(s, &i.text, "%s%s%s.%c%d ", evict ? ".L2::cache_hint" : "",
                is_load && place.overhangs ? ".L2::64B" : "",
                word_count == 4   ? ".v4"
                : word_count == 2 ? ".v2"
                                  : "",
                share * a->bytes < 4 && LLVMTypeOf(words[0]) == a->e->i32 ? 'u' : 'b', 8 * share * a->bytes);
    if (is_load)
        instruction_outputs(a, &i, LLVMTypeOf(words[0]), word_count);
    instruction_address(a, &i, place);
    if (!is_load)
        instruction_inputs(a, &i, word_count, words);
    if (evict) {
        const char *text = tp_format(s, "createpolicy.fractional.L2::%s.b64 $0, 1.0;", evictions[evict]);
        instruction_inputs(a, &i, 1, REGS(emit_asm(a->e, text, "=l", a->e->i64, 0, NULL, false)));
    }
    instruction_emit(a, &i, predicate, words);
}

/* Moves the live parts of the vectors that are only partly live. */
static void transfer_parts(const Access *a, const Reg *is_partial, Reg (*words)[MAX_WORDS]) {
    for (int v = 0; v < a->count / a->vector; v++) {
        if (LLVMIsNull(is_partial[v]))
            continue;
        Reg elements[MAX_VECTOR], part[MAX_WORDS] = {0};
        access_unpack(a, a->vector, words[v], elements);
        for (int i = 0; i < a->vector; i += a->mask_run) {
            int element = v * a->vector + i;
            access_pack_elements(a, a->mask_run, elements + i, part);
            access_transfer(a, access_place(a, element), a->mask_run,
                            access_both(a, is_partial[v], access_operand(a, ACCESS_MASK, element)), part);
            if (a->op->code == OP_LOAD)
                access_unpack(a, a->mask_run, part, elements + i);
        }
        access_pack_elements(a, a->vector, elements, words[v]);
    }
}

/* All whole vectors go first, so that they are in flight together; one branch then skips the rare rest. */
static void load_or_store(const Access *a) {
    Emit *e = a->e;
    Session *s = &a->l->c->s;
    bool is_load = a->op->code == OP_LOAD;
    int vectors = a->count / a->vector, word_count = 0;
    Reg active =
        !is_load || access_shares_result(a) ? lower_is_first_copy(a->l, a->op->layout) : emit_const(e, TY_I1, 1);
    Reg(*words)[MAX_WORDS] = tp_alloc(s, sizeof *words * (size_t)vectors);
    Reg *is_partial = NEW_ARRAY(s, Reg, vectors), none = LLVMConstNull(e->i1), any_partial = none;
    for (int v = 0; v < vectors; v++) {
        Coverage coverage = access_coverage(a, v * a->vector);
        word_count = access_pack(a, ACCESS_VALUE, v * a->vector, a->vector, words[v]);
        access_transfer(a, access_place(a, v * a->vector), a->vector, access_both(a, coverage.all, active), words[v]);
        is_partial[v] = none;
        if (coverage.all != coverage.any) {
            is_partial[v] = access_both(a, coverage.any, LLVMBuildNot(e->b, coverage.all, ""));
            any_partial = any_partial == none ? is_partial[v] : binary(e, LLVMOr, any_partial, is_partial[v]);
        }
    }
    if (any_partial != none) {
        Reg(*mended)[MAX_WORDS] = tp_copy(s, (const void *)words, sizeof *words * (size_t)vectors);
        LLVMBasicBlockRef whole = LLVMGetInsertBlock(e->b), end = emit_if(e, access_both(a, any_partial, active));
        lower_enter(a->l);
        transfer_parts(a, is_partial, mended);
        lower_leave(a->l);
        LLVMBasicBlockRef parts = LLVMGetInsertBlock(e->b);
        emit_end_if(e, end);
        for (int v = 0; v < vectors && is_load; v++)
            for (int k = 0; k < word_count; k++) {
                words[v][k] = emit_phi(e, words[v][k], whole);
                emit_incoming(words[v][k], mended[v][k], parts);
            }
    }
    if (is_load) {
        Reg *elements = NEW_ARRAY(s, Reg, a->count);
        for (int i = 0; i < a->count; i += a->vector)
            access_unpack(a, a->vector, words[i / a->vector], elements + i);
        access_define(a, elements);
    }
}

void nv_lower_access(Lower *l, Op *op) {
    Access a = access_describe(l, op);
    if (access_is_realigned(op, op->layout))
        access_realigned(&a);
    else if (op->code == OP_LOAD || op->code == OP_STORE)
        load_or_store(&a);
    else
        access_atomic(&a);
}
