/* The host's side of the prints and assertions of kernels for AMD GPUs. */
#ifndef TP_LAUNCHER_REPORTS_H
#define TP_LAUNCHER_REPORTS_H

#include "backend_amd/report.h"
#include "launcher/common.h"

enum { REPORT_BYTES = 8 << 20 }; /* with the header */

/* Prints what a finished kernel has recorded, and raises its first failed assertion. */
static inline int reports_deliver(const ReportBuffer *buffer, bool simulated) {
    if (!buffer->used)
        return 0;
    PyObject *done = call_python("tilepy._reports", "deliver", "(y#iii)", (const char *)(buffer + 1),
                                 (Py_ssize_t)MIN(buffer->used, buffer->capacity), buffer->used > buffer->capacity,
                                 (int)buffer->failed, simulated);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

#endif
