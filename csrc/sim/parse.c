/* Reads a PTX module: declarations, scopes, operands. It takes what LLVM and inline assembly write and leaves the
 * checking of types to ptxas, but no text may make a run touch memory that is not its own. */
#include "sim/machine.h"

#include "sim/floats.h"
#include "sim/lexer.h"

#include <stdlib.h>

typedef enum SymbolKind {
    SYMBOL_REGISTER,
    SYMBOL_RANGE,
    SYMBOL_VARIABLE,
    SYMBOL_DYNAMIC,
    SYMBOL_LABEL,
    SYMBOL_TARGETS,
    SYMBOL_FUNCTION
} SymbolKind;

typedef struct Symbol {
    SymbolKind kind;
    Reg reg;
    uint64_t value; /* an address, a place in the code, or the length of a range of registers */
    uint32_t bytes; /* of a variable; the alignment of dynamic shared memory */
    PtxFunction *function;
    VEC(Token) targets;
} Symbol;

typedef struct Scope {
    struct Scope *outer;
    Map names;
} Scope;

typedef struct Jump {
    Operand *operand;
    Scope *scope;
    Token label;
} Jump;

typedef struct Parser {
    Lexer x;
    Session *s;
    SimProgram *program;
    const char *symbol;
    Scope *scope;
    PtxFunction *function;
    bool in_kernel;
    Map words, decoded, presets;
    VEC(Jump) jumps;
    uint32_t shared_end;
    int file, source_line, source_column;
} Parser;

/* What stands before the name in a declaration. */
typedef struct Declaration {
    PtxType type;
    uint32_t alignment, vector;
} Declaration;

static _Noreturn void fail_at(Parser *p, Token t, const char *problem) {
    lex_fail(&p->x, t.line, tp_format(p->s, "`%.*s` %s", (int)t.length, t.text, problem));
}

static Symbol *define(Parser *p, Scope *scope, Token name, SymbolKind kind) {
    Symbol *symbol = NEW(p->s, Symbol);
    symbol->kind = kind;
    /* `%r<4>` does not declare `%r`, so its key keeps the bracket. */
    const char *key = kind == SYMBOL_RANGE ? tp_format(p->s, "%.*s<", (int)name.length, name.text) : name.text;
    *map_slot(p->s, &scope->names, key, name.length + (kind == SYMBOL_RANGE)) = symbol;
    return symbol;
}

static Reg new_register(Parser *p, int bits) {
    Reg r = {.slot = p->program->slots, .bits = (uint8_t)bits};
    p->program->slots += bits == 64 ? 2 : 1;
    return r;
}

/* A register of a range gets its slot when it is first named. */
static Symbol *find_in_range(Parser *p, Scope *scope, Token name) {
    char key[64];
    uint64_t number = 0, scale = 1;
    for (size_t stem = name.length - 1;
         stem > 0 && stem < sizeof key && name.text[stem] >= '0' && name.text[stem] <= '9'; stem--) {
        number += scale * (uint64_t)(name.text[stem] - '0');
        scale *= 10;
        memcpy(key, name.text, stem);
        key[stem] = '<';
        const Symbol *range = map_get(&scope->names, key, stem + 1);
        if (range && number < range->value) {
            Symbol *symbol = define(p, scope, name, SYMBOL_REGISTER);
            symbol->reg = new_register(p, range->reg.bits);
            return symbol;
        }
    }
    return NULL;
}

static Symbol *find(Parser *p, Scope *scope, Token name) {
    for (; scope; scope = scope->outer) {
        Symbol *symbol = map_get(&scope->names, name.text, name.length);
        if (symbol || (symbol = find_in_range(p, scope, name)))
            return symbol;
    }
    return NULL;
}

static void open_scope(Parser *p) {
    Scope *scope = NEW(p->s, Scope);
    scope->outer = p->scope;
    p->scope = scope;
}

