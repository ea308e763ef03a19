/*
 * Keeps a context alive: has one forked from the host, swaps contexts at a reset and recovers after
 * a crash. lifecycle.h decides what each event calls for, and this file does it.
 *
 * Whatever can crash or hang runs in a worker, so this code must never wait for one; it only reacts
 * to a frame, a death or a deadline. It knows nothing of clients either. What their requests need
 * to hear comes back as `struct news`, which the caller must pass on before anything else happens.
 */
#ifndef AFRESH_SUPERVISOR_H
#define AFRESH_SUPERVISOR_H

#include "kernel/supervise/blame.h"
#include "kernel/supervise/crash.h"
#include "kernel/supervise/host.h"
#include "kernel/supervise/lifecycle.h"
#include "kernel/supervise/memory_pressure.h"

struct news {
    bool context_lost; /* it died, or could not be started */
    /* If not NULL, no context will come soon, and every request is to fail with these words. */
    const char *failure;
};

#define NEWS __attribute__((warn_unused_result)) struct news

struct supervisor {
    struct workers *workers;
    struct pressure *pressure;
    struct lifecycle lifecycle;
    struct blame blame;
    struct crash crash;
    struct host_starter host;
    int generation;

    int take_over_call;
    struct buffer family; /* JSON: the processes that a reset is ending */

    bool snapshot_lost; /* one was killed, and the context has not been asked for another */
    int retakes;        /* since the last request, in case every snapshot dies */

    struct news news; /* gathered during one call */
    char failure[2 * REASON_SIZE];
};

/* What a new context or rescuer takes on from the one before. */
struct handover {
    int64_t execution_count;
    const struct bytes *request; /* the body of the message that it is to finish, or NULL */
};

/* Borrows `workers` and `pressure` for good. Exits if the interpreter cannot be run. */
void supervisor_start(struct supervisor *supervisor, struct workers *workers,
                      struct pressure *pressure, struct interpreter interpreter);

/* The context, if it can take a request. */
struct worker *supervisor_context(const struct supervisor *supervisor);
/* How many contexts there have been before this one. */
int supervisor_generation(const struct supervisor *supervisor);
bool supervisor_has_stopped(const struct supervisor *supervisor);

/* What workers say. */

/* Appends to `warnings` what the user should see of the host's start. */
void supervisor_on_host_ready(struct supervisor *supervisor, struct worker *host,
                              struct buffer *warnings);
NEWS supervisor_on_hello(struct supervisor *supervisor, struct worker *worker, pid_t pid,
                         struct handover handover);
/* `worker` could not be forked, or could not take in its job. `error` is an errno. */
NEWS supervisor_on_failed_birth(struct supervisor *supervisor, struct worker *worker, int error);
void supervisor_on_ready(struct supervisor *supervisor, struct worker *context);
void supervisor_on_begin(struct supervisor *supervisor, bool has_request);
/* Takes `channel`. */
void supervisor_on_snapshot(struct supervisor *supervisor, struct worker *worker, enum role role,
                            pid_t pid, int channel);
/* See revive_helper. Takes `link`. */
NEWS supervisor_on_revive(struct supervisor *supervisor, struct worker *owner, pid_t pid, int link);
/* Makes a helper the context in place of its owner. False if it may not be. Takes `call`. */
bool supervisor_take_over(struct supervisor *supervisor, struct worker *successor, int call);

/* What happens to workers. */

NEWS supervisor_on_closed_channel(struct supervisor *supervisor, struct worker *worker);
/* `worker` has been reaped. */
NEWS supervisor_on_death(struct supervisor *supervisor, struct worker *worker,
                         struct ending ending);

/* What the rest of the kernel asks for. */

/* Has an idle context replace a snapshot that was killed. It tries a few times for each request. */
void supervisor_replace_lost_snapshot(struct supervisor *supervisor, const struct worker *context);
void supervisor_on_new_request(struct supervisor *supervisor);
/* Ends a snapshot. A host gives way to a bare interpreter. */
NEWS supervisor_drop(struct supervisor *supervisor, struct worker *snapshot);
/* Ends a context that does not answer interrupts, and recovers as from a crash. */
void supervisor_end_hang(struct supervisor *supervisor);
/* Asks first; a second call, or the deadline, kills. */
void supervisor_stop(struct supervisor *supervisor);
/* Keeps the kernel from stopping before this moment. */
void supervisor_stay_until(struct supervisor *supervisor, instant moment);

/* Frees the records of spent workers, so it must not be called while a worker is in hand. */
NEWS supervisor_advance(struct supervisor *supervisor, bool requests_wait);
instant supervisor_next_turn(const struct supervisor *supervisor);

#endif
