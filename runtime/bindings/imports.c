/*
 * Telling when an import begins and ends, and the record of what it made. Wrappers in Python would
 * show in every traceback through an import, and would shift the stack levels of warnings.
 */
#include "runtime/bindings/module.h"

#include "runtime/heap/record.h"

static struct {
    PyObject *find_and_load, *exec_module; /* importlib's own */
    PyObject *is_users, *on_module, *on_import;
    int threads; /* how many are inside a library's import */
} imports;

static _Thread_local int depth; /* of libraries' imports, since the user's code last had a turn */

static void set_depth(int next)
{
    imports.threads += (next > 0) - (depth > 0);
    depth = next;
    set_age_of_births(imports.threads > 0);
}

/* The import's own outcome stands, whatever the callback's is. */
static void announce(PyObject *name)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(imports.on_import, name, NULL);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        PyErr_SetInterrupt();
    Py_XDECREF(result);
    PyErr_Restore(type, error, traceback);
}

static PyObject *find_and_load(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t before = PyDict_Size(PyImport_GetModuleDict());
    set_depth(depth + 1);
    PyObject *module = PyObject_CallObject(imports.find_and_load, arguments);
    set_depth(depth - 1);
    if (!depth && PyDict_Size(PyImport_GetModuleDict()) != before)
        announce(PyTuple_GetItem(arguments, 0));
    return module;
}

static PyObject *exec_module(PyObject *loader, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"module", NULL};
    PyObject *module;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:exec_module", names, &module))
        return NULL;
    PyObject *is_users = PyObject_CallFunctionObjArgs(imports.is_users, module, NULL);
    if (!is_users)
        return NULL;
    int outer = depth;
    set_depth(is_users == Py_True ? 0 : outer);
    Py_DECREF(is_users);
    PyObject *result = PyObject_CallFunctionObjArgs(imports.exec_module, loader, module, NULL);
    set_depth(outer);
    if (!result)
        return NULL;
    Py_DECREF(result);
    return PyObject_CallFunctionObjArgs(imports.on_module, module, NULL);
}

/* Puts `wrapper`, which it takes, in the place of an attribute. Returns the old value. */
static PyObject *wrap(PyObject *holder, const char *name, PyObject *wrapper)
{
    PyObject *wrapped = wrapper ? PyObject_GetAttrString(holder, name) : NULL;
    if (wrapped && PyObject_SetAttrString(holder, name, wrapper) < 0)
        Py_CLEAR(wrapped);
    Py_XDECREF(wrapper);
    return wrapped;
}

static PyObject *py_watch_imports(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    static PyMethodDef finder = {"_find_and_load", find_and_load, METH_VARARGS, NULL};
    static PyMethodDef runner = {"exec_module", (PyCFunction)(void (*)(void))exec_module,
                                 METH_VARARGS | METH_KEYWORDS, "Execute the module."};
    PyObject *bootstrap, *loader, *is_users, *on_module, *on_import;
    if (!PyArg_ParseTuple(arguments, "OO!OOO", &bootstrap, &PyType_Type, &loader, &is_users,
                          &on_module, &on_import))
        return NULL;
    if (imports.is_users)
        return PyErr_Format(PyExc_RuntimeError, "imports are being watched already");
    imports.is_users = Py_NewRef(is_users);
    imports.on_module = Py_NewRef(on_module);
    imports.on_import = Py_NewRef(on_import);
    imports.exec_module =
        wrap(loader, runner.ml_name, PyDescr_NewMethod((PyTypeObject *)loader, &runner));
    if (imports.exec_module)
        imports.find_and_load = wrap(bootstrap, finder.ml_name, PyCFunction_New(&finder, NULL));
    return imports.find_and_load ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_unrecorded_modules(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *found = PyDict_New(), *name, *module;
    for (Py_ssize_t at = 0; found && PyDict_Next(PyImport_GetModuleDict(), &at, &name, &module);)
        if (births_age((uintptr_t)module - header_size(Py_TYPE(module))) == AGE_IMPORT &&
            PyUnicode_CheckExact(name) && PyDict_SetItem(found, name, module) < 0)
            Py_CLEAR(found);
    return found;
}

static PyObject *py_record_modules(PyObject *Py_UNUSED(module), PyObject *modules)
{
    if (!PyDict_Check(modules))
        return PyErr_Format(PyExc_TypeError, "expected a dict of modules");
    record_modules(modules);
    Py_RETURN_NONE;
}

static PyObject *py_keep_recorded(PyObject *Py_UNUSED(module), PyObject *on)
{
    record_keep_alive(on == Py_True);
    Py_RETURN_NONE;
}

static PyObject *py_unshare_recorded(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    record_unshare_kept();
    Py_RETURN_NONE;
}

static PyObject *py_recorded_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct steps names = record_names();
    return PyBytes_FromStringAndSize((const char *)names.items,
                                     (Py_ssize_t)(names.count * sizeof(struct step)));
}

static PyObject *py_resolve_names(PyObject *Py_UNUSED(module), PyObject *argument)
{
    struct words names;
    if (!to_words(argument, &names))
        return NULL;
    size_t size = names.count * sizeof(PyObject *);
    PyObject *places = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (places && size)
        record_resolve((struct steps){(const struct step *)names.items, names.count},
                       memset(PyBytes_AsString(places), 0, size));
    return places;
}

/* Only while the record keeps its objects alive. */
static PyObject *py_named_object(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct words places;
    Py_ssize_t number;
    if (!PyArg_ParseTuple(arguments, "O&n", to_words, &places, &number))
        return NULL;
    PyObject *object = (size_t)number < places.count ? (PyObject *)places.items[number] : NULL;
    return Py_NewRef(object ? object : Py_None);
}

int bind_imports(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"watch_imports", py_watch_imports, METH_VARARGS, NULL},
        {"unrecorded_modules", py_unrecorded_modules, METH_NOARGS, NULL},
        {"record_modules", py_record_modules, METH_O, NULL},
        {"keep_recorded", py_keep_recorded, METH_O, NULL},
        {"unshare_recorded", py_unshare_recorded, METH_NOARGS, NULL},
        {"recorded_names", py_recorded_names, METH_NOARGS, NULL},
        {"resolve_names", py_resolve_names, METH_O, NULL},
        {"named_object", py_named_object, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
