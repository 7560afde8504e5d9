/* The front end: a @jit function's Python AST becomes tile IR. It needs the GIL. */
#ifndef TP_AST_WALK_WALK_H
#define TP_AST_WALK_WALK_H

#include <Python.h>

#include "ir/compile.h"

/* Calls compile_begin and compile_add_param, and fills the kernel. It leaves through tp_fail and never across a Python
 * frame; the Python references that it took are dropped before it returns or fails.
 *
 * `function` is a JITFunction. The walk reads `fn`, the Python function, for globals, closure and defaults, and calls
 * `_definition()` for (ast.FunctionDef with the file's own line numbers, file name). It calls any object that has
 * `_definition` as a helper.
 *
 * `arguments` has one description for each of the function's parameters. Run-time values become kernel parameters in
 * the order in which they appear:
 *     ("constexpr", object)
 *     ("value", type, multiple_of)    type as in Triton's signatures: "i32", "u1", "fp32", "*bf16", "*kfp16"
 *     ("one", type)                   an integer known to be 1: a constant of that type, and no parameter
 *     ("tuple", class, descriptions)  class: tuple, or a named tuple's
 *     ("descriptor", pointer, shape, strides, block_shape, padding)
 *                                     a description, two tuples of descriptions, a tuple of ints, "zero" or "nan"
 *
 * To the list `dependencies` it appends (container, name, object) for all that it read outside tilepy and that can
 * change: an item of a dict (NotImplemented if it is absent), an attribute of any other container, the content of a
 * cell (the name is None), or a whole list, set or dict (the name is Ellipsis, and the object a copy that must stay
 * equal). */
void walk_kernel(Compile *c, PyObject *function, PyObject *arguments, PyObject *dependencies);

#endif
