/* What the files of the front end share. */
#ifndef TP_AST_WALK_FRONT_H
#define TP_AST_WALK_FRONT_H

#include "ast_walk/syntax.h"

/* All builtins have one signature, and few need all of it. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* docs/language.md states these. */
enum {
    LIMIT_NESTING = 1000,  /* of syntax and calls together; it bounds the C stack */
    LIMIT_INLINING = 100,  /* calls inside one another */
    LIMIT_UNROLL = 65536,  /* trips of one unrolled loop, and items of a tuple */
    LIMIT_STEPS = 2000000, /* evaluated expressions and trips in one kernel */
    LIMIT_OPS = 250000,    /* in one kernel */
};

/* An element type as the user sees it; equal types are one pointer. */
typedef struct DType {
    const char *name, *code; /* "float32", "fp32" */
    Scalar scalar;
    bool is_unsigned;            /* int1 too */
    bool is_const;               /* of a pointer */
    const struct DType *element; /* of a pointer */
} DType;

typedef enum ValKind {
    V_OBJECT, /* any Python object: a compile-time value */
    V_TENSOR, /* a run-time scalar or tile */
    V_LAMBDA,
    V_UNDEFINED, /* what a variable holds where it may not be used */
    /* These have items: */
    V_TUPLE,  /* `object` is a named tuple's class, or NULL */
    V_RECORD, /* an aggregate; `object` is its class */
    V_BLOCK_POINTER,
    V_DESCRIPTOR,
    V_METHOD, /* the function, then `self` */
    V_RANGE,
} ValKind;

/* The items of a block pointer or descriptor. Sizes and offsets are int32, strides int64. */
enum { BOX_BASE, BOX_SIZES, BOX_STRIDES, BOX_SHAPE, BOX_OFFSETS, BOX_PADS_NAN = BOX_OFFSETS, BOX_ITEMS };
enum { RANGE_START, RANGE_STOP, RANGE_STEP, RANGE_STATIC, RANGE_ATTRS, RANGE_ITEMS = RANGE_ATTRS + 4 };

/* What an expression gives. Only `read` ever changes. */
typedef struct Val {
    ValKind kind;
    bool read;         /* through a variable; a loop asks this of what it carries */
    bool is_one_index; /* a tuple that stands between brackets as one expression, so it may be a list */
    int count;
    struct Val **items;
    PyObject *object;
    Value *ir;
    const DType *dtype;
    const Node *lambda;
    struct Frame *frame; /* in which the lambda was written */
    const char *why;     /* it is undefined */
} Val;
typedef VEC(Val *) ValList;

typedef struct Walk Walk;
/* `args` has one entry for each declared parameter; *args is a tuple. */
typedef Val *Builtin(Walk *w, Val **args, int variant);
#define BUILTIN(name, function, variant) Builtin builtin_##function;
#include "ast_walk/builtins.def"
#undef BUILTIN

/* A @jit function or a builtin. */
typedef struct Function {
    const char *name, *file;
    PyObject *python;
    int positional, count; /* parameters */
    bool variadic;         /* then the parameter after the positional ones is *args */
    PyObject **names;
    Val **defaults;
    PyObject *must_use; /* NULL, or what to say when the result is dropped */
    Builtin *builtin;
    int variant;
    Syntax syntax;
    Val **globals;   /* by slot, once resolved */
    bool is_python;  /* Triton would run it as Python, so numbers stay compile-time values and loops are unrolled */
    bool in_library; /* its ops and errors belong to the user's call */
} Function;

/* A path that has left a region, whose terminator is written once all paths to the same place are known. */
typedef struct Edge {
    Region *region;
    Val **values;
} Edge;
typedef VEC(Edge) EdgeList;

typedef struct Loop {
    EdgeList breaks, continues;
} Loop;

typedef struct Frame {
    Function *function;
    Val **slots;
    const Loc *caller;
    EdgeList returns;
    Loop *loop;
    bool is_kernel;
    Val *changed_argument; /* the last that was changed as if in place */
    const Loc *changed_at;
} Frame;

typedef struct Exported {
    PyObject *object;
    Val *val;
} Exported;

struct Walk {
    Compile *c;
    Session *s;
    Builder b;
    Frame *frame;
    bool ran_python;          /* a function of the user's, which may have side effects */
    bool tiles_among_scalars; /* in a function that is applied to elements */
    bool dead;                /* the current path has left by return, break or continue */
    const char *context;      /* the language function that is running, for messages */
    int nesting, inlining, steps;
    Val *none;
    Val *hinted, *hint;  /* the last hint's operand and result */
    Function *last_call; /* the function that returned last */
    PyObject *dependencies, *core, *types, *tensor_class, *constexpr_class, *dtype_class;
    PyObject *adopt; /* translates Triton's own objects; NULL unless Triton is loaded */
    VEC(PyObject *) references;
    VEC(Exported) exported;
    Map functions, attributes, pointer_types;
};

/* ---- python.c: references, errors, and values to and from Python ---- */

