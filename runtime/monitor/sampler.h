/* One sample of every device. */
#ifndef AFRESH_SAMPLER_H
#define AFRESH_SAMPLER_H

#include "runtime/monitor/history.h"
#include "runtime/monitor/nvml.h"

/* Fills in all but the time. `context` is the pid whose memory counts as the notebook's own. */
void sampler_read(const struct nvml *nvml, int context, struct sample *sample);

#endif