static Reg preset(Parser *p, Special special, uint64_t value, int bits) {
    uint64_t key[] = {special, value & low_bits(bits), (uint64_t)bits};
    Reg **known = (Reg **)map_slot(p->s, &p->presets, key, sizeof key);
    if (!*known) {
        Preset entry = {new_register(p, bits), special, key[1]};
        entry.reg.constant = !special;
        *known = tp_copy(p->s, &entry.reg, sizeof(Reg));
        if (special >= SPECIAL_clock)
            PUSH(p->s, p->program->timers, entry);
        else if (special)
            PUSH(p->s, p->program->specials, entry);
        else
            PUSH(p->s, p->program->constants, entry);
    }
    return **known;
}

static uint64_t number_as(Number n, PtxType type) {
    int bits = ptx_bits(type);
    if (type == PTX_PRED)
        return n.bits != 0;
    if (!n.is_float || n.float_bits == bits)
        return n.bits;
    return float_encode(n.real,
                        ptx_is_float(type) ? ptx_element(type)
                        : bits == 64       ? PTX_F64
                                           : PTX_F32,
                        ROUND_NEAREST, false);
}

static bool special_register(Parser *p, Instr *in, Token name, Reg *reg) {
    static const struct {
        const char *name;
        int axes;
    } specials[] = {{"", 0},
#define X(name, axes) {"%" #name, axes},
                    PTX_SPECIALS(X)
#undef X
    };
    int axis = name.length > 2 && name.text[name.length - 2] == '.' ? name.text[name.length - 1] - 'x' : -1;
    name.length -= axis < 0 ? 0 : 2;
    for (int i = 1; i < COUNT_OF(specials); i++) {
        if (!lex_is(name, specials[i].name) || axis >= specials[i].axes)
            continue;
        bool wide = i == SPECIAL_clock64 || i == SPECIAL_globaltimer || i == SPECIAL_gridid;
        *reg = preset(p, i, (uint64_t)MAX(axis, 0), wide ? 64 : 32);
        if (i >= SPECIAL_clock && in->op == I_MOV)
            in->model = sim_read_timer;
        return true;
    }
    return false;
}

static uint64_t variable_address(Parser *p, const Symbol *symbol) {
    if (symbol->kind == SYMBOL_VARIABLE)
        return symbol->value;
    if (!p->program->dynamic_shared)
        p->program->dynamic_shared = (uint32_t)round_up(p->shared_end, MAX(symbol->bytes, 16));
    return p->program->dynamic_shared;
}

/* A register, an immediate or the address of a variable. */
static Reg parse_value(Parser *p, Instr *in, PtxType type) {
    bool negated = lex_accept(&p->x, "!");
    Reg reg;
    if (lex_at_number(&p->x)) {
        uint64_t value = number_as(lex_number(&p->x), type);
        bool wide = ptx_bits(type) == 64 || (type == PTX_NONE && value != extend(value, 32, true) && value >> 32);
        reg = preset(p, SPECIAL_none, wide ? value : value & low_bits(MAX(ptx_bits(type), 16)), wide ? 64 : 32);
    } else {
        Token name = lex_word(&p->x);
        const Symbol *symbol = find(p, p->scope, name);
        if (symbol && symbol->kind == SYMBOL_REGISTER) {
            reg = symbol->reg;
        } else if (symbol && (symbol->kind == SYMBOL_VARIABLE || symbol->kind == SYMBOL_DYNAMIC)) {
            uint64_t offset = lex_at_number(&p->x) ? lex_number(&p->x).bits : 0;
            reg = preset(p, SPECIAL_none, variable_address(p, symbol) + offset, 64);
        } else if (lex_is(name, "_")) {
            reg = (Reg){.bits = 32};
        } else if (!special_register(p, in, name, &reg)) {
            fail_at(p, name, "is not a register or a variable");
        }
    }
    reg.negated = negated;
    return reg;
}

static void parse_list(Parser *p, Instr *in, PtxType type, Operand *a) {
    Reg list[256];
    a->count = 0;
    do {
        if (a->count == COUNT_OF(list))
            fail_at(p, p->x.token, "makes the vector too long");
        list[a->count++] = parse_value(p, in, type);
    } while (lex_accept(&p->x, ","));
    lex_expect(&p->x, "}");
    a->list = tp_copy(p->s, list, sizeof(Reg) * (size_t)a->count);
}

