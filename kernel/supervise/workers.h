/*
 * The kernel's children: who they are, how they are ended, and when they are really gone.
 *
 * Every worker is a child of the kernel, which is also the subreaper of all that they start. The
 * kernel signals only its own unreaped children, whose pids cannot have been reused: when a worker
 * dies its children become the kernel's, and are killed in their turn.
 */
#ifndef AFRESH_WORKERS_H
#define AFRESH_WORKERS_H

#include "kernel/os/clock.h"
#include "protocol/channel.h"
#include "protocol/ending.h"
#include "protocol/json.h"

#include <sys/types.h>

enum role {
    ROLE_HOST,     /* the clean snapshot; contexts are forked from it */
    ROLE_LIFEBOAT, /* a snapshot that is not clean; the last finished state */
    ROLE_CONTEXT,  /* runs the cells */
    ROLE_RESCUER,  /* a fork of the lifeboat, standing in for a dead context until it is reset */
    ROLE_HELPER,   /* forked for another worker: its successor, or a trial */
    ROLE_STANDBY,  /* a fork of the host that has the late libraries too, once it is ready */
    ROLE_SERVICE,  /* the device monitor, the scribe or the sweeper */
};

enum life {
    LIFE_FORKING, /* asked for; no pid yet, and no channel while it waits for a host */
    LIFE_RUNNING,
    LIFE_DOOMED, /* killed; not reaped yet */
    LIFE_REAPED,
};

/* A plain record. All of supervise/ may change it; the rest of the kernel only reads it. */
struct worker {
    struct worker *next;
    enum role role;
    enum life life;
    pid_t pid;
    int channel;
    /* The worker it ends with. A helper's snapshot is owned, and unused, until it takes over. */
    struct worker *owner;
    instant born;
    bool ready;         /* it has finished starting */
    bool wants_standby; /* to be forked from */
    int link;     /* until it is sent: a helper's socket to its owner, or a standby's orders */
    int end_call; /* its owner is waiting to hear how it ended */
    struct ending ending;
};

struct workers {
    struct worker *first;
    uint64_t kernel_mark;
    instant sweep_deadline; /* set while doomed workers and their families are being ended */
    bool sweeping_context;  /* one of them was the context */
    bool is_in_a_hurry;     /* this sweep does not wait for snapshots, which hold only memory */
};

void workers_open(struct workers *workers, uint64_t kernel_mark);
uint64_t workers_kernel_mark(const struct workers *workers);
/* The newest record, or NULL. The rest follow by `next`. */
struct worker *workers_first(const struct workers *workers);

/* NULL if memory ran out; `channel` is then still the caller's. */
struct worker *workers_add(struct workers *workers, enum role role, pid_t pid, int channel);
/* The living, unowned worker with this role, or NULL. */
struct worker *workers_find(const struct workers *workers, enum role role);
/* A helper's record outlasts its process until its owner asks how it ended. */
struct worker *workers_find_helper(const struct workers *workers, const struct worker *owner,
                                   pid_t pid);
/* The unreaped worker with this pid, or NULL. */
struct worker *workers_find_pid(const struct workers *workers, pid_t pid);
/* Whether `pid` is a child of the kernel that has no record yet. */
bool workers_is_new_child(const struct workers *workers, pid_t pid);

bool worker_is_alive(const struct worker *worker);
bool worker_is_snapshot(const struct worker *worker);
/* Never waits: each worker is sent only a few frames that it has not asked for. */
bool worker_send(const struct worker *worker, struct frame frame, int descriptor);
/* Sends SIGINT to its whole group, as a terminal would, so that `!command` stops too. */
void worker_interrupt(const struct worker *worker);

/* Kills a worker, the workers it owns, and all that they started. Accepts NULL. */
void workers_end(struct workers *workers, struct worker *worker);
void workers_end_all(struct workers *workers);
/* Ends a helper, and answers `call` with how it ended once its family has gone. Takes `call`. */
void workers_end_helper(struct workers *workers, struct worker *helper, int call);
/* A JSON array of the processes that would end with `context`. NULL if memory ran out. */
cJSON *workers_describe_family(const struct workers *workers, const struct worker *context);

/*
 * Kills what dead workers left behind and frees spent records, so it must not be called while
 * a worker is in hand. True once everything that was ended is gone, or will not go.
 */
bool workers_sweep(struct workers *workers);
instant workers_next_turn(const struct workers *workers);

#endif
