#include "runtime/heap/entries.h"

struct comparison {
    struct reader reader;
    struct census *census;
    bool is_set;
    struct part *before; /* sorted, with each member of a set as its own key */
    bool *is_present;    /* by the same index: whether the key is still there */
    size_t count;
    struct column changed; /* references to objects */
};

static int by_key(const void *first, const void *second)
{
    const struct part *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

/* A token does not show that another object has taken the address, or that this one is replaced. */
static bool is_as_before(const struct census *census, const struct held *held)
{
    size_t number = is_leaf(held) ? census_find_id(census, token_as_id(held->token))
                                  : census_find(census, (uintptr_t)held->object);
    if (!number)
        return is_leaf(held);
    return *census_flags(census, number) & ROW_OLD;
}

static void compare_entry(struct reader *reader, const struct held *key, const struct held *value)
{
    struct comparison *comparison = (struct comparison *)reader;
    if (comparison->is_set)
        key = value;
    if (!key->object)
        return;
    struct part *before = comparison->before, *end = before + comparison->count;
    struct part *at =
        bsearch(&(struct part){key->token, 0}, before, comparison->count, sizeof *at, by_key);
    while (at && at > before && at[-1].key == key->token)
        at--;
    bool is_same = false;
    /* The record of imports also lists each key under itself, ahead of its entry. */
    for (; at && at < end && at->key == key->token && is_as_before(comparison->census, key); at++) {
        comparison->is_present[at - before] = true;
        is_same |= at->value == value->token;
    }
    if (is_same && is_as_before(comparison->census, value))
        return;
    PyObject **place = column_extend(&comparison->changed, sizeof(PyObject *));
    if (place)
        *place = Py_NewRef(key->object);
    comparison->census->failed |= !place;
}

static int list_changed(struct column *found, PyObject *changed)
{
    int status = 0;
    for (size_t i = 0; i < found->size / sizeof(PyObject *); i++) {
        PyObject *key = ((PyObject **)found->data)[i];
        status |= PyList_Append(changed, key);
        Py_DECREF(key);
    }
    column_free(found);
    return status;
}

static int list_removed(const struct comparison *comparison, const struct evidence *evidence,
                        bool is_late, PyObject *removed)
{
    for (size_t i = 0; i < comparison->count; i++) {
        uint64_t token = comparison->before[i].key;
        if (!token || comparison->is_present[i])
            continue;
        uint64_t place = is_late && !token_is_value(token) ? proof_place(evidence, token) : 0;
        PyObject *number = PyLong_FromUnsignedLongLong(place ? place : token);
        int status = number ? PyList_Append(removed, number) : -1;
        Py_XDECREF(number);
        if (status < 0)
            return -1;
    }
    return 0;
}

int entries_compare(struct census *census, const struct evidence *evidence, size_t number,
                    PyObject *changed, PyObject *removed)
{
    const struct row *row = census_row(census, number);
    uint32_t flags = *census_flags(census, number);
    const struct kind *kind = census_kind(census, number);
    struct parts before = proof_parts_before(census, evidence, number);
    struct comparison comparison = {
        .reader = {&census->kinds, compare_entry, .is_receiver = false},
        .census = census,
        .is_set = kind->form == FORM_SET,
        .before = calloc(before.count + 1, sizeof(struct part)),
        .is_present = calloc(before.count + 1, sizeof(bool)),
        .count = before.count,
    };
    int status = -1;
    if (comparison.before && comparison.is_present) {
        for (size_t i = 0; i < before.count; i++) {
            struct part part = before.items[i];
            comparison.before[i] =
                (struct part){comparison.is_set ? part.value : part.key, part.value};
        }
        qsort(comparison.before, before.count, sizeof(struct part), by_key);
        read_object(&comparison.reader, row->object, kind);
        status = list_changed(&comparison.changed, changed) |
                 list_removed(&comparison, evidence, flags & ROW_LATE, removed);
    } else {
        PyErr_NoMemory();
    }
    free(comparison.before);
    free(comparison.is_present);
    return status;
}
