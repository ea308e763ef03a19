/*
 * Finding what a trial has changed, among containers and in bulk memory. The comparisons count no
 * references, since each such write would copy a page from the template.
 */
#include "runtime/bindings/module.h"

#include "runtime/memory/forked.h"

/* The collector's view, except that it would leave out a dict's keys where all are strings. */
static int each_part(PyObject *object, visitproc visit, void *data)
{
    if (!PyDict_Check(object)) {
        traverseproc traverse = (traverseproc)PyType_GetSlot(Py_TYPE(object), Py_tp_traverse);
        bool is_collected = PyType_GetFlags(Py_TYPE(object)) & Py_TPFLAGS_HAVE_GC;
        return traverse && is_collected ? traverse(object, visit, data) : 0;
    }
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);)
        if (visit(key, data) || visit(value, data))
            return -1;
    return 0;
}

static int append(PyObject *part, void *list)
{
    return PyList_Append(list, part);
}

static PyObject *py_parts_of(PyObject *Py_UNUSED(module), PyObject *object)
{
    PyObject *parts = PyList_New(0);
    if (parts && each_part(object, append, parts) != 0)
        Py_CLEAR(parts);
    return parts;
}

struct walk {
    PyObject *seen, *stops; /* dicts, by id */
    PyObject *containers, *others;
};

static bool is_atom(PyObject *object)
{
    return object == Py_None || PyUnicode_CheckExact(object) || PyLong_CheckExact(object) ||
           PyFloat_CheckExact(object) || PyBool_Check(object) || PyBytes_CheckExact(object);
}

static int sort_container(const struct walk *walk, PyObject *container, PyObject *id)
{
    if (PyDict_GetItem(walk->seen, id))
        return 0;
    if (PyDict_GetItem(walk->stops, id))
        return PyList_Append(walk->others, container);
    if (PyDict_SetItem(walk->seen, id, container) < 0)
        return -1;
    return PyList_Append(walk->containers, container);
}

static int sort_part(PyObject *part, void *data)
{
    const struct walk *walk = data;
    if (is_atom(part))
        return 0;
    if (!PyList_CheckExact(part) && !PyDict_CheckExact(part) && !PyTuple_CheckExact(part))
        return PyList_Append(walk->others, part);
    PyObject *id = PyLong_FromVoidPtr(part);
    int result = id ? sort_container(walk, part, id) : -1;
    Py_XDECREF(id);
    return result;
}

static PyObject *py_walk_containers(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *start;
    struct walk walk;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &start, &PyDict_Type, &walk.seen, &PyDict_Type,
                          &walk.stops))
        return NULL;
    walk.containers = PyList_New(0);
    walk.others = PyList_New(0);
    bool failed = !walk.containers || !walk.others || each_part(start, sort_part, &walk) != 0;
    for (Py_ssize_t i = 0; !failed && i < PyList_Size(walk.containers); i++)
        failed = each_part(PyList_GetItem(walk.containers, i), sort_part, &walk) != 0;
    PyObject *found = failed ? NULL : PyTuple_Pack(2, walk.containers, walk.others);
    Py_XDECREF(walk.containers);
    Py_XDECREF(walk.others);
    return found;
}

struct match {
    PyObject *expected;
    Py_ssize_t count, next;
};

static int stop_unless_expected(PyObject *part, void *data)
{
    struct match *match = data;
    return match->next == match->count || PyList_GetItem(match->expected, match->next++) != part;
}

static PyObject *py_altered_objects(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *objects, *parts;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &objects, &PyList_Type, &parts))
        return NULL;
    PyObject *altered = PyList_New(0);
    for (Py_ssize_t i = 0; altered && i < PyList_Size(objects); i++) {
        PyObject *expected = PyList_GetItem(parts, i);
        struct match match = {expected, expected ? PyList_Size(expected) : -1, 0};
        bool is_same = match.count >= 0 &&
                       each_part(PyList_GetItem(objects, i), stop_unless_expected, &match) == 0 &&
                       match.next == match.count;
        if (match.count < 0)
            Py_CLEAR(altered);
        else if (!is_same)
            append_new(&altered, PyLong_FromSsize_t(i));
    }
    return altered;
}

static PyObject *py_altered_spans(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *packed;
    Py_ssize_t size;
    int parent, has_forks;
    if (!PyArg_ParseTuple(arguments, "y#ip", &packed, &size, &parent, &has_forks))
        return NULL;
    struct spans spans = spans_in((struct bytes){packed, (size_t)size});
    struct forked *forked = forked_new(parent, has_forks);
    PyObject *altered = forked ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; altered && i < spans.count; i++)
        if (forked_differs(forked, spans.items[i]))
            append_new(&altered, PyLong_FromSize_t(i));
    forked_free(forked);
    return altered;
}

int bind_changes(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"parts_of", py_parts_of, METH_O, NULL},
        {"walk_containers", py_walk_containers, METH_VARARGS, NULL},
        {"altered_objects", py_altered_objects, METH_VARARGS, NULL},
        {"altered_spans", py_altered_spans, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
