/* Fills a table of function pointers from a shared library. */
#ifndef AFRESH_LIBRARY_H
#define AFRESH_LIBRARY_H

#include <stdbool.h>

struct symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
};

/* Expands its argument first, since cuda.h renames functions: cuMemAlloc is cuMemAlloc_v2. */
#define SYMBOL_NAME(name) #name

/* `symbols` ends with a null name. The library stays loaded, and its symbols stay out of the
 * global scope. */
bool library_load(const char *file, const struct symbol *symbols);

#endif
