#include "kernel/crash.h"

#include "kernel/process.h"
#include "kernel/scratch.h"

#include <signal.h>
#include <sys/wait.h>

void crash_open(struct crash *crash)
{
    *crash = (struct crash){.log = scratch_open("afresh-crash-log")};
}

void crash_record(struct crash *crash, int status, bool after_oom_kill)
{
    if (crash->cause.size == 0) {
        bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (crash->ending_hang)
            buffer_printf(&crash->cause, "was ended because it did not answer an interrupt");
        else if (killed && after_oom_kill)
            buffer_printf(&crash->cause, "ran out of memory and was killed by SIGKILL (signal 9)");
        else
            process_describe_end(status, &crash->cause);
        scratch_read(crash->log, &crash->trace);
    }
    crash->ending_hang = false;
    crash_empty_log(crash);
}

void crash_empty_log(const struct crash *crash)
{
    scratch_empty(crash->log);
}

void crash_forget(struct crash *crash)
{
    buffer_free(&crash->cause);
    buffer_free(&crash->trace);
}
