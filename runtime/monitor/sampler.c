#include "runtime/monitor/sampler.h"

/* Unknown if only others are listed: in a container, the driver's pids are not ours. */
static long long own_memory(const struct nvml *nvml, struct nvml_device *device, int context)
{
    unsigned count;
    const struct nvml_process *processes = nvml_processes(nvml, device, &count);
    if (!processes)
        return UNKNOWN;
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid == (unsigned)context)
            return nvml_process_memory(&processes[i]);
    return count == 0 ? 0 : UNKNOWN;
}

void sampler_read(const struct nvml *nvml, int context, struct sample *sample)
{
    struct gpu gpus[DEVICE_LIMIT];
    sample->count = nvml_list(nvml, gpus, DEVICE_LIMIT, &(int){0});
    for (unsigned i = 0; i < sample->count; i++) {
        struct gauges gauges = nvml_gauges(nvml, gpus[i].handle);
        sample->devices[i] = (struct device_sample){
            .index = gpus[i].index,
            .load = gauges.load,
            .used = gauges.used,
            .own = own_memory(nvml, gpus[i].handle, context),
        };
    }
}
