#include "kernel/supervise/spawn.h"

#include "protocol/mark.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool folder_is_gone(void)
{
    char path[PATH_MAX];
    return syscall(SYS_getcwd, path, sizeof path) < 0 && errno == ENOENT;
}

/* Lifts everything clear of the numbers being assigned, so that no dup2 lands on a source. */
static bool assign(const int descriptors[INHERITED_COUNT], int *report)
{
    int lifted[INHERITED_COUNT];
    if (*report < INHERITED_COUNT)
        *report = fcntl(*report, F_DUPFD_CLOEXEC, INHERITED_COUNT);
    for (int i = 0; i < INHERITED_COUNT; i++)
        if ((lifted[i] = fcntl(descriptors[i], F_DUPFD_CLOEXEC, INHERITED_COUNT)) < 0)
            return false;
    for (int i = 0; i < INHERITED_COUNT; i++)
        dup2(lifted[i], i);
    return true;
}

/* Between fork and exec in a process with threads: only async-signal-safe calls. */
static _Noreturn void become(char *const argv[], const int descriptors[INHERITED_COUNT], int report)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    signal(SIGINT, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* Neither Python nor IPython can start in a folder that has no name. */
    if (assign(descriptors, &report) && (!folder_is_gone() || chdir("/") == 0))
        execvp(argv[0], argv);
    int error = errno;
    _exit(write(report, &error, sizeof error) < 0 ? 126 : 127);
}

static pid_t run(char *const argv[], const int descriptors[INHERITED_COUNT], uint64_t kernel_mark)
{
    int report[2]; /* closed by a successful exec; carries errno otherwise */
    if (pipe2(report, O_CLOEXEC) != 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        mark_write(kernel_mark, getpid());
        become(argv, descriptors, report[1]);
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

struct inheritance spawn_for_service(int crash_log)
{
    return (struct inheritance){STDERR_FILENO, STDERR_FILENO, crash_log, STDERR_FILENO, STDERR_FILENO};
}

struct worker *spawn_worker(struct workers *workers, enum role role, char *const argv[],
                            struct inheritance given)
{
    int ends[2];
    if (!channel_pair(ends))
        return NULL;
    int descriptors[INHERITED_COUNT] = {
        [STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC),
        [STDOUT_FILENO] = given.out,
        [STDERR_FILENO] = given.err,
        [INHERITED_CHANNEL] = ends[1],
        [INHERITED_CRASH_LOG] = given.crash_log,
        [INHERITED_OUTPUT_WATCH] = given.watch,
        [INHERITED_LATER_STDERR] = given.later_err,
    };
    pid_t pid =
        descriptors[STDIN_FILENO] < 0 ? -1 : run(argv, descriptors, workers_kernel_mark(workers));
    descriptor_close(&descriptors[STDIN_FILENO]);
    descriptor_close(&ends[1]);
    struct worker *worker = pid > 0 ? workers_add(workers, role, pid, ends[0]) : NULL;
    if (!worker)
        descriptor_close(&ends[0]); /* if it is running, that makes it exit */
    return worker;
}
