/*
 * Reading and writing frames, a generator's or a running one, for which Python has no interface.
 *
 * One build serves every Python, so its internal headers cannot be used. frames.c declares the
 * layout of each version that it knows, and touches no other.
 */
#ifndef AFRESH_HEAP_FRAMES_H
#define AFRESH_HEAP_FRAMES_H

#include "runtime/bindings/module.h"

#include <stdbool.h>
#include <stdint.h>

enum { MOST_BLOCKS = 20 };

enum stage { STAGE_UNSTARTED, STAGE_SUSPENDED, STAGE_RUNNING, STAGE_FINISHED, STAGE_UNKNOWN };

/* Where a generator has got to. It has no address in it, and no padding. */
struct place {
    int32_t state;
    int32_t instruction;
    int32_t block_count;            /* Python 3.10 lists the `try` and `with` blocks it is in */
    int32_t blocks[MOST_BLOCKS][3]; /* kind, handler and depth */
};

/* One of what a frame holds: an object, a bare number (from Python 3.14), or nothing. */
struct slot {
    enum slot_form { SLOT_OBJECT, SLOT_EMPTY, SLOT_NUMBER } form;
    PyObject *object; /* borrowed */
    intptr_t number;
};

/* The slots begin with these. The variables come next, and then the stack. */
enum { SLOT_LOCALS, SLOT_ERROR, SLOT_ERROR_TYPE, SLOT_TRACEBACK, FIRST_VARIABLE };

/* Valid until any Python code runs. Only `stage` is set, unless that is one of the first two. */
struct frame {
    enum stage stage;
    PyObject *globals; /* borrowed */
    size_t count;      /* of the slots in use */
    size_t least, most;
    char *generator, *start, *code;
};

/* Returns -1 with an exception set if it is no generator, or if memory has run out. */
int frame_open(PyObject *generator, struct frame *frame);

struct place frame_place(const struct frame *frame);
struct slot frame_slot(const struct frame *frame, size_t index);

/*
 * Gives it a place and slots that were read from a generator with equal code. The references that
 * it had are put in `old`, which has room for `frame->count`, and are the caller's to drop.
 * Returns false, with nothing changed, if they do not fit.
 */
bool frame_fill(const struct frame *frame, const struct place *place, const struct slot *slots,
                size_t count, PyObject **old);

/* Whether freeing it closes it, which runs its `finally` blocks. False on an unknown Python. */
bool generator_set_armed(PyObject *generator, bool is_armed);

/*
 * For a frame object on this thread's stack. Its slots are its variables and then its stack, whose
 * height only its code can tell. The first two return NULL with an exception set if they cannot.
 */
uintptr_t *running_slots(PyObject *frame);
char *running_instructions(PyObject *frame, Py_ssize_t offset, Py_ssize_t size);
/* Borrowed. NULL if the slot holds no object. */
PyObject *running_object(const uintptr_t *slot);
/* NULL empties it. */
void running_store(uintptr_t *slot, PyObject *object);

#endif
