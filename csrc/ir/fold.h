/* What the files of the folder share. */
#ifndef TP_IR_FOLD_H
#define TP_IR_FOLD_H

#include "ir/compile.h"

/* ---- evaluate.c ---- */

/* The bits of an element-wise op's result, given those of its operands, the first of type `from`. False if the result
 * is left to the target: it is undefined, a NaN, or approximate. */
bool fold_evaluate(Opcode code, Scalar from, Scalar to, const int64_t *operands, int64_t attr, int64_t *result);
/* For floats of 16 bits and more. Encoding rounds to nearest even, and takes no NaN. */
double fold_decode(Scalar scalar, int64_t bits);
int64_t fold_encode(Scalar scalar, double value);
uint64_t fold_unsigned(Scalar scalar, int64_t bits);

/* ---- fold_views.c ---- */

Value *fold_view(Builder *b, Opcode code, const Type *type, Value *x, int64_t attr);
/* Does an element-wise op before its operands' splats and broadcasts, if all have them. */
Value *fold_before_stretching(Builder *b, Opcode code, const Type *type, int count, Value *const *operands,
                              const int64_t *attrs);

static inline Value *fold_input(const Value *value, int index) {
    return ir_current(value->op->operands[index]);
}

#endif
