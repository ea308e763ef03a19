/*
 * Walks over large namespaces. Python would count a reference to each value, and that write would
 * copy the value's page from the last snapshot; borrowed references write nothing.
 */
#include "runtime/bindings/module.h"

#include "runtime/heap/reader.h"
#include "runtime/heap/tracked.h"

#include <stdbool.h>

static int forget_deleted(PyObject *namespace, PyObject *addresses)
{
    PyObject *names = PyDict_Keys(addresses);
    int status = names ? 0 : -1;
    for (Py_ssize_t i = 0; status >= 0 && i < PyList_Size(names); i++) {
        PyObject *name = PyList_GetItem(names, i);
        status = PyDict_Contains(namespace, name);
        if (status == 0)
            status = PyDict_DelItem(addresses, name);
    }
    Py_XDECREF(names);
    return status;
}

static PyObject *py_rebound(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *namespace, *addresses, *name, *value;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyDict_Type, &namespace, &PyDict_Type, &addresses))
        return NULL;
    PyObject *names = PyList_New(0);
    for (Py_ssize_t at = 0; names && PyDict_Next(namespace, &at, &name, &value);) {
        if (!PyUnicode_CheckExact(name)) /* any other key's hash could run the user's code */
            continue;
        PyObject *known = PyDict_GetItem(addresses, name);
        if (known && PyLong_AsVoidPtr(known) == value)
            continue;
        PyObject *address = PyLong_FromVoidPtr(value);
        if (!address || PyDict_SetItem(addresses, name, address) < 0 ||
            PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(address);
    }
    if (names && PyDict_Size(addresses) > PyDict_Size(namespace) &&
        forget_deleted(namespace, addresses) < 0)
        Py_CLEAR(names);
    return names;
}

static bool is_installed(PyObject *module, PyObject *file_key, PyObject *mark, PyObject *folders)
{
    PyObject *file =
        PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), file_key) : NULL;
    if (!file || !PyUnicode_CheckExact(file))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(folders); i++)
        if (PyUnicode_Tailmatch(file, PyTuple_GetItem(folders, i), 0, PY_SSIZE_T_MAX, -1) > 0)
            return true;
    return PyUnicode_Contains(file, mark) > 0;
}

static PyObject *py_uninstalled_modules(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *mark, *folders;
    if (!PyArg_ParseTuple(arguments, "UO!", &mark, &PyTuple_Type, &folders))
        return NULL;
    PyObject *file_key = PyUnicode_InternFromString("__file__"), *name, *value;
    PyObject *found = file_key ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0; found && PyDict_Next(PyImport_GetModuleDict(), &at, &name, &value);)
        if (PyUnicode_CheckExact(name) && !is_installed(value, file_key, mark, folders) &&
            (PyErr_Occurred() || PyDict_SetItem(found, name, value) < 0))
            Py_CLEAR(found);
    Py_XDECREF(file_key);
    return found;
}

static bool is_same_text(PyObject *first, PyObject *second)
{
    return first == second || (PyUnicode_CheckExact(first) && !PyUnicode_Compare(first, second));
}

struct naming {
    PyObject *name_key, *name;
    bool is_named_so;
};

/* A spec's first attribute is its name. The collector is shown that, or else the dict. */
static int check_first_attribute(PyObject *part, void *data)
{
    struct naming *naming = data;
    if (PyType_Check(part))
        return 0;
    PyObject *name = PyDict_CheckExact(part) ? PyDict_GetItem(part, naming->name_key) : part;
    naming->is_named_so = name && is_same_text(name, naming->name);
    return 1;
}

static bool has_spec_named(PyObject *module, PyObject *spec_key, struct naming naming)
{
    PyObject *spec =
        PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), spec_key) : NULL;
    if (spec && PyType_HasFeature(Py_TYPE(spec), Py_TPFLAGS_HAVE_GC)) {
        traverseproc traverse = (traverseproc)PyType_GetSlot(Py_TYPE(spec), Py_tp_traverse);
        traverse(spec, check_first_attribute, &naming);
    }
    return naming.is_named_so;
}

static PyObject *py_module_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *names = PyList_New(0), *name, *value;
    for (Py_ssize_t at = 0; names && PyDict_Next(PyImport_GetModuleDict(), &at, &name, &value);) {
        if (!PyUnicode_CheckExact(name))
            continue;
        PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "surrogatepass");
        PyObject *copy =
            bytes ? PyUnicode_FromEncodedObject(bytes, "utf-8", "surrogatepass") : NULL;
        if (!copy || PyList_Append(names, copy) < 0)
            Py_CLEAR(names);
        Py_XDECREF(bytes);
        Py_XDECREF(copy);
    }
    return names;
}

