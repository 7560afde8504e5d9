/* The handler through which XLA runs a kernel. tilepy/_frameworks/jax_calls.py registers it, and does the launch. */
#ifndef TP_LAUNCHER_XLA_H
#define TP_LAUNCHER_XLA_H

#include "launcher/common.h"

/* A capsule for `jax.ffi.register_ffi_target`; the argument says whether it is for a GPU. */
PyObject *xla_handler(PyObject *module, PyObject *on_gpu);

#endif