_Noreturn void fail(Walk *w, const char *format, ...) TP_PRINTF(2, 3);
_Noreturn void fail_python(Walk *w); /* with the exception that is set */
/* Owns a new reference until the walk ends; NULL means that an exception is set. */
PyObject *keep(Walk *w, PyObject *object);
PyObject *intern_once(Walk *w, PyObject **cache, const char *text);
#define NAME(text)                                                                                                     \
    ({                                                                                                                 \
        static PyObject *interned_;                                                                                    \
        interned_ ? interned_ : intern_once(w, &interned_, text);                                                      \
    })
#define GET(object, text) keep(w, PyObject_GetAttr(object, NAME(text)))
#define CALL(...) keep(w, PyObject_CallFunctionObjArgs(__VA_ARGS__, NULL))
PyObject *find_attribute(Walk *w, PyObject *object, PyObject *name); /* NULL if there is none */
const char *text_of(Walk *w, PyObject *object);                      /* str() */
bool is_instance(PyObject *object, PyObject *type);
Val *from_python(Walk *w, PyObject *object);
PyObject *to_python(Walk *w, Val *v);
const char *describe(Walk *w, const Val *v);
const char *describe_shape(Walk *w, const Type *type);
void descend(Walk *w); /* counts a step too; the caller then lowers `nesting` again */
void count_step(Walk *w);

/* ---- values.c: making values, and reading the arguments of builtins ---- */

Val *val_object(Walk *w, PyObject *object);
Val *val_int(Walk *w, int64_t value);
Val *val_bool(Walk *w, bool value);
Val *val_tensor(Walk *w, Value *ir, const DType *dtype);
Val *val_items(Walk *w, ValKind kind, PyObject *type, int count, Val *const *items); /* NULL items: to be filled */
Val *val_tuple(Walk *w, int count, Val *const *items);
Val *concatenate(Walk *w, const Val *first, const Val *second); /* of tuples */
Val *val_shape(Walk *w, const Type *type);
Val *val_undefined(Walk *w, const char *why);
#define VALS(...) ((Val *[]){__VA_ARGS__})
static inline bool is_none(const Val *v) {
    return v->kind == V_OBJECT && v->object == Py_None;
}
static inline bool has_items(const Val *v) {
    return v->kind >= V_TUPLE;
}
bool is_number(const Val *v);
bool is_constant(Walk *w, const Val *v); /* it holds no run-time value */
/* A run-time scalar that is known, such as a variable that was assigned a literal, counts as its value here. */
bool known_int(Walk *w, const Val *v, int64_t *value);
int64_t need_int(Walk *w, const Val *v, const char *what);
bool need_bool(Walk *w, Val *v, const char *what);
const char *need_text(Walk *w, const Val *v, const char *what);
/* The index of the string in the NULL-terminated `options`; None and "" give `unset`. */
int need_option(Walk *w, const Val *v, const char *what, const char *const *options, int unset);
#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})
int need_axis(Walk *w, const Val *v, int rank);
Val *as_tuple(Walk *w, Val *v); /* anything else becomes a tuple of one */
const Type *need_shape(Walk *w, Val *v);
const Type *checked_shape(Walk *w, int rank, const int *shape);
Val *iterate(Walk *w, Val *v); /* the tuple of its items */

/* ---- dtypes.c: element types, literals, casts, promotion ---- */

const DType *dtype_int(int bits, bool is_unsigned);
const DType *dtype_of(Scalar scalar); /* signed, if it is an integer */
#define BOOL dtype_of(TY_I1)
#define INT32 dtype_of(TY_I32)
#define INT64 dtype_of(TY_I64)
#define FLOAT32 dtype_of(TY_F32)
static inline bool is_int(const DType *t) {
    return scalar_is_int(t->scalar);
}
static inline bool is_float(const DType *t) {
    return scalar_is_float(t->scalar);
}
static inline int bits_of(const DType *t) {
    return scalar_bits(t->scalar);
}
static inline bool is_fp8(const DType *t) {
    return is_float(t) && bits_of(t) == 8;
}
const DType *dtype_parse(Walk *w, const char *code);
const DType *need_dtype(Walk *w, const Val *v);
PyObject *dtype_to_python(Walk *w, const DType *t);
const DType *literal_dtype(Walk *w, const Val *number);
Val *literal(Walk *w, const Val *number, const DType *t);
Val *to_tensor(Walk *w, Val *v);
Val *decay(Walk *w, Val *v); /* numbers, also in tuples, become run-time values */
Val *cast(Walk *w, Val *v, const DType *to);
Val *bitcast(Walk *w, Val *v, const DType *to);
const DType *promote_ints(const DType *a, const DType *b);
/* Gives both one type. A Python number of no higher kind takes the type of the tensor. */
void promote(Walk *w, Val **x, Val **y, bool divides);

/* ---- operators.c ---- */

