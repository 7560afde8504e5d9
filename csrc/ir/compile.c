#include "ir/compile.h"

#include <stdio.h>
#include <stdlib.h>

enum { NVIDIA_FEATURES = FEATURE_ROLES | FEATURE_REALIGN | FEATURE_PREFETCH };

Compile *compile_new(const Target *target, const Options *options) {
    Compile *c = calloc(1, sizeof *c);
    if (c) {
        c->target = target;
        c->options = *options;
        c->options.disabled |= target_is_amd(target) ? NVIDIA_FEATURES : 0;
    }
    return c;
}

void compile_free(Compile *c) {
    if (c)
        tp_close(&c->s);
    free(c);
}

void compile_begin(Compile *c, const char *name, const Loc *loc) {
    Builder b = {c, NEW(&c->s, Region), NULL, loc};
    c->name = tp_format(&c->s, "%s", name);
    c->kernel = ir_create(&b, OP_KERNEL, 0, NULL);
}

Value *compile_add_param(Compile *c, const char *name, Scalar scalar, int multiple_of) {
    PUSH(&c->s, c->params, (Param){tp_format(&c->s, "%s", name), MAX(multiple_of, 1)});
    return ir_add_argument(c, c->kernel->regions[0], type_scalar(c, scalar));
}

void compile_remark(Compile *c, const Loc *loc, const char *format, ...) {
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (int i = 0; i < c->remarks.count; i++)
        if (c->remarks.at[i].loc == loc && !strcmp(c->remarks.at[i].text, text))
            return;
    PUSH(&c->s, c->remarks, (Remark){loc, tp_copy(&c->s, text, strlen(text))});
}
