/* Running a program as one of the kernel's own processes. */
#ifndef AFRESH_SPAWN_H
#define AFRESH_SPAWN_H

#include "kernel/supervise/workers.h"

/* The descriptors that it gets besides its channel, and /dev/null for input. */
struct inheritance {
    int out, err, crash_log, watch, later_err;
};

/*
 * Runs `argv` in a group of its own, marked as the kernel's and set to die with it. It starts in
 * "/" if the kernel's folder has been removed. NULL, with errno set, if it could not be run.
 */
struct worker *spawn_worker(struct workers *workers, enum role role, char *const argv[],
                            struct inheritance given);

/*
 * The same for a program that runs no cells. It writes to the kernel's own log, and finds `file`
 * where a worker has its crash log. It says nothing on its channel, which is therefore not polled
 * but returned, for the caller to own. NO_DESCRIPTOR, with errno set, if it could not be run.
 */
int spawn_service(struct workers *workers, char *const argv[], int file);

/* Notes the launcher's fork, if any (protocol/head_start.h). Call before a thread starts. */
void spawn_find_head_start(void);
/* Makes that fork the host. NULL if there is none, or no longer. */
struct worker *spawn_adopt_head_start(struct workers *workers, struct inheritance given);

#endif
