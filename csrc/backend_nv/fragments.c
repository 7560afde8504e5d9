/* Works round a fault of ptxas 12.8 and 13.0: a register of a wgmma's left operand that is set before a loop can be
 * given to other values inside it, so every trip but the first multiplies garbage. It happens where a causal mask makes
 * part of the operand constant. Such a register is copied on each trip, by a `prmt`, as ptxas sees through a `mov`.
 * This works on the PTX, because LLVM still hoists instructions while it generates code. */
#include <stdlib.h>

#include "backend_nv/nv.h"

enum { MOST_MOVES = 8 };

typedef VEC(const char *) Places; /* in the text */

typedef struct Register {
    Places definitions;
    long source; /* the register that its last definition moves, or 0 */
} Register;

typedef struct Loop {
    const char *first, *last;
} Loop;

typedef struct Reader {
    Session *s;
    Map registers, labels;
    VEC(Loop) loops;
} Reader;

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* Of a 32-bit register, which LLVM numbers from 1; 0 for anything else. */
static long number_at(const char *text) {
    return starts_with(text, "%r") ? strtol(text + 2, NULL, 10) : 0;
}

static Register *register_of(Reader *r, long number) {
    void **slot = map_slot(r->s, &r->registers, &number, sizeof number);
    return *slot = *slot ? *slot : NEW(r->s, Register);
}

static const char *after_word(const char *text) {
    text += strcspn(text, " \t;\n");
    return text + strspn(text, " \t");
}

static void read_statement(Reader *r, const char *text) {
    text += strspn(text, " \t{");
    text = *text == '@' ? after_word(text) : text;
    const char *operand = after_word(text);
    if (starts_with(text, "$L__BB")) {
        *map_slot(r->s, &r->labels, text, strcspn(text, ":")) = (void *)text;
    } else if (starts_with(operand, "$L__BB")) {
        const char *label = *map_slot(r->s, &r->labels, operand, strcspn(operand, ";"));
        if (label)
            PUSH(r->s, r->loops, (Loop){label, text});
    } else if (*text >= 'a' && *text <= 'z') {
        const char *end = operand + strcspn(operand, *operand == '{' ? "};\n" : ",;\n");
        for (const char *at = operand; at < end && *operand != '['; at++) {
            if (!number_at(at))
                continue;
            Register *defined = register_of(r, number_at(at));
            PUSH(r->s, defined->definitions, text);
            defined->source = starts_with(text, "mov.") && *end == ',' ? number_at(end + strspn(end, ", \t")) : 0;
        }
    }
}

static bool encloses(const Loop *loop, const char *place) {
    return loop->first <= place && place <= loop->last;
}

static const Loop *innermost_loop(const Reader *r, const char *place) {
    const Loop *found = NULL;
    for (const Loop *loop = r->loops.at; loop < r->loops.at + r->loops.count; loop++)
        if (encloses(loop, place) && (!found || loop->last - loop->first < found->last - found->first))
            found = loop;
    return found;
}

static bool is_set_in(Reader *r, const Loop *loop, long number) {
    const Register *reg = register_of(r, number);
    for (int moves = 0; reg->definitions.count == 1 && reg->source; moves++) {
        if (moves == MOST_MOVES)
            return false;
        reg = register_of(r, reg->source);
    }
    for (int i = 0; i < reg->definitions.count; i++)
        if (encloses(loop, reg->definitions.at[i]))
            return true;
    return false;
}

/* The instructions from a fence to its commit, with the copies that they need before them. */
static void write_group(Reader *r, Text *out, const char *fence, const char *commit) {
    const Loop *loop = innermost_loop(r, fence);
    Text group = {0};
    const char *written = fence;
    int copies = 0;
    for (const char *at = fence; loop && at < commit; at++) {
        if (!starts_with(at, "}, {"))
            continue;
        for (at++; *at != '}'; at++) {
            if (!number_at(at) || is_set_in(r, loop, number_at(at)))
                continue;
            text_printf(r->s, out, ".reg .b32 copy%d;\nprmt.b32 copy%d, %%r%ld, 0, 0x3210;\n", copies, copies,
                        number_at(at));
            text_printf(r->s, &group, "%.*scopy%d", (int)(at - written), written, copies++);
            written = at + strcspn(at, ",}");
        }
    }
    text_append(r->s, &group, written, (size_t)(commit - written));
    text_append(r->s, out, group.data, group.length);
}

static bool reads_registers(const char *ptx) {
    for (const char *at = ptx; (at = strstr(at, "\nwgmma.mma_async")); at++)
        if (strchr(at, '}') && starts_with(strchr(at, '}'), "}, {"))
            return true;
    return false;
}

void nv_copy_fragments(Compile *c) {
    const char *ptx = c->assembly.data, *written = ptx;
    if (!reads_registers(ptx))
        return;
    Reader r = {.s = &c->s};
    for (const char *at = ptx; *at; at += *at != 0) {
        read_statement(&r, at);
        at += strcspn(at, ";\n");
    }
    Text out = {0};
    for (const char *fence, *commit;
         (fence = strstr(written, "\nwgmma.fence")) && (commit = strstr(++fence, "\nwgmma.commit_group"));
         written = commit) {
        text_append(&c->s, &out, written, (size_t)(fence - written));
        write_group(&r, &out, fence, commit);
    }
    text_append(&c->s, &out, written, strlen(written));
    c->assembly = out;
}
