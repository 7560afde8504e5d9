/* Links object files into the process, with LLVM's ORC. Each gets a library of its own, so that names never clash, and
 * sees no symbols but those listed here. */
#include <llvm-c/LLJIT.h>
#include <math.h>
#include <stdlib.h>

#include "backend_cpu/run.h"
#include "lower/driver.h"

typedef struct Symbol {
    const char *name;
    void (*address)(void);
} Symbol;

#define SYMBOL(name)                                                                                                   \
    { #name, (void (*)(void))(name) }
static const Symbol own_symbols[] = {
    SYMBOL(tilepy_fail),
    SYMBOL(tilepy_print),
    SYMBOL(tilepy_poll),
    SYMBOL(tilepy_wait),
    SYMBOL(tilepy_lock),
    SYMBOL(tilepy_unlock),
    SYMBOL(tilepy_find_slot),
    SYMBOL(tilepy_clock),
    SYMBOL(tilepy_worker_number),
    /* What LLVM calls where the processor lacks an instruction. */
    SYMBOL(memcpy),
    SYMBOL(memmove),
    SYMBOL(memset),
    SYMBOL(fmaf),
    SYMBOL(fma),
    SYMBOL(floorf),
    SYMBOL(floor),
    SYMBOL(ceilf),
    SYMBOL(ceil),
    SYMBOL(truncf),
    SYMBOL(trunc),
    SYMBOL(rintf),
    SYMBOL(rint),
    SYMBOL(roundf),
    SYMBOL(round),
    SYMBOL(fmaxf),
    SYMBOL(fmax),
    SYMBOL(fminf),
    SYMBOL(fmin),
};

static LLVMOrcLLJITRef jit;
static unsigned long long library_count;

static void check(Session *s, LLVMErrorRef error) {
    if (!error)
        return;
    char *message = LLVMGetErrorMessage(error);
    const char *copy = tp_format(s, "%s", message);
    LLVMDisposeErrorMessage(message);
    tp_fail(s, FAIL_INTERNAL, NULL, "the kernel cannot be loaded: %s", copy);
}

static void (*address_of(const char *name))(void) {
    for (int i = 0; i < COUNT_OF(own_symbols); i++)
        if (!strcmp(own_symbols[i].name, name))
            return own_symbols[i].address;
    for (int i = 0; cpu_library_at(i); i++)
        if (!strcmp(cpu_library_at(i)->name, name))
            return cpu_library_at(i)->address;
    return NULL;
}

/* Defines the symbols that an object file asks for. */
static LLVMErrorRef supply(LLVMOrcDefinitionGeneratorRef generator, void *context, LLVMOrcLookupStateRef *state,
                           LLVMOrcLookupKind kind, LLVMOrcJITDylibRef library, LLVMOrcJITDylibLookupFlags flags,
                           LLVMOrcCLookupSet wanted, size_t count) {
    (void)generator, (void)context, (void)state, (void)kind, (void)flags;
    for (size_t i = 0; i < count; i++) {
        const char *name = LLVMOrcSymbolStringPoolEntryStr(wanted[i].Name);
        uintptr_t address = (uintptr_t)address_of(name + (LLVMOrcLLJITGetGlobalPrefix(jit) != 0));
        if (!address)
            continue;
        LLVMOrcRetainSymbolStringPoolEntry(wanted[i].Name);
        LLVMOrcCSymbolMapPair pair = {wanted[i].Name, {address, {LLVMJITSymbolGenericFlagsExported, 0}}};
        LLVMErrorRef error = LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(&pair, 1));
        if (error)
            return error;
    }
    return NULL;
}

typedef struct Lookup {
    LLVMErrorRef error;
    LLVMOrcSymbolStringPoolEntryRef entry;
    CpuKernel *kernel;
} Lookup;

static void take_symbols(LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, size_t count, void *context) {
    Lookup *lookup = context;
    lookup->error = error;
    for (size_t i = 0; !error && i < count; i++)
        if (found[i].Name == lookup->entry)
            lookup->kernel->entry = (CpuEntry *)found[i].Sym.Address;
        else
            memcpy(&lookup->kernel->needs, (const void *)found[i].Sym.Address, sizeof(CpuNeeds));
}

/* The session has no threads, so a lookup is over when it returns. */
static LLVMErrorRef find_kernel(LLVMOrcJITDylibRef library, CpuKernel *kernel) {
    LLVMOrcCJITDylibSearchOrderElement order = {library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    LLVMOrcCLookupSetElement symbols[] = {
        {LLVMOrcLLJITMangleAndIntern(jit, CPU_ENTRY_SYMBOL), LLVMOrcSymbolLookupFlagsRequiredSymbol},
        {LLVMOrcLLJITMangleAndIntern(jit, CPU_NEEDS_SYMBOL), LLVMOrcSymbolLookupFlagsRequiredSymbol},
    };
    Lookup lookup = {NULL, symbols[0].Name, kernel};
    LLVMOrcExecutionSessionLookup(LLVMOrcLLJITGetExecutionSession(jit), LLVMOrcLookupKindStatic, &order, 1, symbols,
                                  COUNT_OF(symbols), take_symbols, &lookup);
    for (int i = 0; i < COUNT_OF(symbols); i++)
        LLVMOrcReleaseSymbolStringPoolEntry(symbols[i].Name);
    return lookup.error;
}

void cpu_load_kernel(Session *s, const void *object, size_t bytes, CpuKernel *kernel) {
    if (!jit) {
        driver_set_up();
        check(s, LLVMOrcCreateLLJIT(&jit, NULL));
    }
    LLVMOrcJITDylibRef library = LLVMOrcExecutionSessionCreateBareJITDylib(LLVMOrcLLJITGetExecutionSession(jit),
                                                                           tp_format(s, "%llu", library_count++));
    LLVMOrcJITDylibAddGenerator(library, LLVMOrcCreateCustomCAPIDefinitionGenerator(supply, NULL, NULL));
    kernel->library = library;
    check(s, LLVMOrcLLJITAddObjectFile(jit, library, LLVMCreateMemoryBufferWithMemoryRangeCopy(object, bytes, "")));
    check(s, find_kernel(library, kernel));
}

void cpu_unload_kernel(CpuKernel *kernel) {
    LLVMErrorRef error = kernel->library ? LLVMOrcJITDylibClear(kernel->library) : NULL;
    if (error)
        LLVMConsumeError(error);
    kernel->library = NULL;
}