static Operand parse_operand(Parser *p, Instr *in) {
    PtxType type = sim_operand_type(in, in->arg_count);
    Operand a = {0};
    if (lex_accept(&p->x, "[")) {
        a.reg = parse_value(p, in, PTX_B64);
        if (lex_at_number(&p->x))
            a.offset = (int64_t)lex_number(&p->x).bits;
        if (lex_accept(&p->x, ",")) {
            lex_expect(&p->x, "{");
            parse_list(p, in, PTX_B32, &a);
        }
        lex_expect(&p->x, "]");
    } else if (lex_accept(&p->x, "{")) {
        parse_list(p, in, type, &a);
        a.reg = a.list[0];
    } else {
        a.reg = parse_value(p, in, type);
        a.count = 1;
        if (lex_accept(&p->x, "|")) {
            Reg pair[] = {a.reg, parse_value(p, in, type)};
            a.list = tp_copy(p->s, pair, sizeof pair);
            a.count = 2;
        }
    }
    return a;
}

static Instr new_instruction(Parser *p, Token mnemonic) {
    Instr **known = (Instr **)map_slot(p->s, &p->decoded, mnemonic.text, mnemonic.length);
    if (!*known) {
        *known = NEW(p->s, Instr);
        const char *problem = sim_decode(p->s, &p->words, *known, mnemonic.text, mnemonic.length);
        if (problem)
            lex_fail(&p->x, mnemonic.line, problem);
    }
    Instr in = **known;
    in.line = mnemonic.line;
    in.file = p->file;
    in.source_line = p->source_line;
    in.source_column = p->source_column;
    return in;
}

static void emit(Parser *p, Instr in, const Operand *operands) {
    in.arg = NEW_ARRAY(p->s, Operand, MAX(in.arg_count, 1));
    for (int i = 0; i < in.arg_count; i++) {
        in.arg[i] = operands[i];
        if (!in.arg[i].list)
            in.arg[i].list = &in.arg[i].reg;
    }
    const char *problem = sim_bind(&in);
    if (problem)
        lex_fail(&p->x, in.line, tp_format(p->s, "`%s`: %s", in.text, problem));
    PUSH(p->s, p->program->code, in);
}

static void emit_pass(Parser *p, const Instr *call, Place to, struct Place from) {
    Instr in = new_instruction(p, (Token){TOKEN_WORD, "(pass)", 6, call->line});
    in.guard = call->guard;
    in.arg_count = 3;
    emit(p, in, (Operand[]){{.offset = to.address}, {.offset = from.address}, {.offset = MIN(to.bytes, from.bytes)}});
}

static Place parse_argument(Parser *p) {
    Token name = lex_word(&p->x);
    const Symbol *symbol = find(p, p->scope, name);
    if (!symbol || symbol->kind != SYMBOL_VARIABLE || symbol->value / SPACE_BYTES != LOCAL_BASE / SPACE_BYTES)
        fail_at(p, name, "is not a .param variable");
    return (Place){(uint32_t)symbol->value, symbol->bytes};
}

static void parse_call(Parser *p, Instr in) {
    Place result = {0};
    if (lex_accept(&p->x, "(")) {
        result = parse_argument(p);
        lex_expect(&p->x, ")");
        lex_expect(&p->x, ",");
    }
    Token name = lex_word(&p->x);
    const Symbol *symbol = find(p, p->scope, name);
    if (!symbol || symbol->kind != SYMBOL_FUNCTION || symbol->function == p->function)
        fail_at(p, name, "is not another function; indirect and recursive calls are not modelled");
    const PtxFunction *callee = in.function = symbol->function;
    int count = result.bytes != 0;
    if (lex_accept(&p->x, ",")) {
        lex_expect(&p->x, "(");
        for (; !lex_accept(&p->x, ")"); lex_accept(&p->x, ",")) {
            Place argument = parse_argument(p);
            if (count++ < callee->params.count)
                emit_pass(p, &in, callee->params.at[count - 1], argument);
        }
    }
    if (count != callee->params.count)
        fail_at(p, name, "is called with the wrong number of arguments");
    emit(p, in, NULL);
    if (result.bytes)
        emit_pass(p, &in, result, callee->params.at[0]);
}

