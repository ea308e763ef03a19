#include "runtime/monitor/history.h"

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

static void write_number(struct buffer *out, const char *before, long long value)
{
    if (value == UNKNOWN)
        buffer_printf(out, "%snull", before);
    else
        buffer_printf(out, "%s%lld", before, value);
}

static void write_sample(const struct sample *sample, struct buffer *out)
{
    buffer_printf(out, "{\"time\":%.6f,\"devices\":{", sample->time);
    for (unsigned i = 0; i < sample->count; i++) {
        const struct device_sample *device = &sample->devices[i];
        buffer_printf(out, "%s\"%u\":", i > 0 ? "," : "", device->index);
        write_number(out, "{\"used\":", device->used);
        write_number(out, ",\"own\":", device->own);
        write_number(out, ",\"load\":", device->load);
        buffer_printf(out, "}");
    }
    buffer_printf(out, "}}");
}

void history_write(const struct history *history, double since, struct buffer *out)
{
    buffer_printf(out, "{\"samples\":[");
    for (size_t i = 0, written = 0; i < history->sample_count; i++) {
        if (history->samples[i].time < since)
            continue;
        buffer_printf(out, "%s", written++ > 0 ? "," : "");
        write_sample(&history->samples[i], out);
    }
    buffer_printf(out, "],\"marks\":[");
    for (size_t i = 0, written = 0; i < history->mark_count; i++) {
        const struct mark *mark = &history->marks[i];
        if (mark->time >= since)
            buffer_printf(out, "%s{\"time\":%.6f,\"kind\":%d,\"cell\":%d,\"pid\":%d}",
                          written++ > 0 ? "," : "", mark->time, mark->kind, mark->cell, mark->pid);
    }
    buffer_printf(out, "]}");
}
