#ifndef AFRESH_STANDIN_STREAMS_H
#define AFRESH_STANDIN_STREAMS_H

#include "tests/standin/driver.h"

#include <stddef.h>

/* Calls `run` with a copy of `data` when the stream gets that far. */
void standin_queue(CUstream stream, void (*run)(void *), const void *data, size_t size);

#endif