static void parse_instruction(Parser *p, Token mnemonic, Reg guard) {
    Instr in = new_instruction(p, mnemonic);
    in.guard = guard;
    Operand operands[MAX_OPERANDS] = {0};
    if (in.op == I_CALL) {
        parse_call(p, in);
    } else if (in.op == I_BRA || in.op == I_BRX) {
        if (in.op == I_BRX) {
            operands[in.arg_count++] = parse_operand(p, &in);
            lex_expect(&p->x, ",");
        }
        in.arg_count++;
        emit(p, in, operands);
        Operand *label = &p->program->code.at[p->program->code.count - 1].arg[in.arg_count - 1];
        PUSH(p->s, p->jumps, (Jump){label, p->scope, lex_word(&p->x)});
    } else {
        while (!lex_is(p->x.token, ";") && in.arg_count < MAX_OPERANDS && (!in.arg_count || lex_accept(&p->x, ","))) {
            Operand operand = parse_operand(p, &in);
            operands[in.arg_count++] = operand;
        }
        in.function = p->function;
        if (in.op == I_RET && !p->function->return_address.slot)
            in.model = sim_exit;
        emit(p, in, operands);
    }
    lex_expect(&p->x, ";");
}

static uint32_t parse_size(Parser *p) {
    Token t = p->x.token;
    uint64_t size = lex_number(&p->x).bits;
    if (size >= 1 << PEER_SHIFT)
        fail_at(p, t, "is too large");
    return (uint32_t)size;
}

static Declaration parse_declaration(Parser *p) {
    Declaration d = {.vector = 1};
    bool pointer = false;
    while (p->x.token.kind == TOKEN_WORD && *p->x.token.text == '.') {
        Token t = lex_take(&p->x);
        PtxType type = sim_type_named(t.text + 1, t.length - 1);
        if (type) {
            d.type = type;
        } else if (lex_is(t, ".align")) {
            uint32_t alignment = parse_size(p);
            d.alignment = pointer ? d.alignment : alignment;
        } else if (lex_is(t, ".v2") || lex_is(t, ".v4")) {
            d.vector = (uint32_t)(t.text[2] - '0');
        } else if (lex_is(t, ".ptr")) {
            pointer = true;
        } else if (!pointer) {
            fail_at(p, t, "is not modelled in a declaration");
        }
    }
    d.alignment = MAX(d.alignment, d.vector * (uint32_t)(ptx_bits(d.type) + 7) / 8);
    return d;
}

static void parse_registers(Parser *p) {
    Declaration d = parse_declaration(p);
    do {
        Token name = lex_word(&p->x);
        if (d.vector > 1)
            fail_at(p, name, "is a vector register, which is not modelled");
        if (lex_accept(&p->x, "<")) {
            Symbol *range = define(p, p->scope, name, SYMBOL_RANGE);
            range->reg.bits = (uint8_t)ptx_bits(d.type);
            range->value = parse_size(p);
            lex_expect(&p->x, ">");
        } else {
            define(p, p->scope, name, SYMBOL_REGISTER)->reg = new_register(p, ptx_bits(d.type));
        }
    } while (lex_accept(&p->x, ","));
    lex_expect(&p->x, ";");
}

/* 0 for an array without a size. */
static uint32_t parse_extents(Parser *p, Declaration d) {
    uint64_t bytes = (uint64_t)d.vector * (uint64_t)((ptx_bits(d.type) + 7) / 8);
    while (lex_accept(&p->x, "[")) {
        bytes *= lex_is(p->x.token, "]") ? 0 : parse_size(p);
        if (bytes >= 1 << PEER_SHIFT)
            fail_at(p, p->x.token, "ends an array that is too large");
        lex_expect(&p->x, "]");
    }
    return (uint32_t)bytes;
}

static uint32_t reserve(Parser *p, uint32_t *end, Declaration d, uint32_t bytes) {
    uint32_t at = (uint32_t)round_up(*end, d.alignment);
    *end = at + bytes;
    if (*end >= 1 << PEER_SHIFT)
        lex_fail(&p->x, p->x.token.line, "the variables are too large");
    return at;
}

