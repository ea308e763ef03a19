#include "kernel/supervise/spawn.h"

#include "protocol/head_start.h"
#include "protocol/mark.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    pid_t pid;
    int channel;
} head_start;

static void list_inheritance(struct inheritance given, int descriptors[INHERITED_COUNT])
{
    descriptors[STDOUT_FILENO] = given.out;
    descriptors[STDERR_FILENO] = given.err;
    descriptors[INHERITED_CRASH_LOG] = given.crash_log;
    descriptors[INHERITED_OUTPUT_WATCH] = given.watch;
    descriptors[INHERITED_LATER_STDERR] = given.later_err;
}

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

struct worker *spawn_worker(struct workers *workers, enum role role, char *const argv[],
                            struct inheritance given)
{
    int ends[2];
    if (!channel_pair(ends))
        return NULL;
    int descriptors[INHERITED_COUNT] = {
        [STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC),
        [INHERITED_CHANNEL] = ends[1],
    };
    list_inheritance(given, descriptors);
    pid_t pid =
        descriptors[STDIN_FILENO] < 0 ? -1 : run(argv, descriptors, workers_kernel_mark(workers));
    descriptor_close(&descriptors[STDIN_FILENO]);
    descriptor_close(&ends[1]);
    struct worker *worker = pid > 0 ? workers_add(workers, role, pid, ends[0]) : NULL;
    if (!worker)
        descriptor_close(&ends[0]); /* if it is running, that makes it exit */
    return worker;
}

int spawn_service(struct workers *workers, char *const argv[], int file)
{
    struct inheritance given = {STDERR_FILENO, STDERR_FILENO, file, STDERR_FILENO, STDERR_FILENO};
    struct worker *service = spawn_worker(workers, ROLE_SERVICE, argv, given);
    if (!service)
        return NO_DESCRIPTOR;
    int channel = service->channel;
    service->channel = NO_DESCRIPTOR;
    return channel;
}

void spawn_find_head_start(void)
{
    char *text = getenv(HEAD_START_VARIABLE);
    if (!text)
        return;
    head_start.pid = (pid_t)strtol(text, &text, 10);
    head_start.channel = (int)strtol(text, NULL, 10);
    fcntl(head_start.channel, F_SETFD, FD_CLOEXEC);
    unsetenv(HEAD_START_VARIABLE);
}

static bool send_inheritance(const struct workers *workers, struct inheritance given)
{
    int descriptors[INHERITED_COUNT];
    list_inheritance(given, descriptors);
    struct frame frame = {.type = FRAME_INHERIT, .number = (int64_t)workers_kernel_mark(workers)};
    bool sent = true;
    for (size_t i = 0; sent && i < COUNT_OF(head_start_descriptors); i++)
        sent = channel_send(head_start.channel, &frame, descriptors[head_start_descriptors[i]],
                            MSG_DONTWAIT);
    return sent;
}

struct worker *spawn_adopt_head_start(struct workers *workers, struct inheritance given)
{
    pid_t pid = head_start.pid;
    head_start.pid = 0;
    if (!workers_is_new_child(workers, pid))
        return NULL;
    struct worker *host = send_inheritance(workers, given)
                              ? workers_add(workers, ROLE_HOST, pid, head_start.channel)
                              : NULL;
    if (!host) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        close(head_start.channel);
    }
    return host;
}
