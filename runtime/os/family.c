/* All of this may run in a signal handler, so it allocates nothing. */
#include "runtime/os/family.h"

#include "protocol/procfs.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ORPHANED (SIGRTMAX - 1) /* the kernel uses the last for a context that hangs */

struct search {
    void (*visit)(pid_t, void *);
    void *data;
};

/* The parent's pid follows the command, which may hold anything, and a letter for the state. */
static void visit_if_child(int pid, void *data)
{
    const struct search *search = data;
    char path[32], stat[128];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *rest = procfs_read_text(path, stat, sizeof stat) ? strrchr(stat, ')') : NULL;
    if (rest && strlen(rest) > strlen(") S ") &&
        strtol(rest + strlen(") S "), NULL, 10) == getpid())
        search->visit(pid, search->data);
}

void family_each_child(void (*visit)(pid_t child, void *data), void *data)
{
    siginfo_t unused;
    if (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | (int)__WALL) == 0)
        procfs_each_process(visit_if_child, &(struct search){visit, data});
}

struct sweep {
    const pid_t *spared;
    size_t count;
    bool has_ended_one;
};

static void end_child(pid_t child, void *data)
{
    struct sweep *sweep = data;
    for (size_t i = 0; i < sweep->count; i++)
        if (sweep->spared[i] == child)
            return;
    if (kill(child, SIGKILL) != 0) /* it has become another user's */
        return;
    while (waitpid(child, NULL, (int)__WALL) < 0 && errno == EINTR)
        continue;
    sweep->has_ended_one = true;
}

void family_end(const pid_t *spared, size_t count)
{
    for (struct sweep sweep = {spared, count, true}; sweep.has_ended_one;) {
        sweep.has_ended_one = false;
        family_each_child(end_child, &sweep);
    }
}

bool family_adopt(bool on)
{
    int before = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &before);
    prctl(PR_SET_CHILD_SUBREAPER, (unsigned long)on);
    return before;
}

static void follow_parent(int number)
{
    (void)number;
    family_end(NULL, 0);
    _exit(1);
}

void family_join(pid_t parent)
{
    family_adopt(true);
    struct sigaction action = {.sa_handler = follow_parent};
    sigfillset(&action.sa_mask);
    sigaction(ORPHANED, &action, NULL);
    sigset_t orphaned;
    sigemptyset(&orphaned);
    sigaddset(&orphaned, ORPHANED);
    pthread_sigmask(SIG_UNBLOCK, &orphaned, NULL);
    prctl(PR_SET_PDEATHSIG, ORPHANED);
    if (getppid() != parent)
        _exit(1);
}
