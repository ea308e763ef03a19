/*
 * The objects that the garbage collector tracks. gc.get_objects() would count a reference to each,
 * and so copy most of the heap from the snapshots. It also leaves out those that are frozen.
 */
#ifndef AFRESH_HEAP_TRACKED_H
#define AFRESH_HEAP_TRACKED_H

#include "runtime/bindings/module.h"

/*
 * Calls `meet` with each until it returns 0. That must run no Python code, and neither make nor
 * free an object. False if an exception has been set instead.
 */
bool each_tracked(int (*meet)(PyObject *object, void *data), void *data);

#endif
