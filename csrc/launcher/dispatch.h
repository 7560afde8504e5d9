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
/* Has warm launches see the variables that are part of their key as they are now. */
PyObject *dispatch_read_environment(PyObject *module, PyObject *unused);
int dispatch_add_type(PyObject *module);

#endif
