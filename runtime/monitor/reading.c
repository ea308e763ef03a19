#include "runtime/monitor/reading.h"

#include "runtime/os/vendor.h"

#include <stdlib.h>

static cJSON *read_label(struct nvml_device *device,
                         int (*get)(struct nvml_device *, char *, unsigned))
{
    char text[NVML_TEXT_SIZE + 1] = "";
    bool is_known = get(device, text, NVML_TEXT_SIZE) == NVML_SUCCESS;
    return json_text(bytes_of(is_known ? text : "unknown"));
}

static cJSON *read_processes(const struct nvml *nvml, struct nvml_device *device)
{
    unsigned count;
    const struct nvml_process *processes = nvml_processes(nvml, device, &count);
    if (!processes)
        return cJSON_CreateNull();
    cJSON *list = cJSON_CreateArray();
    for (const struct nvml_process *process = processes; process < processes + count; process++)
        list = json_append(list, JSON_OBJECT({"pid", json_integer(process->pid)},
                                             {"used", json_amount(nvml_process_memory(process))}));
    return list;
}

static cJSON *read_device(const struct nvml *nvml, const struct gpu *gpu)
{
    /* Processes first: what is freed in between is still listed, so a waiter asks again. */
    cJSON *processes = read_processes(nvml, gpu->handle);
    struct gauges gauges = nvml_gauges(nvml, gpu->handle);
    return JSON_OBJECT({"index", json_integer(gpu->index)}, {"card", json_integer(gpu->card)},
                       {"uuid", read_label(gpu->handle, nvml->nvmlDeviceGetUUID)},
                       {"name", read_label(gpu->handle, nvml->nvmlDeviceGetName)},
                       {"total", json_amount(gauges.total)}, {"used", json_amount(gauges.used)},
                       {"free", json_amount(gauges.free)}, {"load", json_amount(gauges.load)},
                       {"processes", processes});
}

cJSON *reading_take(const struct nvml *nvml)
{
    struct gpu gpus[NVML_GPU_LIMIT];
    int status;
    unsigned count = nvml_list(nvml, gpus, COUNT_OF(gpus), &status);
    if (count == 0) {
        const char *why =
            status == NVML_SUCCESS ? "the driver lists no device" : nvml->nvmlErrorString(status);
        return reading_of_absence(bytes_of(why));
    }
    cJSON *devices = cJSON_CreateArray();
    for (unsigned i = 0; i < count; i++)
        devices = json_append(devices, read_device(nvml, &gpus[i]));
    /* This process has the environment that the kernel was started with, whatever cells set. */
    const char *allocation = getenv(VENDOR_VISIBILITY_VARIABLE);
    return JSON_OBJECT(
        {"devices", devices}, {"why", cJSON_CreateNull()},
        {"allocation", allocation ? json_text(bytes_of(allocation)) : cJSON_CreateNull()});
}

cJSON *reading_of_absence(struct bytes why)
{
    return JSON_OBJECT({"devices", cJSON_CreateArray()}, {"why", json_text(why)});
}
