#include "launcher/wrappers.h"

enum { MAX_DTYPE_NAMES = 256, MAX_SEARCHED = 32 };

/* Here a function that returns NULL or false with no exception set says that the case is not plain. */

/* The position of the name in a list, or -1. */
static int index_of(PyObject *names, PyObject *name) {
    int count = (int)PyList_Size(names);
    for (int i = 0; i < count; i++)
        if (PyList_GetItem(names, i) == name)
            return i;
    for (int i = 0; i < count; i++)
        if (call_same_name(PyList_GetItem(names, i), name))
            return i;
    return -1;
}

/* The positional arguments by name, and the keywords with `grid` and `warmup`. */
static PyObject *all_by_name(PyObject *arg_names, const Call *call) {
    PyObject *named = call_keywords(call);
    for (int i = 0; named && i < call->count; i++)
        if (PyDict_SetItem(named, PyList_GetItem(arg_names, i), call->args[i]) < 0)
            Py_CLEAR(named);
    return named;
}

static PyObject *names_of(PyObject *wrapper, const Call *call) {
    PyObject *names = PyObject_GetAttr(wrapper, interned.arg_names);
    if (names && (!PyList_CheckExact(names) || PyList_Size(names) < call->count))
        Py_CLEAR(names);
    return names;
}

static PyObject *pass_on(PyObject *wrapper, Call *call) {
    PyObject *inner = PyObject_GetAttr(wrapper, interned.fn);
    PyObject *result = inner ? call_run(inner, call) : NULL;
    Py_XDECREF(inner);
    return result;
}

/* ---- Autotuner ---- */

/* Adds str(value.dtype) to the key, if the value has a dtype. */
static bool add_dtype(PyObject *value, PyObject **key, int *count) {
    static PyObject *texts;
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value) || value == Py_None)
        return true;
    PyObject *dtype = PyObject_GetAttr(value, interned.dtype);
    if (!dtype) {
        if (PyErr_ExceptionMatches(PyExc_AttributeError))
            PyErr_Clear();
        return !PyErr_Occurred();
    }
    texts = texts ? texts : PyDict_New();
    PyObject *text = texts ? Py_XNewRef(PyDict_GetItemWithError(texts, dtype)) : NULL;
    if (!text) {
        PyErr_Clear(); /* it may have no hash */
        text = PyObject_Str(dtype);
        if (text && texts && PyDict_Size(texts) < MAX_DTYPE_NAMES && PyDict_SetItem(texts, dtype, text) < 0)
            PyErr_Clear();
    }
    Py_DECREF(dtype);
    if (text)
        key[(*count)++] = text;
    return text;
}

/* What the call gives for a parameter or, if `any_keyword`, for a launch option; NULL if nothing. */
static PyObject *given_value(PyObject *arg_names, const Call *call, PyObject *name, bool any_keyword) {
    int at = index_of(arg_names, name);
    if (at >= 0 && at < call->count)
        return call->args[at];
    int keyword = at >= 0 || any_keyword ? call_find(call, name) : -1;
    return keyword < 0 ? NULL : call->values[keyword];
}

/* Adds the values that `keys` names, or their buckets. */
static bool add_key_values(PyObject *tuner, PyObject *arg_names, const Call *call, PyObject **key, int *count) {
    PyObject *keys = PyObject_GetAttr(tuner, interned.keys);
    PyObject *buckets = keys ? PyObject_GetAttr(tuner, interned._buckets) : NULL;
    bool is_list = keys && PyList_CheckExact(keys);
    bool plain = buckets && PyDict_CheckExact(buckets) && (is_list || PyTuple_CheckExact(keys));
    for (Py_ssize_t i = 0; plain && i < PyObject_Size(keys); i++) {
        PyObject *name = is_list ? PyList_GetItem(keys, i) : PyTuple_GetItem(keys, i);
        PyObject *value = given_value(arg_names, call, name, false);
        PyObject *bucket = value && PyDict_Size(buckets) ? PyDict_GetItemWithError(buckets, name) : NULL;
        if (!value)
            continue;
        value = i >= MAX_PARAMETERS ? NULL
                : bucket            ? PyObject_CallFunctionObjArgs(bucket, value, NULL)
                                    : Py_NewRef(value);
        plain = value;
        if (value)
            key[(*count)++] = value;
    }
    Py_XDECREF(buckets);
    Py_XDECREF(keys);
    return plain;
}

/* Adds the name and value of all that the call fixes of the search space. */
static bool add_pins(PyObject *tuner, PyObject *arg_names, const Call *call, PyObject **key, int *count) {
    PyObject *searched = PyObject_GetAttr(tuner, interned._searched);
    bool plain = searched && PyTuple_CheckExact(searched) && PyTuple_Size(searched) <= MAX_SEARCHED;
    for (Py_ssize_t i = 0; plain && i < PyTuple_Size(searched); i++) {
        PyObject *name = PyTuple_GetItem(searched, i), *value = given_value(arg_names, call, name, true);
        if (value) {
            key[(*count)++] = Py_NewRef(name);
            key[(*count)++] = Py_NewRef(value);
        }
    }
    Py_XDECREF(searched);
    return plain;
}

