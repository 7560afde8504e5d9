/* A Trace as Python objects. python/tilepy/_core.pyi describes them. */
#ifndef TP_LAUNCHER_TRACED_H
#define TP_LAUNCHER_TRACED_H

#include "ir/compile.h"
#include "launcher/common.h"

PyObject *traced_to_python(const Compile *c);

#endif
