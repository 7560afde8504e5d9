/* Writes the IR as text; docs/ir.md has the grammar. It runs twice in every compilation, so it avoids printf. It also
 * prints broken IR, for the verifier's messages and for debugging. */
#include "ir/layout.h"
#include "ir/text.h"
#include "ir/words.h"

typedef struct Printer {
    Compile *c;
    Text *out;
    unsigned flags;
    int *numbers, *labels; /* by value and op id: one more than what is printed, or 0 */
    int value_count, label_count;
    VEC(const Loc *) sources; /* one for each file and function */
    size_t used;
    char buffer[4096];
} Printer;

enum { LABEL_WANTED = -1 };

static void flush(Printer *p) {
    text_append(&p->c->s, p->out, p->buffer, p->used);
    p->used = 0;
}

static inline void put_char(Printer *p, char letter) {
    if (p->used == sizeof p->buffer)
        flush(p);
    p->buffer[p->used++] = letter;
}

static void put(Printer *p, const char *text) {
    while (*text)
        put_char(p, *text++);
}

static void put_word(Printer *p, Word word) {
    for (size_t i = 0; i < word.length; i++)
        put_char(p, word.start[i]);
}

static void put_int(Printer *p, int64_t number) {
    char digits[20];
    int count = 0;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    if (number < 0)
        put_char(p, '-');
    do
        digits[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    while (count)
        put_char(p, digits[--count]);
}

static void put_hex(Printer *p, uint64_t bits, int digits) {
    while (digits < 16 && bits >> 4 * digits)
        digits++;
    while (digits--)
        put_char(p, "0123456789abcdef"[bits >> 4 * digits & 15]);
}

static void put_string(Printer *p, const char *text) {
    put(p, " \"");
    for (; text && *text; text++) {
        unsigned char letter = (unsigned char)*text;
        if (letter < ' ' || letter > '~' || letter == '"' || letter == '\\') {
            put_char(p, '\\');
            put_hex(p, letter, 2);
        } else {
            put_char(p, *text);
        }
    }
    put_char(p, '"');
}

static void put_choice(Printer *p, const char *list, int64_t number) {
    Word word = word_at(list, number);
    if (word.start)
        put_word(p, word);
    else
        put_int(p, number);
}

/* Nothing if the number is 0. */
static void put_field(Printer *p, const char *name, int64_t number) {
    if (!number)
        return;
    put_char(p, ' ');
    put(p, name);
    put_char(p, '=');
    put_int(p, number);
}

static void put_ints(Printer *p, const int *numbers, int count) {
    put_char(p, '[');
    for (int i = 0; i < count; i++) {
        if (i)
            put_char(p, ',');
        put_int(p, numbers[i]);
    }
    put_char(p, ']');
}

static void put_layout(Printer *p, const Layout *layout) {
    put_char(p, '<');
    put_int(p, layout->index_bits);
    put_char(p, ':');
    for (int t = 0; t < layout->thread_bits; t++) {
        put_char(p, ' ');
        if (layout->thread[t])
            put_int(p, __builtin_ctz(layout->thread[t]));
        else
            put_char(p, '_');
    }
    put_char(p, '>');
}

static void put_use(Printer *p, Value *value) {
    int number = value ? p->numbers[ir_current(value)->id] : 0;
    put_char(p, '%');
    if (number)
        put_int(p, number - 1);
    else
        put(p, "undefined");
}

static void put_definition(Printer *p, const Value *value) {
    put_char(p, '%');
    int number = p->flags & PRINT_LASTING_NAMES ? value->id : p->value_count++;
    put_int(p, number);
    p->numbers[value->id] = number + 1;
    put(p, value->type->shared ? ": shared " : ": ");
    put(p, scalar_name(value->type->scalar));
    if (value->type->rank)
        put_ints(p, value->type->shape, value->type->rank);
    if (value->layout)
        put_layout(p, value->layout);
}

static void put_definitions(Printer *p, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (i)
            put(p, ", ");
        put_definition(p, values[i]);
    }
}

