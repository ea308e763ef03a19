#include "kernel/crash.h"

#include "kernel/base.h"
#include "kernel/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRACE_LIMIT = 32 << 10 };

void crash_open(struct crash *crash)
{
    *crash = (struct crash){.log = memfd_create("afresh-crash-log", MFD_CLOEXEC)};
    if (crash->log < 0 || fcntl(crash->log, F_SETFL, O_APPEND) != 0)
        fatal("could not make the crash log: %s", strerror(errno));
}

static void read_trace(struct crash *crash)
{
    char trace[TRACE_LIMIT];
    off_t end = lseek(crash->log, 0, SEEK_END);
    ssize_t size =
        pread(crash->log, trace, sizeof trace, end > TRACE_LIMIT ? end - TRACE_LIMIT : 0);
    buffer_append(&crash->trace, trace, size > 0 ? (size_t)size : 0);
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
        read_trace(crash);
    }
    crash->ending_hang = false;
    crash_empty_log(crash);
}

void crash_empty_log(const struct crash *crash)
{
    if (ftruncate(crash->log, 0) != 0)
        log_line("could not empty the crash log: %s", strerror(errno));
}

void crash_forget(struct crash *crash)
{
    buffer_free(&crash->cause);
    buffer_free(&crash->trace);
}
