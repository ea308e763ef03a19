#include "kernel/dispatch.h"

#include "kernel/os/reserve.h"
#include "kernel/supervise/status.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    FRAMES_PER_TURN = 64,
    EXIT_GRACE_MS = 500, /* jupyter console does not read the reply of a kernel that has gone */
};

/* From the clients to the workers. */

static enum context_state state_of(const struct worker *context)
{
    if (!context || !context->pid)
        return CONTEXT_ABSENT;
    return context->ready ? CONTEXT_READY : CONTEXT_STARTING;
}

void dispatch_interrupt(struct kernel *kernel)
{
    const struct worker *context = workers_find(&kernel->workers, ROLE_CONTEXT);
    switch (requests_interrupt(&kernel->requests, state_of(context))) {
    case INTERRUPT_NOTHING:
        break;
    case INTERRUPT_SIGNAL:
        worker_interrupt(context);
        break;
    case INTERRUPT_END_CONTEXT:
        supervisor_end_hang(&kernel->supervisor);
        break;
    }
}

void dispatch_stop(struct kernel *kernel)
{
    if (supervisor_context(&kernel->supervisor))
        dispatch_interrupt(kernel); /* a running cell would keep it from hearing that it is to go */
    supervisor_stop(&kernel->supervisor);
}

static void answer_in_kernel(struct kernel *kernel, struct request *request)
{
    if (request_is(request, "interrupt_request"))
        dispatch_interrupt(kernel);
    if (control_answer(&kernel->control, request) == CONTROL_STOP)
        dispatch_stop(kernel);
}

void dispatch_control(struct kernel *kernel)
{
    struct request *request = sockets_receive(&kernel->sockets, PORT_CONTROL);
    if (!request)
        return;
    bool may_wait = request_is_for_context(request) && requests_have_room(&kernel->requests);
    if (request_is(request, "debug_request"))
        debugger_enqueue(&kernel->debugger, request);
    else if (control_can_answer(&kernel->control, request) && !may_wait)
        answer_in_kernel(kernel, request);
    else
        requests_enqueue(&kernel->requests, request); /* it waits for Python, as the cells do */
}

static void start_next_request(struct kernel *kernel)
{
    struct request *for_kernel = requests_start_next(&kernel->requests);
    if (for_kernel)
        answer_in_kernel(kernel, for_kernel);
    else
        supervisor_on_new_request(&kernel->supervisor);
}

static bool send_request(const struct worker *context, const struct request *request)
{
    struct frame frame = {FRAME_REQUEST, 0, request->message.body, request->message.body_count};
    return worker_send(context, frame, NO_DESCRIPTOR);
}

/* If the context is merely dying, the request stays due for the next one. */
static void send_due_request(struct requests *requests, const struct worker *context)
{
    const struct request *due = requests_due(requests);
    if (!due)
        return;
    if (send_request(context, due))
        requests_on_sent(requests);
    else if (is_shortage(errno))
        requests_on_unsent(requests, errno);
}

static void feed_context(struct kernel *kernel, const struct worker *context)
{
    struct requests *requests = &kernel->requests;
    if (!requests_one_is_running(requests))
        supervisor_replace_lost_snapshot(&kernel->supervisor, context);
    send_due_request(requests, context);
    while (requests_are_waiting(requests) && !requests_one_is_running(requests) &&
           !iopub_is_congested(&kernel->iopub)) {
        start_next_request(kernel);
        send_due_request(requests, context);
    }
    const struct request *comm = requests_overtaker(requests);
    if (comm && send_request(context, comm))
        requests_on_overtaker_sent(requests);
}

instant dispatch_requests(struct kernel *kernel)
{
    for (struct request *request; (request = debugger_advance(&kernel->debugger));)
        requests_enqueue(&kernel->requests, request);
    const struct worker *context = supervisor_context(&kernel->supervisor);
    if (context && !requests_are_overtaken(&kernel->requests))
        feed_context(kernel, context);
    return requests_advance(&kernel->requests, context != NULL);
}

