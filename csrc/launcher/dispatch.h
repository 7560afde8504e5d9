/* Binds a call to a kernel's parameters, finds the program for its specialization and device, and launches it. */
#ifndef TP_LAUNCHER_DISPATCH_H
#define TP_LAUNCHER_DISPATCH_H

#include "launcher/call.h"

/* `kernel` is a JITFunction: its `_dispatcher` is used, and its `_specialize` compiles what is missing. */
PyObject *dispatch_call(PyObject *kernel, Call *call);
/* Only binds: returns the arguments' key, and the constants that it refers to. */
PyObject *dispatch_key(PyObject *kernel, Call *call);
/* From now on `watcher(program, grid, stream, arguments)` is called before each launch, and its result after it. None
 * ends that. */
PyObject *dispatch_watch_launches(PyObject *module, PyObject *watcher);
int dispatch_add_type(PyObject *module);

#endif
