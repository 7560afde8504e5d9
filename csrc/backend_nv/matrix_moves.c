/* Instructions in which a whole warp takes part: ldmatrix, stmatrix and redux. */
#include "backend_nv/nv.h"

static const char *matrix_intrinsic(Lower *l, const char *instruction, int count, bool transposed) {
    return tp_format(&l->c->s, "llvm.nvvm.%s.sync.aligned.m8n8.x%d%s.b16.p3", instruction, count,
                     transposed ? ".trans" : "");
}

void nv_load_matrices(Lower *l, Reg row, int count, bool transposed, Reg *words) {
    Emit *e = &l->e;
    LLVMTypeRef type = count > 1 ? emit_struct_of(e, e->i32, count) : e->i32;
    Reg loaded = emit_call(e, matrix_intrinsic(l, "ldmatrix", count, transposed), type, 1, &row);
    for (int i = 0; i < count; i++)
        words[i] = count > 1 ? LLVMBuildExtractValue(e->b, loaded, (unsigned)i, "") : loaded;
}

void nv_store_matrices(Lower *l, Reg row, int count, bool transposed, const Reg *words) {
    Reg args[5] = {row};
    for (int i = 0; i < count; i++)
        args[1 + i] = words[i];
    emit_call(&l->e, matrix_intrinsic(l, "stmatrix", count, transposed), l->e.none, 1 + count, args);
}

Reg nv_reduce_warp(Lower *l, Opcode code, Reg word) {
    const char *name = code == OP_SMIN ? "min" : code == OP_SMAX ? "max" : op_table[code].name;
    return emit_call(&l->e, tp_format(&l->c->s, "llvm.nvvm.redux.sync.%s", name), l->e.i32, 2,
                     REGS(word, emit_i32(&l->e, -1)));
}
