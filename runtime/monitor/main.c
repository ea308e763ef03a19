/*
 * The device monitor answers questions about the GPUs, and samples them from the first cell on,
 * until its channel closes.
 *
 * It is the only process that loads NVML. That library opens the device files and can block for
 * seconds, so it belongs neither in a process that forks nor in the kernel's loop.
 */
#include "protocol/channel.h"
#include "runtime/monitor/reading.h"
#include "runtime/monitor/sampler.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

/* A FRAME_DEVICES's number. afresh/gpu/history.py has the same list. */
enum question {
    ASK_READING,
    ASK_HISTORY, /* part: a double, the time to start from */
    TELL_MARK,   /* not a call. Part: a struct note */
};

struct note {
    double time;
    int32_t kind, cell, pid;
    int32_t wants_sample;
};

/* However slow the driver, sampling rests this many times as long as it works, on average. */
static const double rest_ratio = 200;
static const double burst_seconds = 2; /* of rest that may be owed */
static const double default_interval = 1, longest_interval = 3600;

static struct {
    struct nvml nvml;
    bool loaded;
    bool started;
    int context;
    double interval; /* 0 turns sampling off */
    double due, rested_at;
    struct history history;
} monitor;

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double later(double first, double second)
{
    return first > second ? first : second;
}

static double read_interval(void)
{
    const char *setting = getenv("AFRESH_SAMPLE_SECONDS");
    if (!setting)
        return default_interval;
    char *end;
    double interval = strtod(setting, &end);
    bool is_number = end != setting && *end == '\0';
    if (is_number && interval >= 0 && interval <= longest_interval)
        return interval;
    return default_interval;
}

static bool load(struct buffer *why)
{
    if (!monitor.loaded)
        monitor.loaded = nvml_load(&monitor.nvml, why);
    return monitor.loaded;
}

static bool is_sampling(void)
{
    return monitor.started && monitor.loaded && monitor.interval > 0;
}

static void take_sample(void)
{
    double worked = seconds(CLOCK_PROCESS_CPUTIME_ID);
    struct sample sample = {.time = seconds(CLOCK_MONOTONIC)};
    sampler_read(&monitor.nvml, monitor.context, &sample);
    history_add_sample(&monitor.history, &sample);
    worked = seconds(CLOCK_PROCESS_CPUTIME_ID) - worked;

    double now = seconds(CLOCK_MONOTONIC);
    monitor.rested_at = later(monitor.rested_at, now) + worked * rest_ratio;
    monitor.due = now + monitor.interval;
}

/* Takes a sample if one is due. Returns how many milliseconds to wait, or -1 for ever. */
static int advance(void)
{
    while (is_sampling()) {
        double allowed = monitor.rested_at - burst_seconds;
        double wait = later(monitor.due, allowed) - seconds(CLOCK_MONOTONIC);
        if (wait > 0)
            return (int)(wait * 1000) + 1;
        take_sample();
    }
    return -1;
}

static bool read_part(const struct frame *frame, void *into, size_t size)
{
    if (frame->part_count != 1 || frame->parts[0].size != size)
        return false;
    memcpy(into, frame->parts[0].data, size);
    return true;
}

static void take_note(const struct frame *frame)
{
    struct note note;
    if (!read_part(frame, &note, sizeof note))
        return;
    history_add_mark(&monitor.history, (struct mark){note.time, note.kind, note.cell, note.pid});
    monitor.context = note.pid;
    if (note.wants_sample)
        monitor.due = 0;
    if (!monitor.started && monitor.interval > 0) {
        struct buffer why = {0};
        load(&why);
        buffer_free(&why);
    }
    monitor.started = true;
}

static void answer(const struct frame *frame, int call)
{
    struct buffer why = {0}, text = {0};
    double since;
    if (frame->number == ASK_HISTORY && read_part(frame, &since, sizeof since))
        json_write(&text, history_describe(&monitor.history, since));
    else if (load(&why))
        json_write(&text, reading_take(&monitor.nvml));
    else
        json_write(&text, reading_of_absence(buffer_bytes(&why)));

    if (text.failed)
        descriptor_close(&call);
    channel_answer(call, 0, buffer_bytes(&text));
    buffer_free(&text);
    buffer_free(&why);
}

int main(void)
{
    /* Some clients interrupt a cell by signalling every descendant of the kernel. */
    signal(SIGINT, SIG_IGN);
    monitor.interval = read_interval();
    for (;;) {
        if (poll(&(struct pollfd){INHERITED_CHANNEL, POLLIN, 0}, 1, advance()) <= 0)
            continue;
        struct delivery delivery;
        enum channel_result result = channel_receive(INHERITED_CHANNEL, &delivery, MSG_DONTWAIT);
        if (result == CHANNEL_CLOSED)
            return 0;
        if (result != CHANNEL_FRAME)
            continue;
        if (delivery.frame.number == TELL_MARK)
            take_note(&delivery.frame);
        else
            answer(&delivery.frame, delivery_take_descriptor(&delivery));
        delivery_free(&delivery);
    }
}
