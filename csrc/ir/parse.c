/* Reads what print.c writes, and hand-written text of that grammar, in which values and labels may have any names.
 * The text is not trusted: what it accepts has passed the verifier. */
#include "ir/layout.h"
#include "ir/text.h"
#include "ir/words.h"

enum { MAX_NESTING = 512 };

typedef struct Parser {
    Compile *c;
    const char *at, *end;
    int line, depth;
    Map values, labels;
    VEC(Loc) sources;
    VEC(int) lines; /* by op id */
    int maps_read;
} Parser;

typedef struct Definition {
    Word name;
    const Type *type;
    const Layout *layout;
} Definition;

#define REFUSE(p, format, ...) SOURCE_ERROR((p)->c, NULL, "line %d: " format, (p)->line, ##__VA_ARGS__)
#define WORD(word) (int)MIN((word).length, 60), (word).start

/* ---- Tokens ---- */

/* The next character after spaces and comments; a newline at the end of the text. */
static char peek(Parser *p) {
    while (p->at < p->end && (*p->at == ' ' || *p->at == '\t' || *p->at == '\r'))
        p->at++;
    if (p->at < p->end && *p->at == '#')
        while (p->at < p->end && *p->at != '\n')
            p->at++;
    if (p->at == p->end)
        return '\n';
    return *p->at;
}

static bool take(Parser *p, char letter) {
    if (peek(p) != letter)
        return false;
    p->at++;
    return true;
}

static void expect(Parser *p, char letter) {
    if (!take(p, letter))
        REFUSE(p, "expected '%c'", letter);
}

static void skip_blank_lines(Parser *p) {
    while (peek(p) == '\n' && p->at < p->end) {
        p->at++;
        p->line++;
    }
}

static void end_line(Parser *p) {
    if (peek(p) != '\n')
        REFUSE(p, "expected the end of the line");
    skip_blank_lines(p);
}

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static bool is_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_';
}

static Word read_word(Parser *p) {
    peek(p);
    Word word = {p->at, 0};
    for (; p->at < p->end && (is_letter(*p->at) || is_digit(*p->at)); p->at++)
        word.length++;
    if (!word.length)
        REFUSE(p, "expected a word or a number");
    return word;
}

static bool word_is(Word word, const char *text) {
    return strlen(text) == word.length && !memcmp(word.start, text, word.length);
}

static bool take_word(Parser *p, const char *text) {
    if (!is_letter(peek(p)))
        return false;
    const char *start = p->at;
    if (word_is(read_word(p), text))
        return true;
    p->at = start;
    return false;
}

static unsigned digit_value(char letter) {
    if (is_digit(letter))
        return (unsigned)(letter - '0');
    return letter >= 'a' && letter <= 'f' ? (unsigned)(letter - 'a' + 10) : 16;
}

/* Any 64 bits, in decimal or hexadecimal. */
static int64_t read_bits(Parser *p) {
    bool negative = take(p, '-');
    Word word = read_word(p);
    bool hex = word.length > 2 && word.start[0] == '0' && word.start[1] == 'x';
    uint64_t base = hex ? 16 : 10, number = 0;
    for (size_t i = hex ? 2 : 0; i < word.length; i++) {
        uint64_t digit = digit_value(word.start[i]);
        if (digit >= base || __builtin_mul_overflow(number, base, &number) ||
            __builtin_add_overflow(number, digit, &number))
            REFUSE(p, "'%.*s' is not a 64-bit number", WORD(word));
    }
    return (int64_t)(negative ? -number : number);
}

static int read_int(Parser *p, int least, int most) {
    int64_t number = read_bits(p);
    if (number < least || number > most)
        REFUSE(p, "expected a number from %d to %d, not %lld", least, most, (long long)number);
    return (int)number;
}

static int64_t read_choice(Parser *p, const char *list) {
    if (!*list || !is_letter(peek(p)))
        return read_bits(p);
    Word word = read_word(p);
    int index = word_index(list, word);
    if (index < 0)
        REFUSE(p, "'%.*s' is none of %s", WORD(word), list);
    return index;
}

/* Whether `name=` comes next. */
static bool take_field(Parser *p, const char *name) {
    if (!take_word(p, name))
        return false;
    expect(p, '=');
    return true;
}

static int read_field(Parser *p, const char *name, int most) {
    return take_field(p, name) ? read_int(p, 0, most) : 0;
}

