/* The launcher's side of the first host's head start (protocol/head_start.h). */
#include "runtime/bindings/module.h"

#include "protocol/head_start.h"
#include "protocol/mark.h"
#include "protocol/procfs.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

struct tally {
    int count, highest;
};

static void add_to_tally(int number, void *data)
{
    struct tally *tally = data;
    tally->count++;
    tally->highest = number > tally->highest ? number : tally->highest;
}

/* A sitecustomize may have started a thread, or opened a file on a number that a worker needs. */
static bool is_pristine(void)
{
    struct tally threads = {0}, descriptors = {0};
    procfs_each_thread(add_to_tally, &threads);
    procfs_each_descriptor(add_to_tally, &descriptors);
    return threads.count == 1 && descriptors.count == 3 && descriptors.highest == STDERR_FILENO;
}

/* As kernel/supervise/spawn.c prepares a process. */
static void become_worker(pid_t kernel)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGINT, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int nothing = open("/dev/null", O_RDONLY);
    if (getppid() != kernel || dup2(nothing, STDIN_FILENO) < 0)
        _exit(1);
    close(nothing);
}

static void tell_kernel(pid_t host, int channel)
{
    char text[32];
    snprintf(text, sizeof text, "%d %d", host, channel);
    if (setenv(HEAD_START_VARIABLE, text, 1) == 0)
        fcntl(channel, F_SETFD, 0);
}

static PyObject *py_fork_first_host(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    int ends[2]; /* with nothing else open, the first is INHERITED_CHANNEL */
    if (!is_pristine() || !channel_pair(ends))
        Py_RETURN_FALSE;
    pid_t kernel = getpid();
    PyOS_BeforeFork();
    pid_t host = fork();
    if (host == 0) {
        close(ends[1]);
        become_worker(kernel);
        PyOS_AfterFork_Child();
        Py_RETURN_TRUE;
    }
    PyOS_AfterFork_Parent();
    close(ends[0]);
    if (host > 0)
        tell_kernel(host, ends[1]);
    Py_RETURN_FALSE;
}

static PyObject *py_inherit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    for (size_t i = 0; i < COUNT_OF(head_start_descriptors); i++) {
        struct delivery gift;
        enum channel_result result;
        while ((result = channel_receive(INHERITED_CHANNEL, &gift, 0)) == CHANNEL_AGAIN)
            continue;
        if (result != CHANNEL_FRAME || dup2(gift.descriptor, head_start_descriptors[i]) < 0)
            _exit(1);
        if (gift.descriptor == head_start_descriptors[i])
            delivery_take_descriptor(&gift);
        mark_write((uint64_t)gift.frame.number, getpid());
        delivery_free(&gift);
    }
    Py_RETURN_NONE;
}

int bind_launcher(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"fork_first_host", py_fork_first_host, METH_NOARGS, NULL},
        {"inherit", py_inherit, METH_NOARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
