/* LLVM ends the process when it runs out of memory. Here that becomes a failure of the compilation instead. The C++
 * symbols are private to the extension, so other libraries keep their own. */
#include <stdlib.h>
#include <sys/mman.h>

#include "lower/driver.h"

enum { HEADROOM_BYTES = 8 << 20 };

typedef void Handler(void *data, const char *reason, bool crash_report);
void install_bad_alloc_handler(Handler *handler,
                               void *data) __asm__("_ZN4llvm31install_bad_alloc_error_handlerEPFvPvPKcbES0_");
_Noreturn void throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv");

static _Noreturn void exhausted(void) {
    driver_abandon_for_memory();
    throw_bad_alloc();
}

static void on_bad_alloc(void *data, const char *reason, bool crash_report) {
    (void)data, (void)reason, (void)crash_report;
    exhausted();
}

void allocation_set_up(void) {
    install_bad_alloc_handler(on_bad_alloc, NULL);
}

void allocation_check_headroom(Compile *c) {
    void *room = mmap(NULL, HEADROOM_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        tp_fail(&c->s, FAIL_MEMORY, NULL, "out of memory");
    munmap(room, HEADROOM_BYTES);
}

/* AddressSanitizer pairs each `delete` with a `new` of its own. */
#ifndef __SANITIZE_ADDRESS__
void *operator_new(size_t bytes) __asm__("_Znwm");
void *operator_new_array(size_t bytes) __asm__("_Znam");

void *operator_new(size_t bytes) {
    void *memory = malloc(MAX(bytes, 1));
    if (!memory)
        exhausted();
    return memory;
}

void *operator_new_array(size_t bytes) {
    return operator_new(bytes);
}
#endif