static int64_t read_wide_field(Parser *p, const char *name) {
    return take_field(p, name) ? read_bits(p) : 0;
}

static const char *read_string(Parser *p) {
    Text text = {0};
    expect(p, '"');
    while (p->at < p->end && *p->at != '"' && *p->at != '\n') {
        char letter = *p->at++;
        if (letter == '\\') {
            if (p->end - p->at < 2 || digit_value(p->at[0]) > 15 || digit_value(p->at[1]) > 15)
                REFUSE(p, "a backslash needs two hexadecimal digits");
            letter = (char)(digit_value(p->at[0]) << 4 | digit_value(p->at[1]));
            p->at += 2;
        }
        text_append(&p->c->s, &text, &letter, 1);
    }
    expect(p, '"');
    return text.data ? text.data : "";
}

static int read_ints(Parser *p, int *numbers, int room, int least, int most) {
    int count = 0;
    expect(p, '[');
    do {
        if (count == room)
            REFUSE(p, "expected at most %d numbers", room);
        numbers[count++] = read_int(p, least, most);
    } while (take(p, ','));
    expect(p, ']');
    return count;
}

/* ---- Types and values ---- */

static Scalar read_scalar(Parser *p) {
    Word word = read_word(p);
    for (int scalar = 0; scalar < SCALAR_COUNT; scalar++)
        if (word_is(word, scalar_name((Scalar)scalar)))
            return (Scalar)scalar;
    REFUSE(p, "'%.*s' is not a type", WORD(word));
}

static const Type *read_type(Parser *p) {
    bool shared = take_word(p, "shared");
    Scalar scalar = read_scalar(p);
    int shape[MAX_RANK] = {0};
    int rank = peek(p) == '[' ? read_ints(p, shape, MAX_RANK, 1, 1 << 30) : 0;
    return type_with_shared(p->c, type_tile(p->c, scalar, rank, shape), shared);
}

static const Layout *read_layout(Parser *p) {
    if (!take(p, '<'))
        return NULL;
    int index_bits = read_int(p, 0, MAX_INDEX_BITS - 2), thread_bits = 0;
    uint32_t thread[MAX_THREAD_BITS] = {0}, taken = 0;
    expect(p, ':');
    while (!take(p, '>')) {
        uint32_t bit = take(p, '_') ? 0 : 1U << read_int(p, 0, index_bits - 1);
        if (thread_bits == MAX_THREAD_BITS || taken & bit)
            REFUSE(p, "a layout has at most %d thread bits, which select different index bits", MAX_THREAD_BITS);
        taken |= thread[thread_bits++] = bit;
    }
    return layout_get(p->c, index_bits, thread_bits, thread);
}

static Definition read_definition(Parser *p) {
    Definition definition;
    expect(p, '%');
    definition.name = read_word(p);
    expect(p, ':');
    definition.type = read_type(p);
    definition.layout = read_layout(p);
    return definition;
}

static void define(Parser *p, Definition definition, Value *value) {
    void **slot = map_slot(&p->c->s, &p->values, definition.name.start, definition.name.length);
    if (*slot)
        REFUSE(p, "%%%.*s is defined twice", WORD(definition.name));
    value->layout = definition.layout;
    *slot = value;
}

static Value *read_use(Parser *p) {
    expect(p, '%');
    Word name = read_word(p);
    Value *value = map_get(&p->values, name.start, name.length);
    if (!value)
        REFUSE(p, "%%%.*s is not defined", WORD(name));
    return value;
}

/* ---- Ops ---- */

static const Loc *read_loc(Parser *p) {
    const Loc *first = NULL, **link = &first;
    while (take(p, '@')) {
        if (!p->sources.count)
            REFUSE(p, "a position needs a `source` line");
        Loc *loc = tp_copy(&p->c->s, &p->sources.at[read_int(p, 0, p->sources.count - 1)], sizeof *loc);
        int *parts[] = {&loc->line, &loc->column, &loc->end_column};
        for (int i = 0; i < COUNT_OF(parts); i++) {
            expect(p, ':');
            *parts[i] = read_int(p, INT32_MIN, INT32_MAX);
        }
        *link = loc;
        link = &loc->caller;
    }
    return first;
}

