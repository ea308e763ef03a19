#include "runtime/monitor/reading.h"

#include "protocol/json.h"

static void write_number(struct buffer *out, const char *key, bool known, unsigned long long value)
{
    if (known)
        buffer_printf(out, ",\"%s\":%llu", key, value);
    else
        buffer_printf(out, ",\"%s\":null", key);
}

static void write_text(struct buffer *out, const char *key, struct nvml_device *device,
                       int (*get)(struct nvml_device *, char *, unsigned))
{
    char text[NVML_TEXT_SIZE + 1] = "";
    buffer_printf(out, ",\"%s\":", key);
    json_quote(out, bytes_of(get(device, text, NVML_TEXT_SIZE) == NVML_SUCCESS ? text : "unknown"));
}

static void write_processes(const struct nvml *nvml, struct nvml_device *device, struct buffer *out)
{
    static struct nvml_process processes[NVML_PROCESS_LIMIT];
    unsigned count = NVML_PROCESS_LIMIT;
    if (nvml->nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes) != NVML_SUCCESS) {
        buffer_printf(out, ",\"processes\":null");
        return;
    }
    buffer_printf(out, ",\"processes\":[");
    for (unsigned i = 0; i < count; i++) {
        buffer_printf(out, "%s{\"pid\":%u", i > 0 ? "," : "", processes[i].pid);
        write_number(out, "used", processes[i].used != NVML_NOT_AVAILABLE, processes[i].used);
        buffer_printf(out, "}");
    }
    buffer_printf(out, "]");
}

static void write_device(const struct nvml *nvml, struct nvml_device *device, unsigned index,
                         struct buffer *out)
{
    buffer_printf(out, "{\"index\":%u", index);
    write_text(out, "uuid", device, nvml->nvmlDeviceGetUUID);
    write_text(out, "name", device, nvml->nvmlDeviceGetName);
    /* Processes first: what is freed in between is still listed, so a waiter asks again. */
    write_processes(nvml, device, out);

    struct nvml_memory memory = {.version = NVML_MEMORY_VERSION};
    bool known = nvml->nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_SUCCESS;
    write_number(out, "total", known, memory.total);
    write_number(out, "used", known, memory.used);

    struct nvml_utilization load = {0};
    known = nvml->nvmlDeviceGetUtilizationRates(device, &load) == NVML_SUCCESS;
    write_number(out, "load", known, load.gpu);
    buffer_printf(out, "}");
}

void reading_write(const struct nvml *nvml, struct buffer *out)
{
    unsigned count = 0, written = 0;
    int status = nvml->nvmlDeviceGetCount_v2(&count);
    for (unsigned index = 0; index < count; index++) {
        /* The count includes cards that this user may not open, and cards that have failed. */
        struct nvml_device *device;
        status = nvml->nvmlDeviceGetHandleByIndex_v2(index, &device);
        if (status != NVML_SUCCESS)
            continue;
        buffer_printf(out, "%s", written++ == 0 ? "{\"devices\":[" : ",");
        write_device(nvml, device, index, out);
    }
    if (written > 0)
        buffer_printf(out, "],\"why\":null}");
    else if (status == NVML_SUCCESS)
        reading_write_absence(bytes_of("the driver lists no device"), out);
    else
        reading_write_absence(bytes_of(nvml->nvmlErrorString(status)), out);
}

void reading_write_absence(struct bytes why, struct buffer *out)
{
    buffer_printf(out, "{\"devices\":[],\"why\":");
    json_quote(out, why);
    buffer_printf(out, "}");
}
