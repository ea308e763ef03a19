/*
 * What some objects held at one moment, to tell later which have changed in this same process.
 *
 * Unlike a census, it keeps all those parts alive, so an equal address is the same object.
 */
#include "runtime/bindings/module.h"

#include "runtime/heap/arrays.h"
#include "runtime/heap/reader.h"

/* One for each object. Its parts follow those of the object before it. */
struct entry {
    uint64_t hash;
    uint64_t keyed_end; /* up to here they are keys and values, by turns */
    uint64_t end;
};

struct noting {
    struct reader reader;
    PyObject *parts;
    struct entry *entry;
    bool failed;
};

static void note_part(struct reader *reader, const struct held *key, const struct held *value)
{
    struct noting *noting = (struct noting *)reader;
    noting->failed = noting->failed || (key->object && PyList_Append(noting->parts, key->object)) ||
                     PyList_Append(noting->parts, value->object);
    if (key->object)
        noting->entry->keyed_end = (uint64_t)PyList_Size(noting->parts);
}

static uint64_t hash_of(struct reader *reader, PyObject *object)
{
    const struct kind *kind = kind_of(reader->kinds, object);
    uint64_t hash = read_object(reader, object, kind);
    const struct array *array = (const struct array *)object;
    if (kind->form == FORM_ARRAY && array_nature(array) == ARRAY_OF_BYTES)
        hash = hash_step(hash, hash_bytes(array->data, array_memory(array).size));
    return hash;
}

/* Takes `result`, and frees the kinds. */
static PyObject *finished(struct kinds *kinds, PyObject *result)
{
    if (result && kinds->failed) {
        Py_CLEAR(result);
        PyErr_NoMemory();
    }
    kinds_free(kinds);
    return result;
}

static PyObject *py_note_parts(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *objects;
    struct kinds kinds = {0};
    struct noting noting = {{&kinds, note_part, .is_receiver = false}, .failed = false};
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &objects, &PyList_Type, &noting.parts))
        return NULL;
    Py_ssize_t count = PyList_Size(objects);
    PyObject *ledger = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(struct entry));
    for (Py_ssize_t i = 0; ledger && i < count; i++) {
        noting.entry = (struct entry *)PyBytes_AsString(ledger) + i;
        noting.entry->keyed_end = (uint64_t)PyList_Size(noting.parts);
        noting.entry->hash = hash_of(&noting.reader, PyList_GetItem(objects, i));
        noting.entry->end = (uint64_t)PyList_Size(noting.parts);
        if (noting.failed)
            Py_CLEAR(ledger);
    }
    return finished(&kinds, ledger);
}

static Py_ssize_t count_entries(struct words ledger)
{
    return (Py_ssize_t)(ledger.count * sizeof *ledger.items / sizeof(struct entry));
}

static PyObject *py_altered_since(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *objects;
    struct words ledger;
    if (!PyArg_ParseTuple(arguments, "O!O&", &PyList_Type, &objects, to_words, &ledger))
        return NULL;
    if (count_entries(ledger) != PyList_Size(objects))
        return PyErr_Format(PyExc_ValueError, "the ledger is of other objects");
    const struct entry *entries = (const struct entry *)ledger.items;
    struct kinds kinds = {0};
    struct reader reader = {.kinds = &kinds};
    PyObject *altered = PyList_New(0);
    for (Py_ssize_t i = 0; altered && i < count_entries(ledger); i++)
        if (hash_of(&reader, PyList_GetItem(objects, i)) != entries[i].hash)
            append_new(&altered, PyLong_FromSsize_t(i));
    return finished(&kinds, altered);
}

static int by_value(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static bool holds_any(PyObject *parts, uint64_t start, uint64_t end, struct words sorted)
{
    for (uint64_t at = start; at < end && at < (uint64_t)PyList_Size(parts); at++) {
        uint64_t address = (uintptr_t)PyList_GetItem(parts, (Py_ssize_t)at);
        if (bsearch(&address, sorted.items, sorted.count, sizeof address, by_value))
            return true;
    }
    return false;
}

static PyObject *py_holders_then(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *parts;
    struct words ledger, sorted;
    if (!PyArg_ParseTuple(arguments, "O!O&O&", &PyList_Type, &parts, to_words, &ledger, to_words,
                          &sorted))
        return NULL;
    const struct entry *entries = (const struct entry *)ledger.items;
    PyObject *holders = PyList_New(0);
    for (Py_ssize_t i = 0; holders && i < count_entries(ledger); i++)
        if (holds_any(parts, i ? entries[i - 1].end : 0, entries[i].end, sorted))
            append_new(&holders, PyLong_FromSsize_t(i));
    return holders;
}

int bind_ledger(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"note_parts", py_note_parts, METH_VARARGS, NULL},
        {"altered_since", py_altered_since, METH_VARARGS, NULL},
        {"holders_then", py_holders_then, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