static void read_label(Parser *p, Op *op) {
    if (op_is(op, TERMINATOR))
        op->target = op->parent->owner;
    if (!take(p, '^'))
        return;
    Word name = read_word(p);
    void **slot = map_slot(&p->c->s, &p->labels, name.start, name.length);
    if (op->region_count && *slot)
        REFUSE(p, "^%.*s is defined twice", WORD(name));
    else if (op->region_count)
        *slot = op;
    else if (*slot)
        op->target = *slot;
    else
        REFUSE(p, "^%.*s is not defined", WORD(name));
}

static void read_attributes(Parser *p, Op *op) {
    for (;;) {
        if (peek(p) == '"') {
            op->text = read_string(p);
        } else if (peek(p) == '<') {
            op->layout = read_layout(p);
        } else if (take_field(p, "shared_offset")) {
            op->shared_offset = read_int(p, INT32_MIN, INT32_MAX);
        } else if (is_letter(peek(p))) {
            Word name = read_word(p);
            int index = word_index(op_table[op->code].attrs, name);
            index = index < 0 ? word_index(SPARE_ATTRIBUTE_WORDS, name) : index;
            if (index < 0 || index >= MAX_ATTRS)
                REFUSE(p, "%s has no attribute '%.*s'", op_table[op->code].name, WORD(name));
            expect(p, '=');
            op->attr[index] = read_choice(p, words_of_attribute(op->code, index));
        } else {
            return;
        }
    }
}

static Opcode read_opcode(Parser *p) {
    Word word = read_word(p);
    for (int code = 0; code < OPCODE_COUNT; code++)
        if (code != OP_KERNEL && word_is(word, op_table[code].name))
            return (Opcode)code;
    REFUSE(p, "'%.*s' is not an op", WORD(word));
}

static void read_op(Parser *p, Region *region);

static void read_body(Parser *p, Region *region) {
    if (++p->depth > MAX_NESTING)
        REFUSE(p, "regions nest more than %d deep", MAX_NESTING);
    expect(p, '{');
    end_line(p);
    while (!take(p, '}')) {
        if (p->at == p->end)
            REFUSE(p, "the text ends inside a region");
        read_op(p, region);
    }
    p->depth--;
}

static void read_region(Parser *p, Region *region) {
    if (take(p, '(')) {
        do {
            Definition argument = read_definition(p);
            define(p, argument, ir_add_argument(p->c, region, argument.type));
        } while (take(p, ','));
        expect(p, ')');
    }
    read_body(p, region);
}

static void read_op(Parser *p, Region *region) {
    VEC(Definition) results = {0};
    if (peek(p) == '%') {
        do
            PUSH(&p->c->s, results, read_definition(p));
        while (take(p, ','));
        expect(p, '=');
    }
    Builder b = ir_at_end(p->c, region);
    Op *op = ir_create(&b, read_opcode(p), 0, NULL);
    PUSH(&p->c->s, p->lines, p->line);
    read_label(p, op);
    if (op->code == OP_CONST)
        op->attr[0] = read_bits(p);
    if (peek(p) == '%')
        do
            ir_add_operand(p->c, op, read_use(p));
        while (take(p, ','));
    read_attributes(p, op);
    op->loc = read_loc(p);
    for (int i = 0; i < results.count; i++)
        define(p, results.at[i], ir_add_result(p->c, op, results.at[i].type));
    for (int r = 0; r < op->region_count; r++) {
        if (r && !take_word(p, "else"))
            REFUSE(p, "expected `else` and a second region");
        read_region(p, op->regions[r]);
    }
    end_line(p);
}

static void read_parameter(Parser *p) {
    Definition definition = read_definition(p);
    const char *name = peek(p) == '"' ? read_string(p) : tp_format(&p->c->s, "%.*s", WORD(definition.name));
    int multiple_of = take_field(p, "multiple_of") ? read_int(p, 1, 1 << 30) : 1;
    if (definition.type->rank || definition.type->shared || !is_pow2((uint64_t)multiple_of))
        REFUSE(p, "a parameter is a scalar, and a multiple of a power of two");
    define(p, definition, compile_add_param(p->c, name, definition.type->scalar, multiple_of));
}

