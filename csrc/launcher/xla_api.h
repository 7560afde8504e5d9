/* The part of XLA's foreign function interface that the launcher uses. A test compares it with jaxlib's header. */
#ifndef TP_LAUNCHER_XLA_API_H
#define TP_LAUNCHER_XLA_API_H

#include <stddef.h>
#include <stdint.h>

enum { METADATA_EXTENSION = 1, STAGE_EXECUTE = 3, STRING_ATTRIBUTE = 4, ERROR_INTERNAL = 13 };
enum { OWN_MAJOR = 0, OWN_MINOR = 4 };

typedef struct Extension {
    size_t size;
    int type;
    struct Extension *next;
    struct Metadata *metadata;
} Extension;

typedef struct Header {
    size_t size;
    Extension *extension;
} Header;

typedef struct Version {
    Header header;
    int major, minor;
} Version;

typedef struct Metadata {
    size_t size;
    Version version;
    uint32_t traits;
} Metadata;

typedef struct ErrorRequest {
    Header header;
    const char *message;
    int code;
} ErrorRequest;

typedef struct Query {
    Header header;
    void *context;
    union {
        void *stream;
        int32_t device;
    };
} Query;

typedef struct Api {
    Header header;
    Version version;
    void *internal;
    void *(*make_error)(ErrorRequest *);
    void *unused[3];
    void *(*get_stream)(Query *);
    void *more_unused[12];
    void *(*get_device)(Query *);
} Api;

typedef struct Buffer {
    Header header;
    int dtype;
    void *data;
} Buffer;

typedef struct Buffers {
    Header header;
    int64_t count;
    int *types;
    Buffer **at;
} Buffers;

typedef struct Span {
    const char *data;
    size_t length;
} Span;

typedef struct Frame {
    Header header;
    const Api *api;
    void *context;
    int stage;
    Buffers inputs, outputs;
    struct {
        Header header;
        int64_t count;
        int *types;
        Span **names, **values;
    } attributes;
} Frame;

#endif
