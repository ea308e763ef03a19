/*
 * Listing what one object holds, without looking at those things.
 *
 * Most of a census goes into waiting for the parts' memory. So they are laid on a tray, and asked
 * for, some time before anyone reads them.
 */
#ifndef AFRESH_HEAP_PARTS_H
#define AFRESH_HEAP_PARTS_H

#include "runtime/heap/kinds.h"

enum { TRAY_SIZE = 256 };

struct tray {
    void (*empty)(struct tray *tray); /* called when it is full. It must set `count` to 0. */
    size_t count;
    struct laid {
        PyObject *key; /* NULL for what has only a position */
        PyObject *value;
        bool is_named; /* the key is known to be a plain string, and so need not be read */
    } parts[TRAY_SIZE];
};

static inline void tray_add(struct tray *tray, struct laid part)
{
    if (tray->count == TRAY_SIZE)
        tray->empty(tray);
    if (part.key && !part.is_named)
        __builtin_prefetch(part.key);
    __builtin_prefetch(part.value);
    __builtin_prefetch((void *)((uintptr_t)part.value + sizeof *part.value)); /* a text's length */
    tray->parts[tray->count++] = part;
}

/*
 * Adds its parts in order, and returns a hash of all else: its type and its own fields. It runs no
 * Python code, and writes to no object.
 */
uint64_t lay_out(struct tray *tray, PyObject *object, const struct kind *kind);

/* What a weak reference or proxy points to. None if that has died. */
PyObject *weak_target(PyObject *reference);

static inline uint64_t hash_step(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return hash ^ hash >> 29;
}

uint64_t hash_bytes(const void *data, size_t size);

#endif