static void read_kernel(Parser *p) {
    Compile *c = p->c;
    compile_begin(c, "", NULL);
    PUSH(&c->s, p->lines, p->line);
    read_label(p, c->kernel);
    c->name = read_string(p);
    int64_t stage = take_field(p, "stage") ? read_choice(p, STAGE_WORDS) : STAGE_TILES;
    if (!word_at(STAGE_WORDS, stage).start)
        REFUSE(p, "a stage is one of %s", STAGE_WORDS);
    c->stage = (Stage)stage;
    c->kernel->loc = read_loc(p);
    expect(p, '(');
    if (peek(p) != ')')
        do
            read_parameter(p);
        while (take(p, ','));
    expect(p, ')');
    read_body(p, c->kernel->regions[0]);
    end_line(p);
    if (p->at != p->end)
        REFUSE(p, "text follows the kernel");
}

/* ---- The lines before the kernel ---- */

static void read_source(Parser *p) {
    Loc source = {0};
    read_int(p, p->sources.count, p->sources.count);
    source.file = read_string(p);
    source.function = read_string(p);
    PUSH(&p->c->s, p->sources, source);
}

static void read_plan(Parser *p, Plan *plan) {
    plan->threads = read_field(p, "threads", 1 << MAX_THREAD_BITS);
    plan->shared_bytes = read_field(p, "shared_bytes", INT32_MAX);
    plan->cluster = read_field(p, "cluster", 1024);
    plan->spread = read_field(p, "spread", 1024);
    plan->persistent = read_field(p, "persistent", 1);
    plan->map_count = read_field(p, "maps", MAX_TENSOR_MAPS);
}

static void read_node(Parser *p, Plan *plan) {
    if (plan->node_count == MAX_PLAN_NODES)
        REFUSE(p, "a plan has at most %d nodes", MAX_PLAN_NODES);
    int index = read_int(p, plan->node_count, plan->node_count);
    PlanNode *node = &plan->nodes[plan->node_count++];
    node->op = (uint8_t)read_choice(p, PLAN_OP_WORDS);
    node->bits = (uint8_t)read_field(p, "bits", 64);
    node->x = (uint16_t)read_field(p, "x", index - 1);
    node->y = (uint16_t)read_field(p, "y", index - 1);
    node->value = read_wide_field(p, "value");
}

static void read_guard(Parser *p, Plan *plan) {
    if (plan->guard_count == MAX_GUARDS)
        REFUSE(p, "a plan has at most %d guards", MAX_GUARDS);
    Guard *guard = &plan->guards[plan->guard_count++];
    guard->feature = (uint64_t)read_wide_field(p, "feature");
    guard->node = read_field(p, "node", plan->node_count - 1);
    guard->allowed.least = read_wide_field(p, "least");
    guard->allowed.most = read_wide_field(p, "most");
}

static void read_tensor_map(Parser *p, Plan *plan) {
    if (p->maps_read >= plan->map_count)
        REFUSE(p, "the plan has only %d tensor maps", plan->map_count);
    TensorMap *map = &plan->maps[p->maps_read++];
    map->scalar = (int)read_scalar(p);
    map->swizzle = read_field(p, "swizzle", 128);
    map->base = read_field(p, "base", plan->node_count - 1);
    const char *names[] = {"extent", "stride", "box"};
    int *arrays[] = {map->extent, map->stride, map->box};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!take_field(p, names[i]))
            REFUSE(p, "expected %s=", names[i]);
        map->rank = read_ints(p, arrays[i], MAX_MAP_RANK, -1, INT32_MAX);
    }
}

void ir_parse(Compile *c, const char *text, size_t length) {
    Parser parser = {.c = c, .at = text, .end = text + length, .line = 1}, *p = &parser;
    skip_blank_lines(p);
    while (!take_word(p, "kernel")) {
        if (take_word(p, "source"))
            read_source(p);
        else if (take_word(p, "plan"))
            read_plan(p, &c->plan);
        else if (take_word(p, "node"))
            read_node(p, &c->plan);
        else if (take_word(p, "guard"))
            read_guard(p, &c->plan);
        else if (take_word(p, "tensor_map"))
            read_tensor_map(p, &c->plan);
        else
            REFUSE(p, "expected `kernel`");
        end_line(p);
    }
    read_kernel(p);
    Fault fault = ir_find_fault(c);
    if (fault.op) {
        p->line = p->lines.at[fault.op->id];
        REFUSE(p, "%s: %s", op_table[fault.op->code].name, fault.rule);
    }
}