static void parse_initializer(Parser *p, PtxType type) {
    int depth = 0;
    do {
        while (lex_accept(&p->x, "{"))
            depth++;
        uint64_t value;
        if (lex_at_number(&p->x)) {
            value = number_as(lex_number(&p->x), type);
        } else {
            bool generic = lex_accept(&p->x, "generic") && lex_accept(&p->x, "(");
            value = 0;
            Token name = lex_word(&p->x);
            const Symbol *symbol = find(p, p->scope, name);
            if (!symbol || symbol->kind != SYMBOL_VARIABLE)
                fail_at(p, name, "is not a variable");
            if (generic && lex_accept(&p->x, ")"))
                value = GENERIC_WINDOW;
            value = (value | symbol->value) + (lex_at_number(&p->x) ? lex_number(&p->x).bits : 0);
        }
        text_append(p->s, &p->program->data, &value, (size_t)(ptx_bits(type) + 7) / 8);
        while (depth && lex_accept(&p->x, "}"))
            depth--;
    } while (depth && lex_accept(&p->x, ","));
}

static void pad_data(Parser *p, size_t length) {
    if (p->program->data.length < length) {
        size_t missing = length - p->program->data.length;
        text_append(p->s, &p->program->data, tp_alloc(p->s, missing), missing);
    }
}

static void parse_variables(Parser *p, Token space) {
    Declaration d = parse_declaration(p);
    do {
        Token name = lex_word(&p->x);
        Symbol *symbol = define(p, p->scope, name, SYMBOL_VARIABLE);
        symbol->bytes = parse_extents(p, d);
        if (lex_is(space, ".shared") && !symbol->bytes) {
            symbol->kind = SYMBOL_DYNAMIC;
            symbol->bytes = d.alignment;
        } else if (lex_is(space, ".shared")) {
            if (p->program->dynamic_shared)
                fail_at(p, name, "is declared after dynamic shared memory was used");
            symbol->value = reserve(p, &p->shared_end, d, symbol->bytes);
        } else if (lex_is(space, ".local") || lex_is(space, ".param")) {
            symbol->value = LOCAL_BASE + reserve(p, &p->program->local_bytes, d, symbol->bytes);
        } else {
            uint32_t end = (uint32_t)p->program->data.length, at = reserve(p, &end, d, symbol->bytes);
            symbol->value = (lex_is(space, ".global") ? GENERIC_WINDOW : 0) + DATA_BASE + at;
            pad_data(p, at);
            if (lex_accept(&p->x, "="))
                parse_initializer(p, d.type);
            pad_data(p, end);
        }
    } while (lex_accept(&p->x, ","));
    lex_expect(&p->x, ";");
}

static bool is_space(Token t) {
    return lex_is(t, ".shared") || lex_is(t, ".local") || lex_is(t, ".param") || lex_is(t, ".global") ||
           lex_is(t, ".const");
}

static void skip_through(Parser *p, const char *mark) {
    while (p->x.token.kind != TOKEN_END && !lex_is(p->x.token, mark))
        lex_take(&p->x);
    lex_expect(&p->x, mark);
}

/* Undoes the %XX of lower/line_info.c, in place. */
static char *unescaped(char *path) {
    char *to = path;
    for (const char *from = path; *from; from++) {
        bool escape = *from == '%' && strspn(from + 1, "0123456789ABCDEF") >= 2;
        *to++ = escape ? (char)strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from;
        from += escape ? 2 : 0;
    }
    *to = 0;
    return path;
}

static void parse_file(Parser *p, Token directive) {
    uint32_t number = parse_size(p);
    Token path = lex_take(&p->x);
    if (path.kind != TOKEN_STRING)
        fail_at(p, path, "is not a path");
    while ((uint32_t)p->program->files.count <= number)
        PUSH(p->s, p->program->files, NULL);
    p->program->files.at[number] = unescaped(tp_copy(p->s, path.text + 1, path.length - 2));
    lex_skip_line(&p->x, directive.line);
}

