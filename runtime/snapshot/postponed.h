/*
 * Putting off a thread that a library starts on import, and that only serves its other threads.
 * It starts with the first of those. Until then the process is clean, and each fork starts its own.
 */
#ifndef AFRESH_SNAPSHOT_POSTPONED_H
#define AFRESH_SNAPSHOT_POSTPONED_H

#include <stdbool.h>

/*
 * Postpones the next thread that the loaded library at `path` starts from the calling thread. That
 * library must never join it. Returns false if it cannot be watched.
 */
bool postpone_begin(const char *path);

/* Threads that it starts after this are not postponed. */
void postpone_end(void);

/* For a library that is about to wait for the thread. It does nothing if none is postponed. */
void postponed_start(void);

#endif
