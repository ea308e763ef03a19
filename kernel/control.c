#include "kernel/control.h"

#include "kernel/kernel.h"
#include "protocol/json.h"

static void reply(struct kernel *kernel, const struct request *request, struct bytes content)
{
    sockets_reply(&kernel->sockets, request, bytes_of("{}"), content);
}

static void answer_kernel_info(struct kernel *kernel, const struct request *request)
{
    reply(kernel, request, buffer_bytes(&kernel->shell.kernel_info));
}

static void answer_interrupt(struct kernel *kernel, const struct request *request)
{
    shell_interrupt(kernel);
    reply(kernel, request, bytes_of("{\"status\":\"ok\"}"));
}

static void answer_shutdown(struct kernel *kernel, const struct request *request)
{
    cJSON *asked = json_parse_object(request->message.body[BODY_CONTENT]);
    if (!asked) {
        reply(kernel, request,
              bytes_of("{\"status\":\"error\",\"ename\":\"ValueError\",\"traceback\":[],"
                       "\"evalue\":\"the request's content is not a JSON object\"}"));
        return;
    }
    bool restart = cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(asked, "restart"));
    cJSON_Delete(asked);
    struct bytes content = bytes_of(restart ? "{\"status\":\"ok\",\"restart\":true}"
                                            : "{\"status\":\"ok\",\"restart\":false}");
    reply(kernel, request, content);
    iopub_publish(&kernel->iopub, &(struct draft){.type = bytes_of("shutdown_reply"),
                                                  .parent = request->message.body[BODY_HEADER],
                                                  .content = content});
    supervisor_stop(kernel);
}

static void answer_unsupported(struct kernel *kernel, const struct request *request)
{
    reply(kernel, request,
          bytes_of("{\"status\":\"error\",\"success\":false,\"ename\":\"NotImplementedError\","
                   "\"evalue\":\"afresh does not support this request here\",\"traceback\":[]}"));
}

static const struct {
    const char *type;
    void (*answer)(struct kernel *, const struct request *);
} handlers[] = {
    {"kernel_info_request", answer_kernel_info},
    {"interrupt_request", answer_interrupt},
    {"shutdown_request", answer_shutdown},
    {NULL, answer_unsupported},
};

void control_answer(struct kernel *kernel, struct request *request)
{
    size_t i = 0;
    while (handlers[i].type && !request_is(request, handlers[i].type))
        i++;
    iopub_publish_status(&kernel->iopub, request, "busy");
    handlers[i].answer(kernel, request);
    iopub_publish_status(&kernel->iopub, request, "idle");
    request_free(request);
}

void control_receive(struct kernel *kernel)
{
    struct request *request = sockets_receive(&kernel->sockets, PORT_CONTROL);
    if (!request)
        return;
    /* Only Python knows its version. Until it has started, the question waits with the cells. */
    if (request_is(request, "kernel_info_request") && kernel->shell.kernel_info.size == 0)
        shell_enqueue(&kernel->shell, request);
    else
        control_answer(kernel, request);
}
