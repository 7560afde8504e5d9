/* The IR as text, and the check that it is well formed. */
#ifndef TP_IR_TEXT_H
#define TP_IR_TEXT_H

#include "ir/compile.h"

enum PrintFlag {
    PRINT_FACTS = 1 << 0, /* what is known of the parameters */
    PRINT_LOCS = 1 << 1,  /* source positions */
    /* For the explorer: each op's stamp, as ` @#stamp`; and values named by id, so that a pass renames none. */
    PRINT_STAMPS = 1 << 2,
    PRINT_LASTING_NAMES = 1 << 3,
};
/* Values are numbered in order of appearance, so equal kernels print alike. The plan is printed too. */
void ir_print(Compile *c, Text *out, unsigned flags);
/* Fills a new Compile from text that ir_print wrote at any stage, and verifies it. Fails with FAIL_SOURCE and a message
 * that starts with the line number. */
void ir_parse(Compile *c, const char *text, size_t length);
/* Fails with FAIL_INTERNAL, naming `after` as the step that made the IR. */
void ir_verify(Compile *c, const char *after);

/* The first op that breaks a rule, or none. */
typedef struct Fault {
    const Op *op;
    const char *rule;
} Fault;
Fault ir_find_fault(Compile *c);

#endif
