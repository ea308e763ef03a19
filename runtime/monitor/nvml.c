#include "runtime/monitor/nvml.h"

#include "runtime/os/library.h"
#include "runtime/os/vendor.h"

#include <dlfcn.h>

enum { PROCESS_LIMIT = 4096 };

bool nvml_load(struct nvml *nvml, struct buffer *why)
{
    const struct symbol symbols[] = {
#define X(result, name, parameters) {#name, &nvml->name},
        NVML_FUNCTIONS(X)
#undef X
            {0},
    };
    struct library library = library_open(VENDOR_MONITOR_LIBRARY, RTLD_NOW, symbols);
    if (library.missing) {
        buffer_printf(why, "the driver is too old: %s lacks %s", VENDOR_MONITOR_LIBRARY,
                      library.missing);
        return false;
    }
    if (!library.handle) {
        buffer_printf(why, "could not load %s", VENDOR_MONITOR_LIBRARY);
        return false;
    }
    int status = nvml->nvmlInit_v2();
    if (status != NVML_SUCCESS) {
        buffer_printf(why, "could not start NVML: %s", nvml->nvmlErrorString(status));
        dlclose(library.handle);
        return false;
    }
    return true;
}

/* A split card's own handle gives no memory figures without privileges, but its instances' do. */
static unsigned list_parts(const struct nvml *nvml, struct gpu card, struct gpu *gpus,
                           unsigned room)
{
    unsigned slots = 0, found = 0;
    if (nvml->nvmlDeviceGetMaxMigDeviceCount(card.handle, &slots) != NVML_SUCCESS)
        slots = 0;
    for (unsigned slot = 0; slot < slots && found < room; slot++) {
        struct nvml_device *part;
        if (nvml->nvmlDeviceGetMigDeviceHandleByIndex(card.handle, slot, &part) != NVML_SUCCESS)
            continue;
        gpus[found] = (struct gpu){part, card.index + found, card.card};
        found++;
    }
    if (found == 0)
        gpus[found++] = card;
    return found;
}

unsigned nvml_list(const struct nvml *nvml, struct gpu *gpus, unsigned room, int *status)
{
    unsigned count = 0, found = 0;
    *status = nvml->nvmlDeviceGetCount_v2(&count);
    struct gpu next = {0};
    for (unsigned index = 0; index < count && found < room; index++) {
        /* The count includes cards that this user may not open, and cards that have failed. */
        *status = nvml->nvmlDeviceGetHandleByIndex_v2(index, &next.handle);
        if (*status != NVML_SUCCESS) {
            next.index++;
            continue;
        }
        unsigned parts = list_parts(nvml, next, gpus + found, room - found);
        found += parts;
        next.index += parts;
        next.card++;
    }
    return found;
}

struct gauges nvml_gauges(const struct nvml *nvml, struct nvml_device *device)
{
    struct gauges gauges = {-1, -1, -1, -1};
    struct nvml_memory memory = {.version = NVML_MEMORY_VERSION};
    if (nvml->nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_SUCCESS) {
        gauges.total = (long long)memory.total;
        gauges.used = (long long)memory.used;
        gauges.free = (long long)memory.free;
    }
    struct nvml_utilization load = {0};
    if (nvml->nvmlDeviceGetUtilizationRates(device, &load) == NVML_SUCCESS)
        gauges.load = (int)load.gpu;
    return gauges;
}

const struct nvml_process *nvml_processes(const struct nvml *nvml, struct nvml_device *device,
                                          unsigned *count)
{
    static struct nvml_process processes[PROCESS_LIMIT];
    *count = PROCESS_LIMIT;
    int status = nvml->nvmlDeviceGetComputeRunningProcesses_v2(device, count, processes);
    return status == NVML_SUCCESS ? processes : NULL;
}

long long nvml_process_memory(const struct nvml_process *process)
{
    return process->used == NVML_NOT_AVAILABLE ? -1 : (long long)process->used;
}
