/*
 * The stand-in's libnvidia-ml.so.1. Besides the settings in standin.h:
 *
 *     STANDIN_DEVICES   how many devices it lists; all memory in use is on the first
 *     STANDIN_DIR/load  if this file holds a number, it is the first device's load in percent
 */
#include "runtime/monitor/nvml_api.h"
#include "tests/standin/standin.h"

#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define X(result, name, parameters) result name parameters;
NVML_FUNCTIONS(X)
#undef X

enum {
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
    OWNER_LIMIT = 256,
    HANDLE_LIMIT = 16,
    FOREIGN_PID_OFFSET = 1 << 23, /* past any pid that Linux gives out */
};

static const unsigned long long total_memory = 16ULL << 30;

static struct nvml_device {
    char unused;
} handles[HANDLE_LIMIT];

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* Counted from when anyone first noticed, which a file's age records for all to see. */
static long long milliseconds_unreferenced(long long pid)
{
    char name[32];
    snprintf(name, sizeof name, "unreferenced-%lld", pid);
    int mark = open_state(name, O_RDONLY);
    struct stat status;
    struct timespec now;
    if (fstat(mark, &status) != 0 || clock_gettime(CLOCK_REALTIME, &now) != 0)
        abort();
    close(mark);
    return (now.tv_sec - status.st_mtim.tv_sec) * 1000 +
           (now.tv_nsec - status.st_mtim.tv_nsec) / 1000000;
}

static bool is_in_use(long long pid)
{
    struct flock lock = lock_of(pid);
    int device = open_state(DEVICE_FILE, O_RDWR);
    if (fcntl(device, F_OFD_GETLK, &lock) != 0)
        abort();
    close(device);
    return lock.l_type != F_UNLCK ||
           milliseconds_unreferenced(pid) < atoll(setting("STANDIN_RELEASE_MS"));
}

/* The memory in use, by the pid that allocated it. */
static size_t read_ledger(struct nvml_device *device, struct allocation owners[OWNER_LIMIT])
{
    if (device != handles)
        return 0;
    size_t count = 0;
    int ledger = open_state(LEDGER_FILE, O_RDONLY);
    for (struct allocation entry; read(ledger, &entry, sizeof entry) == sizeof entry;) {
        size_t at = 0;
        while (at < count && owners[at].pid != entry.pid)
            at++;
        if (at < count)
            owners[at].size += entry.size;
        else if (count < OWNER_LIMIT && is_in_use(entry.pid))
            owners[count++] = entry;
    }
    close(ledger);
    return count;
}

int nvmlInit_v2(void)
{
    return getenv("STANDIN_DIR") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

const char *nvmlErrorString(int status)
{
    return status == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = *setting("STANDIN_DEVICES") ? (unsigned)atoi(setting("STANDIN_DEVICES")) : 1;
    return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct nvml_device **device)
{
    *device = &handles[index % HANDLE_LIMIT];
    return NVML_SUCCESS;
}

int nvmlDeviceGetName(struct nvml_device *device, char *name, unsigned size)
{
    snprintf(name, size, "Stand-in");
    return NVML_SUCCESS;
}

int nvmlDeviceGetUUID(struct nvml_device *device, char *uuid, unsigned size)
{
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012d", (int)(device - handles));
    return NVML_SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device, struct nvml_memory *memory)
{
    if (memory->version != NVML_MEMORY_VERSION)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    struct allocation owners[OWNER_LIMIT];
    unsigned long long used = 0;
    for (size_t i = read_ledger(device, owners); i-- > 0;)
        used += owners[i].size;
    *memory = (struct nvml_memory){NVML_MEMORY_VERSION, total_memory, 0, total_memory - used, used};
    return NVML_SUCCESS;
}

int nvmlDeviceGetUtilizationRates(struct nvml_device *device, struct nvml_utilization *load)
{
    char text[16] = "";
    int file = open_state("load", O_RDONLY);
    bool known = read(file, text, sizeof text - 1) > 0;
    close(file);
    *load = (struct nvml_utilization){device == handles ? (unsigned)atoi(text) : 0, 0};
    return known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* A dead process is not listed, even while its memory is still in use. */
int nvmlDeviceGetComputeRunningProcesses_v3(struct nvml_device *device, unsigned *count,
                                            struct nvml_process *processes)
{
    if (strcmp(setting("STANDIN_PIDS"), "hidden") == 0)
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned offset = strcmp(setting("STANDIN_PIDS"), "foreign") == 0 ? FOREIGN_PID_OFFSET : 0;
    struct allocation owners[OWNER_LIMIT];
    unsigned room = *count;
    *count = 0;
    for (size_t i = read_ledger(device, owners); i-- > 0;)
        if (owners[i].size > 0 && kill((pid_t)owners[i].pid, 0) == 0 && ++*count <= room)
            processes[*count - 1] =
                (struct nvml_process){(unsigned)owners[i].pid + offset, owners[i].size, ~0U, ~0U};
    return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}
