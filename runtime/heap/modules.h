/*
 * The modules in sys.modules, and their globals, as the roots of a census.
 *
 * There are thousands, and pinning each would copy as many pages from the snapshots. So they are
 * left unpinned, and known to be alive for as long as sys.modules has them.
 */
#ifndef AFRESH_HEAP_MODULES_H
#define AFRESH_HEAP_MODULES_H

#include "runtime/heap/census.h"

/* The flags for a module, and for those within it that have no rule of their own. */
struct rule {
    const char *name;
    size_t length;
    uint32_t flags;
};

/* In the order in which their imports ended, so that an object goes to its first holder. */
void census_add_modules(struct census *census, const struct rule *rules, size_t count,
                        uint32_t otherwise);

/* The name, borrowed, under which sys.modules still has such a root. Otherwise NULL. */
PyObject *census_module_name(const struct census *census, size_t number);

#endif
