#include "kernel/spawn.h"

#include "protocol/mark.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Between fork and exec in a process with threads: only async-signal-safe calls. */
static _Noreturn void become(char *const argv[], const int *descriptors, int count, int report)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGINT, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* Lift everything clear of the numbers being assigned, so that no dup2 lands on a source. */
    int lifted[SPAWN_DESCRIPTOR_LIMIT];
    report = fcntl(report, F_DUPFD_CLOEXEC, count);
    for (int i = 0; i < count; i++)
        lifted[i] = fcntl(descriptors[i], F_DUPFD_CLOEXEC, count);
    for (int i = 0; i < count; i++)
        dup2(lifted[i], i);
    execvp(argv[0], argv);
    int error = errno;
    _exit(write(report, &error, sizeof error) < 0 ? 126 : 127);
}

pid_t spawn_marked(char *const argv[], const int *descriptors, int count, uint64_t kernel_mark)
{
    int report[2]; /* closed by a successful exec; carries errno otherwise */
    if (pipe2(report, O_CLOEXEC) != 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        mark_write(kernel_mark, getpid());
        become(argv, descriptors, count, report[1]);
    }
    int error = errno;
    close(report[1]);
    if (pid > 0 && read(report[0], &error, sizeof error) == sizeof error) {
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(report[0]);
    errno = error;
    return pid;
}
