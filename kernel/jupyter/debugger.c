#include "kernel/jupyter/debugger.h"

#include "protocol/channel.h"
#include "protocol/json.h"

#include <string.h>
#include <sys/socket.h>

enum { QUEUE_LIMIT = 1000, DELIVERY_LIMIT = 3 };

void debugger_open(struct debugger *debugger, struct sockets *sockets, struct iopub *iopub)
{
    *debugger = (struct debugger){.sockets = sockets, .iopub = iopub, .call = NO_DESCRIPTOR};
    TAILQ_INIT(&debugger->queue);
}

static struct request *first(const struct debugger *debugger)
{
    return TAILQ_FIRST(&debugger->queue);
}

static struct request *dequeue(struct debugger *debugger)
{
    struct request *request = first(debugger);
    TAILQ_REMOVE(&debugger->queue, request, in_queue);
    debugger->count--;
    debugger->is_with_context = false;
    debugger->deliveries = 0;
    return request;
}

static void respond(struct debugger *debugger, struct request *request, struct bytes response)
{
    sockets_reply(debugger->sockets, request, bytes_of("{}"), response);
    iopub_publish_status(debugger->iopub, request, STATE_IDLE);
    request_free(request);
}

static cJSON *copy_member(const cJSON *object, const char *name)
{
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return member ? cJSON_Duplicate(member, true) : cJSON_CreateNull();
}

/* With the kept info, or else with why it has failed. */
static void respond_here(struct debugger *debugger, struct request *request, const char *failure)
{
    cJSON *asked = json_parse_object(request->message.body[BODY_CONTENT]);
    struct json_member outcome = {failure ? "message" : "body",
                                  failure ? json_text(bytes_of(failure))
                                          : cJSON_CreateRaw(debugger->info.data)};
    struct buffer response = {0};
    json_write(&response,
               JSON_OBJECT({"type", json_text(bytes_of("response"))}, {"seq", json_integer(0)},
                           {"request_seq", copy_member(asked, "seq")},
                           {"command", copy_member(asked, "command")},
                           {"success", cJSON_CreateBool(!failure)}, outcome));
    respond(debugger, request,
            response.failed ? bytes_of(OUT_OF_MEMORY_CONTENT) : buffer_bytes(&response));
    buffer_free(&response);
    cJSON_Delete(asked);
}

static void refuse_first(struct debugger *debugger, const char *why)
{
    if (debugger->deliveries == 0)
        iopub_publish_status(debugger->iopub, first(debugger), STATE_BUSY);
    respond_here(debugger, dequeue(debugger), why);
}

static bool asks_for_info(const struct request *request)
{
    cJSON *asked = json_parse_object(request->message.body[BODY_CONTENT]);
    const char *command = json_string(asked, "command");
    bool found = command && strcmp(command, "debugInfo") == 0;
    cJSON_Delete(asked);
    return found;
}

void debugger_enqueue(struct debugger *debugger, struct request *request)
{
    bool is_known = debugger->info.size > 0 && asks_for_info(request);
    if (is_known || debugger->count == QUEUE_LIMIT) {
        iopub_publish_status(debugger->iopub, request, STATE_BUSY);
        respond_here(debugger, request, is_known ? NULL : "1,000 requests are waiting already");
        return;
    }
    TAILQ_INSERT_TAIL(&debugger->queue, request, in_queue);
    debugger->count++;
}

static void deliver_first(struct debugger *debugger)
{
    const struct message *asked = &first(debugger)->message;
    struct frame answer = {FRAME_ANSWER, debugger->deliveries, asked->body, BODY_BUFFERS};
    if (debugger->deliveries++ == 0)
        iopub_publish_status(debugger->iopub, first(debugger), STATE_BUSY);
    debugger->is_with_context = channel_send(debugger->call, &answer, NO_DESCRIPTOR, MSG_DONTWAIT);
    descriptor_close(&debugger->call);
}

struct request *debugger_advance(struct debugger *debugger)
{
    while (first(debugger) && !debugger->is_with_context) {
        bool is_off = debugger->set_up.size == 0;
        if (debugger->deliveries >= (is_off ? 1 : DELIVERY_LIMIT))
            refuse_first(debugger, "no context lived to respond to this request");
        else if (is_off)
            return dequeue(debugger);
        else if (debugger->call != NO_DESCRIPTOR)
            deliver_first(debugger);
        else
            break;
    }
    return NULL;
}

static void replace(struct buffer *kept, struct bytes contents)
{
    struct buffer copy = {0};
    buffer_append(&copy, contents.data, contents.size);
    if (copy.failed) {
        buffer_free(&copy);
        return;
    }
    buffer_free(kept);
    *kept = copy;
}

void debugger_keep(struct debugger *debugger, struct bytes info, struct bytes set_up)
{
    replace(&debugger->info, info);
    replace(&debugger->set_up, set_up);
    if (set_up.size == 0)
        descriptor_close(&debugger->call);
}

void debugger_show_set_up(const struct debugger *debugger, int call)
{
    channel_answer(call, 0, buffer_bytes(&debugger->set_up));
}

void debugger_on_response(struct debugger *debugger, struct bytes response, int call)
{
    if (debugger->is_with_context && response.size > 0)
        respond(debugger, dequeue(debugger), response);
    debugger_on_context_lost(debugger); /* a request that it did not get is delivered again */
    debugger->call = call;
    if (debugger->set_up.size == 0)
        descriptor_close(&debugger->call);
}

void debugger_on_context_lost(struct debugger *debugger)
{
    debugger->is_with_context = false;
    descriptor_close(&debugger->call);
}

void debugger_refuse_all(struct debugger *debugger, const char *why)
{
    while (first(debugger))
        refuse_first(debugger, why);
}
