/* Factors that a thread keeps from program to program.
 *
 * The programs of a matrix product load, convert and pack the same pieces again and again; a library packs each once.
 * A factor that is made only of scalars and of memory that stands still is known by those scalars, its key. The second
 * time that a thread meets a key it packs the factor into a slot, and from then on skips all that would make it.
 *
 * Memory stands still if the program cannot have written it, nor have synchronised with one that has. */
#include "backend_cpu/dot.h"
#include "passes/flow.h"

enum {
    ALL_SLOTS_BYTES = 16 << 20,
    FACTOR_SLOTS_BYTES = 8 << 20,
    FEWEST_SLOTS = 8,
    SMALLEST_BYTES = 2048,
    FEWEST_USES_BITS = 5, /* of each element in the dot; with fewer, as in decoding, a factor is seldom read again */
};

/* ---- Which ---- */

typedef struct Search {
    Cpu *k;
    const bool *varies; /* by Value.id: whether a scalar may change during a launch */
    Kept *kept;
    bool *seen;
    Roots read;
} Search;

static bool is_plain_load(const Op *op) {
    return op->code == OP_LOAD && !op->attr[ATTR_VOLATILE] && op->attr[ATTR_CACHE] != CACHE_CV;
}

static const bool *find_varying(const Cpu *k) {
    bool *varies = NEW_ARRAY(&k->c->s, bool, k->c->value_count);
    FOR_OPS_DEEP (op, k->c->kernel) {
        bool own = op->code != OP_CONST && op->code != OP_NUM_PROGRAMS && !(op_is(op, ELEMENTWISE) && op_is(op, PURE));
        for (int i = 0; i < op->operand_count; i++)
            own |= varies[op->operands[i]->id];
        for (int i = 0; i < op->result_count; i++)
            varies[op->results[i]->id] = own || op->region_count;
        for (int r = 0; r < op->region_count; r++)
            for (int i = 0; i < op->regions[r]->arg_count; i++)
                varies[op->regions[r]->args[i]->id] = true;
    }
    return varies;
}

/* The key has only scalars that are known when the trip starts. */
static bool find_key(Search *s, Value *factor) {
    Kept *kept = s->kept;
    Session *session = &s->k->c->s;
    ValueList pending = {0};
    PUSH(session, pending, factor);
    while (pending.count) {
        Value *value = pending.at[--pending.count];
        const Op *op = value->op;
        if (s->seen[value->id] || !s->varies[value->id])
            continue;
        s->seen[value->id] = true;
        if (!value->type->rank && !(op && op->parent == kept->dot->parent)) {
            if (kept->key.count == KEY_WORDS)
                return false;
            PUSH(session, kept->key, value);
            continue;
        }
        bool is_arithmetic = op && op_is(op, PURE) && (cpu_is_expression(value) || op_is(op, ELEMENTWISE));
        if (!op || op->region_count || !(is_arithmetic || is_plain_load(op)))
            return false;
        if (op->code == OP_LOAD)
            s->read |= s->k->roots[op->operands[ACCESS_POINTER]->id];
        for (int i = 0; i < op->operand_count; i++)
            PUSH(session, pending, op->operands[i]);
    }
    return true;
}

static bool synchronises(const Op *op) {
    return op->code == OP_BARRIER || op->code == OP_ATOMIC || op->code == OP_CAS ||
           (op->code == OP_LOAD && !is_plain_load(op));
}

/* Up to the end of the outermost loop around the dot. */
static bool stands_still(const Cpu *k, const Op *dot, Roots read) {
    const Op *outermost = dot;
    for (const Op *op = dot; op != k->c->kernel; op = op->parent->owner)
        outermost = op->code == OP_FOR || op->code == OP_LOOP ? op : outermost;
    for (int at = 1; at <= k->ends[outermost->id]; at++) {
        const Op *op = k->ops.at[at];
        if (op && (synchronises(op) || (op->code == OP_STORE && k->roots[op->operands[ACCESS_POINTER]->id] & read)))
            return false;
    }
    return true;
}

