#include "runtime/heap/record.h"

#include "protocol/bytes.h"

struct extent {
    uint32_t start, count;
};

static struct {
    struct census census; /* without edges */
    struct column steps;  /* these two go by row */
    struct column extents;
    struct column parts; /* and these two by part */
    struct column labels;
    struct column roots;
    struct column kept; /* references to objects */
    bool keeps_alive;
} record;

static struct extent *extent_of(size_t number)
{
    return (struct extent *)record.extents.data + number;
}

static struct step *step_of(size_t number)
{
    return (struct step *)record.steps.data + number;
}

uint32_t record_find(uintptr_t address)
{
    return record.census.failed ? 0 : census_find(&record.census, address);
}

uintptr_t record_address(size_t number)
{
    return (uintptr_t)census_row(&record.census, number)->object;
}

uint64_t record_hash(size_t number)
{
    return census_row(&record.census, number)->hash;
}

struct parts record_parts(size_t number)
{
    const struct part *all = (const struct part *)record.parts.data;
    const struct extent *extent = extent_of(number);
    return all ? (struct parts){all + extent->start, extent->count} : (struct parts){0};
}

struct steps record_names(void)
{
    size_t count = record.census.failed ? 0 : census_size(&record.census);
    return (struct steps){(const struct step *)record.steps.data, count};
}

struct walk {
    struct reader reader;
    uint32_t number; /* the row being read */
    uint32_t position;
    uint32_t first_new; /* the rows before it are from earlier imports */
    bool is_ordered;
    PyObject *name_key;
};

/* Labels must come out the same in another process, so no address goes into one. */

static uint64_t hash_name(const char *name)
{
    return hash_bytes(name, strlen(name));
}

static uint64_t hash_text(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) ? (uint64_t)PyObject_Hash(text) : 0;
}

/* Tells apart the things that two imports may have listed in different orders. */
static uint64_t signature(const struct walk *walk, const struct held *held)
{
    PyTypeObject *type = held->kind->type;
    uint64_t hash = hash_name(type_name(type));
    if (held->kind->form == FORM_CLASS)
        return hash_step(hash, hash_name(type_name((PyTypeObject *)held->object)));
    if (held->kind->form == FORM_FUNCTION || type == &PyCFunction_Type) {
        PyObject *name = PyObject_GetAttr(held->object, walk->name_key);
        hash = hash_step(hash, hash_text(name));
        Py_XDECREF(name);
        PyErr_Clear();
    }
    return hash;
}

static uint32_t as_label(uint64_t hash)
{
    return (uint32_t)(hash >> 32) | 1;
}

static uint64_t place_of(struct walk *walk, const struct held *key)
{
    if (!key->object)
        return walk->position++;
    if (PyUnicode_CheckExact(key->object))
        return hash_text(key->object);
    return hash_step(signature(walk, key), walk->position++);
}

/* Those that sys.modules lists are recorded as their own imports end, if they are libraries. */
static bool is_listed_module(const struct walk *walk, PyObject *object)
{
    PyObject *entries = PyModule_Check(object) ? PyModule_GetDict(object) : object;
    if (!entries || !PyDict_CheckExact(entries))
        return false;
    PyObject *name = PyDict_GetItem(entries, walk->name_key);
    if (!name || !PyUnicode_CheckExact(name))
        return false;
    PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), name);
    return module && PyModule_Check(module) && PyModule_GetDict(module) == entries;
}

struct sighting {
    struct reader reader;
    PyObject *sought;
    bool is_found;
};

static void look_for(struct reader *reader, const struct held *key, const struct held *value)
{
    struct sighting *sighting = (struct sighting *)reader;
    sighting->is_found |= key->object == sighting->sought || value->object == sighting->sought;
}

/* Whether each step of its name still leads to where it did. Roots are kept alive. */
static bool is_in_place(size_t number)
{
    struct census *census = &record.census;
    struct column path = {0};
    for (size_t at = number; at; at = census_row(census, at)->holder)
        numbers_add(census, &path, at);
    struct sighting sighting = {
        {&census->kinds, look_for, .is_receiver = false}, NULL, !census->failed};
    size_t holder = numbers_pop(&path);
    for (size_t next; sighting.is_found && (next = numbers_pop(&path)); holder = next) {
        PyObject *object = census_row(census, holder)->object;
        sighting.sought = census_row(census, next)->object;
        sighting.is_found = false;
        read_object(&sighting.reader, object, kind_of(&census->kinds, object));
    }
    column_free(&path);
    return sighting.is_found;
}

/* Whether a row is still about the list, dict or tuple that has its address. */
static bool is_current(const struct walk *walk, size_t number, const struct held *held)
{
    struct reader reader = {.kinds = walk->reader.kinds};
    return number >= walk->first_new || !census_row(&record.census, number)->holder ||
           read_object(&reader, held->object, held->kind) == record_hash(number) ||
           is_in_place(number);
}

