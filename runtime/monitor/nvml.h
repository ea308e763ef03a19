/* Loading NVML. A machine without it is an ordinary case. */
#ifndef AFRESH_NVML_H
#define AFRESH_NVML_H

#include "protocol/bytes.h"
#include "runtime/monitor/nvml_api.h"

enum { NVML_GPU_LIMIT = 256 };

struct nvml {
#define X(result, name, parameters) result(*name) parameters;
    NVML_FUNCTIONS(X)
#undef X
};

/* Loads and initialises it for good. On failure, appends the cause to `why` and may be retried. */
bool nvml_load(struct nvml *nvml, struct buffer *why);

/* What a CUDA process can be given: a whole card, or one instance of a card that MIG has split. */
struct gpu {
    struct nvml_device *handle;
    unsigned index; /* the driver's number for the card, unless instances have come before it */
    unsigned card; /* its place among the cards that this user may open, which is how CUDA counts */
};

/* Returns how many of `room` it filled. If none, `status` says why. */
unsigned nvml_list(const struct nvml *nvml, struct gpu *gpus, unsigned room, int *status);

/* Bytes, and the load in percent. Each is -1 if it is unknown. */
struct gauges {
    long long total, used, free;
    int load;
};

struct gauges nvml_gauges(const struct nvml *nvml, struct nvml_device *device);

/* Valid until the next call. NULL if they are unknown. */
const struct nvml_process *nvml_processes(const struct nvml *nvml, struct nvml_device *device,
                                          unsigned *count);

/* Bytes, or -1 if it is unknown. */
long long nvml_process_memory(const struct nvml_process *process);

#endif
