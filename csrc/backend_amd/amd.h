/* The AMD back end: each function lowers one family of ops. It uses intrinsics and no inline assembly, so that the
 * simulator can run its LLVM IR. */
#ifndef TP_BACKEND_AMD_AMD_H
#define TP_BACKEND_AMD_AMD_H

#include "lower/access.h"
#include "lower/arithmetic.h"

enum { AMD_CONSTANT_SPACE = 4, AMD_BUFFER_SPACE = 8 };

typedef struct BackendState {
    Reg reports;             /* see report.h */
    bool lanes_make_scalars; /* so LLVM cannot tell that all scalars are the same in every lane */
} BackendState;

static inline bool is_rdna(const Target *target) {
    return target->family >= RDNA3;
}

/* ---- backend.c ---- */

/* `scope` is LLVM's name: "workgroup", "agent", or "" for the system. */
unsigned amd_scope(Emit *e, const char *scope);
Reg amd_fence(Emit *e, LLVMAtomicOrdering order, const char *scope);
void amd_set_metadata(Emit *e, Reg instruction, const char *kind, int count, LLVMMetadataRef *items);

/* ---- lanes.c ---- */

/* Hooks of the Backend. */
Reg amd_shuffle(Lower *l, Reg word, Reg lane);
Reg amd_shuffle_xor(Lower *l, Reg word, int mask);
/* The word of the lane at this one's place in the lower (0) or upper (1) half of 32. */
Reg amd_from_half(Emit *e, Reg word, int half);
/* A pointer or an i64 that all lanes agree on, in a form that tells LLVM so. */
Reg amd_uniform(Emit *e, Reg x);

/* ---- casts.c ---- */

const char *amd_fp8_kind(Scalar fp8); /* as a part of an intrinsic's name */
bool amd_cast_pair(Emit *e, Scalar from, Scalar to, bool toward_zero, const Reg *in, Reg *out); /* see Machine */

/* ---- vectors.c ---- */

/* Several values as one vector, or one as it is; and back. */
Reg amd_gather(Emit *e, int count, const Reg *values);
void amd_scatter(Emit *e, int count, Reg vector, Reg *values);
/* Elements as an integer of up to 32 bits, or as a vector of i32; and back. */
Reg amd_pack(Lower *l, Scalar scalar, int count, const Reg *elements);
void amd_unpack(Lower *l, Scalar scalar, int count, Reg packed, Reg *elements);
/* Hooks of the Backend. */
uint32_t amd_bundle_of(Lower *l, const Value *value);
Reg *amd_bundle(Lower *l, const Value *value, uint32_t bits, const Reg *registers);
Reg *amd_unbundle(Lower *l, const Value *value, uint32_t bits, const Reg *bundles);

/* ---- access.c ---- */

void amd_lower_access(Lower *l, Op *op); /* load, store */
Reg amd_address(const Access *a, int element);

/* Code between these two runs only where the condition holds. The second gives `inside` there and `outside` elsewhere,
 * if they are not NULL. */
typedef struct Branch {
    LLVMBasicBlockRef before, end;
} Branch;
Branch amd_if(Lower *l, Reg condition);
Reg amd_end_if(Lower *l, Branch branch, Reg inside, Reg outside);

void amd_lower_atomic(Lower *l, Op *op); /* atomic, cas */
void amd_lower_debug(Lower *l, Op *op);  /* print, assert */
void amd_lower_mma(Lower *l, Op *op);

/* code_object.c and library.c: see Machine. */
void amd_link(Compile *c);
Reg amd_inline_call(Emit *e, const Op *call, Reg *args);
const char *amd_library_symbol(Emit *e, const Op *call);
void amd_finish_library(Emit *e);

#endif
