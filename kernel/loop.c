#include "kernel/loop.h"

#include "kernel/dispatch.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    BLIND_PAUSE_US = 10000,
    LONGEST_WAIT_MS = 1000, /* nothing wakes the loop when the launcher ends */
};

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

static const enum port ports[] = {[SLOT_CONTROL] = PORT_CONTROL,
                                  [SLOT_SHELL] = PORT_SHELL,
                                  [SLOT_STDIN] = PORT_STDIN,
                                  [SLOT_IOPUB] = PORT_IOPUB};

static void read_signals(struct kernel *kernel)
{
    struct signalfd_siginfo signal;
    while (read(kernel->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD)
            dispatch_deaths(kernel);
        else if (signal.ssi_signo == SIGINT)
            dispatch_interrupt(kernel);
        else
            dispatch_stop(kernel);
    }
}

/* Gives every part its turn. Returns the earliest time at which one needs another. */
static instant advance(struct kernel *kernel)
{
    if (kernel->launcher && getppid() != kernel->launcher) {
        kernel->launcher = 0;
        dispatch_stop(kernel);
    }
    sockets_advance(&kernel->sockets, !requests_are_idle(&kernel->requests));
    iopub_advance(&kernel->iopub); /* room in the socket may let the others go on */
    instant next = earlier(clock_now() + LONGEST_WAIT_MS, dispatch_supervision(kernel));
    next = earlier(next, dispatch_requests(kernel));
    next = earlier(next, capture_advance(&kernel->capture));
    return earlier(next, iopub_advance(&kernel->iopub));
}

static struct pollfd watch(int descriptor, bool wanted)
{
    return (struct pollfd){wanted ? descriptor : NO_DESCRIPTOR, POLLIN, 0};
}

struct sources {
    struct pollfd *slots;
    size_t count;
};

/* False if memory ran out. */
static bool list_sources(struct kernel *kernel, struct sources *sources)
{
    sources->count = SLOT_WORKERS;
    for (struct worker *worker = workers_first(&kernel->workers); worker; worker = worker->next)
        sources->count++;
    struct pollfd *slots = reallocarray(sources->slots, sources->count, sizeof *slots);
    if (!slots)
        return false;
    sources->slots = slots;

    for (enum slot slot = 0; slot < COUNT_OF(ports); slot++)
        slots[slot] = watch(sockets_descriptor(&kernel->sockets, ports[slot]),
                            slot != SLOT_SHELL || requests_have_room(&kernel->requests));
    bool output = capture_wants_input(&kernel->capture);
    slots[SLOT_SIGNALS] = watch(kernel->signals, true);
    slots[SLOT_STDOUT] = watch(capture_read_end(&kernel->capture, STREAM_OUT), output);
    slots[SLOT_STDERR] = watch(capture_read_end(&kernel->capture, STREAM_ERR), output);
    slots += SLOT_WORKERS;
    for (struct worker *worker = workers_first(&kernel->workers); worker; worker = worker->next)
        *slots++ = watch(worker->channel, !iopub_is_congested(&kernel->iopub));
    return true;
}

/*
 * Not zmq_poll, which aborts when memory or descriptors run out. A socket's descriptor only tells
 * of changes, so the socket is asked first. False if it could not wait.
 */
static bool await_sources(struct kernel *kernel, const struct sources *sources, instant deadline)
{
    struct pollfd *slots = sources->slots;
    bool has_input[COUNT_OF(ports)];
    instant wait = deadline - clock_now();
    for (enum slot slot = 0; slot < COUNT_OF(ports); slot++) {
        has_input[slot] =
            sockets_have_input(&kernel->sockets, ports[slot]) && slots[slot].fd != NO_DESCRIPTOR;
        if (has_input[slot])
            wait = 0;
    }
    if (poll(slots, sources->count, wait > 0 ? (int)wait : 0) < 0)
        return false;
    for (enum slot slot = 0; slot < COUNT_OF(ports); slot++)
        if (has_input[slot] || slots[slot].revents)
            slots[slot].revents = sockets_have_input(&kernel->sockets, ports[slot]) ? POLLIN : 0;
    return true;
}

static void serve(struct kernel *kernel, const struct pollfd *slots)
{
    bool output = slots[SLOT_STDOUT].revents || slots[SLOT_STDERR].revents;
    /* New workers join at the head of the list and none leaves here, so the slots still match. */
    const struct pollfd *slot = slots + SLOT_WORKERS;
    for (struct worker *worker = workers_first(&kernel->workers); worker;
         worker = worker->next, slot++)
        if (slot->revents || (output && worker->role == ROLE_CONTEXT))
            dispatch_frames(kernel, worker); /* before the output, which its frames may precede */
    if (output)
        capture_read(&kernel->capture);
    if (slots[SLOT_SIGNALS].revents)
        read_signals(kernel);
    if (slots[SLOT_SHELL].revents)
        requests_receive(&kernel->requests);
    if (slots[SLOT_STDIN].revents)
        requests_receive_input(&kernel->requests);
    if (slots[SLOT_CONTROL].revents) {
        dispatch_requests(kernel); /* an interrupt may be meant for a cell that just came */
        dispatch_control(kernel);
    }
}

/* For when poll itself lacks memory or descriptors. No read waits, so all can simply be tried. */
static void serve_blindly(struct kernel *kernel)
{
    usleep(BLIND_PAUSE_US);
    for (struct worker *worker = workers_first(&kernel->workers); worker; worker = worker->next)
        if (!iopub_is_congested(&kernel->iopub))
            dispatch_frames(kernel, worker);
    if (capture_wants_input(&kernel->capture))
        capture_read(&kernel->capture);
    read_signals(kernel);
    if (requests_have_room(&kernel->requests))
        requests_receive(&kernel->requests);
    requests_receive_input(&kernel->requests);
    dispatch_control(kernel);
}

void loop_run(struct kernel *kernel)
{
    struct sources sources = {0};
    iopub_publish_status(&kernel->iopub, NULL, STATE_STARTING);
    for (;;) {
        instant next = advance(kernel);
        if (supervisor_has_stopped(&kernel->supervisor))
            break;
        if (list_sources(kernel, &sources) && await_sources(kernel, &sources, next))
            serve(kernel, sources.slots);
        else
            serve_blindly(kernel);
    }
    capture_flush(&kernel->capture);
    free(sources.slots);
}