static void parse_label(Parser *p, Token name) {
    Symbol *symbol = define(p, p->scope, name, SYMBOL_LABEL);
    symbol->value = (uint64_t)p->program->code.count;
    if (lex_accept(&p->x, ".branchtargets")) {
        symbol->kind = SYMBOL_TARGETS;
        do
            PUSH(p->s, symbol->targets, lex_word(&p->x));
        while (lex_accept(&p->x, ","));
        lex_expect(&p->x, ";");
    }
}

static void parse_statement(Parser *p) {
    Reg guard = {0};
    if (lex_accept(&p->x, "@"))
        guard = parse_value(p, &(Instr){0}, PTX_PRED);
    Token t = lex_word(&p->x);
    if (*t.text != '.') {
        if (lex_accept(&p->x, ":"))
            parse_label(p, t);
        else
            parse_instruction(p, t, guard);
    } else if (lex_is(t, ".loc")) {
        p->file = (int)parse_size(p);
        p->source_line = (int)parse_size(p);
        p->source_column = (int)parse_size(p);
        lex_skip_line(&p->x, t.line);
    } else if (lex_is(t, ".reg")) {
        parse_registers(p);
    } else if (is_space(t)) {
        parse_variables(p, t);
    } else if (lex_is(t, ".pragma")) {
        skip_through(p, ";");
    } else if (lex_is(t, ".file")) {
        parse_file(p, t);
    } else {
        fail_at(p, t, "is not modelled");
    }
}

static uint32_t label_position(Parser *p, Scope *scope, Token name) {
    const Symbol *symbol = find(p, scope, name);
    if (!symbol || symbol->kind != SYMBOL_LABEL)
        fail_at(p, name, "is not a label");
    return (uint32_t)symbol->value;
}

/* The targets of brx become a list of constants. */
static void resolve_jumps(Parser *p) {
    for (int i = 0; i < p->jumps.count; i++) {
        Jump *jump = &p->jumps.at[i];
        const Symbol *table = find(p, jump->scope, jump->label);
        if (!table || table->kind != SYMBOL_TARGETS) {
            jump->operand->offset = label_position(p, jump->scope, jump->label);
            continue;
        }
        jump->operand->count = table->targets.count;
        jump->operand->list = NEW_ARRAY(p->s, Reg, table->targets.count);
        for (int t = 0; t < table->targets.count; t++)
            jump->operand->list[t] = preset(p, SPECIAL_none, label_position(p, jump->scope, table->targets.at[t]), 32);
    }
    p->jumps.count = 0;
}

static void parse_body(Parser *p) {
    p->function->entry = p->program->code.count;
    p->file = p->source_line = 0;
    for (int depth = 1; depth;) {
        if (lex_accept(&p->x, "{")) {
            open_scope(p);
            depth++;
        } else if (lex_accept(&p->x, "}")) {
            p->scope = --depth ? p->scope->outer : p->scope;
        } else if (!lex_accept(&p->x, ";")) {
            parse_statement(p);
        }
    }
    Instr end = new_instruction(p, (Token){TOKEN_WORD, "ret", 3, p->x.token.line});
    end.function = p->function;
    end.model = p->function->return_address.slot ? end.model : sim_exit;
    emit(p, end, NULL);
    resolve_jumps(p);
}

typedef struct Parameter {
    Token name;
    Declaration declaration;
    uint32_t bytes;
} Parameter;
typedef VEC(Parameter) Parameters;

static void parse_parameters(Parser *p, Parameters *list) {
    if (!lex_accept(&p->x, "("))
        return;
    for (; !lex_accept(&p->x, ")"); lex_accept(&p->x, ",")) {
        lex_expect(&p->x, ".param");
        Parameter parameter = {.declaration = parse_declaration(p)};
        parameter.name = lex_word(&p->x);
        parameter.bytes = parse_extents(p, parameter.declaration);
        PUSH(p->s, *list, parameter);
    }
}

