/* The census, and the difference between two. _native.pyi describes each method. */
#include "runtime/bindings/census.h"

#include "runtime/heap/entries.h"
#include "runtime/heap/liveness.h"
#include "runtime/heap/modules.h"
#include "runtime/heap/record.h"
#include "runtime/heap/walk.h"

PyTypeObject *census_type;

static struct census *census_of(struct census_object *self)
{
    return &self->difference.census;
}

/* Takes `result`, which is dropped if anything has gone wrong meanwhile. */
static PyObject *checked(const struct census *census, PyObject *result)
{
    if (!PyErr_Occurred() && (census->failed || census->kinds.failed))
        PyErr_NoMemory();
    if (PyErr_Occurred())
        Py_CLEAR(result);
    return result;
}

static PyObject *done(const struct census *census)
{
    return checked(census, Py_NewRef(Py_None));
}

static PyObject *take_bytes(const struct census *census, struct column *column)
{
    return checked(census, bytes_from_column(column));
}

static bool is_pinned(const struct census *census, size_t number)
{
    return number && *census_flags(census, number) & ROW_PINNED;
}

PyObject *list_objects(struct census *census, struct column *numbers)
{
    census_hold(census, numbers_in(numbers), false);
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    EACH (number, numbers_in(numbers))
        if (list && is_pinned(census, number) &&
            PyList_Append(list, census_row(census, number)->object) < 0)
            Py_CLEAR(list);
    column_free(numbers);
    return checked(census, list);
}

size_t require_row(struct census *census, PyObject *object)
{
    size_t number = census_number(census, object);
    if (!number)
        PyErr_Format(PyExc_LookupError, "the census has no such %s", type_name(Py_TYPE(object)));
    return number;
}

/* Taking it. */

static PyObject *py_add_roots(struct census_object *self, PyObject *arguments)
{
    PyObject *roots;
    unsigned flags;
    if (!PyArg_ParseTuple(arguments, "O!I", &PyList_Type, &roots, &flags))
        return NULL;
    struct census *census = census_of(self);
    if (flags & ROW_FIXTURE)
        flags |= ROW_STOP | ROW_OLD | ROW_TWIN;
    for (Py_ssize_t i = 0; i < PyList_Size(roots); i++) {
        size_t number = census_add_root(census, PyList_GetItem(roots, i), flags);
        if (number && flags & ROW_FIXTURE)
            census_row(census, number)->hash = (uint64_t)i;
    }
    return done(census);
}

static PyObject *py_add_modules(struct census_object *self, PyObject *arguments)
{
    PyObject *given, *name, *flags;
    unsigned otherwise;
    if (!PyArg_ParseTuple(arguments, "O!I", &PyDict_Type, &given, &otherwise))
        return NULL;
    struct rule *rules = calloc((size_t)PyDict_Size(given) + 1, sizeof *rules);
    if (!rules)
        return PyErr_NoMemory();
    size_t count = 0;
    for (Py_ssize_t at = 0, length = 0;
         !PyErr_Occurred() && PyDict_Next(given, &at, &name, &flags);) {
        const char *text = PyUnicode_AsUTF8AndSize(name, &length);
        if (text)
            rules[count++] = (struct rule){text, (size_t)length, (uint32_t)PyLong_AsLong(flags)};
    }
    if (!PyErr_Occurred())
        census_add_modules(census_of(self), rules, count, otherwise);
    free(rules);
    return done(census_of(self));
}

static PyObject *py_walk(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    census_walk(census_of(self));
    return done(census_of(self));
}

/* The receiver's side. */

static PyObject *py_tally(struct census_object *self, PyObject *arguments)
{
    Py_ssize_t first, count;
    if (!PyArg_ParseTuple(arguments, "nn", &first, &count))
        return NULL;
    PyObject *room = PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(struct tally));
    if (!room)
        return NULL;
    struct tally *tallies = (struct tally *)PyByteArray_AsString(room);
    size_t filled = proof_tally(census_of(self), (size_t)first, tallies, (size_t)count);
    if (PyByteArray_Resize(room, (Py_ssize_t)(filled * sizeof *tallies)) < 0)
        Py_CLEAR(room);
    return room;
}

static PyObject *py_testify(struct census_object *self, PyObject *argument)
{
    struct words asked;
    if (!to_words(argument, &asked))
        return NULL;
    struct column testimony = {0};
    proof_testify(census_of(self), asked.items, asked.count, &testimony);
    return take_bytes(census_of(self), &testimony);
}

