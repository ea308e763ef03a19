#include "kernel/supervise/host.h"

#include "kernel/os/scratch.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_PAUSE_MS = 250, LONGEST_PAUSE_MS = 30000 };

void host_open(struct host_starter *starter, struct interpreter interpreter, int crash_log)
{
    int log = scratch_open("afresh-start-log");
    *starter = (struct host_starter){
        .command = interpreter.command,
        .given = {.out = interpreter.out,
                  .err = log,
                  .crash_log = crash_log,
                  .watch = interpreter.watch,
                  .later_err = interpreter.err},
        .log = log,
    };
}

bool host_start(struct host_starter *starter, struct workers *workers, struct host_failure *failure)
{
    starter->retry_at = NEVER;
    scratch_empty(starter->log);
    if (spawn_adopt_head_start(workers, starter->given) ||
        spawn_worker(workers, ROLE_HOST, starter->command, starter->given))
        return true;
    failure->error = errno;
    snprintf(failure->why, sizeof failure->why, "could not run \"%s\": %s", starter->command[0],
             strerror(failure->error));
    return false;
}

void host_on_ready(struct host_starter *starter)
{
    starter->failures = 0;
}

void host_read_log(const struct host_starter *starter, struct buffer *out)
{
    scratch_read(starter->log, out);
}

static const char *last_line(struct buffer *text)
{
    while (text->size > 0 && text->data[text->size - 1] == '\n')
        text->data[--text->size] = '\0';
    const char *all = buffer_bytes(text).data, *newline = strrchr(all, '\n');
    return newline ? newline + 1 : all;
}

struct host_failure host_explain_death(const struct host_starter *starter, struct ending ending)
{
    struct buffer said = {0};
    host_read_log(starter, &said);
    const char *error = last_line(&said);
    struct host_failure failure = {.error = ECHILD};
    snprintf(failure.why, sizeof failure.why, "could not start Python: \"%s\" %s%s%s",
             starter->command[0], ending_words(ending).text, *error ? ": " : "", error);
    buffer_free(&said);
    return failure;
}

void host_retry_later(struct host_starter *starter, const struct host_failure *failure)
{
    if (starter->failures == 0)
        log_line("%s", failure->why);
    starter->retry_at = clock_now() + backoff(starter->failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    starter->failures++;
}

bool host_take_retry(struct host_starter *starter)
{
    if (!is_due(starter->retry_at))
        return false;
    starter->retry_at = NEVER;
    return true;
}

instant host_next_retry(const struct host_starter *starter)
{
    return starter->retry_at;
}
