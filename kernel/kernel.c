#include "kernel/kernel.h"

#include "kernel/control.h"
#include "kernel/inbox.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum slot {
    SLOT_CONTROL,
    SLOT_SHELL,
    SLOT_STDIN,
    SLOT_IOPUB,
    SLOT_SIGNALS,
    SLOT_STDOUT,
    SLOT_STDERR,
    SLOT_WORKERS, /* one for each worker from here on, in the list's order */
};

static void read_signals(struct kernel *kernel)
{
    struct signalfd_siginfo signal;
    while (read(kernel->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD)
            inbox_reap(kernel);
        else if (signal.ssi_signo == SIGINT)
            shell_interrupt(kernel);
        else
            supervisor_stop(kernel);
    }
}

/* Gives every part its turn. Returns the earliest time at which one needs another. */
static instant advance(struct kernel *kernel)
{
    if (kernel->launcher && getppid() != kernel->launcher) {
        kernel->launcher = 0;
        supervisor_stop(kernel);
    }
    iopub_advance(&kernel->iopub); /* room in the socket may let the others go on */
    instant next = pressure_advance(kernel);
    next = earlier(next, supervisor_advance(kernel));
    next = earlier(next, shell_advance(kernel));
    next = earlier(next, capture_advance(&kernel->capture));
    return earlier(next, iopub_advance(&kernel->iopub));
}

static zmq_pollitem_t watch(void *socket, int descriptor, bool wanted)
{
    return (zmq_pollitem_t){socket, wanted ? descriptor : NO_DESCRIPTOR, wanted ? ZMQ_POLLIN : 0,
                            0};
}

static int list_sources(struct kernel *kernel, zmq_pollitem_t **list)
{
    int count = SLOT_WORKERS;
    for (struct worker *worker = kernel->workers.first; worker; worker = worker->next)
        count++;
    zmq_pollitem_t *items = *list = must(reallocarray(*list, (size_t)count, sizeof *items));

    void **sockets = kernel->sockets.at;
    bool output = capture_wants_input(&kernel->capture);
    items[SLOT_CONTROL] = watch(sockets[PORT_CONTROL], 0, true);
    items[SLOT_SHELL] = watch(sockets[PORT_SHELL], 0, shell_has_room(&kernel->shell));
    items[SLOT_STDIN] = watch(sockets[PORT_STDIN], 0, true);
    items[SLOT_IOPUB] = watch(sockets[PORT_IOPUB], 0, true);
    items[SLOT_SIGNALS] = watch(NULL, kernel->signals, true);
    items[SLOT_STDOUT] = watch(NULL, kernel->capture.read_end[STREAM_OUT], output);
    items[SLOT_STDERR] = watch(NULL, kernel->capture.read_end[STREAM_ERR], output);
    items += SLOT_WORKERS;
    for (struct worker *worker = kernel->workers.first; worker; worker = worker->next)
        *items++ = watch(NULL, worker->channel, !iopub_is_congested(&kernel->iopub));
    return count;
}

static void serve(struct kernel *kernel, const zmq_pollitem_t *items)
{
    bool output = items[SLOT_STDOUT].revents || items[SLOT_STDERR].revents;
    /* New workers join at the head of the list and none leaves here, so the slots still match. */
    const zmq_pollitem_t *item = items + SLOT_WORKERS;
    for (struct worker *worker = kernel->workers.first; worker; worker = worker->next, item++)
        if (item->revents || (output && worker->role == ROLE_CONTEXT))
            inbox_read(kernel, worker); /* before the output, which its frames may precede */
    if (output)
        capture_read(&kernel->capture);
    if (items[SLOT_SIGNALS].revents)
        read_signals(kernel);
    if (items[SLOT_SHELL].revents)
        shell_receive(kernel);
    if (items[SLOT_STDIN].revents)
        shell_receive_input(kernel);
    if (items[SLOT_CONTROL].revents) {
        shell_advance(kernel); /* an interrupt may be meant for the cell that has just arrived */
        control_receive(kernel);
    }
}

void kernel_run(struct kernel *kernel)
{
    zmq_pollitem_t *items = NULL;
    iopub_publish_status(&kernel->iopub, NULL, "starting");
    for (;;) {
        instant next = advance(kernel);
        if (kernel->supervisor.phase == PHASE_STOPPED)
            break;
        int count = list_sources(kernel, &items);
        instant wait = next - now();
        if (zmq_poll(items, count, wait > 0 ? wait : 0) >= 0)
            serve(kernel, items);
        else if (errno != EINTR)
            fatal("could not poll: %s", zmq_strerror(errno));
    }
    capture_flush(&kernel->capture);
    free(items);
}
