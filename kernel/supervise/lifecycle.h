/*
 * What the supervisor does about each event in each phase, and by when. The table is in
 * lifecycle.c. Nothing here does I/O or reads the clock: supervisor.c reports the events and
 * carries out the actions, so every decision can be tested without a process.
 *
 *     STARTING --ready--> SERVING --take over--> SWAPPING --all gone--> STARTING
 *
 *     any of those three --death or refusal--> BURYING --all gone--> STARTING
 *                                              BURYING <--> PAUSED, after a setback
 *
 *     SERVING --stop--> STOPPING --> CLEARING --all gone--> LINGERING --> STOPPED
 *     the other phases --stop------> CLEARING
 */
#ifndef AFRESH_LIFECYCLE_H
#define AFRESH_LIFECYCLE_H

#include "kernel/os/clock.h"

enum phase {
    PHASE_STARTING, /* a context or a rescuer is on its way */
    PHASE_SERVING,
    PHASE_SWAPPING,  /* the successor is waiting for the old context's family to be gone */
    PHASE_BURYING,   /* recovery is waiting for the dead context's family to be gone */
    PHASE_PAUSED,    /* recovery has failed, and waits before it tries again */
    PHASE_STOPPING,  /* the context is running atexit */
    PHASE_CLEARING,  /* everything has been killed */
    PHASE_LINGERING, /* everything has gone, but a client may still be reading the last reply */
    PHASE_STOPPED,
    PHASE_COUNT,
};

enum event {
    EVENT_NONE,
    EVENT_RESCUER_BORN,
    EVENT_READY,     /* the context can take requests */
    EVENT_TAKE_OVER, /* a helper asks to become the context */
    EVENT_HANG,      /* the user has given up on a context that ignores interrupts */
    EVENT_DEATH,     /* of the context or the rescuer, and the kernel had not ended it */
    EVENT_REFUSAL,   /* the context or the rescuer could not be started */
    EVENT_SETBACK,   /* the death or refusal just reported would recur if tried again at once */
    EVENT_ALL_GONE,  /* no process that was killed is left */
    EVENT_STOP,
    /* One for each deadline. */
    EVENT_RESCUE_OVERDUE,     /* the rescuer has not handed over to a new context */
    EVENT_LAST_WORDS_OVERDUE, /* a hung context has not written its traceback and died */
    EVENT_PAUSE_OVER,
    EVENT_ATEXIT_OVERDUE, /* the context has not left by itself */
    EVENT_STAY_OVER,
    EVENT_COUNT,
};

enum action {
    ACTION_IGNORE,         /* the event means nothing in this phase */
    ACTION_WAIT,           /* only the phase or a deadline has changed */
    ACTION_START,          /* ask for a rescuer, or else a context */
    ACTION_SERVE,          /* forget the failures and the crash */
    ACTION_SWAP,           /* kill the context, and put the helper in its place */
    ACTION_FINISH_SWAP,    /* tell the successor that it may go on */
    ACTION_ASK_LAST_WORDS, /* have the context write its traceback and die */
    ACTION_KILL_CONTEXT,   /* and report its death */
    ACTION_KILL_RESCUER,   /* the same, and give up the lifeboat */
    ACTION_RECORD_DEATH,   /* count it, keep its cause, and bury it */
    ACTION_BURY,           /* let go of what the context was doing */
    ACTION_ASK_TO_LEAVE,
    ACTION_KILL_ALL,
};

/* Only one thing is awaited at a time, so there is one. */
struct deadline {
    instant at;
    enum event event;
};

/* Zero-initialised, it is waiting for the first context. */
struct lifecycle {
    enum phase phase;
    struct deadline deadline;
    instant stay_until; /* the kernel does not exit before this */
    int setbacks;       /* since a context was last ready; each lengthens the pause */
    bool has_served;
};

/* Moves to the next phase, sets the deadline, and says what the caller has to do. */
enum action lifecycle_step(struct lifecycle *lifecycle, enum event event, instant now);
/* The event of the deadline if that has passed, or EVENT_NONE. */
enum event lifecycle_due_event(const struct lifecycle *lifecycle, bool requests_wait, instant now);
instant lifecycle_next_deadline(const struct lifecycle *lifecycle);
void lifecycle_stay_until(struct lifecycle *lifecycle, instant moment);

enum phase lifecycle_phase(const struct lifecycle *lifecycle);
/* True from the first EVENT_STOP on. No worker may be started then. */
bool lifecycle_is_ending(const struct lifecycle *lifecycle);
/* True once recovery has failed so often that requests should get an error and not wait. */
bool lifecycle_is_stuck(const struct lifecycle *lifecycle);
/* Until a context has been ready, there is no data to lose, and a failure may end the kernel. */
bool lifecycle_has_served(const struct lifecycle *lifecycle);

#endif
