/* Filling a census from its roots. */
#ifndef AFRESH_HEAP_WALK_H
#define AFRESH_HEAP_WALK_H

#include "runtime/heap/census.h"

/*
 * What the other roots hold directly is theirs. Then all that the user's roots lead to is the
 * user's, and what remains goes to the nearest root.
 */
void census_walk(struct census *census);

#endif
