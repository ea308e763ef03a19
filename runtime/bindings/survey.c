/*
 * Looking through sys.modules, which a carry does several times. Python would count a reference to
 * each module, and so copy thousands of pages from the last snapshot.
 */
#include "runtime/bindings/module.h"

#include "protocol/bytes.h"

static bool is_same_text(PyObject *first, PyObject *second)
{
    return first == second || (PyUnicode_CheckExact(first) && !PyUnicode_Compare(first, second));
}

struct naming {
    PyObject *name_key, *name;
    bool is_named_so;
};

/* The collector is shown a spec's dict, or else its values, of which the others are paths. */
static int check_attribute(PyObject *part, void *data)
{
    struct naming *naming = data;
    PyObject *name = PyDict_CheckExact(part) ? PyDict_GetItem(part, naming->name_key) : part;
    naming->is_named_so = name && is_same_text(name, naming->name);
    return naming->is_named_so;
}

static bool has_spec_named(PyObject *module, PyObject *spec_key, struct naming naming)
{
    PyObject *spec =
        PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), spec_key) : NULL;
    if (spec && PyType_HasFeature(Py_TYPE(spec), Py_TPFLAGS_HAVE_GC)) {
        traverseproc traverse = (traverseproc)PyType_GetSlot(Py_TYPE(spec), Py_tp_traverse);
        traverse(spec, check_attribute, &naming);
    }
    return naming.is_named_so;
}

static PyObject *py_module_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct buffer names = {0};
    PyObject *name, *value;
    for (Py_ssize_t at = 0;
         !names.failed && PyDict_Next(PyImport_GetModuleDict(), &at, &name, &value);) {
        if (!PyUnicode_CheckExact(name))
            continue;
        PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "surrogatepass");
        names.failed = !bytes;
        if (bytes)
            buffer_append(&names, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes) + 1);
        Py_XDECREF(bytes);
    }
    return bytes_from_buffer(&names);
}

static PyObject *py_module_globals(PyObject *Py_UNUSED(module), PyObject *key)
{
    PyObject *found = PyDict_New(), *name, *module;
    for (Py_ssize_t at = 0; found && PyDict_Next(PyImport_GetModuleDict(), &at, &name, &module);) {
        PyObject *value =
            PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), key) : NULL;
        if (value && PyUnicode_CheckExact(name) && PyDict_SetItem(found, name, value) < 0)
            Py_CLEAR(found);
    }
    return found;
}

struct survey {
    PyObject *mark, *folders;
    PyObject *file_key, *spec_key, *name_key, *main;
    PyObject *unusual;
    PyObject *outdated; /* freeing a module may run any code, so that waits for the end */
};

/*
 * The name and the module at each position in sys.modules that has been found to be a library's,
 * and None elsewhere. Judging a module is nearly all waiting for memory, so it is done once.
 */
static PyObject *libraries;

static bool is_installed(const struct survey *survey, PyObject *file)
{
    if (!PyUnicode_CheckExact(file))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(survey->folders); i++)
        if (PyUnicode_Tailmatch(file, PyTuple_GetItem(survey->folders, i), 0, PY_SSIZE_T_MAX, -1) >
            0)
            return true;
    return PyUnicode_Contains(file, survey->mark) > 0;
}

static int remember(const struct survey *survey, Py_ssize_t index, PyObject *object)
{
    if (index == PyList_Size(libraries))
        return PyList_Append(libraries, object);
    PyObject *old = PyList_GetItem(libraries, index);
    if (old == object)
        return 0;
    if (old != Py_None && PyList_Append(survey->outdated, old) < 0)
        return -1;
    return PyList_SetItem(libraries, index, Py_NewRef(object));
}

static int forget_between(const struct survey *survey, Py_ssize_t start, Py_ssize_t end)
{
    for (Py_ssize_t index = start; index < end; index++)
        if (remember(survey, index, Py_None) < 0)
            return -1;
    return 0;
}

static int judge(const struct survey *survey, Py_ssize_t index, PyObject *name, PyObject *module)
{
    if (index + 1 < PyList_Size(libraries) && PyList_GetItem(libraries, index) == name &&
        PyList_GetItem(libraries, index + 1) == module)
        return 0;
    if (!PyUnicode_CheckExact(name))
        return forget_between(survey, index, index + 2);
    bool is_import =
        has_spec_named(module, survey->spec_key, (struct naming){survey->name_key, name, false}) &&
        !PyUnicode_Tailmatch(name, survey->main, 0, PY_SSIZE_T_MAX, 1);
    PyObject *file = is_import ? PyDict_GetItem(PyModule_GetDict(module), survey->file_key) : NULL;
    if (file && is_installed(survey, file))
        return remember(survey, index, name) < 0 ? -1 : remember(survey, index + 1, module);
    if ((file || !is_import) && PyDict_SetItem(survey->unusual, name, module) < 0)
        return -1;
    return forget_between(survey, index, index + 2);
}

static int take_survey(const struct survey *survey)
{
    PyObject *name, *module;
    Py_ssize_t done = 0;
    for (Py_ssize_t next = 0; PyDict_Next(PyImport_GetModuleDict(), &next, &name, &module);
         done = 2 * next)
        if (forget_between(survey, done, 2 * next - 2) < 0 ||
            judge(survey, 2 * next - 2, name, module) < 0)
            return -1;
    return forget_between(survey, done, PyList_Size(libraries));
}

static PyObject *py_unusual_modules(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct survey survey;
    if (!PyArg_ParseTuple(arguments, "UO!", &survey.mark, &PyTuple_Type, &survey.folders))
        return NULL;
    PyObject *held = Py_BuildValue("(ssss{}[])", "__file__", "__spec__", "name", "__main__");
    if (!held)
        return NULL;
    PyArg_UnpackTuple(held, "", 6, 6, &survey.file_key, &survey.spec_key, &survey.name_key,
                      &survey.main, &survey.unusual, &survey.outdated);
    bool failed = take_survey(&survey) < 0 || PyErr_Occurred();
    PyObject *found = failed ? NULL : Py_NewRef(survey.unusual);
    Py_DECREF(held);
    return found;
}

int bind_survey(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"module_names", py_module_names, METH_NOARGS, NULL},
        {"module_globals", py_module_globals, METH_O, NULL},
        {"unusual_modules", py_unusual_modules, METH_VARARGS, NULL},
        {0},
    };
    libraries = PyList_New(0);
    return libraries ? PyModule_AddFunctions(module, functions) : -1;
}