/* From the supervisor to the clients. */

static void route_news(struct kernel *kernel, struct news news)
{
    struct requests *requests = &kernel->requests;
    if (news.context_lost) {
        requests_on_context_lost(requests);
        debugger_on_context_lost(&kernel->debugger);
    }
    if (!news.failure)
        return;
    debugger_refuse_all(&kernel->debugger, news.failure);
    while (!requests_are_idle(requests)) {
        if (requests_one_is_running(requests))
            requests_reply_with_error(requests, "ContextDied", news.failure);
        else
            start_next_request(kernel);
    }
}

instant dispatch_supervision(struct kernel *kernel)
{
    struct supervisor *supervisor = &kernel->supervisor;
    struct relief relief = pressure_advance(&kernel->pressure, &kernel->workers);
    if (relief.snapshot) {
        route_news(kernel, supervisor_drop(supervisor, relief.snapshot));
        if (*relief.notice)
            requests_notify(&kernel->requests, relief.notice);
    }
    route_news(kernel, supervisor_advance(supervisor, requests_are_waiting(&kernel->requests)));
    standby_advance(&kernel->standby, &kernel->workers,
                    requests_are_idle(&kernel->requests) ? supervisor_context(supervisor) : NULL);
    instant next = earlier(pressure_next_turn(&kernel->pressure), supervisor_next_turn(supervisor));
    return earlier(next, standby_next_turn(&kernel->standby));
}

/* From the workers. */

/* One frame, and who sent it. */
struct letter {
    struct kernel *kernel;
    struct worker *sender;
    const struct frame *frame;
    struct delivery *delivery;
};

static int take_descriptor(const struct letter *letter)
{
    return delivery_take_descriptor(letter->delivery);
}

/* The pid that a frame names, if it is a child that the kernel does not know yet; else 0. */
static pid_t new_child(const struct letter *letter)
{
    pid_t pid = (pid_t)letter->frame->number;
    return workers_is_new_child(&letter->kernel->workers, pid) ? pid : 0;
}

static void on_host_ready(struct kernel *kernel, struct worker *host)
{
    struct buffer warnings = {0};
    supervisor_on_host_ready(&kernel->supervisor, host, &warnings);
    if (warnings.size > 0)
        capture_add(&kernel->capture, STREAM_ERR, buffer_bytes(&warnings));
    buffer_free(&warnings);
}

static void on_hello(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    if (letter->sender->role == ROLE_HOST) {
        on_host_ready(kernel, letter->sender);
        return;
    }
    if (letter->sender->role == ROLE_STANDBY && letter->sender->pid) {
        standby_on_asleep(&kernel->workers, letter->sender);
        return;
    }
    pid_t pid = new_child(letter);
    if (!pid)
        return;
    const struct request *passing = requests_passing(&kernel->requests);
    struct handover handover = {.execution_count = requests_execution_count(&kernel->requests),
                                .request = passing ? passing->message.body : NULL};
    route_news(kernel, supervisor_on_hello(&kernel->supervisor, letter->sender, pid, handover));
}

/* On a new worker's channel it is the snapshot that speaks, having failed to fork. */
static void on_failed(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    int error = (int)letter->frame->number;
    if (letter->sender->ready)
        requests_on_undelivered(&kernel->requests, error);
    else
        route_news(kernel, supervisor_on_failed_birth(&kernel->supervisor, letter->sender, error));
}

static void on_ready(const struct letter *letter)
{
    control_set_kernel_info(&letter->kernel->control, letter->frame->parts[0]);
    supervisor_on_ready(&letter->kernel->supervisor, letter->sender);
}

static void on_snapshot(const struct letter *letter)
{
    enum role role = letter->frame->type == FRAME_HOST ? ROLE_HOST : ROLE_LIFEBOAT;
    pid_t pid = new_child(letter);
    if (pid)
        supervisor_on_snapshot(&letter->kernel->supervisor, letter->sender, role, pid,
                               take_descriptor(letter));
}

