#ifndef AFRESH_BINDINGS_CHANNEL_H
#define AFRESH_BINDINGS_CHANNEL_H

#include "runtime/bindings/module.h"

#include "protocol/frame.h"

/* After a failed system call: true if it should be tried again, else an exception is set. */
bool bindings_should_retry(void);
/* The kernel's answer, None if there was none in time, or NULL with an exception set. */
PyObject *bindings_call_kernel(const struct frame *frame, int timeout_ms);

/* The descriptor that comes with the kernel's answer, if any. False if Python has an error set. */
bool bindings_fetch_descriptor(const struct frame *frame, int *descriptor);

#endif