const Type *common_shape(Walk *w, const Type *a, const Type *b);
Val *stretch(Walk *w, Val *v, const Type *shape);
void broadcast_all(Walk *w, int count, Val **tensors);
/* Builds the op on tensors of one type, through a wider type if the IR lacks it for theirs. */
Val *apply(Walk *w, Opcode code, int count, Val **operands, int64_t attr);
Val *binary(Walk *w, NodeKind kind, Val *x, Val *y);
Val *compare(Walk *w, NodeKind kind, Val *x, Val *y);
Val *unary(Walk *w, NodeKind kind, Val *x);
Val *logical(Walk *w, NodeKind kind, Val *x, Val *y);
Val *choose(Walk *w, Val *condition, Val *x, Val *y);

/* ---- syntax.c, expressions.c, attributes.c, calls.c ---- */

int syntax_slot(Walk *w, Syntax *syntax, PyObject *name);
Node *syntax_read(Walk *w, Syntax *syntax, PyObject *source);
_Noreturn void fail_unsupported(Walk *w, const Node *node);
void locate(Walk *w, Node *node);
Val *evaluate(Walk *w, Node *node);
Val *evaluate_index(Walk *w, Node *node);
/* The i1 scalar that decides a branch; or NULL, and `*known` says which way it goes. */
Value *branch_condition(Walk *w, Val *test, bool *known);
Val *lookup(Walk *w, Node *name);
Val *attribute(Walk *w, Val *v, PyObject *name);        /* NULL if there is none */
Val *special_method(Walk *w, Val *v, const char *name); /* an aggregate's, such as __add__; or NULL */
Val *subscript(Walk *w, Val *v, Val *index);
Val *index_of_tile(Walk *w, Val *index);        /* as a tuple */
Val *index_tensor(Walk *w, Val *v, Val *index); /* shapes.c */

typedef struct Arguments {
    int count, keyword_count;
    Val **values; /* positional, then keyword */
    PyObject **keywords;
} Arguments;
Function *function_of(Walk *w, PyObject *object); /* NULL for a plain Python callable */
Frame *frame_new(Walk *w, Function *function, Val **args);
Val **copy_slots(Walk *w, const Frame *frame);
Val *call(Walk *w, Val *callee, const Arguments *arguments);
Val *call_positional(Walk *w, Val *callee, int count, Val **values);
Val *call_plain(Walk *w, PyObject *callee, const Arguments *arguments);
Val *call_library(Walk *w, const char *name, int count, Val **values); /* in language/_lowering.py */

/* ---- assign.c ---- */

Val *as_assigned(Walk *w, Val *v); /* what a variable or a result holds, once it is given `v` */
void assign(Walk *w, Node *target, Val *value);
void run_update(Walk *w, Node *node);
bool is_list_update(const Node *call);     /* it has the form x.append(v) or x.extend(v) */
bool run_list_update(Walk *w, Node *call); /* false if `x` is no list */
void check_changed_argument(Walk *w);      /* as the function returns */

/* ---- statements.c, loops.c, merge.c ---- */

void run_body(Walk *w, NodeList body);
void run_for(Walk *w, Node *node);
void run_while(Walk *w, Node *node);
void leave(Walk *w, EdgeList *edges, Val **values); /* ends the current path */
/* Why the two cannot be one run-time variable, or NULL. */
const char *mismatch(Walk *w, const Val *a, const Val *b);
/* Ends the edges with exits to `op`, and gives the `count` values as they are after it. */
Val **merge(Walk *w, Op *op, const EdgeList *edges, int count, Val **before);

/* A place from which the ops that follow can still be wrapped in a block. */
typedef struct Mark {
    Region *region;
    Op *last;
} Mark;
static inline Mark mark_here(const Walk *w) {
    return (Mark){w->b.region, w->b.region->last};
}
/* Goes on where the edges meet, with their values. It makes a block unless one edge ends the marked region. */
Val **rejoin(Walk *w, Mark mark, EdgeList *edges, int count, Val **before);

/* ---- collectives.c ---- */

/* After the walk. A function of elements may make a tile, say to ask for its type, if no result depends on it. */
void check_tiles_among_scalars(Walk *w);

/* ---- memory.c, boxes.c ---- */

typedef struct Access {
    Val *pointer, *mask; /* of one shape */
    int64_t attrs[MAX_ATTRS];
} Access;
/* Atomics as the user names them. */
typedef enum Update { UPDATE_ADD, UPDATE_AND, UPDATE_OR, UPDATE_XOR, UPDATE_MIN, UPDATE_MAX, UPDATE_XCHG } Update;
Val *emit_load(Walk *w, const Access *access, Val *other);
void emit_store(Walk *w, const Access *access, Val *value);
Val *emit_atomic(Walk *w, Access *access, Update update, Val *value);
const Type *box_shape(Walk *w, const Val *box);
void block_pointer_access(Walk *w, Val *block, Val *boundary_check, Access *access);
Val *padding_value(Walk *w, const DType *element, bool nan);
Val *make_descriptor(Walk *w, Val *base, Val *sizes, Val *strides, Val *shape, Val *padding);

#endif
