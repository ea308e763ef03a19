/*
 * The entries of a dict whose keys are all plain strings, where they lie.
 *
 * PyDict_Next would read each key for its hash, and the wait for that is a sixth of a census.
 */
#ifndef AFRESH_HEAP_DICT_TABLE_H
#define AFRESH_HEAP_DICT_TABLE_H

#include "runtime/heap/kinds.h"

struct named_entry {
    PyObject *name;
    PyObject *value; /* NULL if it has been removed */
};

/* NULL for any other dict, and on a Python whose layout is not known. */
static inline const struct named_entry *named_entries(PyObject *object, size_t *count)
{
    enum { FIRST_PYTHON = 11, STRING_KEYS = 1 };
    /* As in Python's pycore_dict.h, which the limited API leaves out. */
    const struct table {
        Py_ssize_t references;
        uint8_t size_bits, index_size_bits, kind;
        uint32_t version;
        Py_ssize_t usable, count;
        char index[];
    } * table;
    const struct {
        PyVarObject head;
        uint64_t version;
        const struct table *table;
    } *dict = (const void *)object;

    long minor = python_minor_version();
    if (minor < FIRST_PYTHON || minor > NEWEST_KNOWN_PYTHON ||
        (table = dict->table)->kind != STRING_KEYS)
        return NULL;
    *count = (size_t)table->count;
    return (const struct named_entry *)(table->index + ((size_t)1 << table->index_size_bits));
}

#endif
