#include "kernel/supervise/sweeper.h"

#include "kernel/os/clock.h"
#include "kernel/os/litter.h"
#include "kernel/os/log.h"
#include "kernel/os/process.h"
#include "protocol/mark.h"
#include "protocol/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SWEEP_LIMIT_MS = 10000 };

struct sweep {
    uint64_t kernel_mark;
    int running;
};

static void kill_if_marked(int pid, void *data)
{
    struct sweep *sweep = data;
    if (mark_kernel(process_mark(pid)) != sweep->kernel_mark)
        return;
    bool is_zombie = read_number("", "/proc/%d/statm", pid) <= 0;
    if (kill(pid, SIGKILL) == 0 && !is_zombie)
        sweep->running++;
}

/* Returns how many were still running. One of them may have forked meanwhile. */
static int kill_marked(uint64_t kernel_mark)
{
    struct sweep sweep = {kernel_mark, 0};
    procfs_each_process(kill_if_marked, &sweep);
    return sweep.running;
}

static void close_unless_kept(int descriptor, void *kept)
{
    if (descriptor != *(int *)kept)
        close(descriptor);
}

static _Noreturn void sweep_after(int kernel_alive, uint64_t kernel_mark)
{
    /* Clients kill the kernel's whole process group, and wait for its stderr to close. */
    setsid();
    prctl(PR_SET_NAME, "afresh-sweeper");
    procfs_each_descriptor(close_unless_kept, &kernel_alive);

    char nothing;
    while (read(kernel_alive, &nothing, 1) != 0)
        continue;
    instant deadline = clock_now() + SWEEP_LIMIT_MS;
    while (kill_marked(kernel_mark) > 0 && !is_due(deadline))
        usleep(1000);
    litter_remove();
    _exit(0);
}

pid_t sweeper_start(uint64_t kernel_mark)
{
    int alive[2]; /* the kernel holds the write end until it is gone */
    pid_t pid = pipe2(alive, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0)
        fatal("could not start the sweeper: %s", strerror(errno));
    if (pid == 0) {
        close(alive[1]);
        sweep_after(alive[0], kernel_mark);
    }
    close(alive[0]);
    return pid;
}
