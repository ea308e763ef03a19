/* Loading NVML. A machine without it is an ordinary case. */
#ifndef AFRESH_NVML_H
#define AFRESH_NVML_H

#include "protocol/bytes.h"
#include "runtime/monitor/nvml_api.h"

enum { NVML_PROCESS_LIMIT = 4096 };

struct nvml {
#define X(result, name, parameters) result(*name) parameters;
    NVML_FUNCTIONS(X)
#undef X
};

/* Loads and initialises it for good. On failure, appends the cause to `why` and may be retried. */
bool nvml_load(struct nvml *nvml, struct buffer *why);

#endif
