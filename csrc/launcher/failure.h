/* From a Session's failure to a Python exception. */
#ifndef TP_LAUNCHER_FAILURE_H
#define TP_LAUNCHER_FAILURE_H

#include "launcher/common.h"

#include "support/session.h"

/* Sets the exception and returns NULL. An exception that is already set becomes its cause. */
PyObject *failure_raise(const Session *s);
/* A list of (file, function, line, column, end column), from the place itself out to the kernel. */
PyObject *failure_frames(const Loc *loc);
/* Decodes UTF-8 that may have been cut short. */
PyObject *text_to_python(const char *data, size_t length);
/* Clears the exception that is set, and returns it; or NULL. */
PyObject *failure_take(void);

#endif
