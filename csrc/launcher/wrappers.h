/* The warm paths of Autotuner and Heuristics. Both read the Python object's attributes at each launch, so changes to
 * them count; whatever is not the plain case goes to its `_run`. */
#ifndef TP_LAUNCHER_WRAPPERS_H
#define TP_LAUNCHER_WRAPPERS_H

#include "launcher/call.h"

PyObject *wrappers_tuner_call(PyObject *tuner, Call *call);
PyObject *wrappers_heuristics_call(PyObject *heuristics, Call *call);

#endif