static PyObject *py_drop(struct census_object *self, PyObject *argument)
{
    struct words addresses;
    if (!to_words(argument, &addresses))
        return NULL;
    struct census *census = census_of(self);
    for (size_t i = 0; i < addresses.count; i++)
        if (census_find(census, addresses.items[i]))
            *census_flags(census, census_find(census, addresses.items[i])) &= ~(uint32_t)ROW_TWIN;
    return done(census);
}

static PyObject *py_objects(struct census_object *self, PyObject *argument)
{
    struct words addresses;
    if (!to_words(argument, &addresses))
        return NULL;
    struct census *census = census_of(self);
    struct column numbers = {0};
    for (size_t i = 0; i < addresses.count; i++) {
        size_t number = census_find(census, addresses.items[i]);
        if (number && census_has(census, number, ROW_AGE, AGE_HOST))
            numbers_add(census, &numbers, number);
    }
    return list_objects(census, &numbers);
}

/* The sender's side. */

static PyObject *py_match(struct census_object *self, PyObject *argument)
{
    struct words tallies;
    if (!to_words(argument, &tallies))
        return NULL;
    struct census *census = census_of(self);
    struct evidence *evidence = &self->difference.evidence;
    proof_match(census, evidence, (const struct tally *)tallies.items, tallies.count / 2);
    return done(census);
}

static PyObject *py_summon(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    struct column addresses = {0};
    proof_summon(census_of(self), &self->difference.evidence, &addresses);
    return take_bytes(census_of(self), &addresses);
}

static PyObject *py_conclude(struct census_object *self, PyObject *arguments)
{
    struct words testimony, places, variables;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_words, &testimony, to_words, &places, to_words,
                          &variables))
        return NULL;
    struct census *census = census_of(self);
    struct evidence *evidence = &self->difference.evidence;
    if (!proof_hear(census, evidence, testimony.items, testimony.count))
        return PyErr_Format(PyExc_ValueError, "the testimony is cut short");
    census->failed |=
        !column_append(&evidence->places, places.items, places.count * sizeof(uint64_t));
    if (!census->failed)
        proof_conclude(census, evidence, variables.items, variables.count);
    if (!census->failed)
        difference_settle(&self->difference);
    return done(census);
}

static PyObject *py_outlived(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    struct column addresses = {0};
    proof_outlived(census_of(self), &self->difference.evidence, &addresses);
    return take_bytes(census_of(self), &addresses);
}

static PyObject *py_replace(struct census_object *self, PyObject *objects)
{
    struct census *census = census_of(self);
    struct column numbers = {0};
    for (Py_ssize_t i = 0; i < PyList_Size(objects); i++)
        numbers_add(census, &numbers, census_number(census, PyList_GetItem(objects, i)));
    difference_replace(&self->difference, numbers_in(&numbers));
    column_free(&numbers);
    return done(census);
}

static PyObject *py_flags(struct census_object *self, PyObject *object)
{
    size_t number = census_number(census_of(self), object);
    return PyLong_FromUnsignedLong(number ? *census_flags(census_of(self), number) : 0);
}

static PyObject *py_mark(struct census_object *self, PyObject *arguments)
{
    PyObject *object;
    unsigned added, taken = 0;
    if (!PyArg_ParseTuple(arguments, "OI|I", &object, &added, &taken))
        return NULL;
    struct census *census = census_of(self);
    size_t number = require_row(census, object);
    if (!number)
        return NULL;
    uint32_t *flags = census_flags(census, number);
    *flags = (*flags & ~(taken & ~(uint32_t)ROW_PINNED)) | (added & ~(uint32_t)ROW_PINNED);
    if (added & (ROW_LEADS | ROW_NEEDY))
        difference_spread(&self->difference, number, 0);
    return done(census);
}

static PyObject *py_mark_sound(struct census_object *self, PyObject *objects)
{
    struct census *census = census_of(self);
    for (Py_ssize_t i = 0; i < PyList_Size(objects); i++) {
        size_t number = census_number(census, PyList_GetItem(objects, i));
        if (number) {
            census_pin(census, number); /* or another might be taken for it */
            *census_flags(census, number) |= ROW_SOUND;
        }
    }
    return done(census);
}

static PyObject *py_examinees(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    struct column numbers = {0};
    difference_examinees(&self->difference, &numbers);
    return list_objects(census_of(self), &numbers);
}

static PyObject *py_borrowed(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    struct census *census = census_of(self);
    struct column pairs = {0};
    difference_borrowed(&self->difference, &pairs);
    struct numbers numbers = numbers_in(&pairs);
    census_hold(census, numbers, false);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i + 1 < numbers.count; i += 2) {
        size_t holder = numbers.items[i], held = numbers.items[i + 1];
        if (is_pinned(census, holder) && is_pinned(census, held))
            append_new(&list, PyTuple_Pack(2, census_row(census, holder)->object,
                                           census_row(census, held)->object));
    }
    column_free(&pairs);
    return checked(census, list);
}