static void parse_tuning(Parser *p) {
    while (p->x.token.kind == TOKEN_WORD) {
        Token t = lex_take(&p->x);
        if (lex_is(t, ".pragma"))
            skip_through(p, ";");
        uint32_t product = 1;
        for (bool more = p->x.token.kind == TOKEN_NUMBER; more; more = lex_accept(&p->x, ","))
            product *= parse_size(p);
        SimProgram *program = p->program;
        int *field = lex_is(t, ".reqntid")             ? &program->required_threads
                     : lex_is(t, ".maxntid")           ? &program->most_threads
                     : lex_is(t, ".maxnreg")           ? &program->most_registers
                     : lex_is(t, ".minnctapersm")      ? &program->least_blocks
                     : lex_is(t, ".reqnctapercluster") ? &program->cluster
                                                       : NULL;
        if (field && p->in_kernel)
            *field = (int)(product & 0xffffff);
    }
}

static void parse_function(Parser *p, bool is_entry) {
    Parameters list = {0};
    parse_parameters(p, &list);
    Token name = lex_word(&p->x);
    parse_parameters(p, &list);
    Symbol *symbol = find(p, p->scope, name);
    if (!symbol || symbol->kind != SYMBOL_FUNCTION) {
        symbol = define(p, p->scope, name, SYMBOL_FUNCTION);
        PtxFunction *f = symbol->function = NEW(p->s, PtxFunction);
        *f = (PtxFunction){.name = tp_copy(p->s, name.text, name.length), .entry = -1};
        uint32_t param_bytes = 0, *end = is_entry ? &param_bytes : &p->program->local_bytes;
        for (int i = 0; i < list.count; i++) {
            uint32_t at = reserve(p, end, list.at[i].declaration, list.at[i].bytes);
            PUSH(p->s, f->params, (Place){(is_entry ? PARAM_BASE : LOCAL_BASE) + at, list.at[i].bytes});
        }
        if (!is_entry) {
            f->return_address = new_register(p, 32);
        } else if (!p->program->kernel && (!p->symbol || !strcmp(p->symbol, f->name))) {
            p->program->kernel = f;
            p->program->param_bytes = param_bytes;
        }
    }
    p->function = symbol->function;
    p->in_kernel = p->function == p->program->kernel;
    if (list.count != p->function->params.count)
        fail_at(p, name, "was declared with other parameters");
    parse_tuning(p);
    if (lex_accept(&p->x, ";"))
        return;
    lex_expect(&p->x, "{");
    open_scope(p);
    for (int i = 0; i < list.count; i++) {
        Symbol *parameter = define(p, p->scope, list.at[i].name, SYMBOL_VARIABLE);
        parameter->value = p->function->params.at[i].address;
        parameter->bytes = p->function->params.at[i].bytes;
    }
    parse_body(p);
    p->scope = p->scope->outer;
}

SimProgram *sim_parse(Session *s, const char *ptx, const char *symbol) {
    SimProgram *program = NEW(s, SimProgram);
    program->slots = 2;
    Parser p = {
        .x = {.s = s, .at = ptx, .line = 1}, .s = s, .program = program, .symbol = symbol, .shared_end = SHARED_BASE};
    open_scope(&p);
    lex_take(&p.x);
    while (p.x.token.kind != TOKEN_END) {
        Token t = lex_word(&p.x);
        if (lex_is(t, ".version") || lex_is(t, ".target") || lex_is(t, ".address_size"))
            lex_skip_line(&p.x, t.line);
        else if (lex_is(t, ".entry") || lex_is(t, ".func"))
            parse_function(&p, lex_is(t, ".entry"));
        else if (is_space(t))
            parse_variables(&p, t);
        else if (lex_is(t, ".file"))
            parse_file(&p, t);
        else if (lex_is(t, ".section"))
            skip_through(&p, "}");
        else if (lex_is(t, ".pragma"))
            skip_through(&p, ";");
        else if (!lex_is(t, ".visible") && !lex_is(t, ".extern") && !lex_is(t, ".weak") && !lex_is(t, ".common"))
            fail_at(&p, t, "is not modelled");
    }
    if (!program->kernel || program->kernel->entry < 0)
        tp_fail(s, FAIL_RUN, NULL, "the PTX has no kernel%s%s", symbol ? " named " : "", symbol ? symbol : "");
    if (!program->dynamic_shared)
        program->dynamic_shared = (uint32_t)round_up(p.shared_end, 16);
    return program;
}
