/* Fills a table of function pointers from a shared library. */
#ifndef AFRESH_OS_LIBRARY_H
#define AFRESH_OS_LIBRARY_H

#include "runtime/memory/spans.h"

struct symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
};

/* Expands its argument first, since cuda.h renames functions: cuMemAlloc is cuMemAlloc_v2. */
#define SYMBOL_NAME(name) #name

struct library {
    void *handle;        /* for dlclose; NULL on failure */
    const char *missing; /* the symbol that it lacks; if NULL too, dlerror() has the cause */
};

/* `flags` are dlopen's, and `symbols` ends with a null name. A failure leaves no slot changed. */
struct library library_open(const char *file, int flags, const struct symbol *symbols);

/* The calling thread's copy of its thread-local data. Empty until that thread has used any. */
struct span library_thread_storage(void *handle);

#endif
