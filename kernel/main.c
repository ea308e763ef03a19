#include "kernel/loop.h"
#include "kernel/os/litter.h"
#include "kernel/supervise/spawn.h"
#include "kernel/supervise/sweeper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Or the kernel's own descriptors would get those numbers, and be written to or closed as such. */
static void open_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            fatal("could not open /dev/null: %s", strerror(errno));
}

static void read_connection(struct connection *connection, const char *path)
{
    struct buffer text = {0}, error = {0};
    if (!buffer_read_file(&text, path, CONNECTION_FILE_LIMIT))
        fatal("could not read the connection file \"%s\": %s", path, strerror(errno));
    if (!connection_parse(connection, buffer_bytes(&text), &error))
        fatal("could not use the connection file \"%s\": %s", path, buffer_bytes(&error).data);
    explicit_bzero(text.data, text.size);
    buffer_free(&text);
}

/* As under nohup, or a script's `&`. Linux delivers a blocked signal even if it is ignored. */
static void add_unless_ignored(sigset_t *set, int number)
{
    struct sigaction inherited;
    if (sigaction(number, NULL, &inherited) != 0 || inherited.sa_handler != SIG_IGN)
        sigaddset(set, number);
}

/* Before any thread starts, so that all of them inherit the mask. */
static int redirect_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    add_unless_ignored(&set, SIGHUP);
    add_unless_ignored(&set, SIGQUIT);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGCHLD, SIG_DFL); /* if the launcher ignored it, children could not be waited for */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files binds memfds too */
    int descriptor = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (descriptor < 0)
        fatal("could not make a signalfd: %s", strerror(errno));
    return descriptor;
}

/* 39 random bits under a set one, so that no ordinary limit, and not "unlimited", looks like it. */
static uint64_t draw_mark(void)
{
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        fatal("could not get random bytes: %s", strerror(errno));
    return random >> 25 | UINT64_C(1) << 39;
}

/* Jupyter sets JPY_PARENT_PID when it wants the kernel to end with it. */
static pid_t find_launcher(void)
{
    const char *pid = getenv("JPY_PARENT_PID");
    return pid && strtol(pid, NULL, 10) > 1 ? getppid() : 0;
}

int main(int argc, char **argv)
{
    if (argc < 4)
        fatal("usage: afresh-kernel CONNECTION_FILE MONITOR INTERPRETER [ARGUMENT...]");
    open_standard_streams();
    struct connection connection;
    read_connection(&connection, argv[1]);

    static struct kernel kernel;
    litter_adopt();
    spawn_find_head_start();
    kernel.signals = redirect_signals();
    kernel.launcher = find_launcher();
    uint64_t mark = draw_mark();
    workers_open(&kernel.workers, mark);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        fatal("could not become a subreaper: %s", strerror(errno));
    pid_t sweeper = sweeper_start(mark);
    must(workers_add(&kernel.workers, ROLE_SERVICE, sweeper, NO_DESCRIPTOR));

    sockets_open(&kernel.sockets, &connection);
    connection_free(&connection);
    iopub_open(&kernel.iopub, &kernel.sockets);
    capture_open(&kernel.capture, &kernel.iopub);
    requests_open(&kernel.requests, &kernel.sockets, &kernel.iopub, &kernel.capture);
    control_open(&kernel.control, &kernel.sockets, &kernel.iopub);
    debugger_open(&kernel.debugger, &kernel.sockets, &kernel.iopub);
    scribe_open(&kernel.scribe, &kernel.workers, argv[3]);
    pressure_open(&kernel.pressure);
    struct interpreter interpreter = {.command = argv + 3,
                                      .out = capture_write_end(&kernel.capture, STREAM_OUT),
                                      .err = capture_write_end(&kernel.capture, STREAM_ERR),
                                      .watch = capture_watch(&kernel.capture)};
    supervisor_start(&kernel.supervisor, &kernel.workers, &kernel.pressure, interpreter);
    monitor_open(&kernel.monitor, &kernel.workers, argv[2]);

    loop_run(&kernel);
    litter_remove();
    sockets_close(&kernel.sockets);
    return 0;
}
