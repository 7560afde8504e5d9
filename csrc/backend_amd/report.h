/* How a kernel on an AMD GPU hands its prints and failed assertions to the host. A kernel whose plan says `reports`
 * takes a last parameter, which points to a ReportBuffer. */
#ifndef TP_BACKEND_AMD_REPORT_H
#define TP_BACKEND_AMD_REPORT_H

#include <stdint.h>

/* The host sets `capacity` and zeroes all else, the records too. These follow the header, each at a multiple of 8. */
typedef struct ReportBuffer {
    uint64_t used;     /* bytes that threads have claimed; a record that would end past `capacity` is dropped */
    uint32_t capacity; /* bytes after the header */
    uint32_t failed;   /* not 0 once an assertion has failed */
} ReportBuffer;

typedef enum ReportKind { REPORT_PRINT = 1, REPORT_ASSERT = 2 } ReportKind;

/* Then come `count` arguments of 8 bytes each (integers zero-extended, or doubles), and text.
 *   print    the text is a format for printf;
 *   assert   the arguments are the line and the three program ids; the text is the message, the file and the
 *            function. Each string ends with a 0. */
typedef struct Report {
    uint32_t bytes; /* of the whole record; 0 where the records end */
    uint16_t kind, count;
} Report;

#endif
