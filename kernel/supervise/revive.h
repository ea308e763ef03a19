/*
 * A worker's birth: a snapshot is asked to fork it, once there is a host.
 *
 * Any step can fail for want of descriptors, processes or memory. The worker is then *refused*:
 * it is ended, and whoever wanted it is told why. A helper's owner is told here, over their link.
 * If it was the context or the rescuer, these functions return the reason, and the caller must
 * recover. Otherwise they return NULL.
 */
#ifndef AFRESH_REVIVE_H
#define AFRESH_REVIVE_H

#include "kernel/supervise/workers.h"

/* Asks for a context, from the host, or for a rescuer, from the lifeboat. */
const char *revive_context(struct workers *workers, enum role role);
/* Asks for a helper. `pid` is as FRAME_REVIVE's number. Takes `link`. */
const char *revive_helper(struct workers *workers, struct worker *owner, pid_t pid, int link);
/* Asks for a standby, from the present one or else the host. Takes `orders`. */
void revive_standby(struct workers *workers, int orders);
/* Whether a helper is to be forked from the standby, as soon as that is ready. */
bool revive_awaits_standby(const struct workers *workers);
/* Whether a worker has been asked for, and cannot be forked until a host is ready. */
bool revive_needs_host(const struct workers *workers);
/* Has those workers forked, if the host is ready. */
const char *revive_advance(struct workers *workers);

/* Refuses a worker that could not be forked or given its job. */
const char *revive_refuse(struct workers *workers, struct worker *worker, int error);
/* Refuses all that are waiting for a host, which could not be started. */
const char *revive_refuse_waiting(struct workers *workers, int error, const char *why);

#endif
