/* TILEPY_CHECK: the kernel gets one more parameter, a record of 64-bit words. python/tilepy/_check.py fills it in
 * before the launch and reads it afterwards. It holds, in order: the number of bits that a finding has below the
 * program's number; the CheckFields of each of the kernel's own parameters; one finding for each site; the shadows. */
#ifndef TP_PASSES_CHECK_H
#define TP_PASSES_CHECK_H

#include "ir/compile.h"

typedef enum CheckField {
    CHECK_BEGIN, /* the addresses that the argument covers */
    CHECK_END,
    CHECK_WATCHED_BEGIN, /* the addresses that have a shadow */
    CHECK_WATCHED_BYTES,
    CHECK_SHADOW,       /* the word at which that begins */
    CHECK_GRANULE_BITS, /* log2 of the bytes for which it has one cell */
    CHECK_FIELDS,
} CheckField;

/* A cell has three ranges, each as the greatest value and the greatest complement: who stored there, the bits that they
 * stored, and who loaded or updated it. Who is (program + 1) << CHECK_SITE_BITS | site. */
enum { CELL_WRITERS = 0, CELL_VALUES = 2, CELL_OTHERS = 4, CELL_WORDS = 6, CHECK_SITE_BITS = 20 };

/* An access, with one of the parameters that its pointer may derive from; -1 if those are unknown. Its finding is the
 * least of: the program's number, then one bit that is clear for an overflow, then the distance in bytes from the
 * parameter (or else from where the access went), saturated, plus half its range. All ones is none. */
typedef struct CheckSite {
    const Loc *loc;
    Opcode code;
    int param, bytes;
} CheckSite;
typedef VEC(CheckSite) CheckSites;

/* Runs on the front end's output. A faulty element is masked off, so the kernel always runs to its end. */
CheckSites check_instrument(Compile *c);

#endif
