/* A program that knows only the driver and an exported header. It prints the status of each launch, and then whether
 * the result is right. Its argument is the device. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The test includes the exported header too, which must agree. */
struct CUstream_st;
int matmul(struct CUstream_st *stream, unsigned x, unsigned y, unsigned z, void *a, void *b, void *c, int32_t m,
           int32_t n, int32_t k, int32_t step);

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes);

enum { SIDE = 160, ELEMENTS = SIDE * SIDE, TILE = 64 };

static int8_t a[ELEMENTS], b[ELEMENTS];
static int32_t c[ELEMENTS];

static void *on_device(const void *data, size_t bytes) {
    void *copy = NULL;
    if (cuMemAlloc_v2(&copy, bytes) || cuMemcpyHtoD_v2(copy, data, bytes))
        exit(1);
    return copy;
}

static bool is_product(int m, int n, int k, int step) {
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++) {
            int32_t total = 0;
            for (int at = 0; at < k; at++)
                total += a[row * k + at * step] * b[column * k + at];
            if (c[row * n + column] != total)
                return false;
        }
    return true;
}

static void multiply(int m, int n, int k, int step, int offset) {
    char *x = on_device(a, sizeof a), *y = on_device(b, sizeof b), *z = on_device(c, sizeof c);
    int status = matmul(NULL, (m + TILE - 1) / TILE, (n + TILE - 1) / TILE, 1, x, y, z + offset, m, n, k, step);
    if (cuCtxSynchronize() || cuMemcpyDtoH_v2(c, z, sizeof c))
        exit(1);
    printf("%d:%s\n", status, status ? "refused" : is_product(m, n, k, step) ? "right" : "wrong");
}

int main(int count, char **words) {
    void *context = NULL;
    if (count != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, words[1][0] - '0') || cuCtxSetCurrent(context))
        return 1;
    for (int i = 0; i < ELEMENTS; i++) {
        a[i] = (int8_t)(i * 7 % 11 - 5);
        b[i] = (int8_t)(i * 5 % 13 - 6);
    }
    multiply(144, 80, 160, 1, 0);
    multiply(16, 16, 0, 1, 0); /* no tensor map can describe this */
    multiply(33, 70, 19, 2, 0);
    multiply(0, 16, 16, 1, 0);
    multiply(16, 16, 16, 1, 4);
    return 0;
}
