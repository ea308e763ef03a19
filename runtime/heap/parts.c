#include "runtime/heap/parts.h"

#include "runtime/heap/arrays.h"
#include "runtime/heap/dict_table.h"
#include "runtime/heap/set_order.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    RECORDED_MEMORY_LIMIT = 1 << 20, /* of a library's array; a larger one is a constant table */
    INLINE_VALUES = 1 << 2,          /* among a type's flags, from Python 3.13 */
};

uint64_t hash_bytes(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

PyObject *weak_target(PyObject *reference)
{
    return *(PyObject **)(reference + 1);
}

struct listing {
    struct tray *tray;
    uint64_t hash;
    PyObject *skipped;
    int open_levels; /* of the dicts and sets in it, whose contents count as its own */
};

static void mix(struct listing *listing, uint64_t word)
{
    listing->hash = hash_step(listing->hash, word);
}

static void add_contents(struct listing *listing, PyObject *object, traverseproc traverse);

static void open_up(struct listing *listing, PyObject *key, PyObject *part)
{
    mix(listing, (uintptr_t)key);
    listing->open_levels--;
    add_contents(listing, part, (traverseproc)PyType_GetSlot(Py_TYPE(part), Py_tp_traverse));
    listing->open_levels++;
}

static inline void add(struct listing *listing, PyObject *key, PyObject *part)
{
    if (listing->open_levels && (PyDict_CheckExact(part) || PySet_CheckExact(part)))
        open_up(listing, key, part);
    else
        tray_add(listing->tray, (struct laid){key, part, false});
}

static int visit(PyObject *part, void *data)
{
    struct listing *listing = data;
    if (part && part != listing->skipped)
        add(listing, NULL, part);
    return 0;
}

/* The collector leaves out the keys of most dicts. */
static void add_entries(struct listing *listing, PyObject *dict)
{
    size_t count = 0;
    const struct named_entry *named = listing->open_levels ? NULL : named_entries(dict, &count);
    for (size_t i = 0; i < count; i++)
        if (named[i].value)
            tray_add(listing->tray, (struct laid){named[i].name, named[i].value, true});
    PyObject *key, *value;
    for (Py_ssize_t at = 0; !named && PyDict_Next(dict, &at, &key, &value);)
        add(listing, key, value);
}

static void add_contents(struct listing *listing, PyObject *object, traverseproc traverse)
{
    if (PyDict_CheckExact(object))
        add_entries(listing, object);
    else if (traverse)
        traverse(object, visit, listing);
}

static void mix_fields(struct listing *listing, PyObject *object, const struct kind *kind)
{
    for (uint32_t at = kind->fields_start; at < kind->fields_end; at += sizeof(uint64_t)) {
        if (at == kind->dict_offset || at == kind->weak_offset) /* both are filled on demand */
            continue;
        uint64_t word = 0;
        if (kind->fields_end - at >= sizeof word)
            memcpy(&word, (char *)object + at, sizeof word);
        else
            memcpy(&word, (char *)object + at, kind->fields_end - at);
        mix(listing, word);
    }
}

/*
 * An instance without a dict has a place for each name that its class has seen. The collector gives
 * only the values, so `del self.old; self.new = same` shows in nothing but this list of places.
 */
static void mix_attribute_order(struct listing *listing, PyObject *object, const struct kind *kind)
{
    long minor = python_minor_version();
    if (minor <= 12) {
        const uint8_t *values = ((const uint8_t **)object)[kind->table_word];
        if (minor == 12) /* the word is a dict, or else one less than the values' address */
            values = (uintptr_t)values & 1 ? values + 1 : NULL;
        if (values)
            mix(listing, hash_bytes(values - 2 - values[-2], values[-2]));
    } else if (minor > NEWEST_KNOWN_PYTHON) { /* slower, since it makes the dict */
        Py_XDECREF(PyObject_GenericGetDict(object, NULL));
        PyErr_Clear();
    } else if (PyType_HasFeature(kind->type, INLINE_VALUES)) {
        const struct {
            uint8_t capacity, size, is_embedded, is_valid;
            PyObject *values[];
        } *inside = (const void *)((char *)object + kind->size);
        if (inside->is_valid)
            mix(listing, hash_bytes(&inside->values[inside->capacity], inside->size));
    }
}

static void list_array(struct listing *listing, PyObject *object, const struct kind *kind)
{
    const struct array *array = (const struct array *)object;
    mix(listing, (uintptr_t)array->data);
    mix(listing, (uint64_t)array->flags);
    for (int axis = 0; axis < array->dimensions; axis++) {
        mix(listing, (uint64_t)array->shape[axis]);
        mix(listing, (uint64_t)array->strides[axis]);
    }
    visit(array->dtype, listing);
    visit(array->base, listing);
    enum array_nature nature = array_nature(array);
    if (nature == ARRAY_OF_OBJECTS) {
        PyObject **items = (PyObject **)array->data;
        for (size_t i = 0, count = array_memory(array).size / sizeof(void *); i < count; i++)
            visit(items[i] ? items[i] : Py_None, listing);
    } else if (nature == ARRAY_OF_BYTES && age_of(object, kind) == AGE_RECORDED &&
               array_memory(array).size <= RECORDED_MEMORY_LIMIT) {
        /* No other process has it at this address, so its memory cannot be compared later. */
        mix(listing, hash_bytes(array->data, array_memory(array).size));
    }
}

static void list_class(struct listing *listing, PyObject *class, const struct kind *kind)
{
    const char *name = type_name((PyTypeObject *)class);
    mix(listing, hash_bytes(name, strlen(name)));
    listing->skipped = class_dict(class, kind);
    if (listing->skipped)
        add_entries(listing, listing->skipped);
    if (kind->traverse && !is_static_type(class))
        kind->traverse(class, visit, listing);
}

uint64_t lay_out(struct tray *tray, PyObject *object, const struct kind *kind)
{
    struct listing listing = {tray, (uintptr_t)kind->type, NULL, kind->sealed};
    switch (kind->form) {
    case FORM_TEXT:
    case FORM_LEAF:
        return listing.hash;
    case FORM_CLASS:
        list_class(&listing, object, kind);
        return listing.hash;
    case FORM_ARRAY:
        list_array(&listing, object, kind);
        return listing.hash;
    case FORM_DICT:
        if (!PyDict_CheckExact(object))
            add_entries(&listing, object);
        break;
    case FORM_BYTEARRAY:
        mix(&listing, hash_bytes(PyByteArray_AsString(object), (size_t)PyByteArray_Size(object)));
        break;
    case FORM_SET:
        mix(&listing, set_shape(object));
        break;
    case FORM_WEAK_REFERENCE:
        mix(&listing, (uintptr_t)weak_target(object));
        break;
    default:
        break;
    }
    if (kind->has_managed_dict)
        mix_attribute_order(&listing, object, kind);
    add_contents(&listing, object, kind->traverse);
    mix_fields(&listing, object, kind);
    return listing.hash;
}
