/*
 * Starting a bare interpreter whenever there is no host. A failure only costs what needs a host
 * at that moment: the kernel tries again at growing intervals, and at once when one is needed.
 */
#ifndef AFRESH_HOST_H
#define AFRESH_HOST_H

#include "kernel/os/log.h"
#include "kernel/supervise/spawn.h"

struct interpreter {
    char *const *command;
    int out, err; /* where the output of every worker goes */
    int watch;    /* tells them whether that has been read */
};

struct host_starter {
    char *const *command;
    struct inheritance given;
    int log; /* a memfd: the stderr of a host until it is ready, or every retry would fill a cell */
    int failures; /* in a row */
    instant retry_at;
};

struct host_failure {
    int error; /* an errno */
    char why[REASON_SIZE];
};

void host_open(struct host_starter *starter, struct interpreter interpreter, int crash_log);

/* False if the interpreter could not be run. */
bool host_start(struct host_starter *starter, struct workers *workers,
                struct host_failure *failure);
void host_on_ready(struct host_starter *starter);
/* Appends what the latest host wrote to stderr while it started. */
void host_read_log(const struct host_starter *starter, struct buffer *out);
/* For a host that died before it was ready. */
struct host_failure host_explain_death(const struct host_starter *starter, struct ending ending);

/* Sets the time of the next attempt, and logs the first failure in a row. */
void host_retry_later(struct host_starter *starter, const struct host_failure *failure);
/* True, once, when that time has come. */
bool host_take_retry(struct host_starter *starter);
instant host_next_retry(const struct host_starter *starter);

#endif
