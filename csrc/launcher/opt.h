/* Named passes on IR text, for `tilepy opt` and the tests of passes. */
#ifndef TP_LAUNCHER_OPT_H
#define TP_LAUNCHER_OPT_H

#include "launcher/common.h"

PyObject *opt_run(PyObject *module, PyObject *args, PyObject *keywords);
PyObject *opt_pass_names(PyObject *module, PyObject *unused);

#endif
