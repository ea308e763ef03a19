/*
 * Finding the stand-ins under some variables, and putting their values in their places.
 *
 * The search runs before the user's statements, over data of any size. So it counts no references:
 * each such write would copy a page from the host.
 */
#include "runtime/bindings/module.h"

#include "runtime/heap/reader.h"
#include "runtime/memory/address_map.h"

struct search {
    struct reader reader;
    struct address_map seen;
    struct column unread;
    PyObject *current;
    PyTypeObject *wanted;
    PyObject *builtins_key;
    struct column holders, code;
    bool failed;
};

static void push(struct search *search, struct column *column, PyObject *object)
{
    search->failed |= !column_append(column, (const void *)&object, sizeof(PyObject *));
}

static PyObject *last_of(const struct column *column)
{
    return column->size ? ((PyObject **)(column->data + column->size))[-1] : NULL;
}

/* Marks it as seen. */
static bool is_new(struct search *search, PyObject *object)
{
    if (address_map_get(&search->seen, (uintptr_t)object))
        return false;
    bool is_marked = address_map_set(&search->seen, (uintptr_t)object, 1);
    search->failed |= !is_marked;
    return is_marked;
}

static void meet_one(struct search *search, const struct held *held)
{
    if (!held->object || is_leaf(held))
        return;
    if (held->kind->type == search->wanted) {
        if (last_of(&search->holders) != search->current)
            push(search, &search->holders, search->current);
    } else if (is_new(search, held->object)) {
        bool is_code = held->kind->form == FORM_FUNCTION || held->kind->form == FORM_CLASS ||
                       PyModule_Check(held->object);
        push(search, is_code ? &search->code : &search->unread, held->object);
    }
}

static void meet(struct reader *reader, const struct held *key, const struct held *value)
{
    meet_one((struct search *)reader, key);
    meet_one((struct search *)reader, value);
}

static bool is_globals(const struct search *search, PyObject *object)
{
    return PyDict_CheckExact(object) && PyDict_GetItem(object, search->builtins_key);
}

static void search_from(struct search *search, PyObject *root)
{
    is_new(search, root);
    push(search, &search->unread, root);
    while (!search->failed && (search->current = last_of(&search->unread))) {
        search->unread.size -= sizeof(PyObject *);
        struct kind *kind = kind_of(search->reader.kinds, search->current);
        kind->sealed = 0; /* so that a dict within a native object counts as a holder itself */
        if (!is_globals(search, search->current))
            read_object(&search->reader, search->current, kind);
    }
    const struct kinds *kinds = search->reader.kinds;
    for (size_t i = 0; i < kinds->count; i++)
        if (is_new(search, (PyObject *)kinds->all[i]->type))
            push(search, &search->code, (PyObject *)kinds->all[i]->type);
}

/* Empties the column. */
static int append_all(PyObject *list, struct column *column)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < column->size / sizeof(PyObject *); i++)
        result = PyList_Append(list, ((PyObject **)column->data)[i]);
    column_free(column);
    return result;
}

static PyObject *py_find_holders(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct kinds kinds = {0};
    struct search search = {.reader = {.kinds = &kinds, .meet = meet}};
    PyObject *root, *stops, *holders, *code;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O!", &PyList_Type, &root, &PyList_Type, &stops,
                          &PyType_Type, &search.wanted, &PyList_Type, &holders, &PyList_Type,
                          &code) ||
        !(search.builtins_key = PyUnicode_InternFromString("__builtins__")))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(stops); i++)
        is_new(&search, PyList_GetItem(stops, i));
    int was_collecting = PyGC_Disable(); /* a collection could free what has been noted */
    search_from(&search, root);
    bool failed = search.failed || kinds.failed;
    failed |= append_all(holders, &search.holders) < 0;
    failed |= append_all(code, &search.code) < 0;
    if (was_collecting)
        PyGC_Enable();
    Py_DECREF(search.builtins_key);
    column_free(&search.unread);
    address_map_free(&search.seen);
    kinds_free(&kinds);
    return failed ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

struct tally {
    PyObject *wanted;
    size_t count;
};

static int count_visit(PyObject *part, void *data)
{
    struct tally *tally = data;
    tally->count += part == tally->wanted;
    return 0;
}

/* A word is taken for a reference only if the collector is shown as many as there are words. */
static PyObject *py_replace_field(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *holder, *old, *new;
    if (!PyArg_ParseTuple(arguments, "OOO", &holder, &old, &new))
        return NULL;
    PyTypeObject *type = Py_TYPE(holder);
    traverseproc traverse = (traverseproc)PyType_GetSlot(type, Py_tp_traverse);
    struct tally shown = {old, 0};
    if (traverse && PyType_HasFeature(type, Py_TPFLAGS_HAVE_GC))
        traverse(holder, count_visit, &shown);

    size_t end = type_measure(type, "__basicsize__") / sizeof(PyObject *);
    if (PyTuple_Check(holder))
        end = type_measure(&PyTuple_Type, "__basicsize__") / sizeof(PyObject *) +
              (size_t)PyTuple_Size(holder);
    PyObject **words = (PyObject **)holder;
    size_t found = 0;
    for (size_t i = 0; i < end; i++)
        found += words[i] == old;
    for (size_t i = 0; found <= shown.count && i < end; i++)
        if (words[i] == old) {
            words[i] = Py_NewRef(new);
            Py_DECREF(old);
        }
    Py_RETURN_NONE;
}

int bind_holders(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"find_holders", py_find_holders, METH_VARARGS, NULL},
        {"replace_field", py_replace_field, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
