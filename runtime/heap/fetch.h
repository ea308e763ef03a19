/*
 * Asking for objects' memory ahead of need. A fetch never faults, so should a layout here be wrong
 * for some Python, only speed would suffer.
 */
#ifndef AFRESH_HEAP_FETCH_H
#define AFRESH_HEAP_FETCH_H

#include "runtime/bindings/module.h"

/* Unless such a function is inlined, GCC sees that it has no effect and drops the call. */
#define FETCHER __attribute__((always_inline)) static inline

enum {
    CACHE_LINE = 64,
    CLASS_LINES = 7, /* as far as its subclasses */
    /* Which of an object's words points to where its parts are. */
    LIST_TABLE_WORD = 3,
    DICT_TABLE_WORD = 4,
    SET_TABLE_WORD = 5,
};

FETCHER void fetch_lines(const void *start, size_t count)
{
    for (size_t line = 0; line < count; line++)
        __builtin_prefetch((const void *)((uintptr_t)start + line * CACHE_LINE));
}

static inline const void *table_of(PyObject *object, int word)
{
    return ((const void **)object)[word];
}

/* About how long a dict's table is. Past a point, the processor sees the pattern by itself. */
static inline size_t dict_lines(PyObject *dict)
{
    enum { HEAD = 3, ENTRIES_PER_LINE = 3, MOST = 16 };
    size_t lines = HEAD + (size_t)((const PyVarObject *)dict)->ob_size / ENTRIES_PER_LINE;
    return lines < MOST ? lines : MOST;
}

#endif
