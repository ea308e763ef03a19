/*
 * The record of imports: each library that was imported after the host, as its import left it.
 *
 * A receiver imports such a library anew, at other addresses. So each object is given a name, the
 * path to it from a module, by which the receiver finds its own in its own record. What the sender
 * has changed since the import is found by comparing with the sender's record alone, so whatever
 * an import makes differently each time, such as a handle, is left as the receiver has it.
 *
 * There is one record in a process, and each clean snapshot empties it.
 */
#ifndef AFRESH_HEAP_RECORD_H
#define AFRESH_HEAP_RECORD_H

#include "runtime/heap/census.h"
#include "runtime/snapshot/snapshot.h"

/* The last step of an object's name. Steps go by the numbers of the record's rows. */
struct step {
    uint32_t holder; /* 0 for a module */
    uint32_t label;  /* 0 if it has no name, as a set's members have none */
};

struct steps {
    const struct step *items;
    size_t count;
};

/* Records what the modules in this dict, by name, lead to. If memory is short, all is dropped. */
void record_modules(PyObject *modules);

/* While this is on, whatever is recorded is kept alive, so that record_resolve can give it out. */
void record_keep_alive(bool on);

/*
 * Letting go writes to each of those, so a fork would then copy most of its libraries' pages. This
 * copies them at once, for when it has time to spare.
 */
void record_unshare_kept(void);

/* The row that has this address, or 0. */
uint32_t record_find(uintptr_t address);
uintptr_t record_address(size_t number);
uint64_t record_hash(size_t number);
struct parts record_parts(size_t number);
struct steps record_names(void);

/* Fills in this process's object, borrowed, for each of another's names that has none yet. */
void record_resolve(struct steps names, PyObject **objects);

void record_forget(void);

/*
 * A snapshot that empties the record has no use for its memory. Between these two calls, a fork
 * gets none of that. The second says in which process this is, and whether the fork was made.
 */
void record_withhold(void);
void record_after_snapshot(enum snapshot_result result);

#endif
