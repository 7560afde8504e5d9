/* The tokens of PTX. A word keeps its dots, so a mnemonic with its modifiers, a directive and `%tid.x` are one each. */
#ifndef TP_SIM_LEXER_H
#define TP_SIM_LEXER_H

#include "support/session.h"

typedef enum TokenKind { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_MARK } TokenKind;

typedef struct Token {
    TokenKind kind;
    const char *text;
    size_t length;
    int line;
} Token;

typedef struct Lexer {
    Session *s;
    const char *at;
    int line;
    Token token; /* the next one to be taken */
} Lexer;

/* An integer has `bits` alone; a float has `real`, and `bits` too if it was written in hexadecimal. */
typedef struct Number {
    uint64_t bits;
    double real;
    int float_bits; /* 32 or 64 if hexadecimal */
    bool is_float;
} Number;

Token lex_take(Lexer *x);
bool lex_is(Token token, const char *text);
bool lex_accept(Lexer *x, const char *text);
void lex_expect(Lexer *x, const char *text);
Token lex_word(Lexer *x);
/* A literal, or a constant expression of integers. */
Number lex_number(Lexer *x);
bool lex_at_number(const Lexer *x);
void lex_skip_line(Lexer *x, int line);
_Noreturn void lex_fail(const Lexer *x, int line, const char *problem);

#endif