static void on_room(const struct letter *letter)
{
    if (headroom_is_ample(pressure_measure(&letter->kernel->pressure)))
        worker_send(letter->sender, (struct frame){.type = FRAME_ROOM}, NO_DESCRIPTOR);
}

static void on_begin(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    supervisor_on_begin(&kernel->supervisor, requests_one_is_running(&kernel->requests));
    bool owes_interrupt =
        requests_on_begin(&kernel->requests, letter->frame->number, letter->frame->parts[0]);
    if (owes_interrupt)
        dispatch_interrupt(kernel);
}

static void on_awaiting(const struct letter *letter)
{
    requests_on_awaiting(&letter->kernel->requests);
}

static void on_publish(const struct letter *letter)
{
    struct capture *capture = &letter->kernel->capture;
    const struct bytes *parts = letter->frame->parts;
    capture_flush(capture);
    bool taken = iopub_queue(&letter->kernel->iopub,
                             &(struct draft){
                                 .type = parts[0],
                                 .parent = parts[1].size ? parts[1] : capture_parent(capture),
                                 .metadata = parts[2],
                                 .content = parts[3],
                                 .buffers = parts + 4,
                                 .buffer_count = letter->frame->part_count - 4,
                             });
    if (taken)
        channel_answer(take_descriptor(letter), 0, bytes_of(""));
    else
        channel_fail(letter->delivery->descriptor, ENOMEM, strerror(ENOMEM));
    iopub_send(&letter->kernel->iopub);
}

static void on_sync(const struct letter *letter)
{
    capture_read(&letter->kernel->capture);
    channel_answer(take_descriptor(letter), 0, bytes_of(""));
}

/* The context's forks share its channel, and the ring has only one writer. */
static void on_ring(const struct letter *letter)
{
    if (letter->sender->role != ROLE_CONTEXT || letter->frame->number != letter->sender->pid)
        return;
    struct bytes named = letter->frame->parts[0];
    enum stream stream = named.size > 0 && *named.data == STREAM_ERR ? STREAM_ERR : STREAM_OUT;
    channel_send(letter->delivery->descriptor, &(struct frame){.type = FRAME_ANSWER},
                 capture_open_ring(&letter->kernel->capture, stream), MSG_DONTWAIT);
}

static void on_input(const struct letter *letter)
{
    requests_on_input_request(&letter->kernel->requests, letter->frame->parts[0],
                              take_descriptor(letter));
}

static void on_reply(const struct letter *letter)
{
    const struct frame *frame = letter->frame;
    requests_on_reply(&letter->kernel->requests, frame->parts[0], frame->parts[1],
                      frame->number != 0);
    /* An interrupt can end a new context's set-up before it has said that it is ready. */
    supervisor_on_ready(&letter->kernel->supervisor, letter->sender);
}

static void on_comm_done(const struct letter *letter)
{
    requests_on_comm_done(&letter->kernel->requests);
}

static void on_offer(const struct letter *letter)
{
    struct requests *requests = &letter->kernel->requests;
    if (!requests_are_idle(requests))
        return;
    struct request *request = request_without_client(letter->frame->parts);
    if (request)
        requests_enqueue(requests, request);
}

static void on_status(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    struct buffer status = {0};
    json_write(&status, status_describe(&kernel->workers, letter->sender,
                                        pressure_measure(&kernel->pressure),
                                        supervisor_generation(&kernel->supervisor)));
    if (status.failed)
        channel_fail(letter->delivery->descriptor, ENOMEM, strerror(ENOMEM));
    else
        channel_answer(take_descriptor(letter), 0, buffer_bytes(&status));
    buffer_free(&status);
}

static void on_devices(const struct letter *letter)
{
    monitor_pass_on(&letter->kernel->monitor, letter->frame, letter->delivery->descriptor);
}

static void on_revive(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    pid_t pid = (pid_t)letter->frame->number;
    route_news(kernel, supervisor_on_revive(&kernel->supervisor, letter->sender, pid,
                                            take_descriptor(letter)));
}

