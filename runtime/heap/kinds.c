#include "runtime/heap/kinds.h"

#include "protocol/bytes.h"
#include "runtime/heap/fetch.h"

#include <structmember.h>

enum {
    FIRST_CAPACITY = 256,
    LINKS_SIZE = 2 * sizeof(void *),
};

/* Native types go by name, since the limited API lacks some, and others are a library's. */
static const struct known {
    const char *name;
    enum form form;
    bool shows_all; /* its own fields hold nothing that the collector or its form does not show */
    uint8_t sealed;
} known_types[] = {
    {"object", FORM_OTHER, true, 0},
    {"dict", FORM_DICT, true, 0},
    {"list", FORM_OTHER, true, 0},
    {"tuple", FORM_OTHER, true, 0},
    {"set", FORM_SET, true, 0},
    {"frozenset", FORM_SET, true, 0},
    {"int", FORM_OTHER, true, 0},
    {"str", FORM_OTHER, true, 0},
    {"bytes", FORM_OTHER, true, 0},
    {"function", FORM_FUNCTION, true, 0},
    {"cell", FORM_OTHER, true, 0},
    {"module", FORM_OTHER, true, 0},
    {"code", FORM_LEAF, true, 0},
    {"traceback", FORM_LEAF, true, 0}, /* it leads to every variable of every caller */
    {"getset_descriptor", FORM_LEAF, true, 0},
    {"member_descriptor", FORM_LEAF, true, 0},
    {"method_descriptor", FORM_LEAF, true, 0},
    {"classmethod_descriptor", FORM_LEAF, true, 0},
    {"wrapper_descriptor", FORM_LEAF, true, 0},
    {"bytearray", FORM_BYTEARRAY, true, 0},
    {"weakref", FORM_WEAK_REFERENCE, true, 0},
    {"weakref.ReferenceType", FORM_WEAK_REFERENCE, true, 0},
    {"weakproxy", FORM_WEAK_REFERENCE, true, 0},
    {"weakref.ProxyType", FORM_WEAK_REFERENCE, true, 0},
    {"weakcallableproxy", FORM_WEAK_REFERENCE, true, 0},
    {"weakref.CallableProxyType", FORM_WEAK_REFERENCE, true, 0},
    {"collections.OrderedDict", FORM_DICT, true, 0},
    {"collections.defaultdict", FORM_DICT, false, 0},
    {"numpy.ndarray", FORM_ARRAY, false, 0},
    {"functools._lru_cache_wrapper", FORM_OTHER, false, 1},
    {"_abc._abc_data", FORM_OTHER, true, 1},
    {"_thread._local", FORM_OTHER, false, 2},
};

const char *type_name(const PyTypeObject *type)
{
    const struct {
        PyVarObject head;
        const char *name;
    } *start = (const void *)type;
    return start->name;
}

long python_minor_version(void)
{
    static long minor;
    if (!minor)
        minor = strtol(Py_GetVersion() + strlen("3."), NULL, 10);
    return minor;
}

PyObject *class_dict(PyObject *class, const struct kind *kind)
{
    return kind->dict_offset ? *(PyObject **)((char *)class + kind->dict_offset) : NULL;
}

const PyMemberDef *find_member(PyTypeObject *type, const char *name)
{
    for (; type; type = PyType_GetSlot(type, Py_tp_base))
        for (const PyMemberDef *at = PyType_GetSlot(type, Py_tp_members); at && at->name; at++)
            if (strcmp(at->name, name) == 0)
                return at;
    return NULL;
}

uint32_t type_measure(PyTypeObject *type, const char *name)
{
    Py_ssize_t value = *(Py_ssize_t *)((char *)type + find_member(&PyType_Type, name)->offset);
    return value > 0 ? (uint32_t)value : 0;
}

uint32_t header_size(PyTypeObject *type)
{
    unsigned long flags = PyType_GetFlags(type);
    return (flags & Py_TPFLAGS_HAVE_GC ? LINKS_SIZE : 0U) +
           (flags & (MANAGED_DICT | MANAGED_WEAK_REFERENCES) ? LINKS_SIZE : 0U);
}

bool is_static_type(PyObject *object)
{
    return PyType_Check(object) && !PyType_HasFeature((PyTypeObject *)object, Py_TPFLAGS_HEAPTYPE);
}

