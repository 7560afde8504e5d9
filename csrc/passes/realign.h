/* Accesses that move aligned vectors for a row that starts anywhere. */
#ifndef TP_PASSES_REALIGN_H
#define TP_PASSES_REALIGN_H

#include "ir/compile.h"

/* Whether the access would do so in this layout. A store then needs scratch: its tile, one more vector, and a byte for
 * each vector with one more at both ends. */
bool access_is_realigned(const Op *access, const Layout *layout);

#endif