/* A static object looks as old as the host, whenever its library was loaded. */
static bool may_be_static(const struct held *held)
{
    if (held->kind->form == FORM_CLASS)
        return is_static_type(held->object);
    return !held->kind->traverse && held->kind->form != FORM_ARRAY;
}

static bool is_to_be_recorded(const struct walk *walk, const struct held *held)
{
    enum age age = age_of(held->object, held->kind);
    if (!held->kind->is_recycled && age != AGE_HOST)
        return age == AGE_IMPORT && !is_listed_module(walk, held->object);
    uint32_t number = census_find(&record.census, (uintptr_t)held->object);
    if (!held->kind->is_recycled)
        return !number && may_be_static(held);
    bool is_known = number && age <= AGE_RECORDED && is_current(walk, number, held);
    return !is_known && !is_listed_module(walk, held->object);
}

static void keep_alive(PyObject *object)
{
    PyObject **place = column_extend(&record.kept, sizeof(PyObject *));
    if (place)
        *place = Py_NewRef(object);
    record.census.failed |= !place;
}

static void mark_recorded(const struct held *held)
{
    if (age_of(held->object, held->kind) > AGE_RECORDED)
        births_note((uintptr_t)held->object - held->kind->header, AGE_RECORDED);
}

static uint32_t add_row(const struct held *held, struct step step)
{
    mark_recorded(held);
    size_t rows = census_size(&record.census) ? 1 : 2;
    if (!column_extend(&record.steps, rows * sizeof(struct step)) ||
        !column_extend(&record.extents, rows * sizeof(struct extent))) {
        record.census.failed = true;
        return 0;
    }
    uint32_t number = census_add(&record.census, held, step.holder, 0);
    *step_of(number) = step;
    return number;
}

static void add_part(struct walk *walk, const struct held *held, uint64_t key, uint64_t place)
{
    uint32_t label = 0;
    if (!is_leaf(held)) {
        label = walk->is_ordered ? as_label(hash_step(signature(walk, held), place)) : 0;
        if (record.keeps_alive)
            keep_alive(held->object);
        if (is_to_be_recorded(walk, held))
            add_row(held, (struct step){walk->number, label});
    }
    add_word(&record.census, &record.parts, key);
    add_word(&record.census, &record.parts, held->token);
    numbers_add(&record.census, &record.labels, label);
}

static void add_parts(struct reader *reader, const struct held *key, const struct held *value)
{
    struct walk *walk = (struct walk *)reader;
    uint64_t place = place_of(walk, key);
    if (key->object && !is_leaf(key)) /* so that the key has a name too */
        add_part(walk, key, key->token, ~place);
    add_part(walk, value, key->token, place);
}

/* A text's token has its age, so it must have its final one before its holder is read. */
static void mark_texts(struct reader *reader, const struct held *key, const struct held *value)
{
    (void)reader;
    if (key->object && is_leaf(key) && !token_is_value(key->token))
        mark_recorded(key);
    if (is_leaf(value) && !token_is_value(value->token))
        mark_recorded(value);
}

static void read_row(struct walk *walk, size_t number)
{
    PyObject *object = census_row(&record.census, number)->object;
    const struct kind *kind = census_kind(&record.census, number);
    if (kind->has_managed_dict) { /* so that its attributes have names */
        Py_XDECREF(PyObject_GenericGetDict(object, NULL));
        PyErr_Clear();
    }
    read_object(&(struct reader){walk->reader.kinds, mark_texts, .is_receiver = false}, object,
                kind);
    uint32_t start = (uint32_t)numbers_in(&record.labels).count;
    walk->number = (uint32_t)number;
    walk->position = 0;
    walk->is_ordered = kind->form != FORM_SET && !kind->sealed;
    uint64_t hash = read_object(&walk->reader, object, kind);
    census_row(&record.census, number)->hash = hash;
    *extent_of(number) = (struct extent){start, (uint32_t)numbers_in(&record.labels).count - start};
}

static void add_root(struct walk *walk, PyObject *object, uint64_t name)
{
    struct held held = describe_held(&walk->reader, object);
    uint32_t number = census_find(&record.census, (uintptr_t)object);
    if (is_leaf(&held) || (number && !census_row(&record.census, number)->holder))
        return;
    number = add_row(&held, (struct step){0, as_label(hash_step(0, name))});
    if (number) {
        census_pin(&record.census, number);
        numbers_add(&record.census, &record.roots, number);
    }
}

