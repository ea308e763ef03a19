#include "runtime/heap/modules.h"

/* Where a root was found. They go by row, and other roots have zeros. */
struct listing {
    PyObject *module;
    Py_ssize_t position; /* in sys.modules, for PyDict_Next */
};

static uint32_t flags_for(const char *name, size_t length, const struct rule *rules, size_t count,
                          uint32_t otherwise)
{
    struct rule best = {.flags = otherwise};
    for (const struct rule *rule = rules; rule != rules + count; rule++)
        if (*rule->name == *name && rule->length > best.length && rule->length <= length &&
            (rule->length == length || name[rule->length] == '.') &&
            memcmp(rule->name, name, rule->length) == 0)
            best = *rule;
    return best.flags;
}

static PyObject *globals_of(PyObject *module)
{
    return PyModule_Check(module) ? PyModule_GetDict(module) : NULL;
}

static void add_root(struct census *census, PyObject *object, uint32_t flags,
                     struct listing listing)
{
    struct held held = describe_held(&(struct reader){.kinds = &census->kinds}, object);
    if (is_scalar(&held))
        return;
    size_t number = census_find(census, (uintptr_t)object);
    if (!number)
        number = census_add(census, &held, 0, flags);
    size_t known = census->listings.size / sizeof listing;
    if (number >= known && !column_extend(&census->listings, (number + 1 - known) * sizeof listing))
        census->failed = true;
    else if (number && !((struct listing *)census->listings.data)[number].module)
        ((struct listing *)census->listings.data)[number] = listing;
}

void census_add_modules(struct census *census, const struct rule *rules, size_t count,
                        uint32_t otherwise)
{
    PyObject *modules = PyImport_GetModuleDict(), *key, *module;
    for (Py_ssize_t at = 0, next = 0; PyDict_Next(modules, &next, &key, &module); at = next) {
        if (!PyUnicode_CheckExact(key))
            continue;
        Py_ssize_t length;
        const char *name = PyUnicode_AsUTF8AndSize(key, &length);
        PyErr_Clear(); /* no rule is about a name that is not UTF-8 */
        uint32_t flags =
            name ? flags_for(name, (size_t)length, rules, count, otherwise) : otherwise;
        PyObject *globals = globals_of(module);
        if (globals && PyDict_Size(globals))
            add_root(census, globals, flags, (struct listing){module, at});
        add_root(census, module, flags, (struct listing){module, at});
    }
}

static PyObject *name_from(Py_ssize_t at, const PyObject *sought)
{
    PyObject *name, *module;
    while (PyDict_Next(PyImport_GetModuleDict(), &at, &name, &module))
        if (module == sought && PyUnicode_CheckExact(name))
            return name;
    return NULL;
}

PyObject *census_module_name(const struct census *census, size_t number)
{
    if (number >= census->listings.size / sizeof(struct listing))
        return NULL;
    struct listing listing = ((const struct listing *)census->listings.data)[number];
    if (!listing.module)
        return NULL;
    PyObject *name = name_from(listing.position, listing.module);
    if (!name)
        name = name_from(0, listing.module); /* the dict has been compacted since */
    PyObject *root = census_row(census, number)->object;
    return name && (root == listing.module || root == globals_of(listing.module)) ? name : NULL;
}