static PyObject *py_entries(struct census_object *self, PyObject *object)
{
    struct census *census = census_of(self);
    size_t number = require_row(census, object);
    PyObject *changed = number ? PyList_New(0) : NULL, *removed = changed ? PyList_New(0) : NULL;
    PyObject *both = NULL;
    if (removed &&
        entries_compare(census, &self->difference.evidence, number, changed, removed) == 0)
        both = PyTuple_Pack(2, changed, removed);
    Py_XDECREF(changed);
    Py_XDECREF(removed);
    return checked(census, both);
}

static PyObject *py_path(struct census_object *self, PyObject *object)
{
    struct census *census = census_of(self);
    struct column numbers = {0};
    for (size_t at = census_number(census, object); at; at = census_row(census, at)->holder)
        numbers_add(census, &numbers, at);
    return list_objects(census, &numbers);
}

static PyObject *py_memory(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    struct census *census = census_of(self);
    struct column spans = {0};
    const struct bulk *all = (const struct bulk *)census->bulk.data;
    for (size_t i = 0; i < census->bulk.size / sizeof *all; i++)
        if (census_has(census, all[i].number, ROW_TWIN | ROW_LATE | ROW_HELD_BACK, ROW_TWIN))
            census->failed |= !column_append(&spans, &all[i].memory, sizeof(struct span));
    return take_bytes(census, &spans);
}

static PyObject *or_none(PyObject *object)
{
    return Py_NewRef(object ? object : Py_None);
}

static PyObject *py_lender(struct census_object *self, PyObject *arguments)
{
    unsigned long long address, size;
    if (!PyArg_ParseTuple(arguments, "KK", &address, &size))
        return NULL;
    struct census *census = census_of(self);
    return or_none(census_object(census, census_lender(census, (struct span){address, size})));
}

static PyObject *py_module_of(struct census_object *self, PyObject *root)
{
    struct census *census = census_of(self);
    return or_none(census_module_name(census, census_find(census, (uintptr_t)root)));
}

static PyObject *py_at(struct census_object *self, PyObject *address)
{
    struct census *census = census_of(self);
    uintptr_t reference = (uintptr_t)PyLong_AsVoidPtr(address);
    bool is_recorded = reference % 2 && reference / 2 < record_names().count;
    size_t number = census_find(census, is_recorded ? record_address(reference / 2) : reference);
    return checked(census, or_none(census_object(census, number)));
}

/* Either side. */

static PyObject *py_types(struct census_object *self, PyObject *arguments)
{
    unsigned mask, wanted;
    if (!PyArg_ParseTuple(arguments, "II", &mask, &wanted))
        return NULL;
    struct census *census = census_of(self);
    bool *is_found = calloc(census->kinds.count + 1, sizeof *is_found);
    if (!is_found)
        return PyErr_NoMemory();
    PyObject *types = PyList_New(0);
    ALL (number, census) {
        const struct row *row = census_row(census, number);
        uint32_t flags = *census_flags(census, number);
        if (types && (flags & mask) == wanted && !is_found[row->kind]) {
            is_found[row->kind] = true;
            if (PyList_Append(types, (PyObject *)census_kind(census, number)->type) < 0)
                Py_CLEAR(types);
        }
    }
    free(is_found);
    return types;
}

static PyObject *py_select(struct census_object *self, PyObject *arguments)
{
    unsigned mask, wanted;
    PyObject *types = NULL;
    if (!PyArg_ParseTuple(arguments, "II|O!", &mask, &wanted, &PyList_Type, &types))
        return NULL;
    struct census *census = census_of(self);
    bool *is_chosen = calloc(census->kinds.count + 1, sizeof *is_chosen);
    if (!is_chosen)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; types && census->kinds.count && i < PyList_Size(types); i++) {
        const struct kind *kind =
            *kinds_slot(&census->kinds, (PyTypeObject *)PyList_GetItem(types, i));
        if (kind)
            is_chosen[kind->number] = true;
    }
    struct column numbers = {0};
    ALL (number, census)
        if (census_has(census, number, mask, wanted) &&
            (!types || is_chosen[census_row(census, number)->kind]))
            numbers_add(census, &numbers, number);
    free(is_chosen);
    return list_objects(census, &numbers);
}

static PyObject *py_token(struct census_object *self, PyObject *object)
{
    struct reader reader = {&census_of(self)->kinds, .is_receiver = census_of(self)->is_receiver};
    return checked(census_of(self),
                   PyLong_FromUnsignedLongLong(describe_held(&reader, object).token));
}

static PyObject *py_clear(struct census_object *self, PyObject *Py_UNUSED(nothing))
{
    difference_free(&self->difference);
    Py_RETURN_NONE;
}

