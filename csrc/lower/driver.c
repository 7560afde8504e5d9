/* From laid-out tile IR to machine code: sets LLVM up, has the kernel lowered, optimizes it briefly and assembles. */
#include "lower/driver.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>

#include "backend_cpu/targets.h"
#include "ir/trace.h"
#include "lower/lower.h"
#include "lower/machine.h"
#include "passes/flow.h"
#include "passes/residency.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

/* The tile passes have done the rest. LLVM's own -O3 takes seven times as long and gives no better code. */
#define PASSES "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,loop-mssa(licm),adce)"
#define LIBRARY_PASSES                                                                                                 \
    "function(simplifycfg),always-inline,globaldce,"                                                                   \
    "function(sroa,instcombine<no-verify-fixpoint>,simplifycfg),"

/* LLVM's fatal-error handler is one for the process and is given no context. */
static _Thread_local Driver *current;

static _Noreturn void fail_in_llvm(Driver *d, const char *message) {
    if (d->user_asm && (strstr(message, "asm") || strstr(message, "constraint") || target_is_amd(d->c->target)))
        SOURCE_ERROR(d->c, d->user_asm, "LLVM rejects the inline assembly: %s", message);
    INTERNAL_ERROR(d->c, d->c->kernel->loc, "LLVM failed: %s", message);
}

/* This jumps over C++ frames, so the context is leaked. */
static void on_fatal_error(const char *reason) {
    if (current) {
        current->abandoned = true;
        fail_in_llvm(current, reason);
    }
}

void driver_abandon_for_memory(void) {
    if (current) {
        current->abandoned = true;
        tp_fail(&current->c->s, FAIL_MEMORY, NULL, "out of memory");
    }
}

static const char *take_message(Session *s, char *message) {
    const char *copy = tp_copy(s, message, message ? strlen(message) : 0);
    LLVMDisposeMessage(message);
    return copy;
}

static void on_diagnostic(LLVMDiagnosticInfoRef info, void *data) {
    Driver *d = data;
    if (LLVMGetDiagInfoSeverity(info) == LLVMDSError && !d->error)
        d->error = take_message(&d->c->s, LLVMGetDiagInfoDescription(info));
}

static void set_up_llvm(void) {
    const char *flags[64] = {"tilepy"};
    int count = 1;
    for (int i = -1; i < 0 || target_at(i); i++) {
        const Machine *machine = i < 0 ? &cpu_machine : target_at(i)->machine;
        if (i > 0 && machine == target_at(i - 1)->machine)
            continue;
        machine->register_target();
        for (const char *const *flag = machine->llvm_flags; *flag && count < COUNT_OF(flags); flag++)
            flags[count++] = *flag;
    }
    LLVMParseCommandLineOptions(count, flags, "");
    LLVMInstallFatalErrorHandler(on_fatal_error);
    allocation_set_up();
}

static void close_driver(void *data) {
    Driver *d = data;
    if (d->abandoned)
        return;
    line_info_finish(d);
    if (d->e.b)
        LLVMDisposeBuilder(d->e.b);
    if (d->e.context)
        LLVMContextDispose(d->e.context); /* and its modules */
    if (d->machine)
        LLVMDisposeTargetMachine(d->machine);
    *d = (Driver){0};
}

static void open_driver(Driver *d) {
    Compile *c = d->c;
    const Machine *machine = c->target->machine;
    LLVMTargetRef target = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(machine->triple, &target, &message))
        fail_in_llvm(d, take_message(&c->s, message));
    LLVMRelocMode relocation = target_is_cpu(c->target) ? LLVMRelocPIC : LLVMRelocDefault;
    d->machine = LLVMCreateTargetMachine(target, machine->triple, c->target->processor, machine->features(c->target),
                                         LLVMCodeGenLevelDefault, relocation, LLVMCodeModelDefault);
    LLVMContextRef context = LLVMContextCreate();
    d->e = (Emit){
        .c = c,
        .context = context,
        .module = LLVMModuleCreateWithNameInContext(c->symbol, context),
        .b = LLVMCreateBuilderInContext(context),
        .none = LLVMVoidTypeInContext(context),
        .i1 = LLVMInt1TypeInContext(context),
        .i8 = LLVMInt8TypeInContext(context),
        .i16 = LLVMInt16TypeInContext(context),
        .i32 = LLVMInt32TypeInContext(context),
        .i64 = LLVMInt64TypeInContext(context),
        .f32 = LLVMFloatTypeInContext(context),
        .f64 = LLVMDoubleTypeInContext(context),
        .global_ptr = LLVMPointerTypeInContext(context, GLOBAL_SPACE),
        .shared_ptr = LLVMPointerTypeInContext(context, SHARED_SPACE),
        .loc = c->kernel->loc,
        .driver = d,
    };
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, d);
    LLVMSetTarget(d->e.module, machine->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(d->machine);
    LLVMSetModuleDataLayout(d->e.module, layout);
    LLVMDisposeTargetData(layout);
}