/* Moves `type` to the nearest of its bases that is in the table, which `object` always is. */
static const struct known *nearest_known(PyTypeObject **type)
{
    for (; *type; *type = PyType_GetSlot(*type, Py_tp_base)) {
        const char *name = type_name(*type);
        if (PyType_HasFeature(*type, Py_TPFLAGS_HEAPTYPE) && !strchr(name, '.'))
            continue; /* a class may have any name */
        for (size_t i = 0; i < COUNT_OF(known_types); i++)
            if (strcmp(known_types[i].name, name) == 0)
                return &known_types[i];
    }
    *type = &PyBaseObject_Type;
    return &known_types[0];
}

static enum form form_of(PyTypeObject *type, const PyTypeObject *base, enum form inherited)
{
    if (type == &PyLong_Type)
        return FORM_INTEGER;
    if (type == &PyFloat_Type)
        return FORM_FLOAT;
    if (type == &PyBool_Type || type == Py_TYPE(Py_None))
        return FORM_SINGLETON;
    if (type == &PyUnicode_Type || type == &PyBytes_Type)
        return FORM_TEXT;
    if (PyType_HasFeature(type, Py_TPFLAGS_TYPE_SUBCLASS))
        return FORM_CLASS;
    return inherited == FORM_ARRAY && type != base ? FORM_OTHER : inherited;
}

static int8_t table_word_of(const struct kind *kind)
{
    enum { VALUES_3_11 = -4, VALUES_3_12 = -3 };
    if (kind->has_managed_dict && python_minor_version() <= 12)
        return python_minor_version() == 11 ? VALUES_3_11 : VALUES_3_12;
    if (kind->form == FORM_DICT || kind->form == FORM_SET)
        return kind->form == FORM_DICT ? DICT_TABLE_WORD : SET_TABLE_WORD;
    return kind->type == &PyList_Type ? LIST_TABLE_WORD : 0;
}

static struct kind describe(PyTypeObject *type)
{
    PyTypeObject *base = type;
    const struct known *known = nearest_known(&base);
    struct kind kind = {
        .type = type,
        .form = form_of(type, base, known->form),
        .header = header_size(type),
        .size = type_measure(type, "__basicsize__"),
        .dict_offset = type_measure(type, "__dictoffset__"),
        .weak_offset = type_measure(type, "__weakrefoffset__"),
        .has_managed_dict = PyType_HasFeature(type, MANAGED_DICT),
        .is_recycled = type == &PyList_Type || type == &PyDict_Type || type == &PyTuple_Type ||
                       type == &PyFloat_Type,
        .sealed = known->sealed,
        .traits = TRAITS_UNKNOWN,
    };
    kind.table_word = table_word_of(&kind);
    if (PyType_HasFeature(type, Py_TPFLAGS_HAVE_GC))
        kind.traverse = (traverseproc)PyType_GetSlot(type, Py_tp_traverse);
    /* What a subclass adds to one of varying length lies after the items, and is only a dict. */
    if (kind.form != FORM_CLASS && !(known->shows_all && type_measure(base, "__itemsize__"))) {
        kind.fields_start =
            known->shows_all ? type_measure(base, "__basicsize__") : sizeof(PyObject);
        kind.fields_end = kind.size;
    }
    return kind;
}

static bool grow(struct kinds *kinds)
{
    size_t capacity = kinds->capacity ? 2 * kinds->capacity : FIRST_CAPACITY;
    struct kind **slots = calloc(4 * capacity, sizeof(struct kind *));
    struct kind **all = slots ? reallocarray(kinds->all, capacity, sizeof(struct kind *)) : NULL;
    if (!all) {
        free(slots);
        return false;
    }
    free(kinds->slots);
    kinds->all = all;
    kinds->slots = slots;
    kinds->capacity = capacity;
    for (size_t i = 0; i < kinds->count; i++)
        *kinds_slot(kinds, all[i]->type) = all[i];
    return true;
}

struct kind *kinds_add(struct kinds *kinds, PyTypeObject *type)
{
    static struct kind unknown = {.form = FORM_SINGLETON};
    bool has_room = kinds->count < kinds->capacity || grow(kinds);
    struct kind *kind = has_room ? malloc(sizeof *kind) : NULL;
    if (!kind) {
        kinds->failed = true;
        return &unknown;
    }
    *kind = describe(type);
    kind->number = (uint32_t)kinds->count;
    kinds->all[kinds->count++] = *kinds_slot(kinds, type) = kind;
    return kind;
}

void kinds_free(struct kinds *kinds)
{
    for (size_t i = 0; i < kinds->count; i++)
        free(kinds->all[i]);
    free(kinds->all);
    free(kinds->slots);
    *kinds = (struct kinds){0};
}
