#include "kernel/supervise/lifecycle.h"

enum {
    RESCUE_LIMIT_MS = 300000,
    LAST_WORDS_MS = 500,
    ATEXIT_LIMIT_MS = 2000, /* clients send SIGTERM after 2.5 s */
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 10000,
    SETBACKS_BEFORE_STUCK = 8,
};

struct transition {
    enum action action;
    enum phase next;
};

/* An event that a phase does not list is ignored. */
// clang-format off
static const struct transition transitions[PHASE_COUNT][EVENT_COUNT] = {
    [PHASE_STARTING] = {
        [EVENT_RESCUER_BORN]       = {ACTION_WAIT,           PHASE_STARTING},
        [EVENT_RESCUE_OVERDUE]     = {ACTION_KILL_RESCUER,   PHASE_STARTING},
        [EVENT_READY]              = {ACTION_SERVE,          PHASE_SERVING},
        [EVENT_TAKE_OVER]          = {ACTION_SWAP,           PHASE_SWAPPING},
        [EVENT_HANG]               = {ACTION_ASK_LAST_WORDS, PHASE_STARTING},
        [EVENT_LAST_WORDS_OVERDUE] = {ACTION_KILL_CONTEXT,   PHASE_STARTING},
        [EVENT_DEATH]              = {ACTION_RECORD_DEATH,   PHASE_BURYING},
        [EVENT_REFUSAL]            = {ACTION_BURY,           PHASE_BURYING},
        [EVENT_STOP]               = {ACTION_KILL_ALL,       PHASE_CLEARING},
    },
    [PHASE_SERVING] = {
        [EVENT_TAKE_OVER]          = {ACTION_SWAP,           PHASE_SWAPPING},
        [EVENT_HANG]               = {ACTION_ASK_LAST_WORDS, PHASE_SERVING},
        [EVENT_LAST_WORDS_OVERDUE] = {ACTION_KILL_CONTEXT,   PHASE_SERVING},
        [EVENT_DEATH]              = {ACTION_RECORD_DEATH,   PHASE_BURYING},
        [EVENT_REFUSAL]            = {ACTION_BURY,           PHASE_BURYING},
        [EVENT_STOP]               = {ACTION_ASK_TO_LEAVE,   PHASE_STOPPING},
    },
    [PHASE_SWAPPING] = {
        [EVENT_ALL_GONE]           = {ACTION_FINISH_SWAP,    PHASE_STARTING},
        [EVENT_HANG]               = {ACTION_ASK_LAST_WORDS, PHASE_SWAPPING},
        [EVENT_LAST_WORDS_OVERDUE] = {ACTION_KILL_CONTEXT,   PHASE_SWAPPING},
        [EVENT_DEATH]              = {ACTION_RECORD_DEATH,   PHASE_BURYING},
        [EVENT_REFUSAL]            = {ACTION_BURY,           PHASE_BURYING},
        [EVENT_STOP]               = {ACTION_KILL_ALL,       PHASE_CLEARING},
    },
    [PHASE_BURYING] = {
        [EVENT_ALL_GONE]           = {ACTION_START,          PHASE_STARTING},
        [EVENT_SETBACK]            = {ACTION_WAIT,           PHASE_PAUSED},
        [EVENT_STOP]               = {ACTION_KILL_ALL,       PHASE_CLEARING},
    },
    [PHASE_PAUSED] = {
        [EVENT_PAUSE_OVER]         = {ACTION_WAIT,           PHASE_BURYING},
        [EVENT_STOP]               = {ACTION_KILL_ALL,       PHASE_CLEARING},
    },
    [PHASE_STOPPING] = {
        [EVENT_DEATH]              = {ACTION_KILL_ALL,       PHASE_CLEARING},
        [EVENT_ATEXIT_OVERDUE]     = {ACTION_KILL_ALL,       PHASE_CLEARING},
        [EVENT_STOP]               = {ACTION_KILL_ALL,       PHASE_CLEARING},
    },
    [PHASE_CLEARING] = {
        [EVENT_ALL_GONE]           = {ACTION_WAIT,           PHASE_LINGERING},
    },
    [PHASE_LINGERING] = {
        [EVENT_STAY_OVER]          = {ACTION_WAIT,           PHASE_STOPPED},
    },
};
// clang-format on

/* Called once the phase has moved on. */
static struct deadline deadline_after(const struct lifecycle *lifecycle, enum event event,
                                      instant now)
{
    if (event == EVENT_RESCUER_BORN)
        return (struct deadline){now + RESCUE_LIMIT_MS, EVENT_RESCUE_OVERDUE};
    if (event == EVENT_HANG)
        return (struct deadline){now + LAST_WORDS_MS, EVENT_LAST_WORDS_OVERDUE};
    if (lifecycle->phase == PHASE_PAUSED)
        return (struct deadline){
            now + backoff(lifecycle->setbacks, FIRST_PAUSE_MS, LONGEST_PAUSE_MS), EVENT_PAUSE_OVER};
    if (lifecycle->phase == PHASE_STOPPING)
        return (struct deadline){now + ATEXIT_LIMIT_MS, EVENT_ATEXIT_OVERDUE};
    if (lifecycle->phase == PHASE_LINGERING)
        return (struct deadline){lifecycle->stay_until > now ? lifecycle->stay_until : now,
                                 EVENT_STAY_OVER};
    bool context_lives_on = event == EVENT_READY || event == EVENT_ALL_GONE;
    if (context_lives_on && lifecycle->deadline.event == EVENT_LAST_WORDS_OVERDUE)
        return lifecycle->deadline;
    return (struct deadline){NEVER, EVENT_NONE};
}

enum action lifecycle_step(struct lifecycle *lifecycle, enum event event, instant now)
{
    struct transition transition = transitions[lifecycle->phase][event];
    if (transition.action == ACTION_IGNORE)
        return ACTION_IGNORE;
    lifecycle->phase = transition.next;
    lifecycle->deadline = deadline_after(lifecycle, event, now);
    if (event == EVENT_SETBACK)
        lifecycle->setbacks++;
    if (event == EVENT_READY) {
        lifecycle->setbacks = 0;
        lifecycle->has_served = true;
    }
    return transition.action;
}

enum event lifecycle_due_event(const struct lifecycle *lifecycle, bool requests_wait, instant now)
{
    /* The user was told that the next cell tries again, so it does not wait out a long pause. */
    if (lifecycle->phase == PHASE_PAUSED && lifecycle_is_stuck(lifecycle) && requests_wait)
        return EVENT_PAUSE_OVER;
    return is_due_at(lifecycle->deadline.at, now) ? lifecycle->deadline.event : EVENT_NONE;
}

instant lifecycle_next_deadline(const struct lifecycle *lifecycle)
{
    return lifecycle->deadline.at;
}

void lifecycle_stay_until(struct lifecycle *lifecycle, instant moment)
{
    lifecycle->stay_until = moment;
}

enum phase lifecycle_phase(const struct lifecycle *lifecycle)
{
    return lifecycle->phase;
}

bool lifecycle_is_ending(const struct lifecycle *lifecycle)
{
    switch (lifecycle->phase) {
    case PHASE_STOPPING:
    case PHASE_CLEARING:
    case PHASE_LINGERING:
    case PHASE_STOPPED:
        return true;
    default:
        return false;
    }
}

bool lifecycle_is_stuck(const struct lifecycle *lifecycle)
{
    return lifecycle->setbacks >= SETBACKS_BEFORE_STUCK;
}

bool lifecycle_has_served(const struct lifecycle *lifecycle)
{
    return lifecycle->has_served;
}
