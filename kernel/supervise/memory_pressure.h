/*
 * Snapshots cost nothing until the context rewrites the pages they share. Then they can double
 * its memory, so when memory runs short they are dropped before the OOM killer has to choose.
 */
#ifndef AFRESH_MEMORY_PRESSURE_H
#define AFRESH_MEMORY_PRESSURE_H

#include "kernel/supervise/workers.h"

struct pressure {
    struct buffer cgroup; /* the directory of the kernel's memory cgroup, or empty */
    const struct cgroup_files *files;
    instant check_at;
    instant weighed_at;
    int64_t available; /* at the last check */
    int64_t available_when_weighed, held_when_weighed;
    pid_t paused; /* the context, while a snapshot that was dropped is dying */
    instant resume_at;
    int64_t oom_kills;
    instant oom_killed_at;
};

struct headroom {
    int64_t total, available; /* bytes */
    int64_t reserve;          /* memory is short below this */
};

struct relief {
    struct worker *snapshot; /* the one to drop, or NULL */
    char notice[256];        /* a line that tells the user so, unless there is no need */
};

void pressure_open(struct pressure *pressure);
/* True if the OOM killer has just struck, in the kernel's cgroup where that can be told. */
bool pressure_saw_oom_kill(struct pressure *pressure);
/* That of the machine, or of whichever cgroup above the kernel has the least to spare. */
struct headroom pressure_measure(const struct pressure *pressure);
/* Whether there is room for what only saves time. */
bool headroom_is_ample(struct headroom room);
/* Looks at the memory, if it is time to, and says what to drop. The caller must end it. */
struct relief pressure_advance(struct pressure *pressure, const struct workers *workers);
instant pressure_next_turn(const struct pressure *pressure);

#endif
