/* Finding classes and instances in the whole process, without writing to any of the others. */
#include "runtime/bindings/module.h"

#include "runtime/heap/fetch.h"
#include "runtime/heap/parts.h"
#include "runtime/heap/tracked.h"
#include "runtime/memory/column.h"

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

enum {
    SUBCLASSES_WORD = 45, /* where a class has its dict of weak references, in every known Python */
    STATIC_BUILTIN = 1 << 1, /* among the flags of one that has it elsewhere, from Python 3.12 */
    STAGE = 8,               /* classes, between two steps of fetching one's memory */
};

/* A class is met under each of its bases, and counts under the first. */
struct descent {
    PyObject *base;
    PyObject *reference; /* a weak one */
};

struct class_search {
    PyObject *modules; /* one of these two is sought */
    const char *name;
    bool is_over; /* a static type has that very name */
    PyObject *module_key, *found;
    PyObject *kept; /* the weak references that had to be made */
    size_t dict_offset;
    struct column queue;
};

static PyObject *attributes_of(const struct class_search *search, PyObject *class)
{
    return *(PyObject **)((char *)class + search->dict_offset);
}

static int enqueue(struct class_search *search, PyObject *base, PyObject *reference)
{
    __builtin_prefetch(reference + 1);
    if (column_append(&search->queue, &(struct descent){base, reference}, sizeof(struct descent)))
        return 0;
    PyErr_NoMemory();
    return -1;
}

static int enqueue_by_asking(struct class_search *search, PyObject *class)
{
    PyObject *listed = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", class);
    int status = listed ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_Size(listed); i++) {
        PyObject *reference = PyWeakref_NewRef(PyList_GetItem(listed, i), NULL);
        status = reference ? PyList_Append(search->kept, reference) : -1;
        if (status == 0)
            status = enqueue(search, class, reference);
        Py_XDECREF(reference);
    }
    Py_XDECREF(listed);
    return status;
}

static const char *last_word(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_sought(struct class_search *search, PyObject *class)
{
    if (search->name) {
        const char *name = type_name((PyTypeObject *)class);
        search->is_over = strcmp(name, search->name) == 0 && is_static_type(class);
        return strcmp(last_word(name), last_word(search->name)) == 0;
    }
    PyObject *attributes = attributes_of(search, class);
    PyObject *module = attributes ? PyDict_GetItem(attributes, search->module_key) : NULL;
    return module && PyUnicode_CheckExact(module) && PyDict_GetItem(search->modules, module);
}

static int search_class(struct class_search *search, PyObject *class)
{
    if (is_sought(search, class) && PyList_Append(search->found, class) < 0)
        return -1;
    long minor = python_minor_version();
    if (minor > NEWEST_KNOWN_PYTHON ||
        (minor >= 12 && PyType_HasFeature((PyTypeObject *)class, STATIC_BUILTIN)))
        return enqueue_by_asking(search, class);
    PyObject *subclasses = ((PyObject **)class)[SUBCLASSES_WORD], *key, *value;
    for (Py_ssize_t at = 0; subclasses && PyDict_Next(subclasses, &at, &key, &value);)
        if (enqueue(search, class, value) < 0)
            return -1;
    return 0;
}

/* NULL past the end, and for one that has died. */
static PyObject *class_at(const struct class_search *search, size_t index)
{
    if (index >= search->queue.size / sizeof(struct descent))
        return NULL;
    PyObject *class = weak_target(((const struct descent *)search->queue.data)[index].reference);
    return class == Py_None ? NULL : class;
}

/* From a class to its `__module__` is three misses of the cache, each dependent on the last. */
FETCHER void fetch_ahead(const struct class_search *search, size_t index)
{
    PyObject *class = class_at(search, index + 3 * STAGE);
    if (class)
        fetch_lines(class, CLASS_LINES);
    if ((class = class_at(search, index + 2 * STAGE)))
        fetch_lines(attributes_of(search, class), 2);
    if ((class = class_at(search, index + STAGE)) && attributes_of(search, class))
        fetch_lines(table_of(attributes_of(search, class), DICT_TABLE_WORD), 3);
}

static int search_classes(struct class_search *search)
{
    int status = search_class(search, (PyObject *)&PyBaseObject_Type);
    for (size_t i = 0;
         status == 0 && !search->is_over && i < search->queue.size / sizeof(struct descent); i++) {
        fetch_ahead(search, i);
        PyObject *class = class_at(search, i);
        if (class && Py_REFCNT(class) > 0 &&
            PyType_GetSlot((PyTypeObject *)class, Py_tp_base) ==
                ((const struct descent *)search->queue.data)[i].base)
            status = search_class(search, class);
    }
    return status;
}

static PyObject *find_classes(PyObject *modules, const char *name)
{
    struct class_search search = {
        .modules = modules,
        .name = name,
        .module_key = PyUnicode_InternFromString("__module__"),
        .found = PyList_New(0),
        .kept = PyList_New(0),
        .dict_offset = type_measure(&PyType_Type, "__dictoffset__"),
    };
    int was_collecting = PyGC_Disable(); /* a collection could free a class meanwhile */
    if (!search.module_key || !search.kept || (search.found && search_classes(&search) < 0))
        Py_CLEAR(search.found);
    if (was_collecting)
        PyGC_Enable();
    column_free(&search.queue);
    Py_XDECREF(search.kept);
    Py_XDECREF(search.module_key);
    return search.found;
}

static PyObject *py_classes_of(PyObject *Py_UNUSED(module), PyObject *modules)
{
    if (!PyDict_Check(modules))
        return PyErr_Format(PyExc_TypeError, "expected a dict of modules");
    return find_classes(modules, NULL);
}

static PyObject *py_classes_named(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *name = PyUnicode_AsUTF8AndSize(argument, NULL);
    return name ? find_classes(NULL, name) : NULL;
}

int bind_classes(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"tracked", py_tracked, METH_O, NULL},
        {"classes_of", py_classes_of, METH_O, NULL},
        {"classes_named", py_classes_named, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
