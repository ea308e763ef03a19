/*
 * What the kernel and its workers say to each other.
 *
 * A frame is a type, a number, a list of byte strings ("parts") and at most one descriptor. A
 * *call* is a frame whose descriptor is a new socket: the other side sends FRAME_ANSWER on it, or
 * FRAME_FAILED, or just closes it. So any thread or forked child can make a call, and none sees
 * another's answer. A helper's link also begins with a frame: HELLO from it, or FAILED in its
 * place.
 */
#ifndef AFRESH_FRAME_H
#define AFRESH_FRAME_H

#include "protocol/bytes.h"

#include <stdint.h>

/* One list makes both the enum and the names that Python sees. */
#define FRAME_TYPES(X)                                                                             \
    /* Kernel to worker. */                                                                        \
    X(INHERIT) /* see head_start.h. Number: the kernel's mark */                                   \
    X(FORK)    /* to a snapshot: fork a worker, whose channel is the descriptor */                 \
    X(START)   /* a new worker's job: be the context. Parts: see send_job */                       \
    X(RESCUE)  /* a new worker's job: carry the lifeboat's state. Parts as for START */            \
    X(LINK)    /* a new worker's job: serve the worker at the other end of the descriptor */       \
    X(REQUEST) /* parts: header, parent, metadata, content, buffers... */                          \
    X(RETAKE)  /* to an idle context: a snapshot was killed, so take another */                    \
    X(LEISURE) /* to an idle context: the user is thinking, so order a standby if it would help */ \
    X(ERRAND)  /* a new worker's job: be the standby. The descriptor is a file with its orders */  \
    X(SHUTDOWN) /* run atexit and leave */                                                         \
    X(ANSWER)   /* ends a call */                                                                  \
    /* Either way. */                                                                              \
    X(FAILED) /* what you sent could not be taken in or done. Number: errno. Part: why */          \
    X(ROOM)   /* a snapshot would copy its working set. It is sent back if memory is ample */      \
    /* Worker to kernel. */                                                                        \
    X(HELLO)     /* number: my pid */                                                              \
    X(READY)     /* I can take requests. Part: kernel_info's content */                            \
    X(HOST)      /* I took a clean snapshot. Number: its pid; descriptor: its channel */           \
    X(LIFEBOAT)  /* the same, for a snapshot that is not clean */                                  \
    X(BEGIN)     /* it can be interrupted. Number: its count. Part: execute_input or nothing */    \
    X(AWAITING)  /* the cell is suspended, so comm messages may overtake it */                     \
    X(PUBLISH)   /* call. Parts: type, parent or nothing, metadata, content, buffers... */         \
    X(SYNC)      /* call: answered once all output written so far has been read */                 \
    X(RING)      /* call: SYNC, and open the ring. Number: my pid. Part: a byte, the stream */     \
    X(INPUT)     /* call. Part: input_request's content. Answer: input_reply's */                  \
    X(REPLY)     /* parts: metadata, content. Number: 1 to abort the cells that are waiting */     \
    X(COMM_DONE) /* a comm message has been handled */                                             \
    X(OFFER)     /* parts: an execute_request of my own, to run only if the kernel is idle */      \
    X(STATUS)    /* call. Answer: JSON with the processes' ids, memory and generation */           \
    X(DEVICES)   /* handed on to the device monitor, which answers it if it is a call */           \
    X(REVIVE)    /* fork my sleeping helper numbered, or the host for 0; LINK it to me */          \
    X(STANDBY)   /* descriptor: an ERRAND's, if any. Number: 1 if it adds to the last one */       \
    X(END)       /* call: end the worker numbered and its family. Answer: see ending.h */          \
    X(TAKE_OVER) /* call: make me the context. Answer: JSON naming the processes that ended */     \
    X(HISTORY)   /* part: a line for the history's journal. Number: 1 if it is to be saved */      \
    X(JOURNAL)   /* call. The answer's descriptor is that journal */                               \
    X(DEBUG)     /* call. Part: the last response, or nothing. Answer: the next debug_request */   \
    X(DEBUG_PUT) /* parts: debugInfo's body; the debugger's set-up, or nothing if it is off */     \
    X(DEBUG_GET) /* call. Answer: that set-up */                                                   \
    X(EXIT)      /* the user asked the kernel to exit */

enum frame_type {
#define X(name) FRAME_##name,
    FRAME_TYPES(X)
#undef X
        FRAME_TYPE_COUNT
};

enum { FROM_STANDBY = -1 }; /* REVIVE's number for the standby, or the host if there is none */

enum { FRAME_SIZE_LIMIT = 1 << 30, FRAME_PART_LIMIT = 16384 };

struct frame {
    enum frame_type type;
    int64_t number;
    const struct bytes *parts;
    size_t part_count;
};

/* The encoded length, or 0 if the frame is past a limit. */
size_t frame_size(const struct frame *frame);
/* What the first bytes of a frame say that it is. FRAME_TYPE_COUNT if they are no frame's. */
enum frame_type frame_peek_type(struct bytes encoded);
/* `out` must hold frame_size bytes. */
void frame_encode(const struct frame *frame, char *out);
/* The same for all that comes before the parts, which follow it as they are. */
size_t frame_head_size(const struct frame *frame);
void frame_encode_head(const struct frame *frame, char *out);
/* The parts point into `encoded`. On success, release the list of them with frame_free. */
bool frame_decode(struct frame *frame, struct bytes encoded);
void frame_free(struct frame *frame);

#endif