/* Sets come last, so that whatever has a name besides is found by that. */
static void read_new_rows(struct walk *walk)
{
    struct census *census = &record.census;
    struct column sets = {0};
    for (size_t next = walk->first_new; !census->failed;) {
        if (next < census_size(census) && census_kind(census, next)->form == FORM_SET)
            numbers_add(census, &sets, next++);
        else if (next < census_size(census))
            read_row(walk, next++);
        else if (sets.size)
            read_row(walk, numbers_pop(&sets));
        else
            break;
    }
    column_free(&sets);
}

void record_modules(PyObject *modules)
{
    struct census *census = &record.census;
    struct walk walk = {
        .reader = {&census->kinds, add_parts, .is_receiver = false},
        .first_new = census_size(census) ? (uint32_t)census_size(census) : 1,
        .name_key = PyUnicode_InternFromString("__name__"),
    };
    int was_collecting = PyGC_Disable(); /* the walk makes dicts, and must see nothing freed */
    PyObject *name, *module;
    for (Py_ssize_t at = 0; walk.name_key && PyDict_Next(modules, &at, &name, &module);) {
        if (age_of(module, kind_of(&census->kinds, module)) == AGE_HOST)
            continue; /* it has been given a further name */
        add_root(&walk, module, hash_text(name));
        if (PyModule_Check(module) && PyModule_GetDict(module))
            add_root(&walk, PyModule_GetDict(module), ~hash_text(name));
    }
    read_new_rows(&walk);
    census->failed |= census->kinds.failed || numbers_in(&record.labels).count > UINT32_MAX;
    kinds_free(&census->kinds); /* a type may be freed before the next import */
    Py_XDECREF(walk.name_key);
    PyErr_Clear();
    if (was_collecting)
        PyGC_Enable();
}

static void let_go(void)
{
    struct column kept = record.kept;
    record.kept = (struct column){0};
    for (size_t i = 0; i < kept.size / sizeof(PyObject *); i++)
        Py_DECREF(((PyObject **)kept.data)[i]);
    column_free(&kept);
}

void record_keep_alive(bool on)
{
    record.keeps_alive = on;
    if (!on)
        let_go();
}

void record_unshare_kept(void)
{
    for (size_t i = 0; i < record.kept.size / sizeof(PyObject *); i++) {
        volatile char *count = ((char **)record.kept.data)[i];
        *count = *count;
    }
}

/* Both records list an object's parts in much the same order, so the search goes on from `next`. */
static PyObject *find_part(size_t holder, uint32_t label, size_t *next)
{
    struct parts parts = record_parts(holder);
    const uint32_t *labels = numbers_in(&record.labels).items + extent_of(holder)->start;
    for (size_t tried = 0; tried < parts.count; tried++) {
        size_t at = (*next + tried) % parts.count;
        if (labels[at] == label) {
            *next = at + 1;
            return (PyObject *)parts.items[at].value;
        }
    }
    return NULL;
}

static PyObject *find_root(uint32_t label, size_t *next)
{
    struct numbers roots = numbers_in(&record.roots);
    for (size_t tried = 0; tried < roots.count; tried++) {
        size_t at = (*next + tried) % roots.count;
        if (step_of(roots.items[at])->label == label) {
            *next = at + 1;
            return census_row(&record.census, roots.items[at])->object;
        }
    }
    return NULL;
}

void record_resolve(struct steps names, PyObject **objects)
{
    size_t next_root = 0, next_part = 0;
    for (size_t i = 1; i < names.count && !record.census.failed; i++) {
        struct step step = names.items[i];
        if (objects[i] || !step.label || step.holder >= i)
            continue;
        if (step.holder != names.items[i - 1].holder)
            next_part = 0;
        uint32_t holder = step.holder ? record_find((uintptr_t)objects[step.holder]) : 0;
        if (!step.holder)
            objects[i] = find_root(step.label, &next_root);
        else if (holder)
            objects[i] = find_part(holder, step.label, &next_part);
    }
}

static struct column *const large_columns[] = {
    &record.census.rows, &record.census.flags, &record.census.numbers.nodes,
    &record.steps,       &record.extents,      &record.parts,
    &record.labels,      &record.roots,
};

void record_withhold(void)
{
    for (size_t i = 0; i < COUNT_OF(large_columns); i++)
        column_bequeath(large_columns[i], false);
}

void record_after_snapshot(enum snapshot_result result)
{
    for (size_t i = 0; i < COUNT_OF(large_columns); i++) {
        if (result == SNAPSHOT_WOKEN)
            *large_columns[i] = (struct column){0};
        else
            column_bequeath(large_columns[i], true);
    }
    if (result == SNAPSHOT_FAILED || (result == SNAPSHOT_TAKEN && record.keeps_alive))
        return; /* a receiver's last imports are found by way of what its first ones made */
    record_forget();
}

void record_forget(void)
{
    census_free(&record.census);
    for (size_t i = 0; i < COUNT_OF(large_columns); i++)
        column_free(large_columns[i]);
    let_go();
}
