/*
 * The devices' memory and load over time, and the moments when cells began and ended.
 *
 * Its size is fixed. When the samples fill it, the older half is merged in pairs, so it always
 * reaches back to the start: coarsely for long ago, and sample by sample for lately.
 *
 * As JSON, with times in seconds of CLOCK_MONOTONIC and null for unknown:
 *
 *     {"samples": [{"time": 1.5, "devices": {"0": {"used": 1, "own": 1, "load": 1}}}],
 *      "marks": [{"time": 1.2, "kind": 1, "cell": 3, "pid": 99}]}
 */
#ifndef AFRESH_HISTORY_H
#define AFRESH_HISTORY_H

#include "protocol/json.h"

enum { SAMPLE_LIMIT = 2048, MARK_LIMIT = 4096, DEVICE_LIMIT = 56 }; /* 8 cards, split in 7 */
enum { UNKNOWN = -1 };

struct device_sample {
    unsigned index;
    int load;            /* percent */
    long long used, own; /* bytes: everyone's, and the context's */
};

struct sample {
    double time;
    unsigned count;
    struct device_sample devices[DEVICE_LIMIT];
};

struct mark {
    double time;
    int kind, cell, pid; /* the pid is the context's, so it changes at a reset */
};

/* Zero-initialised is empty. */
struct history {
    size_t sample_count, mark_count;
    struct sample samples[SAMPLE_LIMIT];
    struct mark marks[MARK_LIMIT];
};

void history_add_sample(struct history *history, const struct sample *sample);
void history_add_mark(struct history *history, struct mark mark);
/* What was recorded from `since` on. NULL if memory ran out. */
cJSON *history_describe(const struct history *history, double since);

#endif
