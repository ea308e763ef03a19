#include "kernel/jupyter/iopub.h"

#include "kernel/os/log.h"
#include "protocol/json.h"

enum {
    PATIENCE_MS = 15000,
    SHORT_STALL_MS = 100,
    QUICK_RETRY_MS = 1,
    SLOW_RETRY_MS = 20,
    STATUS_BACKLOG_LIMIT = 32 << 20,
    TOPIC_LIMIT = 1024,
};

void iopub_open(struct iopub *iopub, struct sockets *sockets)
{
    *iopub = (struct iopub){.sockets = sockets};
    STAILQ_INIT(&iopub->waiting);
}

static bool has_backlog(const struct iopub *iopub)
{
    return !STAILQ_EMPTY(&iopub->waiting);
}

static void drop_first(struct iopub *iopub)
{
    struct outgoing *message = STAILQ_FIRST(&iopub->waiting);
    STAILQ_REMOVE_HEAD(&iopub->waiting, in_queue);
    iopub->waiting_bytes -= message->size;
    outgoing_free(message);
}

static void pass_over_stalled_clients(struct iopub *iopub)
{
    sockets_send_past_stalled(iopub->sockets, STAILQ_FIRST(&iopub->waiting));
    drop_first(iopub);
    log_line("a client has stopped reading output; going on without it");
}

void iopub_send(struct iopub *iopub)
{
    while (has_backlog(iopub)) {
        if (sockets_send(iopub->sockets, PORT_IOPUB, STAILQ_FIRST(&iopub->waiting))) {
            drop_first(iopub);
            iopub->stalled_since = NEVER;
            iopub->shedding = false;
            continue;
        }
        if (iopub->stalled_since == NEVER)
            iopub->stalled_since = clock_now();
        if (!is_due(iopub->stalled_since + PATIENCE_MS))
            return;
        iopub->shedding = iopub->subscribers <= 1;
        if (iopub->shedding)
            return;
        pass_over_stalled_clients(iopub);
    }
}

static bool enqueue(struct iopub *iopub, struct bytes topic, const struct draft *draft)
{
    struct outgoing *message = sockets_compose(iopub->sockets, &topic, 1, draft);
    if (!message)
        return false;
    while (iopub->shedding && has_backlog(iopub) && iopub->waiting_bytes > STATUS_BACKLOG_LIMIT)
        drop_first(iopub);
    STAILQ_INSERT_TAIL(&iopub->waiting, message, in_queue);
    iopub->waiting_bytes += message->size;
    return true;
}

bool iopub_queue(struct iopub *iopub, const struct draft *draft)
{
    if (!iopub->shedding)
        return enqueue(iopub, draft->type, draft);
    if (!iopub->told) {
        iopub->told = true;
        struct draft note = {
            .type = bytes_of("stream"),
            .parent = draft->parent,
            .content = bytes_of("{\"name\":\"stderr\",\"text\":\"\\nafresh: output was dropped "
                                "here, because the client had stopped reading it.\\n\"}"),
        };
        enqueue(iopub, note.type, &note);
    }
    return true;
}

void iopub_publish(struct iopub *iopub, const struct draft *draft)
{
    iopub_queue(iopub, draft);
    iopub_send(iopub);
}

/* All printed output passes here, and cJSON would copy the quoted text three more times. */
void iopub_publish_text(struct iopub *iopub, struct bytes parent, const char *stream,
                        struct bytes text)
{
    struct buffer content = {0};
    buffer_printf(&content, "{\"name\":\"%s\",\"text\":", stream);
    json_quote(&content, text);
    buffer_append(&content, "}", 1);
    if (!content.failed)
        iopub_publish(iopub, &(struct draft){.type = bytes_of("stream"),
                                             .parent = parent,
                                             .content = buffer_bytes(&content)});
    buffer_free(&content);
}

void iopub_queue_status(struct iopub *iopub, const struct request *request,
                        enum execution_state state)
{
    static const char *const contents[] = {
        [STATE_STARTING] = "{\"execution_state\":\"starting\"}",
        [STATE_BUSY] = "{\"execution_state\":\"busy\"}",
        [STATE_IDLE] = "{\"execution_state\":\"idle\"}",
    };
    struct draft draft = {.type = bytes_of("status"), .content = bytes_of(contents[state])};
    if (request)
        draft.parent = request->message.body[BODY_HEADER];
    iopub->told = false;
    enqueue(iopub, draft.type, &draft);
}

void iopub_publish_status(struct iopub *iopub, const struct request *request,
                          enum execution_state state)
{
    iopub_queue_status(iopub, request, state);
    iopub_send(iopub);
}

bool iopub_is_congested(const struct iopub *iopub)
{
    return has_backlog(iopub) && !iopub->shedding;
}

static void welcome(struct iopub *iopub, struct bytes topic)
{
    struct buffer content = {0};
    json_write(&content, JSON_OBJECT({"subscription", json_text(topic)}));
    struct draft draft = {.type = bytes_of("iopub_welcome"), .content = buffer_bytes(&content)};
    enqueue(iopub, topic.size ? topic : draft.type, &draft);
    buffer_free(&content);
}

/* 1 to subscribe or 0 to leave, then the topic. */
static void on_subscription(struct iopub *iopub, struct bytes event)
{
    if (event.size > 0 && event.data[0] == 0 && iopub->subscribers > 0)
        iopub->subscribers--;
    if (event.size > 0 && event.data[0] == 1) {
        iopub->subscribers++;
        if (event.size - 1 <= TOPIC_LIMIT)
            welcome(iopub, (struct bytes){event.data + 1, event.size - 1});
    }
}

instant iopub_advance(struct iopub *iopub)
{
    zmq_msg_t event;
    zmq_msg_init(&event);
    if (sockets_receive_subscription(iopub->sockets, &event))
        on_subscription(iopub, (struct bytes){zmq_msg_data(&event), zmq_msg_size(&event)});
    zmq_msg_close(&event);
    iopub_send(iopub);
    if (!has_backlog(iopub))
        return NEVER;
    /* An XPUB socket always polls as writable, so the only way to learn of room is to try. */
    bool is_long_stall = is_due(iopub->stalled_since + SHORT_STALL_MS);
    return clock_now() + (is_long_stall ? SLOW_RETRY_MS : QUICK_RETRY_MS);
}
