/* Which of a dead context's memory its lifeboat still has. */
#ifndef AFRESH_MEMORY_READABLE_H
#define AFRESH_MEMORY_READABLE_H

#include "runtime/memory/spans.h"

/* Appends the ranges that a lifeboat can read and trust, in order, with neighbours joined. */
void readable_list(struct buffer *readable);

/* Whether nothing at all is mapped there. It is far quicker than the list. */
bool readable_is_gap(uintptr_t address);

/*
 * A fork lacks the mappings that were marked MADV_DONTFORK, as a driver's may be. This keeps new
 * ones out of their places, so that what was lost stays unreadable, and never reads as other data.
 */
void readable_fence_gaps(void);

#endif
