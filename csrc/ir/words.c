#include "ir/words.h"

Word word_at(const char *list, int64_t index) {
    while (*list && index >= 0) {
        size_t length = strcspn(list, ",");
        if (!index--)
            return (Word){list, length};
        list += length + (list[length] == ',');
    }
    return (Word){0};
}

int word_index(const char *list, Word word) {
    for (int index = 0; *list; index++) {
        size_t length = strcspn(list, ",");
        if (length == word.length && !memcmp(list, word.start, length))
            return index;
        list += length + (list[length] == ',');
    }
    return -1;
}

const char *words_of_attribute(Opcode code, int index) {
    switch (code) {
    case OP_CMP: return index ? "" : "eq,ne,lt,le,gt,ge,ult,ule,ugt,uge";
    case OP_FCMP: return index ? "" : "eq,ne,lt,le,gt,ge";
    case OP_BUTTERFLY: return index == BUTTERFLY_ORDER ? "swapped,rising,falling,urising,ufalling" : "";
    case OP_HINT: return index == HINT_KIND ? "multiple,contiguous,constant" : "";
    case OP_SPECIAL: return index ? "" : "sm_id,timer,grid_wait,grid_release";
    case OP_LOAD:
    case OP_STORE:
        return index == ATTR_CACHE ? "default,ca,cg,cs,cv,wb,wt" : index == ATTR_EVICT ? "default,first,last" : "";
    case OP_ATOMIC:
    case OP_CAS:
        if (code == OP_ATOMIC && index == ATTR_ATOMIC_KIND)
            return "add,fadd,and,or,xor,smin,smax,umin,umax,xchg";
        return index == ATTR_ORDER ? "relaxed,acquire,release,acq_rel" : index == ATTR_SCOPE ? "gpu,cta,sys" : "";
    default: return "";
    }
}
