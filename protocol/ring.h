/*
 * Shared memory that a context prints into, as a quicker way to the kernel than the output pipes.
 * Text that is in it outlives the context, as it would in a pipe.
 *
 * Two rules keep its text in order with all that goes through the pipes:
 * - the writer appends only after it has seen both pipes empty;
 * - the reader measures the pipes, then empties the ring, then reads no more than it measured.
 *
 * Nothing wakes the reader, so it keeps the ring open only while it comes back of its own accord.
 * There is one writer, and the reader does not trust it.
 */
#ifndef AFRESH_RING_H
#define AFRESH_RING_H

#include "protocol/bytes.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

enum stream { STREAM_OUT, STREAM_ERR, STREAM_COUNT };

enum { RING_CAPACITY = 256 << 10 }; /* a power of two, since the counts wrap */

/* All zeros is empty and closed. */
struct ring {
    /* The count of bytes written, under a bit for the stream that it is open to. */
    _Atomic uint64_t state;
    _Atomic uint32_t taken;
    char text[RING_CAPACITY];
};

/*
 * Each pipe's write end has a mark as its F_SETSIG, which does nothing without O_ASYNC. It is the
 * quickest way to tell that a descriptor has not been redirected.
 */
static inline int ring_pipe_mark(enum stream stream)
{
    return stream == STREAM_OUT ? SIGURG : SIGWINCH;
}

/* The mark once any worker has given out its descriptor's number, which a carry may pass on. */
static inline int ring_lent_pipe_mark(enum stream stream)
{
    return stream == STREAM_OUT ? SIGCHLD : SIGCONT;
}

/* For the writer. False, with nothing written, if it is not open to the stream or has no room. */
bool ring_append(struct ring *ring, enum stream stream, struct bytes text);

/* The rest is for the reader. It must be closed and emptied before it is opened. */
void ring_open(struct ring *ring, enum stream stream);
/* What has been appended is still there to be taken. */
void ring_close(struct ring *ring);
/* Hands over all that has been appended, in at most two pieces. Returns its size. */
size_t ring_take(struct ring *ring, void (*take)(struct bytes text, void *data), void *data);

#endif
