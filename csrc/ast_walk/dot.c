/* tl.dot: its types, shapes and precisions. */
#include "ast_walk/front.h"

#include <stdlib.h>

#include "ir/matrix_core.h"

typedef enum Precision { IEEE, TF32, TF32X3, BF16X3, BF16X6 } Precision;
enum { LEFT, RIGHT, ACCUMULATOR, INPUT_PRECISION, ALLOW_TF32, IMPRECISE_PRODUCTS, OUT_DTYPE };
enum { FP8_INSTRUCTION_DEPTH = 32 }; /* the products that one tensor-core instruction sums */

static Precision read_precision(Walk *w, Val **args) {
    Val *asked = args[INPUT_PRECISION];
    if (!is_none(asked) && !is_none(args[ALLOW_TF32]))
        fail(w, "give input_precision or allow_tf32, not both");
    if (!is_none(args[ALLOW_TF32]) && !need_bool(w, args[ALLOW_TF32], "`allow_tf32`"))
        return IEEE;
    const char *preset = is_none(asked) ? getenv("TRITON_F32_DEFAULT") : NULL;
    if (preset)
        asked = val_object(w, keep(w, PyUnicode_DecodeFSDefault(preset)));
    if (asked->kind == V_OBJECT && PyUnicode_Check(asked->object))
        asked = val_object(w, CALL(GET(asked->object, "lower")));
    return (Precision)need_option(w, asked, preset ? "TRITON_F32_DEFAULT" : "input_precision",
                                  OPTIONS("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6"),
                                  target_is_amd(w->c->target) ? IEEE : TF32);
}

static const Type *result_shape(Walk *w, const Type *a, const Type *b) {
    int rank = a->rank, shape[MAX_RANK];
    if (rank < 2 || b->rank != rank || memcmp(a->shape, b->shape, sizeof(int) * (size_t)(rank - 2)))
        fail(w, "it takes two matrices, or two equal batches of them, not shapes %s and %s", describe_shape(w, a),
             describe_shape(w, b));
    if (a->shape[rank - 1] != b->shape[rank - 2])
        fail(w, "the inner sizes must match, but the shapes are %s and %s", describe_shape(w, a), describe_shape(w, b));
    memcpy(shape, a->shape, sizeof shape);
    shape[rank - 1] = b->shape[rank - 1];
    return checked_shape(w, rank, shape);
}

static const DType *result_dtype(Walk *w, const DType *a, const DType *b, const DType *asked) {
    if (a != b && !(is_fp8(a) && is_fp8(b)))
        fail(w, "both operands must have one type, not %s and %s", a->name, b->name);
    if (a == dtype_of(TY_I8))
        return INT32;
    if (!is_float(a))
        fail(w, "it takes floats or int8, not %s", a->name);
    if (asked->scalar == TY_BF16)
        fail(w, "out_dtype cannot be bfloat16; accumulate in float32 and cast the result");
    if (a->scalar == TY_BF16 || bits_of(a) >= 32)
        return bits_of(a) == 64 ? a : FLOAT32;
    if (asked != FLOAT32 && asked->scalar != TY_F16)
        fail(w, "out_dtype must be float32 or float16 for %s, not %s", a->name, asked->name);
    return asked;
}

static bool on_tensor_cores(const Walk *w, const DType *fp8) {
    return dot_takes_fp8(w->c->target, fp8->scalar);
}

static Value *with_one_batch_axis(Walk *w, Value *x) {
    const Type *t = x->type;
    int rows = t->shape[t->rank - 2], columns = t->shape[t->rank - 1];
    return t->rank <= 3 ? x : ir_reshape(&w->b, x, 3, (int[]){(int)(type_elements(t) / rows / columns), rows, columns});
}

Val *builtin_dot(Walk *w, Val **args, int variant) {
    Val *a = to_tensor(w, args[LEFT]), *b = to_tensor(w, args[RIGHT]), *start = args[ACCUMULATOR];
    Precision precision = read_precision(w, args);
    const Type *shape = result_shape(w, a->ir->type, b->ir->type);
    const DType *result = result_dtype(w, a->dtype, b->dtype, need_dtype(w, args[OUT_DTYPE]));
    const DType *summed = result->scalar == TY_F16 ? FLOAT32 : result;
    if (is_none(start))
        start = stretch(w, literal(w, val_int(w, 0), summed), shape);
    else if (start->dtype != result || !type_same_shape(start->ir->type, shape))
        fail(w, "the accumulator must be a tile of %s%s, not %s", result->name, describe_shape(w, shape),
             describe(w, start));
    if (a->dtype == FLOAT32 && precision >= TF32X3)
        return call_library(w, precision == TF32X3 ? "dot_tf32x3" : "dot_bf16", 4,
                            VALS(a, b, start, val_bool(w, precision == BF16X6)));
    int64_t promote_every = 0;
    if (is_fp8(a->dtype) && !(on_tensor_cores(w, a->dtype) && on_tensor_cores(w, b->dtype))) {
        a = cast(w, a, dtype_of(TY_F16));
        b = cast(w, b, dtype_of(TY_F16));
    } else if (is_fp8(a->dtype) && !is_none(args[IMPRECISE_PRODUCTS])) {
        promote_every = need_int(w, args[IMPRECISE_PRODUCTS], "`max_num_imprecise_acc`");
        promote_every = MAX(promote_every, FP8_INSTRUCTION_DEPTH);
    }
    Value *operands[] = {a->ir, b->ir, cast(w, start, summed)->ir};
    for (int i = 0; i < 3; i++)
        operands[i] = with_one_batch_axis(w, operands[i]);
    Value *product = ir_build(&w->b, OP_DOT, operands[2]->type, 3, operands,
                              ATTRS(a->dtype == FLOAT32 && precision == TF32, promote_every));
    return cast(w, val_tensor(w, ir_reshape(&w->b, product, shape->rank, shape->shape), summed), result);
}
