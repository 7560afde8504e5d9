/* A function's Python AST as plain C nodes, read once for each walk. */
#ifndef TP_AST_WALK_SYNTAX_H
#define TP_AST_WALK_SYNTAX_H

#include <Python.h>

#include "ir/compile.h"

/* X(kind, ast class, the field kept as `object`, the fields read into a, b and c, the lists read into x and y) */
#define NODES(X)                                                                                                       \
    X(CONSTANT, Constant, "value", "", "", "", "", "")                                                                 \
    X(NAME, Name, "id", "", "", "", "", "")                                                                            \
    X(ATTRIBUTE, Attribute, "attr", "value", "", "", "", "")                                                           \
    X(CALL, Call, "", "func", "", "", "args", "keywords")                                                              \
    X(KEYWORD, keyword, "arg", "value", "", "", "", "")                                                                \
    X(STARRED, Starred, "", "value", "", "", "", "")                                                                   \
    X(BINARY, BinOp, "", "left", "right", "op", "", "")                                                                \
    X(UNARY, UnaryOp, "", "operand", "", "op", "", "")                                                                 \
    X(BOOLEAN, BoolOp, "", "", "", "op", "values", "")                                                                 \
    X(COMPARE, Compare, "", "left", "", "", "comparators", "ops")                                                      \
    X(CHOICE, IfExp, "", "test", "body", "orelse", "", "")                                                             \
    X(TUPLE, Tuple, "", "", "", "", "elts", "")                                                                        \
    X(LIST, List, "", "", "", "", "elts", "")                                                                          \
    X(SET, Set, "", "", "", "", "elts", "")                                                                            \
    X(DICT, Dict, "", "", "", "", "keys", "values")                                                                    \
    X(SUBSCRIPT, Subscript, "", "value", "slice", "", "", "")                                                          \
    X(SLICE, Slice, "", "lower", "upper", "step", "", "")                                                              \
    X(TEXT, JoinedStr, "", "", "", "", "values", "")                                                                   \
    X(FIELD, FormattedValue, "conversion", "value", "format_spec", "", "", "")                                         \
    X(LIST_OF, ListComp, "", "elt", "", "", "generators", "")                                                          \
    X(GENERATOR, GeneratorExp, "", "elt", "", "", "generators", "")                                                    \
    X(CLAUSE, comprehension, "", "target", "iter", "", "ifs", "")                                                      \
    X(LAMBDA, Lambda, "", "args", "body", "", "", "")                                                                  \
    X(PARAMETERS, arguments, "", "vararg", "kwarg", "", "args", "defaults")                                            \
    X(PARAMETER, arg, "arg", "", "", "", "", "")                                                                       \
    X(WALRUS, NamedExpr, "", "target", "value", "", "", "")                                                            \
    X(FUNCTION, FunctionDef, "name", "", "", "", "body", "")                                                           \
    X(EXPRESSION, Expr, "", "value", "", "", "", "")                                                                   \
    X(ASSIGN, Assign, "", "", "value", "", "targets", "")                                                              \
    X(ANNOTATED, AnnAssign, "", "target", "value", "annotation", "", "")                                               \
    X(UPDATE, AugAssign, "", "target", "value", "op", "", "")                                                          \
    X(IF, If, "", "test", "", "", "body", "orelse")                                                                    \
    X(FOR, For, "", "target", "iter", "", "body", "orelse")                                                            \
    X(WHILE, While, "", "test", "", "", "body", "orelse")                                                              \
    X(RETURN, Return, "", "value", "", "", "", "")                                                                     \
    X(ASSERT, Assert, "", "test", "msg", "", "", "")                                                                   \
    X(RAISE, Raise, "", "exc", "", "", "", "")                                                                         \
    X(BREAK, Break, "", "", "", "", "", "")                                                                            \
    X(CONTINUE, Continue, "", "", "", "", "", "")                                                                      \
    X(PASS, Pass, "", "", "", "", "", "")

/* X(kind, ast class, how it is written, its name in Python's `operator` module) */
#define OPERATORS(X)                                                                                                   \
    X(ADD, Add, "+", "add")                                                                                            \
    X(SUB, Sub, "-", "sub")                                                                                            \
    X(MUL, Mult, "*", "mul")                                                                                           \
    X(DIV, Div, "/", "truediv")                                                                                        \
    X(FLOOR_DIV, FloorDiv, "//", "floordiv")                                                                           \
    X(MOD, Mod, "%", "mod")                                                                                            \
    X(POW, Pow, "**", "pow")                                                                                           \
    X(MATMUL, MatMult, "@", "matmul")                                                                                  \
    X(SHL, LShift, "<<", "lshift")                                                                                     \
    X(SHR, RShift, ">>", "rshift")                                                                                     \
    X(BIT_AND, BitAnd, "&", "and_")                                                                                    \
    X(BIT_OR, BitOr, "|", "or_")                                                                                       \
    X(BIT_XOR, BitXor, "^", "xor")                                                                                     \
    X(EQ, Eq, "==", "eq") /* the six comparisons are in the order of Predicate */                                      \
    X(NE, NotEq, "!=", "ne")                                                                                           \
    X(LT, Lt, "<", "lt")                                                                                               \
    X(LE, LtE, "<=", "le")                                                                                             \
    X(GT, Gt, ">", "gt")                                                                                               \
    X(GE, GtE, ">=", "ge")                                                                                             \
    X(IS, Is, "is", "is_")                                                                                             \
    X(IS_NOT, IsNot, "is not", "is_not")                                                                               \
    X(IN, In, "in", "contains")                                                                                        \
    X(NOT_IN, NotIn, "not in", "contains")                                                                             \
    X(PLUS, UAdd, "+", "pos")                                                                                          \
    X(MINUS, USub, "-", "neg")                                                                                         \
    X(INVERT, Invert, "~", "invert")                                                                                   \
    X(NOT, Not, "not", "not_")                                                                                         \
    X(AND, And, "and", "and_")                                                                                         \
    X(OR, Or, "or", "or_")

#define X(kind, ...) N_##kind,
typedef enum NodeKind { NODES(X) OPERATORS(X) N_UNSUPPORTED } NodeKind;
#undef X

typedef struct Node Node;
typedef struct NodeList {
    Node **at;
    int count;
} NodeList;

struct Node {
    NodeKind kind;
    PyObject *source, *object;
    Node *a, *b, *c; /* NULL where Python has None */
    NodeList x, y;
    int slot;                   /* of a name or parameter */
    int first_store, end_store; /* the part of Syntax.stores that lies in this node */
    const Loc *loc;             /* the last one that was made for it */
};

/* Every name in a function has a slot, whether it turns out to be local or global. */
typedef struct Syntax {
    Node *definition;
    VEC(PyObject *) names;
    VEC(int) stores; /* the slots that are assigned, in source order */
    Map slots;
} Syntax;

#endif
