#include "runtime/monitor/sampler.h"

/* Unknown if only others are listed: in a container, the driver's pids are not ours. */
static long long own_memory(const struct nvml *nvml, struct nvml_device *device, int context)
{
    static struct nvml_process processes[NVML_PROCESS_LIMIT];
    unsigned count = NVML_PROCESS_LIMIT;
    if (nvml->nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes) != NVML_SUCCESS)
        return UNKNOWN;
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid == (unsigned)context)
            return processes[i].used == NVML_NOT_AVAILABLE ? UNKNOWN : (long long)processes[i].used;
    return count == 0 ? 0 : UNKNOWN;
}

void sampler_read(const struct nvml *nvml, int context, struct sample *sample)
{
    unsigned count = 0;
    nvml->nvmlDeviceGetCount_v2(&count);
    sample->count = 0;
    for (unsigned index = 0; index < count && sample->count < DEVICE_LIMIT; index++) {
        struct nvml_device *device;
        if (nvml->nvmlDeviceGetHandleByIndex_v2(index, &device) != NVML_SUCCESS)
            continue;
        struct nvml_memory memory = {.version = NVML_MEMORY_VERSION};
        struct nvml_utilization load = {0};
        bool has_memory = nvml->nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_SUCCESS;
        bool has_load = nvml->nvmlDeviceGetUtilizationRates(device, &load) == NVML_SUCCESS;
        sample->devices[sample->count++] = (struct device_sample){
            .index = index,
            .load = has_load ? (int)load.gpu : UNKNOWN,
            .used = has_memory ? (long long)memory.used : UNKNOWN,
            .own = own_memory(nvml, device, context),
        };
    }
}