static bool serves_only(const Cpu *k, const Op *op, const Kept *kept) {
    for (int i = 0; i < op->result_count; i++) {
        const Value *result = op->results[i];
        const OpList *users = &k->users[result->id];
        for (int u = 0; u < users->count; u++) {
            const Op *user = users->at[u];
            if (user == kept->dot ? user->operands[!kept->side] == result || user->operands[2] == result
                                  : k->serves[user->id] != kept)
                return false;
        }
    }
    return true;
}

/* Marks the ops that only make the factor, if they include a load. */
static bool find_servants(Cpu *k, Kept *kept) {
    bool loads = false;
    for (const Op *op = kept->dot->prev; op; op = op->prev) {
        bool is_tile = op->result_count && op->results[0]->type->rank;
        bool may_skip = is_tile && (is_plain_load(op) || (op_is(op, PURE) && cpu_is_expression(op->results[0])));
        if (may_skip && !k->serves[op->id] && serves_only(k, op, kept)) {
            k->serves[op->id] = kept;
            loads |= op->code == OP_LOAD;
        }
    }
    for (const Op *op = kept->dot->prev; op && !loads; op = op->prev)
        if (k->serves[op->id] == kept)
            k->serves[op->id] = NULL;
    return loads;
}

static void consider(Cpu *k, const bool *varies, const Op *dot, int side) {
    Value *factor = dot->operands[side];
    Shape shape = dot_shape_of(k, dot);
    int64_t bytes = (int64_t)scalar_bytes(factor->type->scalar) << type_index_bits(factor->type);
    if (bytes < SMALLEST_BYTES || bytes * FEWEST_SLOTS * MOST_KEPT > ALL_SLOTS_BYTES ||
        (side ? shape.row_bits : shape.column_bits) < FEWEST_USES_BITS || k->kept.count == MOST_KEPT)
        return;
    Kept *kept = NEW(&k->c->s, Kept);
    *kept = (Kept){.dot = dot, .side = side, .bytes = bytes};
    Search search = {k, varies, kept, NEW_ARRAY(&k->c->s, bool, k->c->value_count), 0};
    if (find_key(&search, factor) && stands_still(k, dot, search.read) && find_servants(k, kept))
        PUSH(&k->c->s, k->kept, kept);
}

/* Programs that wait for each other may run on thousands of threads. */
static bool may_wait(const Cpu *k) {
    FOR_OPS_DEEP (op, k->c->kernel)
        if (op->code == OP_LOOP && cpu_watches_memory(op))
            return true;
    return false;
}

void cpu_find_kept(Cpu *k) {
    if (!feature_on(k->c, FEATURE_PREPARE) || !flow_contains(k->c->kernel, OP_DOT) || may_wait(k))
        return;
    const bool *varies = find_varying(k);
    FOR_OPS_DEEP (op, k->c->kernel)
        for (int side = 0; op->code == OP_DOT && op->parent->owner->code == OP_FOR && side < 2; side++)
            consider(k, varies, op, side);
}

const Kept *cpu_kept_factor(const Cpu *k, const Op *dot, int side) {
    for (int i = 0; i < k->kept.count; i++)
        if (k->kept.at[i]->dot == dot && k->kept.at[i]->side == side)
            return k->kept.at[i];
    return NULL;
}

/* ---- At run time ---- */

void cpu_make_room_for_kept(Cpu *k) {
    int forever = k->ends[k->c->kernel->id];
    for (int i = 0; i < k->kept.count; i++) {
        Kept *kept = k->kept.at[i];
        int64_t room = MIN(ALL_SLOTS_BYTES >> log2_ceil((uint64_t)k->kept.count), FACTOR_SLOTS_BYTES);
        kept->slot_count = MIN(room / kept->bytes, MOST_SLOTS);
        kept->catalogue = cpu_new_tile(k, TY_I8, &(Order){.bits = log2_ceil(sizeof(Catalogue))}, forever);
        Order slots = {.bits = log2_ceil((uint64_t)(kept->slot_count * kept->bytes))};
        kept->slots = cpu_new_tile(k, TY_I8, &slots, forever);
    }
}

