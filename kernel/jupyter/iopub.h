/*
 * The broadcast socket, with back-pressure. Left to itself ZeroMQ either drops messages for a slow
 * client or queues without bound. Here a full socket makes the kernel stop reading its workers, so
 * the cell waits and nothing is lost. A client that reads nothing for a long time is given up on:
 * it is passed over if there are others, and otherwise loses output, with a note, but no status.
 */
#ifndef AFRESH_IOPUB_H
#define AFRESH_IOPUB_H

#include "kernel/jupyter/sockets.h"
#include "kernel/os/clock.h"

struct iopub {
    struct sockets *sockets;
    STAILQ_HEAD(, outgoing) waiting; /* for room in the socket */
    size_t waiting_bytes;
    instant stalled_since;
    int subscribers;
    bool shedding; /* the only client has stalled, so output is being discarded */
    bool told;     /* the running request's output already says so */
};

enum execution_state { STATE_STARTING, STATE_BUSY, STATE_IDLE };

/* Borrows `sockets` for good. */
void iopub_open(struct iopub *iopub, struct sockets *sockets);

void iopub_publish(struct iopub *iopub, const struct draft *draft);
void iopub_publish_text(struct iopub *iopub, struct bytes parent, const char *stream,
                        struct bytes text);
/* `request` may be NULL. */
void iopub_publish_status(struct iopub *iopub, const struct request *request,
                          enum execution_state state);

/*
 * Publishing in two steps. Sending wakes ZeroMQ's thread and then the client, and either may take
 * our core, so a worker that is waiting for us is best told in between. False if memory ran out.
 */
bool iopub_queue(struct iopub *iopub, const struct draft *draft);
void iopub_queue_status(struct iopub *iopub, const struct request *request,
                        enum execution_state state);
void iopub_send(struct iopub *iopub);

/* True while no more output should be taken on. */
bool iopub_is_congested(const struct iopub *iopub);

/* Welcomes new subscribers and sends what is waiting. Returns when it next needs a turn. */
instant iopub_advance(struct iopub *iopub);

#endif
