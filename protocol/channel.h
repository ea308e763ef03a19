/*
 * Frames over a SOCK_SEQPACKET socket, one datagram each. A frame is therefore sent whole or not
 * at all: threads and forked children share a channel without a lock, and a sender that is killed
 * or writes rubbish cannot damage the next frame. A large frame travels in a sealed memfd.
 */
#ifndef AFRESH_CHANNEL_H
#define AFRESH_CHANNEL_H

#include "protocol/frame.h"

enum { NO_DESCRIPTOR = -1 };

/* What a process that the kernel starts is given. */
enum {
    INHERITED_CHANNEL = 3,
    INHERITED_CRASH_LOG,    /* the file for its last words */
    INHERITED_OUTPUT_WATCH, /* an epoll set that is ready while an output pipe holds text */
    INHERITED_LATER_STDERR, /* to take the place of stderr once it has started */
    INHERITED_COUNT,
};

/* A received frame, and what it borrows from. */
struct delivery {
    struct frame frame;
    int descriptor;
    void *storage;
    size_t mapped; /* the length of `storage` if it is a mapping, else 0 */
};

enum channel_result {
    CHANNEL_FRAME,
    CHANNEL_AGAIN,   /* nothing waiting, or interrupted by a signal */
    CHANNEL_GARBAGE, /* one datagram was discarded; the channel is still good */
    CHANNEL_LOST,    /* the same, but for want of memory or a descriptor: errno says which */
    CHANNEL_CLOSED,
};

/* Both ends are close-on-exec. False, with errno set, on failure. */
bool channel_pair(int ends[2]);

/* `flags` are send's. The caller keeps `descriptor`. False, with errno set, if nothing was sent. */
bool channel_send(int channel, const struct frame *frame, int descriptor, int flags);

/*
 * `flags` are recv's. After CHANNEL_FRAME, and only then, call delivery_free. After CHANNEL_LOST
 * only the frame's type is known, and FRAME_FAILED has been sent on its descriptor if that arrived.
 */
enum channel_result channel_receive(int channel, struct delivery *delivery, int flags);

/* Waits that long, or until there is something to receive. */
bool channel_stays_quiet(int channel, int milliseconds);

/* Whether the next frame is a large one, which cannot be received without a free descriptor. */
bool channel_needs_descriptor(int channel);

/* Ends a call without waiting for the caller, and closes its socket. Accepts NO_DESCRIPTOR. */
void channel_answer(int call, int64_t number, struct bytes text);
/* Sends FRAME_FAILED without waiting. The caller keeps `socket`, which may be NO_DESCRIPTOR. */
void channel_fail(int socket, int error, const char *why);

/* Makes the caller the owner of the frame's descriptor. */
int delivery_take_descriptor(struct delivery *delivery);
/* Also closes a descriptor that was not taken. */
void delivery_free(struct delivery *delivery);

/* Closes `*descriptor` unless it is NO_DESCRIPTOR, and makes it so. Preserves errno. */
void descriptor_close(int *descriptor);

#endif