/* As Autotuner._key. */
static PyObject *tuning_key(PyObject *tuner, PyObject *arg_names, const Call *call) {
    PyObject *items[2 * MAX_PARAMETERS + 2 * MAX_SEARCHED + MAX_KEYWORDS];
    int count = 0;
    bool plain = call->count <= MAX_PARAMETERS && add_key_values(tuner, arg_names, call, items, &count) &&
                 add_pins(tuner, arg_names, call, items, &count);
    for (int i = 0; plain && i < call->count; i++)
        plain = add_dtype(call->args[i], items, &count);
    for (int i = 0; plain && i < call->keyword_count; i++)
        plain = add_dtype(call->values[i], items, &count);
    PyObject *key = plain ? PyTuple_New(count) : NULL;
    for (int i = 0; i < count; i++)
        if (key)
            PyTuple_SetItem(key, i, items[i]);
        else
            Py_DECREF(items[i]);
    return key;
}

static PyObject *chosen_config(PyObject *tuner, PyObject *arg_names, const Call *call) {
    PyObject *configs = PyObject_GetAttr(tuner, interned.configs);
    Py_ssize_t count = configs && PyList_CheckExact(configs) ? PyList_Size(configs) : 0;
    PyObject *config = count == 1 ? Py_NewRef(PyList_GetItem(configs, 0)) : NULL;
    Py_XDECREF(configs);
    if (count <= 1)
        return config;
    PyObject *key = tuning_key(tuner, arg_names, call), *cache = key ? PyObject_GetAttr(tuner, interned.cache) : NULL;
    if (cache && PyDict_CheckExact(cache))
        config = Py_XNewRef(PyDict_GetItemWithError(cache, key));
    Py_XDECREF(cache);
    Py_XDECREF(key);
    return config;
}

/* False if the caller gave it too. `given` is what the call held before. */
static bool add_setting(Call *call, PyObject *arg_names, int given, PyObject *name, PyObject *value) {
    int keyword = call_find(call, name);
    if (keyword >= 0 && keyword < given)
        return false;
    for (int i = 0; i < call->count; i++)
        if (PyList_GetItem(arg_names, i) == name)
            return false;
    return (keyword < 0 && PyUnicode_CheckExact(name) ? call_add : call_set)(call, name, value) == 0;
}

/* As Autotuner._keywords, for a Config itself and no subclass. */
static bool add_settings(PyObject *tuner, PyObject *config, PyObject *arg_names, Call *call) {
    PyObject *plain_type = PyObject_GetAttr(tuner, interned._plain_config), *name, *value;
    Py_XDECREF(plain_type); /* only compared */
    PyObject *settings = (PyObject *)Py_TYPE(config) == plain_type ? PyObject_GetAttr(config, interned.kwargs) : NULL;
    bool plain = settings && PyDict_CheckExact(settings);
    int given = call->keyword_count;
    for (Py_ssize_t at = 0; plain && PyDict_Next(settings, &at, &name, &value);)
        plain = add_setting(call, arg_names, given, name, value);
    Py_XDECREF(settings);
    PyObject *options[] = {interned.num_warps, interned.num_ctas, interned.num_stages, interned.maxnreg,
                           interned.ir_override};
    for (int i = 0; plain && i < COUNT_OF(options); i++) {
        value = PyObject_GetAttr(config, options[i]);
        plain = value && (value == Py_None || add_setting(call, arg_names, given, options[i], value));
        Py_XDECREF(value);
    }
    if (!plain)
        call_truncate(call, given);
    return plain;
}

static int run_pre_hook(PyObject *config, PyObject *arg_names, const Call *call) {
    PyObject *hook = PyObject_GetAttr(config, interned.pre_hook);
    PyObject *named = hook && hook != Py_None ? all_by_name(arg_names, call) : NULL;
    PyObject *result = named ? PyObject_CallFunctionObjArgs(hook, named, NULL) : NULL;
    int status = result || hook == Py_None ? 0 : -1;
    Py_XDECREF(result);
    Py_XDECREF(named);
    Py_XDECREF(hook);
    return status;
}

PyObject *wrappers_tuner_call(PyObject *tuner, Call *call) {
    PyObject *arg_names = names_of(tuner, call), *config = arg_names ? chosen_config(tuner, arg_names, call) : NULL;
    PyObject *result = NULL;
    if (config && add_settings(tuner, config, arg_names, call)) {
        if (PyObject_SetAttr(tuner, interned.best_config, config) == 0 && run_pre_hook(config, arg_names, call) == 0)
            result = pass_on(tuner, call);
    } else if (!PyErr_Occurred()) {
        result = call_method(tuner, interned._run, call);
    }
    Py_XDECREF(config);
    Py_XDECREF(arg_names);
    return result;
}

/* ---- Heuristics ---- */

static int compute_values(PyObject *values, PyObject *arg_names, Call *call) {
    PyObject *named = all_by_name(arg_names, call), *name, *compute;
    int status = named ? 0 : -1;
    for (Py_ssize_t at = 0; status == 0 && PyDict_Next(values, &at, &name, &compute);) {
        Py_INCREF(name);
        Py_INCREF(compute);
        PyObject *value = PyObject_CallFunctionObjArgs(compute, named, NULL);
        status = value && PyDict_SetItem(named, name, value) == 0 ? call_set(call, name, value) : -1;
        Py_XDECREF(value);
        Py_DECREF(compute);
        Py_DECREF(name);
    }
    Py_XDECREF(named);
    return status;
}

PyObject *wrappers_heuristics_call(PyObject *heuristics, Call *call) {
    PyObject *arg_names = names_of(heuristics, call), *result = NULL;
    PyObject *values = arg_names ? PyObject_GetAttr(heuristics, interned.values) : NULL;
    if (values && PyDict_CheckExact(values))
        result = compute_values(values, arg_names, call) == 0 ? pass_on(heuristics, call) : NULL;
    else if (!PyErr_Occurred())
        result = call_method(heuristics, interned._run, call);
    Py_XDECREF(values);
    Py_XDECREF(arg_names);
    return result;
}
