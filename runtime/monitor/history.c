#include "runtime/monitor/history.h"

#include <stdio.h>
#include <string.h>

static long long larger(long long a, long long b)
{
    return a > b ? a : b;
}

/* Memory keeps its peak, which is what runs out. Load is averaged. */
static struct sample merge(const struct sample *early, const struct sample *late)
{
    struct sample merged = *late;
    for (unsigned i = 0; i < merged.count && i < early->count; i++) {
        struct device_sample *into = &merged.devices[i];
        const struct device_sample *from = &early->devices[i];
        if (from->index != into->index)
            continue;
        into->used = larger(into->used, from->used);
        into->own = larger(into->own, from->own);
        if (from->load != UNKNOWN)
            into->load = into->load == UNKNOWN ? from->load : (into->load + from->load) / 2;
    }
    return merged;
}

void history_add_sample(struct history *history, const struct sample *sample)
{
    enum { HALF = SAMPLE_LIMIT / 2, QUARTER = SAMPLE_LIMIT / 4 };
    struct sample *samples = history->samples;
    if (history->sample_count == SAMPLE_LIMIT) {
        for (size_t i = 0; i < QUARTER; i++)
            samples[i] = merge(&samples[2 * i], &samples[2 * i + 1]);
        memmove(samples + QUARTER, samples + HALF, HALF * sizeof *samples);
        history->sample_count -= QUARTER;
    }
    samples[history->sample_count++] = *sample;
}

void history_add_mark(struct history *history, struct mark mark)
{
    enum { DROPPED = MARK_LIMIT / 4 };
    if (history->mark_count == MARK_LIMIT) {
        history->mark_count -= DROPPED;
        memmove(history->marks, history->marks + DROPPED, history->mark_count * sizeof mark);
    }
    history->marks[history->mark_count++] = mark;
}

static cJSON *describe_sample(const struct sample *sample)
{
    cJSON *devices = cJSON_CreateObject();
    for (unsigned i = 0; i < sample->count; i++) {
        const struct device_sample *device = &sample->devices[i];
        char index[sizeof "4294967295"];
        snprintf(index, sizeof index, "%u", device->index);
        cJSON *amounts =
            JSON_OBJECT({"used", json_amount(device->used)}, {"own", json_amount(device->own)},
                        {"load", json_amount(device->load)});
        if (!cJSON_AddItemToObject(devices, index, amounts)) {
            cJSON_Delete(amounts);
            cJSON_Delete(devices);
            return NULL;
        }
    }
    return JSON_OBJECT({"time", cJSON_CreateNumber(sample->time)}, {"devices", devices});
}

static cJSON *describe_mark(const struct mark *mark)
{
    return JSON_OBJECT({"time", cJSON_CreateNumber(mark->time)}, {"kind", json_integer(mark->kind)},
                       {"cell", json_integer(mark->cell)}, {"pid", json_integer(mark->pid)});
}

cJSON *history_describe(const struct history *history, double since)
{
    cJSON *samples = cJSON_CreateArray(), *marks = cJSON_CreateArray();
    for (size_t i = 0; i < history->sample_count; i++)
        if (history->samples[i].time >= since)
            samples = json_append(samples, describe_sample(&history->samples[i]));
    for (size_t i = 0; i < history->mark_count; i++)
        if (history->marks[i].time >= since)
            marks = json_append(marks, describe_mark(&history->marks[i]));
    return JSON_OBJECT({"samples", samples}, {"marks", marks});
}
