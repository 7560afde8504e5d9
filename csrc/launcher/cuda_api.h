/* The part of the CUDA driver's interface that the launcher uses. A test compares it with cuda.h. */
#ifndef TP_LAUNCHER_CUDA_API_H
#define TP_LAUNCHER_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

/* X(our name, cuda.h's name, value) */
#define CUDA_CONSTANTS(X)                                                                                              \
    X(INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, 1)                                                                      \
    X(NO_BINARY, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                                    \
    X(OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                      \
    X(NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED, 3)                                                                  \
    X(PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                        \
    X(MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                         \
    X(MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                         \
    X(SHARED_LIMIT, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                         \
    X(THREAD_LIMIT, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                        \
    X(DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                              \
    X(LARGE_CLUSTERS, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14)                                         \
    X(COOPERATIVE, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                                                                 \
    X(CLUSTER_SHAPE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                                         \
    X(DEPENDENT, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                             \
    X(DEVICE_POINTER, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                                          \
    X(ERROR_LOG, CU_JIT_ERROR_LOG_BUFFER, 5)                                                                           \
    X(ERROR_LOG_BYTES, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                          \
    X(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                              \
    X(MAP_U8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                                        \
    X(MAP_U16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                                      \
    X(MAP_U32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                                      \
    X(MAP_U64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                                                      \
    X(MAP_F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                                                     \
    X(MAP_F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                                                     \
    X(MAP_F64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64, 8)                                                                     \
    X(MAP_BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                                                   \
    X(SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                                        \
    X(SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                                        \
    X(SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                                      \
    X(PROMOTE_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)

enum {
#define X(name, theirs, value) NV_##name = (value),
    CUDA_CONSTANTS(X)
#undef X
};

enum { NV_PORTABLE_CLUSTER = 8 };
enum { NV_CAPTURES_DEPENDENTS = 12030 }; /* the first driver whose graphs can hold a dependent launch */

typedef struct CudaAttribute {
    int id;
    _Alignas(8) unsigned value[16];
} CudaAttribute;

typedef struct CudaConfig {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    CudaAttribute *attributes;
    unsigned attribute_count;
} CudaConfig;

/* X(symbol, parameters...). Each returns an error code. Drivers have had them all since CUDA 12.0. */
#define CUDA_FUNCTIONS(X)                                                                                              \
    X(cuGetErrorName, int error, const char **name)                                                                    \
    X(cuGetErrorString, int error, const char **text)                                                                  \
    X(cuDriverGetVersion, int *version)                                                                                \
    X(cuInit, unsigned flags)                                                                                          \
    X(cuDeviceGet, int *device, int ordinal)                                                                           \
    X(cuDeviceGetAttribute, int *value, int attribute, int device)                                                     \
    X(cuDevicePrimaryCtxRetain, void **context, int device)                                                            \
    X(cuCtxGetCurrent, void **context)                                                                                 \
    X(cuCtxSetCurrent, void *context)                                                                                  \
    X(cuCtxGetDevice, int *device)                                                                                     \
    X(cuCtxGetId, void *context, unsigned long long *id)                                                               \
    X(cuCtxPushCurrent_v2, void *context)                                                                              \
    X(cuCtxPopCurrent_v2, void **context)                                                                              \
    X(cuThreadExchangeStreamCaptureMode, int *mode)                                                                    \
    X(cuModuleLoadDataEx, void **module, const void *image, unsigned count, int *options, void **values)               \
    X(cuModuleGetFunction, void **function, void *module, const char *name)                                            \
    X(cuFuncGetAttribute, int *value, int attribute, void *function)                                                   \
    X(cuFuncSetAttribute, void *function, int attribute, int value)                                                    \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, void *function, int threads, size_t shared_bytes)      \
    X(cuOccupancyMaxActiveClusters, int *clusters, void *function, const CudaConfig *config)                           \
    X(cuPointerGetAttribute, void *value, int attribute, unsigned long long address)                                   \
    X(cuStreamSynchronize, void *stream)                                                                               \
    X(cuLaunchKernelEx, const CudaConfig *config, void *function, void **params, void **extra)                         \
    X(cuTensorMapEncodeTiled, void *map, int type, uint32_t rank, void *base, const uint64_t *extents,                 \
      const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, \
      int fill)

#endif
