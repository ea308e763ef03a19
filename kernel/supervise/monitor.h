/*
 * The kernel's end of the device monitor (runtime/monitor/). It loads the vendor's library, which
 * may crash it, so one that has died is replaced when a worker next has a question.
 */
#ifndef AFRESH_MONITOR_H
#define AFRESH_MONITOR_H

#include "kernel/supervise/workers.h"

struct monitor {
    struct workers *workers;
    char *program;
    int channel;
};

/* Borrows `workers` and `program` for good. Exits if the program cannot be run. */
void monitor_open(struct monitor *monitor, struct workers *workers, char *program);

/* The caller keeps `call`, which is NO_DESCRIPTOR unless the frame is a question. */
void monitor_pass_on(struct monitor *monitor, const struct frame *frame, int call);

#endif
