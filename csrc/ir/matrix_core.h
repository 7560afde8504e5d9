/* The matrix instructions of AMD GPUs: MFMA on CDNA, and WMMA on RDNA.
 *
 * Each multiplies two operands in which lane % size picks a line and the upper lanes pick a part of K. In the square
 * result, lane % size picks the line of the second operand. An mma's b goes first, so that a lane gets one row and
 * neighbouring columns: such a result is stored in vectors, and is the a of the next product as it stands. */
#ifndef TP_IR_MATRIX_CORE_H
#define TP_IR_MATRIX_CORE_H

#include "ir/compile.h"
#include "ir/layout.h"

/* The LLVM type of an operand. */
typedef enum OperandForm { AS_ELEMENTS, AS_I16, AS_I32, AS_I64 } OperandForm;

typedef struct MatrixCore {
    unsigned families; /* a bit for each */
    Scalar scalar;     /* TY_F8E4M3 stands for both of the family's 8-bit floats */
    bool tf32;
    int size, elements; /* lines; elements of K that a lane passes */
    OperandForm form;
    const char *name; /* after "llvm.amdgcn.", and before the kinds of 8-bit floats */
} MatrixCore;

/* Of any GPU's unit for products. */
bool dot_takes_fp8(const Target *target, Scalar scalar);
/* The number of the fastest instruction of this size for a dot, for the attribute MMA_CORE; 0 if there is none. */
int matrix_core_find(const Target *target, const Op *dot, int size);
const MatrixCore *matrix_core_at(int64_t number);
static inline const MatrixCore *matrix_core_of(const Op *mma) {
    return matrix_core_at(mma->attr[MMA_CORE]);
}
/* On RDNA 3 the upper lanes must repeat the lower ones, which doubles an operand's registers. With this MMA_K_RUN, each
 * half of the wave holds its own runs of a, as in a result, and the halves exchange them for each instruction. */
enum { HALVED_RUN = 8 };
static inline bool matrix_core_is_halved(const Op *mma) {
    return mma->attr[MMA_K_RUN] < matrix_core_of(mma)->elements;
}
/* log2 of the groups of lanes that hold different parts of the result, and different parts of K. */
int matrix_core_group_bits(const Target *target, const MatrixCore *core);
int matrix_core_k_bits(const Target *target, const MatrixCore *core);
/* See dot_operand_layout. */
const Layout *matrix_core_operand_layout(Compile *c, const Op *mma, int side);
/* The registers that the operands take during a step along K: the smaller side, and a few parts of the other. */
int matrix_core_step_registers(Compile *c, const Op *mma);

#endif
