/* The structure of the IR: making, moving, walking and copying ops. */
#include "ir/compile.h"

const OpInfo op_table[OPCODE_COUNT] = {
#define OP(code, ...) {__VA_ARGS__},
#include "ir/ops.def"
#undef OP
};

static Op *first_from_region(const Op *op, int index) {
    for (; index < op->region_count; index++)
        if (op->regions[index]->first)
            return op->regions[index]->first;
    return NULL;
}

Op *ir_following(const Op *op, const Op *root) {
    Op *found = first_from_region(op, 0);
    while (!found && op != root) {
        const Op *owner = op->parent->owner;
        found = op->next ? op->next : op->parent == owner->regions[0] ? first_from_region(owner, 1) : NULL;
        op = owner;
    }
    return found;
}

Builder ir_before(Compile *c, Op *op) {
    return (Builder){c, op->parent, op, op->loc};
}

Builder ir_after(Compile *c, Op *op) {
    return (Builder){c, op->parent, op->next, op->loc};
}

Builder ir_at_start(Compile *c, Region *region) {
    return (Builder){c, region, region->first, region->owner->loc};
}

Builder ir_at_end(Compile *c, Region *region) {
    return (Builder){c, region, NULL, region->owner->loc};
}

static void insert(Builder *b, Op *op) {
    op->parent = b->region;
    op->next = b->before;
    op->prev = b->before ? b->before->prev : b->region->last;
    *(op->prev ? &op->prev->next : &b->region->first) = op;
    *(op->next ? &op->next->prev : &b->region->last) = op;
}

void ir_remove(Op *op) {
    *(op->prev ? &op->prev->next : &op->parent->first) = op->next;
    *(op->next ? &op->next->prev : &op->parent->last) = op->prev;
}

void ir_move(Builder *to, Op *op) {
    if (to->before == op) {
        to->before = op->next;
        return;
    }
    ir_remove(op);
    insert(to, op);
}

/* Arrays of values have room for the next power of two, so appending takes constant time on average. */
static Value **value_array(Compile *c, int count, Value *const *from, int copied) {
    Value **array = NEW_ARRAY(&c->s, Value *, (size_t)1 << log2_ceil((uint64_t)count));
    for (int i = 0; i < copied; i++)
        array[i] = from[i];
    return array;
}

static void append(Compile *c, Value ***array, int *count, Value *value) {
    if (!*count || is_pow2((uint64_t)*count))
        *array = value_array(c, *count + 1, *array, *count);
    (*array)[(*count)++] = value;
}

Op *ir_create(Builder *b, Opcode code, int operand_count, Value *const *operands) {
    Compile *c = b->c;
    Op *op = NEW(&c->s, Op);
    op->code = code;
    op->id = c->op_count++;
    op->loc = b->loc;
    op->operand_count = operand_count;
    op->operands = operand_count ? value_array(c, operand_count, operands, operand_count) : NULL;
    op->region_count = op_table[code].regions;
    for (int i = 0; i < op->region_count; i++) {
        op->regions[i] = NEW(&c->s, Region);
        op->regions[i]->owner = op;
    }
    insert(b, op);
    return op;
}

static Value *new_value(Compile *c, const Type *type, int index) {
    Value *value = NEW(&c->s, Value);
    value->type = type;
    value->id = c->value_count++;
    value->index = index;
    return value;
}

Value *ir_add_result(Compile *c, Op *op, const Type *type) {
    Value *value = new_value(c, type, op->result_count);
    value->op = op;
    append(c, &op->results, &op->result_count, value);
    return value;
}

Value *ir_add_argument(Compile *c, Region *region, const Type *type) {
    Value *value = new_value(c, type, region->arg_count);
    value->region = region;
    append(c, &region->args, &region->arg_count, value);
    return value;
}

void ir_add_operand(Compile *c, Op *op, Value *value) {
    append(c, &op->operands, &op->operand_count, value);
}

bool ir_contains(const Op *outer, const Op *op) {
    while ((op = op->parent->owner))
        if (op == outer)
            return true;
    return false;
}