/* A failed assert reports its position, so there the position is part of the code. */
static const Loc *shown_loc(const Printer *p, const Op *op) {
    return p->flags & PRINT_LOCS || op->code == OP_ASSERT ? op->loc : NULL;
}

static bool same_text(const char *a, const char *b) {
    return a == b || !strcmp(a ? a : "", b ? b : "");
}

static int source_index(const Printer *p, const Loc *loc) {
    int index = 0;
    while (index < p->sources.count && !(same_text(p->sources.at[index]->function, loc->function) &&
                                         same_text(p->sources.at[index]->file, loc->file)))
        index++;
    return index;
}

static void declare_sources(Printer *p, const Op *op) {
    for (const Loc *loc = shown_loc(p, op); loc; loc = loc->caller)
        if (source_index(p, loc) == p->sources.count) {
            put(p, "source ");
            put_int(p, p->sources.count);
            put_string(p, loc->file);
            put_string(p, loc->function);
            put_char(p, '\n');
            PUSH(&p->c->s, p->sources, loc);
        }
}

static void put_loc(Printer *p, const Op *op) {
    if (p->flags & PRINT_STAMPS) {
        put(p, " @#");
        put_int(p, op->loc->stamp);
        return;
    }
    for (const Loc *loc = shown_loc(p, op); loc; loc = loc->caller) {
        const int parts[] = {source_index(p, loc), loc->line, loc->column, loc->end_column};
        for (int i = 0; i < COUNT_OF(parts); i++) {
            put(p, i ? ":" : " @");
            put_int(p, parts[i]);
        }
    }
}

static void put_attributes(Printer *p, const Op *op) {
    for (int i = op->code == OP_CONST; i < MAX_ATTRS; i++) {
        bool is_predicate = !i && (op->code == OP_CMP || op->code == OP_FCMP);
        if (!op->attr[i] && !is_predicate)
            continue;
        Word name = word_at(op_table[op->code].attrs, i);
        put_char(p, ' ');
        put_word(p, name.start ? name : word_at(SPARE_ATTRIBUTE_WORDS, i));
        put_char(p, '=');
        if (op->code == OP_TRANS) {
            put(p, "0x");
            put_hex(p, (uint64_t)op->attr[i], 2);
        } else {
            put_choice(p, words_of_attribute(op->code, i), op->attr[i]);
        }
    }
}

static void put_constant(Printer *p, const Op *op) {
    Scalar scalar = op->result_count ? op->results[0]->type->scalar : TY_I64;
    if (scalar_is_int(scalar)) {
        put_char(p, ' ');
        put_int(p, op->attr[0]);
    } else {
        put(p, " 0x");
        put_hex(p, (uint64_t)op->attr[0], scalar_bits(scalar) / 4);
    }
}

static void put_label(Printer *p, const Op *op) {
    put(p, " ^");
    put_int(p, p->labels[op->id] - 1);
}

static void put_indent(Printer *p, int depth) {
    while (depth--)
        put(p, "  ");
}

static void put_op(Printer *p, const Op *op, int depth);

static void put_body(Printer *p, const Region *region, int depth) {
    put(p, " {\n");
    for (const Op *op = region->first; op; op = op->next)
        put_op(p, op, depth + 1);
    put_indent(p, depth);
    put_char(p, '}');
}

static void put_own_label(Printer *p, const Op *op) {
    if (p->labels[op->id] != LABEL_WANTED)
        return;
    p->labels[op->id] = ++p->label_count;
    put_label(p, op);
}

static void put_op(Printer *p, const Op *op, int depth) {
    put_indent(p, depth);
    put_definitions(p, op->results, op->result_count);
    if (op->result_count)
        put(p, " = ");
    put(p, op_table[op->code].name);
    if (op->target && op->target != op->parent->owner)
        put_label(p, op->target);
    else if (op->region_count)
        put_own_label(p, op);
    if (op->code == OP_CONST)
        put_constant(p, op);
    for (int i = 0; i < op->operand_count; i++) {
        put(p, i ? ", " : " ");
        put_use(p, op->operands[i]);
    }
    put_attributes(p, op);
    if (op->text)
        put_string(p, op->text);
    if (op->layout) {
        put_char(p, ' ');
        put_layout(p, op->layout);
    }
    put_field(p, "shared_offset", op->shared_offset);
    put_loc(p, op);
    for (int r = 0; r < op->region_count; r++) {
        const Region *region = op->regions[r];
        if (r)
            put(p, " else");
        if (region->arg_count) {
            put(p, " (");
            put_definitions(p, region->args, region->arg_count);
            put_char(p, ')');
        }
        put_body(p, region, depth);
    }
    put_char(p, '\n');
}