static void on_standby(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    standby_order(&kernel->standby, &kernel->workers, &kernel->pressure, take_descriptor(letter),
                  letter->frame->number != 0);
}

static void on_end(const struct letter *letter)
{
    struct workers *workers = &letter->kernel->workers;
    struct worker *helper =
        workers_find_helper(workers, letter->sender, (pid_t)letter->frame->number);
    if (helper)
        workers_end_helper(workers, helper, take_descriptor(letter));
}

static void on_take_over(const struct letter *letter)
{
    struct kernel *kernel = letter->kernel;
    if (supervisor_take_over(&kernel->supervisor, letter->sender, take_descriptor(letter))) {
        requests_on_take_over(&kernel->requests, letter->sender->born);
        debugger_on_context_lost(&kernel->debugger);
    }
}

static void on_history(const struct letter *letter)
{
    scribe_append(&letter->kernel->scribe, letter->frame->parts[0], letter->frame->number != 0);
}

static void on_journal(const struct letter *letter)
{
    scribe_show_journal(&letter->kernel->scribe, letter->delivery->descriptor);
}

static void on_debug(const struct letter *letter)
{
    debugger_on_response(&letter->kernel->debugger, letter->frame->parts[0],
                         take_descriptor(letter));
}

static void on_debug_put(const struct letter *letter)
{
    debugger_keep(&letter->kernel->debugger, letter->frame->parts[0], letter->frame->parts[1]);
}

static void on_debug_get(const struct letter *letter)
{
    debugger_show_set_up(&letter->kernel->debugger, take_descriptor(letter));
}

static void on_exit_wanted(const struct letter *letter)
{
    supervisor_stay_until(&letter->kernel->supervisor, clock_now() + EXIT_GRACE_MS);
    dispatch_stop(letter->kernel);
}

enum {
    CONTEXT = 1 << ROLE_CONTEXT,
    HELPER = 1 << ROLE_HELPER,
    ACTIVE = CONTEXT | HELPER | 1 << ROLE_RESCUER,
    HOST = 1 << ROLE_HOST,
    LIFEBOAT = 1 << ROLE_LIFEBOAT,
    STANDBY = 1 << ROLE_STANDBY, /* its imports may ask questions, but must not reach the user */
};

static const struct rule {
    void (*handle)(const struct letter *);
    size_t parts; /* at least */
    unsigned senders;
    bool descriptor;
} rules[FRAME_TYPE_COUNT] = {
    [FRAME_FAILED] = {on_failed, .senders = ACTIVE | STANDBY},
    [FRAME_ROOM] = {on_room, .senders = HOST | LIFEBOAT},
    [FRAME_HELLO] = {on_hello, .senders = ACTIVE | HOST | STANDBY},
    [FRAME_READY] = {on_ready, .senders = CONTEXT, .parts = 1},
    [FRAME_HOST] = {on_snapshot, .senders = CONTEXT | HELPER, .descriptor = true},
    [FRAME_LIFEBOAT] = {on_snapshot, .senders = CONTEXT | HELPER, .descriptor = true},
    [FRAME_BEGIN] = {on_begin, .senders = CONTEXT, .parts = 1},
    [FRAME_AWAITING] = {on_awaiting, .senders = CONTEXT},
    [FRAME_PUBLISH] = {on_publish, .senders = ACTIVE, .parts = 4},
    [FRAME_SYNC] = {on_sync, .senders = ACTIVE | STANDBY},
    [FRAME_RING] = {on_ring, .senders = ACTIVE | STANDBY, .parts = 1, .descriptor = true},
    [FRAME_INPUT] = {on_input, .senders = ACTIVE, .parts = 1, .descriptor = true},
    [FRAME_REPLY] = {on_reply, .senders = CONTEXT, .parts = 2},
    [FRAME_COMM_DONE] = {on_comm_done, .senders = CONTEXT},
    [FRAME_OFFER] = {on_offer, .senders = CONTEXT, .parts = BODY_BUFFERS},
    [FRAME_STATUS] = {on_status, .senders = ACTIVE | STANDBY, .descriptor = true},
    [FRAME_DEVICES] = {on_devices, .senders = ACTIVE | STANDBY},
    [FRAME_REVIVE] = {on_revive, .senders = ACTIVE, .descriptor = true},
    [FRAME_STANDBY] = {on_standby, .senders = CONTEXT | STANDBY},
    [FRAME_END] = {on_end, .senders = ACTIVE, .descriptor = true},
    [FRAME_TAKE_OVER] = {on_take_over, .senders = HELPER, .descriptor = true},
    [FRAME_HISTORY] = {on_history, .senders = ACTIVE, .parts = 1},
    [FRAME_JOURNAL] = {on_journal, .senders = ACTIVE, .descriptor = true},
    [FRAME_DEBUG] = {on_debug, .senders = CONTEXT, .parts = 1},
    [FRAME_DEBUG_PUT] = {on_debug_put, .senders = CONTEXT, .parts = 2},
    [FRAME_DEBUG_GET] = {on_debug_get, .senders = CONTEXT, .descriptor = true},
    [FRAME_EXIT] = {on_exit_wanted, .senders = CONTEXT},
};