/* The kernel's name as an identifier that every assembler takes. */
static const char *symbol_of(Compile *c) {
    static const char *const reserved[] = {"", "_", "WARP_SZ", "vprintf", "function_name", "inlined_at"};
    Text symbol = {0};
    bool prefixed = (c->name[0] >= '0' && c->name[0] <= '9') || !strncmp(c->name, "__", 2);
    for (int i = 0; i < COUNT_OF(reserved); i++)
        prefixed |= !strcmp(c->name, reserved[i]);
    if (prefixed)
        text_printf(&c->s, &symbol, "kernel_");
    for (const char *at = c->name; *at; at++) {
        bool plain =
            (*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z') || (*at >= '0' && *at <= '9') || *at == '_';
        text_printf(&c->s, &symbol, plain ? "%c" : "_%02x", (unsigned char)*at);
    }
    return symbol.data;
}

static void print_module(Driver *d, Text *text) {
    char *printed = LLVMPrintModuleToString(d->e.module);
    if (!printed)
        tp_fail(&d->c->s, FAIL_MEMORY, NULL, "out of memory");
    text_append(&d->c->s, text, printed, strlen(printed));
    LLVMDisposeMessage(printed);
}

/* A folder that cannot be written costs only the dump. */
static void dump(Compile *c, const char *suffix, const Text *text) {
    if (!c->options.dump_folder)
        return;
    FILE *file = fopen(tp_format(&c->s, "%s/%s.%s", c->options.dump_folder, c->symbol, suffix), "w");
    if (file) {
        fwrite(text->data, 1, text->length, file);
        fclose(file);
    }
}

static void verify(Driver *d) {
    char *message = NULL;
    bool broken = LLVMVerifyModule(d->e.module, LLVMReturnStatusAction, &message);
    const char *text = take_message(&d->c->s, message);
    if (broken)
        fail_in_llvm(d, text);
}

static void optimize(Driver *d) {
    const char *own = d->c->target->machine->passes;
    const char *linked = target_is_amd(d->c->target) ? LIBRARY_PASSES PASSES : "nvvm-reflect," LIBRARY_PASSES PASSES;
    const char *passes = own ? own : foreign_link(d) ? linked : PASSES;
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(d->e.module, passes, d->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (error) {
        char *message = LLVMGetErrorMessage(error);
        d->error = tp_copy(&d->c->s, message, strlen(message));
        LLVMDisposeErrorMessage(message);
    }
    if (d->error)
        fail_in_llvm(d, d->error);
}

static void generate(Driver *d, LLVMCodeGenFileType kind, Text *output) {
    Compile *c = d->c;
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    if (LLVMTargetMachineEmitToMemoryBuffer(d->machine, d->e.module, kind, &message, &buffer))
        fail_in_llvm(d, take_message(&c->s, message));
    if (!buffer)
        tp_fail(&c->s, FAIL_MEMORY, NULL, "out of memory");
    text_append(&c->s, output, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    if (d->error)
        fail_in_llvm(d, d->error);
    if (kind == LLVMAssemblyFile && c->target->machine->amend_assembly)
        c->target->machine->amend_assembly(c);
}

static void run_llvm(void *data) {
    Driver *d = data;
    Compile *c = d->c;
    open_driver(d);
    if (target_is_cpu(c->target))
        c->target->machine->lower(&d->e);
    else
        lower_kernel(&d->e);
    line_info_finish(d);
    if (c->options.dump_folder) {
        Text lowered = {0};
        print_module(d, &lowered);
        dump(c, "lowered.ll", &lowered);
    }
    if (c->options.verify)
        verify(d);
    optimize(d);
    print_module(d, &c->llir);
    dump(c, "ll", &c->llir);
    if (c->trace) {
        generate(d, LLVMAssemblyFile, &c->assembly);
    } else if (target_is_cpu(c->target)) {
        generate(d, LLVMObjectFile, &c->binary);
        dump(c, "o", &c->binary);
    } else if (!target_is_amd(c->target) || c->options.output == OUTPUT_LISTING) {
        generate(d, LLVMAssemblyFile, &c->assembly);
        dump(c, target_is_amd(c->target) ? "amdgcn" : "ptx", &c->assembly);
    } else if (c->options.output == OUTPUT_CODE_OBJECT) {
        generate(d, LLVMObjectFile, &c->binary);
        dump(c, "o", &c->binary);
        c->target->machine->link(c);
        dump(c, "hsaco", &c->binary);
    }
}

void driver_set_up(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_llvm);
}

static void emit_once(Compile *c) {
    allocation_check_headroom(c);
    driver_set_up();
    const Machine *machine = c->target->machine;
    struct Assembler *assembler = machine->start_assembler ? machine->start_assembler(c) : NULL;
    c->symbol = symbol_of(c);
    if (c->trace)
        c->trace->moves.count = 0;
    Driver *d = NEW(&c->s, Driver);
    d->c = c;
    tp_defer(&c->s, close_driver, d);
    current = d;
    bool done = tp_try(&c->s, run_llvm, d);
    current = NULL;
    if (!done)
        tp_rethrow(&c->s);
    if (assembler)
        machine->assemble(assembler);
}

/* Given no limit, ptxas spills a little to fit one more block. That loses more than it gains. */
static bool grant_registers(Compile *c) {
    int most = residency_most_registers(c);
    if (target_is_amd(c->target) || c->options.max_registers || flow_roles(c) || c->registers >= most)
        return false;
    c->options.max_registers = most;
    return true;
}

void compile_emit(Compile *c) {
    for (emit_once(c); c->spill_bytes && (residency_relax(c) || grant_registers(c)); emit_once(c))
        c->llir = c->assembly = c->binary = c->assembler_log = (Text){0};
}
