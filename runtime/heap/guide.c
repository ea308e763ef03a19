#include "runtime/heap/guide.h"

#include "runtime/heap/liveness.h"
#include "runtime/heap/record.h"
#include "runtime/heap/set_order.h"

enum visit { LISTED = 1, MET = 2 };

/* Returns whether it had been visited in this way. */
static bool visit(struct guide *guide, size_t number, enum visit way)
{
    struct census *census = &guide->difference->census;
    if (!guide->visits.size && !column_extend(&guide->visits, census_size(census))) {
        census->failed = true;
        return true;
    }
    uint8_t *visits = (uint8_t *)guide->visits.data + number;
    bool was_visited = *visits & way;
    *visits |= (uint8_t)way;
    return was_visited;
}

int64_t reference_to(const struct census *census, size_t number)
{
    const struct row *row = census_row(census, number);
    uint32_t flags = *census_flags(census, number);
    if (flags & ROW_FIXTURE)
        return -1 - (int64_t)row->hash;
    if (flags & ROW_LATE)
        return 2 * (int64_t)record_find((uintptr_t)row->object) + 1;
    return (intptr_t)row->object;
}

PyObject *guide_reference(struct guide *guide, size_t number)
{
    struct census *census = &guide->difference->census;
    if (guide->purpose == PURPOSE_DIGEST)
        census_pin(census, number); /* it is to be listed, and the pickler keeps no hold on it */
    if (guide->purpose == PURPOSE_DIGEST || !visit(guide, number, MET))
        numbers_add(census, &guide->met, number);
    return census->failed ? PyErr_NoMemory() : PyLong_FromLongLong(reference_to(census, number));
}

static uint32_t flag_to_follow(const struct guide *guide)
{
    return guide->purpose == PURPOSE_PROBE ? ROW_NEEDY : ROW_LEADS;
}

void guide_below(struct guide *guide, size_t number, struct column *out)
{
    struct census *census = &guide->difference->census;
    const uint32_t wanted = ROW_TWIN | ROW_USERS | flag_to_follow(guide);
    struct column waiting = {0};
    for (visit(guide, number, LISTED); number; number = numbers_pop(&waiting)) {
        EACH (held, census_edges(census, number)) {
            if (!census_has(census, held, wanted, wanted) || visit(guide, held, LISTED))
                continue;
            bool is_an_end = *census_flags(census, held) & (ROW_CHANGED | ROW_SEALED);
            numbers_add(census, is_an_end ? out : &waiting, held);
        }
    }
    column_free(&waiting);
}

/* Smaller numbers are too common to be taken for addresses, and no process has its heap there. */
static PyObject *refer_to_number(struct guide *guide, PyObject *number)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (value <= UINT32_MAX || !guide->on_number)
        Py_RETURN_NONE;
    const struct census *census = &guide->difference->census;
    size_t row = census_find_id(census, (uint64_t)value);
    bool moves = row && !census_has(census, row, ROW_TWIN | ROW_LATE, ROW_TWIN);
    if (moves || (!row && guide->purpose == PURPOSE_INSPECT))
        return PyObject_CallFunctionObjArgs(guide->on_number, number, NULL);
    Py_RETURN_NONE;
}

static bool needs_stand_in(const struct guide *guide, uint32_t flags)
{
    if (!guide->stand_in)
        return false;
    return flags & ROW_AWAITED || (flags & ROW_USERS && flags & flag_to_follow(guide));
}

static bool may_lose_its_order(struct census *census, PyObject *object, size_t number)
{
    if (number ? census_kind(census, number)->form != FORM_SET : !PyAnySet_CheckExact(object))
        return false;
    uint32_t flags = number ? *census_flags(census, number) : 0;
    return flags & ROW_TWIN ? flags & ROW_CHANGED : set_has_history(object);
}

static bool note_set(struct guide *guide, PyObject *set)
{
    if (!guide->sets)
        guide->sets = PyDict_New();
    PyObject *address = guide->sets ? PyLong_FromVoidPtr(set) : NULL;
    bool is_noted = address && PyDict_SetItem(guide->sets, address, set) == 0;
    Py_XDECREF(address);
    return is_noted;
}

PyObject *guide_refer(struct guide *guide, PyObject *object)
{
    if (PyLong_CheckExact(object))
        return refer_to_number(guide, object);
    struct census *census = &guide->difference->census;
    size_t number = census_number(census, object);
    if (guide->purpose == PURPOSE_PACK && may_lose_its_order(census, object, number) &&
        !note_set(guide, object))
        return NULL;
    if (!number)
        Py_RETURN_NONE;
    uint32_t flags = *census_flags(census, number);
    if (guide->purpose == PURPOSE_PROBE || guide->purpose == PURPOSE_INSPECT) {
        if (flags & ROW_SETTLED)
            return PyObject_CallFunctionObjArgs(guide->stand_in, object, NULL);
        if (flags & ROW_SOUND)
            return PyLong_FromLong(REFERENCE_TO_NOTHING);
    }
    if (!(flags & ROW_TWIN)) {
        if (guide->purpose == PURPOSE_PROBE && !(flags & ROW_NEEDY))
            return PyLong_FromLong(REFERENCE_TO_NOTHING);
        Py_RETURN_NONE;
    }
    /* A short text has a row only while it has a name, which it may have in one process alone. */
    if (guide->purpose == PURPOSE_DIGEST && census_kind(census, number)->form == FORM_TEXT)
        Py_RETURN_NONE;
    if (needs_stand_in(guide, flags))
        return PyObject_CallFunctionObjArgs(guide->stand_in, object, NULL);
    return guide_reference(guide, number);
}

int guide_is_ordinary(struct guide *guide, PyObject *object)
{
    struct kind *kind = kind_of(&guide->difference->census.kinds, object);
    if (!(difference_traits(guide->difference, kind) & TRAIT_ORDINARY))
        return PyErr_Occurred() ? -1 : 0;
    PyObject *attributes = PyObject_GenericGetDict(object, NULL);
    if (!attributes)
        return -1;
    bool is_shared = Py_REFCNT(attributes) > 2; /* pickle would give the copy a dict of its own */
    Py_DECREF(attributes);
    return !is_shared;
}

void guide_free(struct guide *guide)
{
    column_free(&guide->visits);
    column_free(&guide->met);
    Py_CLEAR(guide->sets);
    Py_CLEAR(guide->stand_in);
    Py_CLEAR(guide->on_number);
}