static Py_ssize_t count_rows(struct census_object *self)
{
    return (Py_ssize_t)census_size(census_of(self));
}

static void destroy(struct census_object *self)
{
    difference_free(&self->difference);
    PyObject_Free(self);
    Py_DECREF(census_type);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *classify;
    int is_receiver;
    if (!PyArg_ParseTuple(arguments, "Op", &classify, &is_receiver))
        return NULL;
    struct census_object *self = (struct census_object *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->difference.classify = Py_NewRef(classify);
        self->difference.census.is_receiver = is_receiver;
    }
    return (PyObject *)self;
}

int bind_census(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"add_roots", (PyCFunction)py_add_roots, METH_VARARGS, NULL},
        {"add_modules", (PyCFunction)py_add_modules, METH_VARARGS, NULL},
        {"module_of", (PyCFunction)py_module_of, METH_O, NULL},
        {"walk", (PyCFunction)py_walk, METH_NOARGS, NULL},
        {"tally", (PyCFunction)py_tally, METH_VARARGS, NULL},
        {"testify", (PyCFunction)py_testify, METH_O, NULL},
        {"drop", (PyCFunction)py_drop, METH_O, NULL},
        {"objects", (PyCFunction)py_objects, METH_O, NULL},
        {"match", (PyCFunction)py_match, METH_O, NULL},
        {"summon", (PyCFunction)py_summon, METH_NOARGS, NULL},
        {"conclude", (PyCFunction)py_conclude, METH_VARARGS, NULL},
        {"outlived", (PyCFunction)py_outlived, METH_NOARGS, NULL},
        {"replace", (PyCFunction)py_replace, METH_O, NULL},
        {"flags", (PyCFunction)py_flags, METH_O, NULL},
        {"mark", (PyCFunction)py_mark, METH_VARARGS, NULL},
        {"mark_sound", (PyCFunction)py_mark_sound, METH_O, NULL},
        {"examinees", (PyCFunction)py_examinees, METH_NOARGS, NULL},
        {"borrowed", (PyCFunction)py_borrowed, METH_NOARGS, NULL},
        {"entries", (PyCFunction)py_entries, METH_O, NULL},
        {"path", (PyCFunction)py_path, METH_O, NULL},
        {"memory", (PyCFunction)py_memory, METH_NOARGS, NULL},
        {"lender", (PyCFunction)py_lender, METH_VARARGS, NULL},
        {"at", (PyCFunction)py_at, METH_O, NULL},
        {"types", (PyCFunction)py_types, METH_VARARGS, NULL},
        {"select", (PyCFunction)py_select, METH_VARARGS, NULL},
        {"token", (PyCFunction)py_token, METH_O, NULL},
        {"clear", (PyCFunction)py_clear, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_new, create},
        {Py_tp_dealloc, destroy},
        {Py_tp_methods, methods},
        {Py_sq_length, count_rows},
        {0},
    };
    static PyType_Spec specification = {"afresh._native.Census", sizeof(struct census_object), 0,
                                        Py_TPFLAGS_DEFAULT, slots};
    static const struct constant constants[] = {
        CONSTANT(AGE_HOST),        CONSTANT(AGE_RECORDED),
        CONSTANT(AGE_IMPORT),      CONSTANT(ROW_AGE),
        CONSTANT(ROW_USERS),       CONSTANT(ROW_HELD_BACK),
        CONSTANT(ROW_FRAMEWORK),   CONSTANT(ROW_STOP),
        CONSTANT(ROW_FIXTURE),     CONSTANT(ROW_NAMES),
        CONSTANT(ROW_BULK),        CONSTANT(ROW_PLAIN_ARRAY),
        CONSTANT(ROW_TWIN),        CONSTANT(ROW_LATE),
        CONSTANT(ROW_AWAITED),     CONSTANT(ROW_CHANGED),
        CONSTANT(ROW_SEALED),      CONSTANT(ROW_LEADS),
        CONSTANT(ROW_NEEDY),       CONSTANT(ROW_SOUND),
        CONSTANT(ROW_SETTLED),     CONSTANT(TRAIT_PATCHABLE),
        CONSTANT(TRAIT_IMMUTABLE), CONSTANT(TRAIT_ATOM),
        CONSTANT(TRAIT_ADAPTED),   CONSTANT(TRAIT_PLAIN),
        CONSTANT(TRAIT_ORDINARY),  {0},
    };
    census_type = (PyTypeObject *)PyType_FromSpec(&specification);
    if (!census_type || PyModule_AddObjectRef(module, "Census", (PyObject *)census_type) < 0)
        return -1;
    return add_constants(module, constants);
}
