#include "launcher/xla.h"

#include "launcher/xla_api.h"

/* A handler returns an error, or NULL. */

static void *error_of(const Frame *frame, const char *message) {
    ErrorRequest request = {{offsetof(ErrorRequest, code) + sizeof request.code, NULL}, message, ERROR_INTERNAL};
    return frame->api->make_error(&request);
}

static PyObject *addresses_of(const Buffers *buffers) {
    PyObject *addresses = PyTuple_New(buffers->count);
    for (int i = 0; addresses && i < buffers->count; i++) {
        PyObject *address = PyLong_FromVoidPtr(buffers->at[i]->data);
        if (!address || PyTuple_SetItem(addresses, i, address) < 0)
            Py_CLEAR(addresses);
    }
    return addresses;
}

/* Python answers with None, or with the text of its exception. */
static void *launch_in_python(const Frame *frame, int device, void *stream) {
    const Span *text = frame->attributes.values[0];
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer =
        call_python("tilepy._frameworks.jax_calls", "execute", "(s#NNiN)", text->data, (Py_ssize_t)text->length,
                    addresses_of(&frame->inputs), addresses_of(&frame->outputs), device, PyLong_FromVoidPtr(stream));
    const char *message = answer && answer != Py_None ? PyUnicode_AsUTF8AndSize(answer, NULL) : NULL;
    PyErr_Clear();
    void *error = answer == Py_None ? NULL : error_of(frame, message ? message : "tilepy's launch failed");
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return error;
}

/* It claims no version later than XLA's own, which XLA would refuse. */
static void describe(const Frame *frame, Metadata *metadata) {
    int minor = frame->api ? MIN(frame->api->version.minor, OWN_MINOR) : OWN_MINOR;
    metadata->version = (Version){{sizeof(Version), NULL}, OWN_MAJOR, minor};
    metadata->traits = 0;
}

static void *handle(const Frame *frame, bool on_gpu) {
    if (frame->header.extension && frame->header.extension->type == METADATA_EXTENSION) {
        describe(frame, frame->header.extension->metadata);
        return NULL;
    }
    if (frame->stage != STAGE_EXECUTE || frame->attributes.count != 1 || frame->attributes.types[0] != STRING_ATTRIBUTE)
        return error_of(frame, "this call was not made by tilepy.jax_call");
    if (!Py_IsInitialized())
        return error_of(frame, "Python has ended");
    if (!on_gpu)
        return launch_in_python(frame, -1, NULL);
    if (frame->api->header.size < sizeof(Api))
        return error_of(frame, "tilepy needs a later version of JAX");
    Query stream = {{sizeof(Query), NULL}, frame->context, {NULL}}, device = stream;
    void *error = frame->api->get_stream(&stream);
    error = error ? error : frame->api->get_device(&device);
    return error ? error : launch_in_python(frame, device.device, stream.stream);
}

static void *handle_on_host(const Frame *frame) {
    return handle(frame, false);
}

static void *handle_on_gpu(const Frame *frame) {
    return handle(frame, true);
}

PyObject *xla_handler(PyObject *Py_UNUSED(module), PyObject *on_gpu) {
    return PyCapsule_New(on_gpu == Py_True ? handle_on_gpu : handle_on_host, NULL, NULL);
}
