/* `compiled[grid](*arguments)`. It goes through the kernel again, with the compile-time values and options that made
 * this code, so arguments that the code does not suit get code that does. */
#ifndef TP_LAUNCHER_RELAUNCH_H
#define TP_LAUNCHER_RELAUNCH_H

#include "launcher/common.h"

/* The program's `_recipe` is (kernel, names, values, roles): one name, value and role for each parameter and then for
 * each option that is set. A role is a byte: 'a' an argument, 'c' a constexpr, 'o' an option. */
PyObject *relaunch_with_grid(PyObject *program, PyObject *grid);

#endif
