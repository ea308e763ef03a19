/*
 * One look at the devices, as JSON. Sizes are bytes, load is percent, and null means unknown.
 *
 *     {"devices": [{"index": 0, "card": 0, "uuid": "GPU-...", "name": "...", "total": 1,
 *                   "used": 1, "free": 0, "load": 1, "processes": [{"pid": 1, "used": 1}]}],
 *      "why": null, "allocation": "0,1"}
 *
 * "why" is a short cause when there is no device. "allocation" is the CUDA_VISIBLE_DEVICES that the
 * kernel was started with, or null.
 */
#ifndef AFRESH_READING_H
#define AFRESH_READING_H

#include "protocol/json.h"
#include "runtime/monitor/nvml.h"

/* Both return NULL if memory ran out. */
cJSON *reading_take(const struct nvml *nvml);
cJSON *reading_of_absence(struct bytes why);

#endif
