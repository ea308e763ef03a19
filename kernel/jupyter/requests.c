#include "kernel/jupyter/requests.h"

#include "kernel/os/log.h"
#include "kernel/os/reserve.h"
#include "protocol/channel.h"

#include <stdio.h>
#include <string.h>

enum {
    QUEUE_COUNT_LIMIT = 100000,
    QUEUE_BYTES_LIMIT = 256 << 20,
    SEND_ATTEMPTS = 4,
};

void requests_open(struct requests *requests, struct sockets *sockets, struct iopub *iopub,
                   struct capture *capture)
{
    *requests = (struct requests){
        .sockets = sockets, .iopub = iopub, .capture = capture, .input_call = NO_DESCRIPTOR};
    TAILQ_INIT(&requests->waiting);
}

static bool is_comm(const struct request *request)
{
    return request_is(request, "comm_open") || request_is(request, "comm_msg") ||
           request_is(request, "comm_close");
}

bool request_is_for_context(const struct request *request)
{
    static const char *const types[] = {
        "execute_request", "complete_request",  "inspect_request", "is_complete_request",
        "history_request", "comm_info_request", "debug_request",   "connect_request"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (request_is(request, types[i]))
            return true;
    return is_comm(request);
}

bool requests_have_room(const struct requests *requests)
{
    return requests->waiting_count < QUEUE_COUNT_LIMIT &&
           requests->waiting_bytes < QUEUE_BYTES_LIMIT &&
           (!requests_are_waiting(requests) || reserve_has_memory());
}

bool requests_are_waiting(const struct requests *requests)
{
    return !TAILQ_EMPTY(&requests->waiting);
}

bool requests_one_is_running(const struct requests *requests)
{
    return requests->running != NULL;
}

bool requests_are_idle(const struct requests *requests)
{
    return !requests_are_waiting(requests) && !requests->running;
}

void requests_enqueue(struct requests *requests, struct request *request)
{
    TAILQ_INSERT_TAIL(&requests->waiting, request, in_queue);
    requests->waiting_count++;
    requests->waiting_bytes += request->size;
}

static struct request *dequeue(struct requests *requests, struct request *request)
{
    TAILQ_REMOVE(&requests->waiting, request, in_queue);
    requests->waiting_count--;
    requests->waiting_bytes -= request->size;
    return request;
}

void requests_receive(struct requests *requests)
{
    struct request *request = sockets_receive(requests->sockets, PORT_SHELL);
    if (request)
        requests_enqueue(requests, request);
}

/* Completions and the like print nothing, and must not claim a thread's output. */
static bool has_output(const struct request *request)
{
    return request_is(request, "execute_request") || is_comm(request);
}

static void open_request(struct requests *requests, const struct request *request)
{
    if (has_output(request))
        capture_set_parent(requests->capture, request->message.body[BODY_HEADER]);
    iopub_queue_status(requests->iopub, request, STATE_BUSY); /* it goes at the end of this turn */
}

static void close_request(struct requests *requests, struct request **request)
{
    if (has_output(*request))
        capture_end_cell(requests->capture);
    else
        capture_flush(requests->capture);
    iopub_publish_status(requests->iopub, *request, STATE_IDLE);
    request_free(*request);
    *request = NULL;
}

/* Whether a context has been given the running request, and so may answer it. */
static bool is_with_context(const struct requests *requests)
{
    return requests->progress != PROGRESS_NONE && requests->progress != PROGRESS_DUE;
}

static void finish_running(struct requests *requests)
{
    close_request(requests, &requests->running);
    requests->progress = PROGRESS_NONE;
    requests->awaiting = false;
    requests->resends = 0;
    descriptor_close(&requests->input_call);
    interrupts_forget(&requests->interrupts);
}

static void receive_all(struct requests *requests)
{
    for (int turn = 0; turn < QUEUE_COUNT_LIMIT && requests_have_room(requests) &&
                       sockets_have_input(requests->sockets, PORT_SHELL);
         turn++)
        requests_receive(requests);
}

static void abort_waiting_cells(struct requests *requests)
{
    for (struct request *request = TAILQ_FIRST(&requests->waiting), *next; request;
         request = next) {
        next = TAILQ_NEXT(request, in_queue);
        if (!request_is(request, "execute_request"))
            continue;
        dequeue(requests, request);
        struct bytes aborted = bytes_of("{\"status\":\"aborted\"}");
        iopub_publish_status(requests->iopub, request, STATE_BUSY);
        sockets_reply(requests->sockets, request, aborted, aborted);
        close_request(requests, &request);
    }
}

void requests_on_reply(struct requests *requests, struct bytes metadata, struct bytes content,
                       bool abort)
{
    if (!is_with_context(requests))
        return;
    /* Before replying: a cell that the client sends after it has seen the error must run. */
    if (abort)
        receive_all(requests);
    capture_flush(requests->capture);
    sockets_reply(requests->sockets, requests->running, metadata, content);
    finish_running(requests);
    if (abort)
        abort_waiting_cells(requests);
}

void requests_reply_with_error(struct requests *requests, const char *name, const char *message)
{
    const struct request *request = requests->running;
    struct buffer content = {0};
    message_write_error(name, message, requests->execution_count, &content);
    struct bytes error = content.failed ? bytes_of(OUT_OF_MEMORY_CONTENT) : buffer_bytes(&content);

    capture_flush(requests->capture);
    if (has_output(request))
        iopub_publish(requests->iopub, &(struct draft){.type = bytes_of("error"),
                                                       .parent = request->message.body[BODY_HEADER],
                                                       .content = error});
    sockets_reply(requests->sockets, request, bytes_of("{\"status\":\"error\"}"), error);
    finish_running(requests);
    buffer_free(&content);
}

/* As with any error, the cells behind a cell are aborted, since they may depend on it. */
static void fail_running(struct requests *requests, const char *what, int error)
{
    char message[REASON_SIZE];
    snprintf(message, sizeof message, "%s: %s", what, strerror(error));
    bool abort = request_is(requests->running, "execute_request");
    if (abort)
        receive_all(requests);
    requests_reply_with_error(requests, "OSError", message);
    if (abort)
        abort_waiting_cells(requests);
}

void requests_on_unsent(struct requests *requests, int error)
{
    fail_running(requests, "nothing was run, as the request could not be passed to the context",
                 error);
}

void requests_on_undelivered(struct requests *requests, int error)
{
    if (requests->overtaking)
        requests_on_comm_done(requests);
    else if (requests->progress == PROGRESS_SENT)
        requests_on_unsent(requests, error);
}

void requests_on_reply_lost(struct requests *requests, int error)
{
    if (is_with_context(requests))
        fail_running(requests, "the request ran, but its reply was lost", error);
}

void requests_on_comm_done(struct requests *requests)
{
    if (requests->overtaking) {
        close_request(requests, &requests->overtaking);
        if (requests->running)
            capture_set_parent(requests->capture, requests->running->message.body[BODY_HEADER]);
    } else if (requests->running && is_comm(requests->running)) {
        finish_running(requests);
    }
}

bool requests_on_begin(struct requests *requests, int64_t execution_count,
                       struct bytes execute_input)
{
    if (!is_with_context(requests))
        return false;
    requests->progress = PROGRESS_BEGUN;
    requests->execution_count = execution_count;
    if (execute_input.size > 0) {
        iopub_publish(requests->iopub,
                      &(struct draft){.type = bytes_of("execute_input"),
                                      .parent = requests->running->message.body[BODY_HEADER],
                                      .content = execute_input});
        if (requests->notices.size > 0)
            capture_say(requests->capture, requests->notices.data);
        buffer_free(&requests->notices);
    }
    return interrupts_on_begin(&requests->interrupts);
}

void requests_on_awaiting(struct requests *requests)
{
    requests->awaiting = requests->progress == PROGRESS_BEGUN;
}

void requests_notify(struct requests *requests, const char *line)
{
    if (requests->progress == PROGRESS_BEGUN && request_is(requests->running, "execute_request"))
        capture_say(requests->capture, line);
    else
        buffer_append(&requests->notices, line, strlen(line));
}

enum interrupt_verdict requests_interrupt(struct requests *requests, enum context_state context)
{
    enum interrupt_verdict verdict =
        interrupts_decide(&requests->interrupts, requests->progress, context, clock_now());
    if (verdict == INTERRUPT_END_CONTEXT && requests->progress == PROGRESS_SENT)
        requests->progress = PROGRESS_PASSING; /* the user does not want it run again */
    return verdict;
}

void requests_on_input_request(struct requests *requests, struct bytes content, int call)
{
    while (sockets_have_input(requests->sockets, PORT_STDIN)) /* answers to earlier prompts */
        request_free(sockets_receive(requests->sockets, PORT_STDIN));
    capture_flush(requests->capture);
    interrupts_forget(&requests->interrupts); /* a cell that asks a question has not hung */
    descriptor_close(&requests->input_call);
    requests->input_call = call;
    struct draft prompt = {.type = bytes_of("input_request"), .content = content};
    if (!requests->running ||
        !sockets_send_to(requests->sockets, PORT_STDIN, requests->running, prompt))
        descriptor_close(&requests->input_call);
}

void requests_receive_input(struct requests *requests)
{
    struct request *reply = sockets_receive(requests->sockets, PORT_STDIN);
    if (reply && request_is(reply, "input_reply")) {
        channel_answer(requests->input_call, 0, reply->message.body[BODY_CONTENT]);
        requests->input_call = NO_DESCRIPTOR;
    }
    request_free(reply);
}

static void lose_context(struct requests *requests)
{
    if (requests->overtaking)
        requests_on_comm_done(requests);
    requests->awaiting = false;
    descriptor_close(&requests->input_call);
}

void requests_on_take_over(struct requests *requests, instant successor_born)
{
    interrupts_on_take_over(&requests->interrupts, successor_born);
    lose_context(requests);
    if (is_with_context(requests))
        requests->progress = PROGRESS_PASSING;
}

void requests_on_context_lost(struct requests *requests)
{
    lose_context(requests);
    interrupts_forget(&requests->interrupts);
    /* A request that had not begun has done nothing, so the next context can simply run it. */
    if (requests->progress == PROGRESS_SENT && ++requests->resends < SEND_ATTEMPTS)
        requests->progress = PROGRESS_DUE;
    else if (is_with_context(requests))
        requests->progress = PROGRESS_PASSING;
}

struct request *requests_start_next(struct requests *requests)
{
    struct request *request = dequeue(requests, TAILQ_FIRST(&requests->waiting));
    if (!request_is_for_context(request))
        return request;
    open_request(requests, request);
    requests->running = request;
    requests->progress = PROGRESS_DUE;
    return NULL;
}

const struct request *requests_due(const struct requests *requests)
{
    return requests->progress == PROGRESS_DUE ? requests->running : NULL;
}

void requests_on_sent(struct requests *requests)
{
    requests->progress = PROGRESS_SENT;
}

static struct request *first_comm(const struct requests *requests)
{
    struct request *request = TAILQ_FIRST(&requests->waiting);
    while (request && !is_comm(request))
        request = TAILQ_NEXT(request, in_queue);
    return request;
}

const struct request *requests_overtaker(const struct requests *requests)
{
    return requests->awaiting ? first_comm(requests) : NULL;
}

void requests_on_overtaker_sent(struct requests *requests)
{
    requests->overtaking = dequeue(requests, first_comm(requests));
    open_request(requests, requests->overtaking);
}

bool requests_are_overtaken(const struct requests *requests)
{
    return requests->overtaking != NULL;
}

const struct request *requests_passing(const struct requests *requests)
{
    return requests->progress == PROGRESS_PASSING ? requests->running : NULL;
}

int64_t requests_execution_count(const struct requests *requests)
{
    return requests->execution_count;
}

instant requests_advance(struct requests *requests, bool context_serves)
{
    if (context_serves && !requests->running) /* a set-up that was interrupted has stopped */
        interrupts_forget(&requests->interrupts);
    if (interrupts_take_warning(&requests->interrupts, clock_now())) {
        /* VS Code sends no second interrupt until it has given up on the first. */
        capture_say(
            requests->capture,
            "afresh: the cell has not stopped. Interrupt again within a minute to end its "
            "context; the data of the last finished cell will be restored. In VS Code, "
            "first wait for its offer to restart, and cancel it: a restart loses all data.\n");
    }
    return interrupts_next_turn(&requests->interrupts);
}
