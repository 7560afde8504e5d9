/* For LD_PRELOAD: makes one allocation by the code between two addresses fail. */
#include <stddef.h>
#include <stdint.h>

uintptr_t watched_begin, watched_end;
long until_failure; /* counts down; the allocation that reaches 0 fails */

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");

static int fails(void *caller) {
    return (uintptr_t)caller >= watched_begin && (uintptr_t)caller < watched_end && --until_failure == 0;
}

void *malloc(size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_realloc(old, size);
}