static bool obeys(const struct rule *rule, const struct worker *sender,
                  const struct delivery *delivery)
{
    bool may_send = (rule->senders & (1U << sender->role)) != 0;
    bool lacks_descriptor = rule->descriptor && delivery->descriptor == NO_DESCRIPTOR;
    return may_send && delivery->frame.part_count >= rule->parts && !lacks_descriptor;
}

static void handle(struct kernel *kernel, struct worker *sender, struct delivery *delivery)
{
    const struct frame *frame = &delivery->frame;
    const struct rule *rule = &rules[frame->type];
    if (obeys(rule, sender, delivery))
        rule->handle(&(struct letter){kernel, sender, frame, delivery});
    else
        log_line("ignored frame type %d from process %d", frame->type, sender->pid);
    delivery_free(delivery);
}

/* A call has been told, or sees its socket close. Only a reply has a client waiting for it. */
static void on_lost(struct kernel *kernel, const struct worker *sender, enum frame_type type,
                    int error)
{
    log_line("lost frame type %d from process %d: %s", type, sender->pid, strerror(error));
    if (type == FRAME_REPLY && sender->role == ROLE_CONTEXT)
        requests_on_reply_lost(&kernel->requests, error);
}

void dispatch_frames(struct kernel *kernel, struct worker *worker)
{
    for (int turn = 0; turn < FRAMES_PER_TURN && worker->channel != NO_DESCRIPTOR; turn++) {
        struct delivery delivery;
        switch (channel_receive(worker->channel, &delivery, MSG_DONTWAIT)) {
        case CHANNEL_FRAME:
            handle(kernel, worker, &delivery);
            break;
        case CHANNEL_GARBAGE:
            log_line("ignored a malformed frame from process %d", worker->pid);
            break;
        case CHANNEL_LOST:
            on_lost(kernel, worker, delivery.frame.type, errno);
            break;
        case CHANNEL_CLOSED:
            route_news(kernel, supervisor_on_closed_channel(&kernel->supervisor, worker));
            return;
        case CHANNEL_AGAIN:
            return;
        }
    }
}

void dispatch_deaths(struct kernel *kernel)
{
    for (;;) {
        siginfo_t ended = {0};
        if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
            return;
        /* Its last frames count, and may be the ones that say who it is or name its snapshot. */
        struct worker *dead = workers_find_pid(&kernel->workers, ended.si_pid);
        for (struct worker *worker = workers_first(&kernel->workers); worker; worker = worker->next)
            if (!dead || worker == dead)
                dispatch_frames(kernel, worker);

        int status;
        waitpid(ended.si_pid, &status, 0);
        dead = workers_find_pid(&kernel->workers, ended.si_pid);
        if (dead)
            route_news(kernel,
                       supervisor_on_death(&kernel->supervisor, dead, ending_of_status(status)));
    }
}
