/* Which parameters a pointer may derive from. */
#ifndef TP_PASSES_ROOTS_H
#define TP_PASSES_ROOTS_H

#include "ir/compile.h"

/* A set of parameters, one bit each. Parameters from 63 on share the last bit. A pointer that was loaded or made from
 * an integer has all bits. Two accesses are ordered only if their sets meet. */
typedef uint64_t Roots;
/* A snapshot, indexed by Value.id. */
Roots *roots_find(Compile *c);

#endif
