/* The two halves of a compilation, for tilepy/compiler. Between them the cache is asked. */
#ifndef TP_LAUNCHER_COMPILATION_H
#define TP_LAUNCHER_COMPILATION_H

#include "launcher/common.h"

/* Walks and optimizes. Returns a capsule that holds the compilation, and a dict of its outputs so far. */
PyObject *compilation_optimize(PyObject *module, PyObject *args, PyObject *keywords);
/* Takes the capsule, once; returns (symbol, llir, ptx, cubin, the assembler's log, registers, spilled bytes). */
PyObject *compilation_emit(PyObject *module, PyObject *capsule);
/* (function, arguments): only walks. Returns a byte for each parameter: whether memory is written through it. */
PyObject *compilation_usage(PyObject *module, PyObject *args);
/* optimize and emit in one, for the explorer. A failure is returned, with what was reached. */
PyObject *compilation_trace(PyObject *module, PyObject *args, PyObject *keywords);

#endif
