#ifndef TP_BACKEND_CPU_DOUBLES_H
#define TP_BACKEND_CPU_DOUBLES_H

#include "ir/compile.h"

/* What a call of libdevice on f32 gives, as tile ops on f64; or NULL if it is none of those that doubles.c has. */
Value *cpu_call_through_doubles(Builder *b, const Op *call);

#endif