static Reg field_of(Cpu *k, Reg start, size_t offset) {
    return cpu_advance(k, start, emit_i64(k->e, (int64_t)offset));
}

static Reg slot_at(Cpu *k, const Kept *kept, Reg number) {
    return cpu_advance(k, cpu_tile_start(k, kept->slots), with_int(k->e, LLVMMul, number, kept->bytes));
}

static void look_up(Cpu *k, int factor) {
    Emit *e = k->e;
    Kept *kept = k->kept.at[factor];
    Reg catalogue = cpu_tile_start(k, kept->catalogue);
    for (int i = 0; i < KEY_WORDS; i++) {
        Reg word = emit_i64(e, 0);
        if (i < kept->key.count) {
            const Value *value = kept->key.at[i];
            word = k->scalars[value->id];
            if (LLVMGetTypeKind(LLVMTypeOf(word)) != LLVMIntegerTypeKind)
                word = emit_bitcast(e, word, value->type->scalar == TY_F64 ? e->i64 : e->i32);
        }
        cpu_store(k, resize(e, word, e->i64, false),
                  field_of(k, catalogue, offsetof(Catalogue, wanted) + sizeof(uint64_t) * (size_t)i));
    }
    Reg number = emit_call(e, "tilepy_find_slot", e->i64, 4,
                           REGS(k->worker, emit_i64(e, factor), catalogue, emit_i64(e, kept->slot_count)));
    kept->label = cpu_advance(k, field_of(k, catalogue, offsetof(Catalogue, labels)),
                              with_int(e, LLVMMul, number, sizeof(Label)));
    Reg state = cpu_load(k, TY_I64, 1, field_of(k, kept->label, offsetof(Label, state)));
    kept->is_missing = test_int(e, LLVMIntNE, state, SLOT_FILLED);
    kept->fills = test_int(e, LLVMIntEQ, state, SLOT_TO_FILL);
    kept->uses_slot = test_int(e, LLVMIntNE, state, SLOT_NAMED);
    kept->slot = slot_at(k, kept, number);
    kept->next_slot = slot_at(k, kept, with_int(e, LLVMAnd, with_int(e, LLVMAdd, number, 1), kept->slot_count - 1));
}

void cpu_look_up_kept(Cpu *k, const Region *body) {
    for (int i = 0; i < k->kept.count; i++)
        if (k->kept.at[i]->dot->parent == body)
            look_up(k, i);
}

void cpu_note_filled(Cpu *k, const Kept *kept) {
    Reg state = choose(k->e, kept->uses_slot, emit_i64(k->e, SLOT_FILLED), emit_i64(k->e, SLOT_NAMED));
    cpu_store(k, state, field_of(k, kept->label, offsetof(Label, state)));
}

/* What the lowering of a load leaves in registers has to get past the branch. */
void cpu_lower_servant(Cpu *k, Op *op, void (*lower)(Cpu *k, Op *op)) {
    const Kept *kept = k->serves[op->id];
    int id = op->results[0]->id;
    Reg *extents = k->extents[id], borrowed = cpu_variable(k, k->pointer);
    Reg noted = field_of(k, kept->label, offsetof(Label, extents));
    bool gives_padding = dot_padded_source(kept->dot->operands[kept->side], &(int){0}) == op->results[0];
    Detour missing = cpu_only_if(k, kept->is_missing);
    lower(k, op);
    Tile *tile = op->code == OP_LOAD && k->tiles[id] && k->tiles[id]->borrowed ? k->tiles[id] : NULL;
    if (tile)
        cpu_set(k, borrowed, tile->borrowed);
    for (size_t axis = 0; gives_padding && extents[0] && axis < 2; axis++)
        cpu_store(k, extents[axis], field_of(k, noted, sizeof(int64_t) * axis));
    cpu_end_only_if(k, &missing);
    if (tile)
        tile->borrowed = cpu_get(k, borrowed);
    for (size_t axis = 0; gives_padding && extents[0] && axis < 2; axis++)
        extents[axis] = cpu_load(k, TY_I64, 1, field_of(k, noted, sizeof(int64_t) * axis));
}