static void put_plan_details(Printer *p, const Plan *plan) {
    for (int i = 0; i < plan->node_count; i++) {
        const PlanNode *node = &plan->nodes[i];
        put(p, "node ");
        put_int(p, i);
        put_char(p, ' ');
        put_choice(p, PLAN_OP_WORDS, node->op);
        put_field(p, "bits", node->bits);
        put_field(p, "x", node->x);
        put_field(p, "y", node->y);
        put_field(p, "value", node->value);
        put_char(p, '\n');
    }
    for (int i = 0; i < plan->guard_count; i++) {
        const Guard *guard = &plan->guards[i];
        put(p, "guard");
        put_field(p, "feature", (int64_t)guard->feature);
        put_field(p, "node", guard->node);
        put_field(p, "least", guard->allowed.least);
        put_field(p, "most", guard->allowed.most);
        put_char(p, '\n');
    }
    for (int i = 0; i < plan->map_count && plan->maps[i].rank; i++) { /* text without facts gives only their count */
        const TensorMap *map = &plan->maps[i];
        put(p, "tensor_map ");
        put(p, scalar_name((Scalar)map->scalar));
        put_field(p, "swizzle", map->swizzle);
        put_field(p, "base", map->base);
        put(p, " extent=");
        put_ints(p, map->extent, map->rank);
        put(p, " stride=");
        put_ints(p, map->stride, map->rank);
        put(p, " box=");
        put_ints(p, map->box, map->rank);
        put_char(p, '\n');
    }
}

static void put_plan(Printer *p, const Plan *plan) {
    if (plan->threads || plan->shared_bytes || plan->cluster || plan->spread || plan->persistent || plan->map_count) {
        put(p, "plan");
        put_field(p, "threads", plan->threads);
        put_field(p, "shared_bytes", plan->shared_bytes);
        put_field(p, "cluster", plan->cluster);
        put_field(p, "spread", plan->spread);
        put_field(p, "persistent", plan->persistent);
        put_field(p, "maps", plan->map_count);
        put_char(p, '\n');
    }
    if (p->flags & PRINT_FACTS)
        put_plan_details(p, plan);
}

static void put_kernel(Printer *p, const Compile *c) {
    const Region *body = c->kernel->regions[0];
    put(p, "kernel");
    put_own_label(p, c->kernel);
    put_string(p, c->name);
    if (c->stage) {
        put(p, " stage=");
        put_choice(p, STAGE_WORDS, c->stage);
    }
    put_loc(p, c->kernel);
    put(p, " (");
    for (int i = 0; i < body->arg_count; i++) {
        if (i)
            put(p, ", ");
        put_definition(p, body->args[i]);
        if (i >= c->params.count)
            continue;
        put_string(p, c->params.at[i].name);
        if (p->flags & PRINT_FACTS && c->params.at[i].multiple_of > 1)
            put_field(p, "multiple_of", c->params.at[i].multiple_of);
    }
    put_char(p, ')');
    put_body(p, body, 0);
    put_char(p, '\n');
}

void ir_print(Compile *c, Text *out, unsigned flags) {
    Printer p = {.c = c, .out = out, .flags = flags};
    p.numbers = NEW_ARRAY(&c->s, int, c->value_count);
    p.labels = NEW_ARRAY(&c->s, int, c->op_count);
    declare_sources(&p, c->kernel);
    FOR_OPS_DEEP (op, c->kernel) {
        declare_sources(&p, op);
        if (op->target && op->target != op->parent->owner)
            p.labels[op->target->id] = LABEL_WANTED;
    }
    put_plan(&p, &c->plan);
    put_kernel(&p, c);
    flush(&p);
}