static PyObject *py_doubtful_modules(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *spec_key = PyUnicode_InternFromString("__spec__"), *value;
    PyObject *main = PyUnicode_InternFromString("__main__");
    struct naming naming = {.name_key = PyUnicode_InternFromString("name")};
    PyObject *found = spec_key && main && naming.name_key ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0;
         found && PyDict_Next(PyImport_GetModuleDict(), &at, &naming.name, &value);) {
        bool is_doubtful = PyUnicode_CheckExact(naming.name) &&
                           (!has_spec_named(value, spec_key, naming) ||
                            PyUnicode_Tailmatch(naming.name, main, 0, PY_SSIZE_T_MAX, 1));
        if (is_doubtful && PyDict_SetItem(found, naming.name, value) < 0)
            Py_CLEAR(found);
    }
    Py_XDECREF(spec_key);
    Py_XDECREF(main);
    Py_XDECREF(naming.name_key);
    return found;
}

enum { REMEMBERED_TYPES = 4096 };

struct instance_search {
    PyObject *types, *found;
    PyTypeObject *strangers[REMEMBERED_TYPES]; /* by address: some that are known to be no match */
};

static int add_if_instance(PyObject *object, void *data)
{
    struct instance_search *search = data;
    PyTypeObject *type = Py_TYPE(object);
    PyTypeObject **known = &search->strangers[(uintptr_t)type / BIRTH_ALIGNMENT % REMEMBERED_TYPES];
    if (*known == type)
        return 1;
    for (Py_ssize_t i = 0; i < PyTuple_Size(search->types); i++)
        if (PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GetItem(search->types, i)))
            return object == search->found || PyList_Append(search->found, object) == 0;
    *known = type;
    return 1;
}

static PyObject *py_tracked(PyObject *Py_UNUSED(module), PyObject *types)
{
    if (!PyTuple_Check(types))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of types");
    struct instance_search search = {types, PyList_New(0), {0}};
    if (search.found && (!each_tracked(add_if_instance, &search) || PyErr_Occurred()))
        Py_CLEAR(search.found);
    return search.found;
}

/* Where a class has its dict of weak references to its subclasses, in every known Python. */
enum { SUBCLASSES_WORD = 45, STATIC_BUILTIN = 1 << 1 };

struct class_search {
    PyObject *modules, *module_key, *found;
    size_t dict_offset;
};

static int search_class(const struct class_search *search, PyObject *class);

static int search_if_first_base(const struct class_search *search, PyObject *base, PyObject *class)
{
    bool is_met_here = PyType_Check(class) && Py_REFCNT(class) > 0 &&
                       PyType_GetSlot((PyTypeObject *)class, Py_tp_base) == base;
    return is_met_here ? search_class(search, class) : 0;
}

static int search_class(const struct class_search *search, PyObject *class)
{
    PyTypeObject *type = (PyTypeObject *)class;
    PyObject *attributes = *(PyObject **)((char *)class + search->dict_offset), *key, *value;
    PyObject *module = attributes ? PyDict_GetItem(attributes, search->module_key) : NULL;
    if (module && PyUnicode_CheckExact(module) && PyDict_GetItem(search->modules, module) &&
        PyList_Append(search->found, class) < 0)
        return -1;

    long minor = python_minor_version();
    if (minor > NEWEST_KNOWN_PYTHON || (minor >= 12 && PyType_HasFeature(type, STATIC_BUILTIN))) {
        PyObject *listed =
            PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", class);
        int status = listed ? 0 : -1;
        for (Py_ssize_t i = 0; status == 0 && i < PyList_Size(listed); i++)
            status = search_if_first_base(search, class, PyList_GetItem(listed, i));
        Py_XDECREF(listed);
        return status;
    }
    PyObject *subclasses = ((PyObject **)class)[SUBCLASSES_WORD];
    for (Py_ssize_t at = 0; subclasses && PyDict_Next(subclasses, &at, &key, &value);)
        if (search_if_first_base(search, class, weak_target(value)) < 0)
            return -1;
    return 0;
}

static PyObject *py_classes_of(PyObject *Py_UNUSED(module), PyObject *modules)
{
    if (!PyDict_Check(modules))
        return PyErr_Format(PyExc_TypeError, "expected a dict of modules");
    struct class_search search = {modules, PyUnicode_InternFromString("__module__"), PyList_New(0),
                                  type_measure(&PyType_Type, "__dictoffset__")};
    int was_collecting = PyGC_Disable(); /* a collection could free a class meanwhile */
    if (!search.module_key ||
        (search.found && search_class(&search, (PyObject *)&PyBaseObject_Type) < 0))
        Py_CLEAR(search.found);
    if (was_collecting)
        PyGC_Enable();
    Py_XDECREF(search.module_key);
    return search.found;
}

int bind_namespaces(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"rebound", py_rebound, METH_VARARGS, NULL},
        {"uninstalled_modules", py_uninstalled_modules, METH_VARARGS, NULL},
        {"module_names", py_module_names, METH_NOARGS, NULL},
        {"doubtful_modules", py_doubtful_modules, METH_NOARGS, NULL},
        {"tracked", py_tracked, METH_O, NULL},
        {"classes_of", py_classes_of, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
