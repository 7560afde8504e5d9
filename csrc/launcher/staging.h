/* Shows tests how a conversion goes through scratch. */
#ifndef TP_LAUNCHER_STAGING_H
#define TP_LAUNCHER_STAGING_H

#include <Python.h>

PyObject *staging_describe(PyObject *module, PyObject *args);

#endif
