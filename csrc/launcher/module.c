/* The extension module, tilepy._core. */
#include "launcher/opt.h"

#define WITH_KEYWORDS(function) (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

static PyMethodDef methods[] = {
    {"opt", WITH_KEYWORDS(opt_run), "Parse IR text, run the named passes with the verifier, and print the result."},
    {"pass_names", opt_pass_names, METH_NOARGS, "The passes, in the pipeline's order."},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilepy._core", .m_size = -1,
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModule_Create(&definition);
}
