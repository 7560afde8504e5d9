/* The words that the printer and the parser share. */
#ifndef TP_IR_WORDS_H
#define TP_IR_WORDS_H

#include "ir/ir.h"

/* A list holds words with commas between them. */
typedef struct Word {
    const char *start; /* NULL: there is none */
    size_t length;
} Word;
Word word_at(const char *list, int64_t index);
int word_index(const char *list, Word word); /* or -1 */

/* The list that names the values of an attribute, which is empty if they are plain numbers. */
const char *words_of_attribute(Opcode code, int index);

#define STAGE_WORDS "tiles,laid_out"
#define PLAN_OP_WORDS "const,param,program_id,num_programs,hull,trunc,add,sub,mul,sdiv,srem,smin,smax,apart"
/* For attributes that an op does not name. */
#define SPARE_ATTRIBUTE_WORDS "attr0,attr1,attr2,attr3,attr4,attr5,attr6,attr7,attr8,attr9,attr10,attr11"

#endif
