#include "sim/lexer.h"

#include <stdlib.h>

enum { MAX_NESTING = 64 };

void lex_fail(const Lexer *x, int line, const char *problem) {
    tp_fail(x->s, FAIL_RUN, NULL, "the simulator cannot read PTX line %d: %s", line, problem);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool in_word(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$' || c == '.';
}

static void skip_blanks(Lexer *x) {
    for (;;) {
        const char *at = x->at;
        if (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n') {
            x->line += *x->at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            x->at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            if (!end)
                lex_fail(x, x->line, "a comment is not closed");
            while (x->at < end + 2)
                x->line += *x->at++ == '\n';
        } else {
            return;
        }
    }
}

Token lex_take(Lexer *x) {
    Token taken = x->token;
    skip_blanks(x);
    const char *begin = x->at, *at = begin + 1;
    TokenKind kind = TOKEN_MARK;
    if (!*begin) {
        kind = TOKEN_END;
        at = begin;
    } else if (is_digit(*begin)) {
        kind = TOKEN_NUMBER;
        bool hexadecimal = *begin == '0' && *at && strchr("xXfFdD", *at);
        while (in_word(*at) || (!hexadecimal && (*at == '-' || *at == '+') && (at[-1] | 32) == 'e'))
            at++;
    } else if (in_word(*begin) || (*begin == '%' && in_word(*at))) {
        kind = TOKEN_WORD;
        /* Directives need no space between them: `.reg.b32`. */
        while ((in_word(*at) && (*at != '.' || *begin != '.')) || (at[0] == ':' && at[1] == ':'))
            at += *at == ':' ? 2 : 1;
    } else if (*begin == '"') {
        kind = TOKEN_STRING;
        while (*at && *at != '"')
            at += at[0] == '\\' && at[1] ? 2 : 1;
        if (!*at++)
            lex_fail(x, x->line, "a string is not closed");
    } else if ((*begin == '<' || *begin == '>') && *at == *begin) {
        at++;
    }
    x->at = at;
    x->token = (Token){kind, begin, (size_t)(at - begin), x->line};
    return taken;
}

bool lex_is(Token token, const char *text) {
    return token.length && *token.text == *text && !strncmp(token.text, text, token.length) && !text[token.length];
}

bool lex_accept(Lexer *x, const char *text) {
    if (!lex_is(x->token, text))
        return false;
    lex_take(x);
    return true;
}

static _Noreturn void fail_expected(const Lexer *x, const char *what) {
    lex_fail(x, x->token.line, tp_format(x->s, "expected %s, found `%.*s`", what, (int)x->token.length, x->token.text));
}

void lex_expect(Lexer *x, const char *text) {
    if (!lex_accept(x, text))
        fail_expected(x, tp_format(x->s, "`%s`", text));
}

Token lex_word(Lexer *x) {
    if (x->token.kind != TOKEN_WORD)
        fail_expected(x, "a name");
    return lex_take(x);
}

void lex_skip_line(Lexer *x, int line) {
    while (x->token.kind != TOKEN_END && x->token.line == line)
        lex_take(x);
}

bool lex_at_number(const Lexer *x) {
    return x->token.kind == TOKEN_NUMBER || (x->token.kind == TOKEN_MARK && strchr("-+~(", *x->token.text)) ||
           lex_is(x->token, "WARP_SZ");
}

/* Not strtod, which follows the locale. */
static double decimal(Token t) {
    long double value = 0, scale = 1;
    size_t i = 0;
    for (bool fraction = false; i < t.length && (t.text[i] | 32) != 'e'; i++) {
        if (t.text[i] == '.') {
            fraction = true;
        } else {
            value = value * 10 + (t.text[i] - '0');
            scale *= fraction ? 10 : 1;
        }
    }
    long exponent = i < t.length ? strtol(t.text + i + 1, NULL, 10) : 0;
    for (long n = MIN(labs(exponent), 400); n > 0; n--)
        *(exponent < 0 ? &scale : &value) *= 10;
    return (double)(value / scale);
}

static Number literal(Token t) {
    int form = t.length > 2 && t.text[0] == '0' ? t.text[1] | 32 : 0;
    Number n = {0};
    if (form == 'f' || form == 'd') {
        n = (Number){.bits = strtoull(t.text + 2, NULL, 16), .float_bits = form == 'f' ? 32 : 64, .is_float = true};
        uint32_t word = (uint32_t)n.bits;
        float single;
        memcpy(&single, &word, sizeof single);
        memcpy(&n.real, &n.bits, sizeof n.real);
        n.real = form == 'f' ? single : n.real;
    } else if (form == 'b') {
        n.bits = strtoull(t.text + 2, NULL, 2);
    } else if (form != 'x' &&
               (memchr(t.text, '.', t.length) || memchr(t.text, 'e', t.length) || memchr(t.text, 'E', t.length))) {
        n = (Number){.real = decimal(t), .is_float = true};
    } else {
        n.bits = strtoull(t.text, NULL, 0);
    }
    return n;
}

static Number expression(Lexer *x, int least_precedence, int depth);

static Number unary(Lexer *x, int depth) {
    if (depth > MAX_NESTING)
        lex_fail(x, x->token.line, "an expression is nested too deeply");
    if (x->token.kind == TOKEN_NUMBER)
        return literal(lex_take(x));
    if (lex_accept(x, "WARP_SZ"))
        return (Number){.bits = 32};
    if (!lex_at_number(x))
        fail_expected(x, "a number");
    char mark = *lex_take(x).text;
    Number n = mark == '(' ? expression(x, 0, depth + 1) : unary(x, depth + 1);
    if (mark == '(') {
        lex_expect(x, ")");
    } else if (mark == '~') {
        n.bits = ~n.bits;
    } else if (mark == '-') {
        n.bits = n.float_bits ? n.bits ^ UINT64_C(1) << (n.float_bits - 1) : -n.bits;
        n.real = -n.real;
    }
    return n;
}

static Number expression(Lexer *x, int least_precedence, int depth) {
    static const struct {
        const char *text;
        int precedence;
    } operators[] = {{"|", 0}, {"^", 1}, {"&", 2}, {"<<", 3}, {">>", 3}, {"+", 4}, {"-", 4}, {"*", 5}, {"/", 5}};
    Number left = unary(x, depth);
    for (int i = 0; i < COUNT_OF(operators) && x->token.kind == TOKEN_MARK && !left.is_float; i++) {
        if (operators[i].precedence < least_precedence || !lex_accept(x, operators[i].text))
            continue;
        uint64_t right = expression(x, operators[i].precedence + 1, depth + 1).bits;
        switch (*operators[i].text) {
        case '|': left.bits |= right; break;
        case '^': left.bits ^= right; break;
        case '&': left.bits &= right; break;
        case '<': left.bits <<= right & 63; break;
        case '>': left.bits = (uint64_t)((int64_t)left.bits >> (right & 63)); break;
        case '+': left.bits += right; break;
        case '-': left.bits -= right; break;
        case '*': left.bits *= right; break;
        default:
            if (!right)
                lex_fail(x, x->token.line, "a constant is divided by zero");
            left.bits = (uint64_t)((__int128)(int64_t)left.bits / (int64_t)right);
        }
        i = -1;
    }
    return left;
}

Number lex_number(Lexer *x) {
    return expression(x, 0, 0);
}
