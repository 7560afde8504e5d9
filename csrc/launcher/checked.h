/* Launches under TILEPY_CHECK. */
#ifndef TP_LAUNCHER_CHECKED_H
#define TP_LAUNCHER_CHECKED_H

#include "launcher/program.h"

/* As program_launch, but it gives the kernel its record, waits for it, and raises what it found. */
PyObject *checked_launch(Program *program, Launch *launch, bool warmup, PyObject *const *bound, int count);

#endif
