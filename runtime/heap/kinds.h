/*
 * What must be known of a type to read its objects without running any code of theirs.
 *
 * Nothing here counts a reference: that write would copy the object's page from the snapshots. So
 * a table of kinds is good only while no type is freed, which takes a garbage collection.
 */
#ifndef AFRESH_HEAP_KINDS_H
#define AFRESH_HEAP_KINDS_H

#include "runtime/bindings/module.h"

#include "runtime/memory/births.h"

#include <stdbool.h>

enum form {
    FORM_INTEGER,
    FORM_FLOAT,
    FORM_SINGLETON, /* None, True and False */
    FORM_TEXT,      /* str and bytes */
    FORM_LEAF,      /* code and descriptors: many, unchanging, and as good copied as shared */
    FORM_FUNCTION,
    FORM_DICT,
    FORM_SET,
    FORM_CLASS,
    FORM_ARRAY, /* NumPy's, and no subclass */
    FORM_BYTEARRAY,
    FORM_WEAK_REFERENCE,
    FORM_OTHER,
};

enum { TRAITS_UNKNOWN = -1 };

/* Among a type's flags, from Python 3.11 and 3.12. Either adds two words to the header. */
enum { MANAGED_DICT = 1 << 4, MANAGED_WEAK_REFERENCES = 1 << 3 };

struct kind {
    PyTypeObject *type;
    uint32_t number; /* in its table */
    enum form form;
    traverseproc traverse; /* NULL if the collector does not look into it */
    uint32_t header;       /* from the start of an object's block to the object */
    uint32_t fields_start; /* its own bytes that may hold state, less the two words below */
    uint32_t fields_end;
    uint32_t dict_offset;
    uint32_t weak_offset;
    uint32_t size;
    /* It may keep its attributes beside it, where the collector shows only their values. */
    bool has_managed_dict;
    bool is_recycled;  /* through a free list, so that its age proves nothing */
    uint8_t sealed;    /* how many levels of the dicts and sets in it are a part of it */
    int8_t table_word; /* which of its words points to where its parts are listed; 0 for none */
    uint32_t row;      /* the type's own, once the census of this table has found it */
    int traits;        /* difference.h has them */
};

/* Zero-initialised is empty. */
struct kinds {
    struct kind **all;   /* by number */
    struct kind **slots; /* open addressing, four times `capacity` */
    size_t count, capacity;
    bool failed; /* memory was short, and some type was taken for that of None */
};

struct kind *kinds_add(struct kinds *kinds, PyTypeObject *type);
void kinds_free(struct kinds *kinds);

static inline struct kind **kinds_slot(const struct kinds *kinds, const PyTypeObject *type)
{
    size_t mask = 4 * kinds->capacity - 1;
    size_t at = (size_t)((uintptr_t)type * UINT64_C(0x9E3779B97F4A7C15) >> 32) & mask;
    while (kinds->slots[at] && kinds->slots[at]->type != type)
        at = (at + 1) & mask;
    return &kinds->slots[at];
}

static inline struct kind *kind_of(struct kinds *kinds, PyObject *object)
{
    struct kind *kind = kinds->capacity ? *kinds_slot(kinds, Py_TYPE(object)) : NULL;
    return kind ? kind : kinds_add(kinds, Py_TYPE(object));
}

/* One of a type's sizes and offsets. 0 for the negative ones, which are not in the object. */
uint32_t type_measure(PyTypeObject *type, const char *name);

/* The size of the collector's links and of any managed dict, which lie before an object. */
uint32_t header_size(PyTypeObject *type);

bool is_static_type(PyObject *object);

/* A static type was never handed out, so it counts as the host's, even if it was loaded later. */
static inline enum age age_of(PyObject *object, const struct kind *kind)
{
    if (kind->form == FORM_CLASS && is_static_type(object))
        return AGE_HOST;
    return births_age((uintptr_t)object - kind->header);
}

/* The entry for a field that `type` or a base of it shows as a member. NULL if there is none. */
const struct PyMemberDef *find_member(PyTypeObject *type, const char *name);

/* As C code gave it, or as `__name__` for a class. */
const char *type_name(const PyTypeObject *type);

/* Of the Python that is running, whichever this was built with. */
long python_minor_version(void);
enum { NEWEST_KNOWN_PYTHON = 15 }; /* as to how its objects are laid out */

/* Borrowed. NULL for those of Python's own types that keep theirs elsewhere. */
PyObject *class_dict(PyObject *class, const struct kind *kind);

#endif
