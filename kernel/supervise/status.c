#include "kernel/supervise/status.h"

#include "kernel/os/process.h"

#include <unistd.h>

static cJSON *describe_pid(const struct worker *worker)
{
    return worker ? json_integer(worker->pid) : cJSON_CreateNull();
}

static cJSON *describe_ram(const struct worker *context, struct headroom room)
{
    int64_t resident = read_number("\nVmRSS:", "/proc/%d/status", context->pid) * 1024;
    return JSON_OBJECT({"total", json_integer(room.total)},
                       {"available", json_integer(room.available)},
                       {"context", json_amount(resident)});
}

cJSON *status_describe(const struct workers *workers, const struct worker *context,
                       struct headroom room, int generation)
{
    const struct worker *standby = workers_find(workers, ROLE_STANDBY);
    return JSON_OBJECT({"kernel_pid", json_integer(getpid())},
                       {"host_pid", describe_pid(workers_find(workers, ROLE_HOST))},
                       {"lifeboat_pid", describe_pid(workers_find(workers, ROLE_LIFEBOAT))},
                       {"standby_pid", describe_pid(standby && standby->ready ? standby : NULL)},
                       {"context_pid", describe_pid(context)},
                       {"host_memory", describe_ram(context, room)},
                       {"free_swap", json_amount(read_number("SwapFree:", "/proc/meminfo") * 1024)},
                       {"generation", json_integer(generation)},
                       {"children", workers_describe_family(workers, context)});
}
