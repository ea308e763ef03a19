#include "kernel/supervise/sweeper.h"

#include "kernel/os/clock.h"
#include "kernel/os/litter.h"
#include "kernel/os/log.h"
#include "kernel/os/process.h"
#include "protocol/mark.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SWEEP_LIMIT_MS = 10000 };

/* Returns how many were still running. One of them may have forked meanwhile. */
static int kill_marked(uint64_t kernel_mark)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int running = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || mark_kernel(process_mark(pid)) != kernel_mark)
            continue;
        bool is_zombie = read_number("", "/proc/%d/statm", pid) <= 0;
        if (kill(pid, SIGKILL) == 0 && !is_zombie)
            running++;
    }
    closedir(processes);
    return running;
}

static void close_all_but(int kept)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        int number = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && number != kept && number != dirfd(descriptors))
            close(number);
    }
    closedir(descriptors);
}

static _Noreturn void sweep_after(int kernel_alive, uint64_t kernel_mark)
{
    /* Clients kill the kernel's whole process group, and wait for its stderr to close. */
    setsid();
    prctl(PR_SET_NAME, "afresh-sweeper");
    close_all_but(kernel_alive);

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
