/* The LLVM objects of one compilation. */
#ifndef TP_LOWER_DRIVER_H
#define TP_LOWER_DRIVER_H

#include <llvm-c/TargetMachine.h>

#include "lower/emit.h"

typedef struct Driver {
    Compile *c;
    Emit e;
    LLVMTargetMachineRef machine;
    LLVMModuleRef library;  /* libdevice, from its first use until it is linked */
    Map data;               /* see emit_data */
    LLVMDIBuilderRef lines; /* see line_info.c */
    Map line_scopes;        /* by file */
    const Loc *user_asm;    /* the first inline assembly that the user wrote */
    const char *error;      /* the first that LLVM reported */
    bool abandoned;         /* a fatal error left LLVM's objects in no state to be freed */
} Driver;

/* Prepares LLVM, once in a process. */
void driver_set_up(void);
/* Fails the compilation that this thread is running in LLVM; returns only if there is none. */
void driver_abandon_for_memory(void);

/* ---- allocation.c ---- */

void allocation_set_up(void);
/* LLVM's one-time set-up cannot be left half done, so no compilation starts when memory is nearly gone. */
void allocation_check_headroom(Compile *c);

/* ---- foreign.c ---- */

/* Links the library functions that the module calls; false if there are none. */
bool foreign_link(Driver *d);

/* ---- line_info.c ---- */

void line_info_finish(Driver *d);

#endif
