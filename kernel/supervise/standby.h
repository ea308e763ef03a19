/*
 * The standby: a fork of the host that imports the context's late libraries ahead of a carry, and
 * then sleeps as a snapshot does. afresh/carry/standby.py is its side, and the context's.
 *
 * It only ever saves time, so nothing here reports a failure: without one, the host is forked.
 * There are two while one that was forked from the other imports some more.
 */
#ifndef AFRESH_STANDBY_H
#define AFRESH_STANDBY_H

#include "kernel/supervise/memory_pressure.h"

struct standby {
    pid_t host, context; /* it is of use to this pair alone */
    instant quiet_at;    /* when the user will count as thinking. NEVER while a request runs */
    bool has_asked;      /* the context, since the last request */
    pid_t stopped;
    instant next_turn;
};

/*
 * Starts one with these orders, in place of one that is still importing. The one that sleeps is its
 * parent if `extends`, and is ended if not. Takes `orders`, which may be NO_DESCRIPTOR for none.
 */
void standby_order(struct standby *standby, struct workers *workers,
                   const struct pressure *pressure, int orders, bool extends);
/* It has greeted the kernel a second time, as a snapshot. */
void standby_on_asleep(struct workers *workers, struct worker *sleeper);

/* `idle` is the context if no request is running or waiting, and otherwise NULL. */
void standby_advance(struct standby *standby, struct workers *workers, const struct worker *idle);
instant standby_next_turn(const struct standby *standby);

#endif