bool ir_defined_in(const Op *outer, const Value *v) {
    return v->op ? ir_contains(outer, v->op) : v->region->owner == outer || ir_contains(outer, v->region->owner);
}

Op *ir_ancestor_in(const Region *region, Op *op) {
    while (op && op->parent != region)
        op = op->parent->owner;
    return op;
}

static unsigned own_effects(const Op *op) {
    bool ordered = (op->code == OP_ASM && !op->attr[ASM_PURE]) || (op->code == OP_LOAD && op->attr[ATTR_VOLATILE]);
    return (op_table[op->code].flags & (READS | WRITES | EFFECT)) | (ordered ? EFFECT : 0);
}

unsigned ir_effects(const Op *op) {
    unsigned effects = own_effects(op) | (op_is(op, TERMINATOR) ? EFFECT : 0);
    FOR_OPS_DEEP (inner, op) {
        effects |= own_effects(inner);
        if (inner->target && inner->target != op && !ir_contains(op, inner->target))
            effects |= EFFECT;
    }
    return effects;
}

bool op_is_function(const Op *op) {
    if (op->code == OP_ASM)
        return op->attr[ASM_PURE];
    if (op->code == OP_DOT) /* it reads what a handle holds */
        return !op->operands[0]->type->shared && !op->operands[1]->type->shared;
    return op_is(op, PURE) && !(op->region_count && ir_effects(op));
}

void ir_replace(Value *old, Value *with) {
    with = ir_current(with);
    if (old != with)
        old->replacement = with;
}

Value *ir_current(Value *value) {
    while (value->replacement)
        value = value->replacement;
    return value;
}

void ir_resolve(Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        for (int i = 0; i < op->operand_count; i++)
            op->operands[i] = ir_current(op->operands[i]);
}

OpList *ir_users(Compile *c) {
    OpList *users = NEW_ARRAY(&c->s, OpList, c->value_count);
    FOR_OPS_DEEP (op, c->kernel)
        for (int i = 0; i < op->operand_count; i++) {
            OpList *list = &users[ir_current(op->operands[i])->id];
            if (!list->count || list->at[list->count - 1] != op)
                PUSH(&c->s, *list, op);
        }
    return users;
}

void clone_bind(Compile *c, Cloner *cloner, const void *from, void *to) {
    *map_slot(&c->s, &cloner->map, &from, sizeof from) = to;
}

static void *mapped(const Cloner *cloner, void *from) {
    void *to = map_get(&cloner->map, &from, sizeof from);
    return to ? to : from;
}

Value *clone_lookup(const Cloner *cloner, Value *value) {
    return mapped(cloner, ir_current(value));
}

static void bind_copy(Compile *c, Cloner *cloner, const Value *from, Value *copy) {
    copy->layout = from->layout;
    clone_bind(c, cloner, from, copy);
}

Op *ir_clone(Builder *b, Cloner *cloner, const Op *op) {
    Compile *c = b->c;
    Op *copy = ir_create(b, op->code, op->operand_count, op->operands);
    for (int i = 0; i < op->operand_count; i++)
        copy->operands[i] = clone_lookup(cloner, op->operands[i]);
    memcpy(copy->attr, op->attr, sizeof op->attr);
    copy->text = op->text;
    copy->layout = op->layout;
    copy->shared_offset = op->shared_offset;
    copy->loc = op->loc;
    copy->target = op->target ? mapped(cloner, op->target) : NULL;
    if (op->region_count)
        clone_bind(c, cloner, op, copy);
    for (int r = 0; r < op->region_count; r++) {
        const Region *from = op->regions[r];
        for (int i = 0; i < from->arg_count; i++)
            bind_copy(c, cloner, from->args[i], ir_add_argument(c, copy->regions[r], from->args[i]->type));
        Builder inside = ir_at_end(c, copy->regions[r]);
        FOR_OPS (inner, from)
            ir_clone(&inside, cloner, inner);
    }
    for (int i = 0; i < op->result_count; i++)
        bind_copy(c, cloner, op->results[i], ir_add_result(c, copy, op->results[i]->type));
    return copy;
}
