/* Runs a Session's work, as tp_try does, so that Python's signal handlers still run and Ctrl-C stops it. */
#ifndef TP_LAUNCHER_WORK_H
#define TP_LAUNCHER_WORK_H

#include "launcher/common.h"

bool work_with_gil(Session *s, void (*work)(void *), void *data);
bool work_without_gil(Session *s, void (*work)(void *), void *data);

#endif
