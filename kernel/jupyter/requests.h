/*
 * The life of a request on the shell socket: queued, run by the context, interrupted, answered.
 *
 * A client waits for ever for a request that gets no reply and no idle status. So the request stays
 * here while it runs, and can still be answered if its context is replaced. This file never touches
 * a worker: it says what should be sent or signalled, and is told what happened.
 */
#ifndef AFRESH_REQUESTS_H
#define AFRESH_REQUESTS_H

#include "kernel/jupyter/capture.h"
#include "kernel/jupyter/interrupts.h"

struct requests {
    struct sockets *sockets;
    struct iopub *iopub;
    struct capture *capture;

    TAILQ_HEAD(, request) waiting;
    size_t waiting_count, waiting_bytes;
    struct request *running;
    struct request *overtaking; /* a comm message being handled while the running cell awaits */
    enum progress progress;
    bool awaiting;
    int resends;
    int64_t execution_count;

    struct interrupts interrupts;
    int input_call;
    struct buffer notices; /* for the next cell, since none was running */
};

/* Borrows the other three for good. */
void requests_open(struct requests *requests, struct sockets *sockets, struct iopub *iopub,
                   struct capture *capture);

/* Whether it is of a type that only a context can answer. */
bool request_is_for_context(const struct request *request);

/* The queue. */

/* False while the queue is full, or memory is short; the clients are then held back. */
bool requests_have_room(const struct requests *requests);
bool requests_are_waiting(const struct requests *requests);
bool requests_one_is_running(const struct requests *requests);
/* True if none is running or waiting. */
bool requests_are_idle(const struct requests *requests);
/* Takes `request`. */
void requests_enqueue(struct requests *requests, struct request *request);
void requests_receive(struct requests *requests);
/* Passes an input_reply on to the worker that asked. */
void requests_receive_input(struct requests *requests);

/* Handing requests to the context. */

/*
 * Makes the first waiting request the running one, and returns NULL. If it is of a type that the
 * context does not handle, returns it instead, for the caller to answer and free.
 */
struct request *requests_start_next(struct requests *requests);
/* The running request, if it has yet to be sent. */
const struct request *requests_due(const struct requests *requests);
void requests_on_sent(struct requests *requests);
/* `error` is an errno, here and below. */
void requests_on_unsent(struct requests *requests, int error);
/* The comm message that may be sent ahead of its turn, since the running cell awaits; or NULL. */
const struct request *requests_overtaker(const struct requests *requests);
void requests_on_overtaker_sent(struct requests *requests);
/* Nothing else may be sent while this is true. */
bool requests_are_overtaken(const struct requests *requests);
/* The request that a new context is to finish, or NULL. */
const struct request *requests_passing(const struct requests *requests);
int64_t requests_execution_count(const struct requests *requests);

/* What the context says, and what happens to it. */

/* True if an interrupt was owed to the request, and is to be made now. */
bool requests_on_begin(struct requests *requests, int64_t execution_count,
                       struct bytes execute_input);
void requests_on_awaiting(struct requests *requests);
/* Takes `call`. */
void requests_on_input_request(struct requests *requests, struct bytes content, int call);
void requests_on_reply(struct requests *requests, struct bytes metadata, struct bytes content,
                       bool abort);
/* The context could not take in what it was last sent. */
void requests_on_undelivered(struct requests *requests, int error);
void requests_on_reply_lost(struct requests *requests, int error);
void requests_on_comm_done(struct requests *requests);
void requests_on_take_over(struct requests *requests, instant successor_born);
void requests_on_context_lost(struct requests *requests);

/* What the kernel does on its own. */

enum interrupt_verdict requests_interrupt(struct requests *requests, enum context_state context);
/* Shows a line under the running cell, or else under the next one. */
void requests_notify(struct requests *requests, const char *line);
/* Answers the running request with an error, in the context's stead. */
void requests_reply_with_error(struct requests *requests, const char *name, const char *message);
/* Warns of an ignored interrupt. Returns when it next needs a turn. */
instant requests_advance(struct requests *requests, bool context_serves);

#endif
