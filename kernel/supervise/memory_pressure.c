#include "kernel/supervise/memory_pressure.h"

#include "kernel/os/process.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define MIB (INT64_C(1) << 20)
#define RESERVE_LIMIT (2048 * MIB)
#define BYTES_PER_MS (16 * MIB) /* about as fast as a few threads can fill huge pages */

#define NOTABLE_GROWTH (8 * MIB) /* more than any cell copies just by running */

enum { CHECK_FALLING_MS = 1, CHECK_MIN_MS = 10, CHECK_MAX_MS = 1000, REWEIGH_MS = 5000 };
enum { FIRST_TO_GO = 1000 }; /* as an OOM preference */
enum { PAUSE_LIMIT_MS = 5000 };
enum { DYING_MS = 30000 }; /* a huge process is reaped long after it was killed */

/* Version 1 comes first: where both are mounted, it is the one that has the memory controller. */
static const struct cgroup_files {
    const char *membership, *mount, *limit, *usage, *events, *active_cache, *inactive_cache;
} versions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "memory.oom_control", "\ntotal_active_file ", "\ntotal_inactive_file "},
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "memory.events", "\nactive_file ",
     "\ninactive_file "},
};

static int64_t count_oom_kills(const struct pressure *pressure)
{
    int64_t count = -1;
    if (pressure->files)
        count = read_number("\noom_kill ", "%s/%s", pressure->cgroup.data, pressure->files->events);
    return count >= 0 ? count : read_number("\noom_kill ", "/proc/vmstat");
}

static void note_oom_kills(struct pressure *pressure)
{
    int64_t count = count_oom_kills(pressure);
    if (count > pressure->oom_kills)
        pressure->oom_killed_at = clock_now();
    pressure->oom_kills = count;
}

bool pressure_saw_oom_kill(struct pressure *pressure)
{
    note_oom_kills(pressure);
    bool recent = pressure->oom_killed_at != NEVER && !is_due(pressure->oom_killed_at + DYING_MS);
    pressure->oom_killed_at = NEVER;
    return recent;
}

void pressure_open(struct pressure *pressure)
{
    *pressure = (struct pressure){.check_at = clock_now(), .available_when_weighed = INT64_MAX};
    struct buffer memberships = {0};
    buffer_read_file(&memberships, "/proc/self/cgroup", 1 << 20);
    for (size_t i = 0; i < COUNT_OF(versions) && !pressure->files; i++) {
        const char *path = strstr(buffer_bytes(&memberships).data, versions[i].membership);
        if (!path)
            continue;
        path += strlen(versions[i].membership);
        pressure->files = &versions[i];
        buffer_printf(&pressure->cgroup, "%s%.*s", versions[i].mount, (int)strcspn(path, "\n"),
                      path);
    }
    buffer_free(&memberships);
    pressure->oom_kills = count_oom_kills(pressure);
}

static void consider(struct headroom *tightest, int64_t total, int64_t available)
{
    available = available > 0 ? available : 0; /* a cgroup may be over its limit */
    int64_t reserve = total / 6 < RESERVE_LIMIT ? total / 6 : RESERVE_LIMIT;
    if (available - reserve < tightest->available - tightest->reserve)
        *tightest = (struct headroom){total, available, reserve};
}

struct headroom pressure_measure(const struct pressure *pressure)
{
    struct headroom tightest = {.available = INT64_MAX};
    int64_t machine = read_number("MemTotal:", "/proc/meminfo") * 1024;
    if (machine > 0)
        consider(&tightest, machine, read_number("MemAvailable:", "/proc/meminfo") * 1024);

    /* Any ancestor may set the limit. In a container, only the top of the path may exist. */
    const struct cgroup_files *files = pressure->files;
    char group[PATH_MAX];
    snprintf(group, sizeof group, "%s", buffer_bytes(&pressure->cgroup).data);
    for (; files && strlen(group) >= strlen(files->mount); *strrchr(group, '/') = '\0') {
        int64_t limit = read_number("", "%s/%s", group, files->limit);
        if (limit <= 0 || limit >= machine)
            continue;
        int64_t cache = read_number(files->active_cache, "%s/memory.stat", group) +
                        read_number(files->inactive_cache, "%s/memory.stat", group);
        consider(&tightest, limit, limit - read_number("", "%s/%s", group, files->usage) + cache);
    }
    return tightest;
}

bool headroom_is_ample(struct headroom room)
{
    return room.available > 2 * room.reserve;
}

struct weight {
    int64_t resident, share, own; /* bytes; all 0 for a process that is exiting */
};

/* In one read, since the figures of two moments cannot be set against each other. */
static struct weight weigh(const struct worker *worker)
{
    struct weight weight = {0};
    if (!worker)
        return weight;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/smaps_rollup", worker->pid);
    struct buffer text = {0};
    if (buffer_read_file(&text, path, 1 << 20) && text.size)
        weight = (struct weight){.resident = number_after("\nRss:", &text) * 1024,
                                 .share = number_after("\nPss:", &text) * 1024,
                                 .own = number_after("\nPrivate_Dirty:", &text) * 1024};
    buffer_free(&text);
    return weight;
}

static struct relief drop(struct worker *snapshot, int64_t held)
{
    struct relief relief = {.snapshot = snapshot};
    /* If memory runs out before it has gone, Linux must not take the context as well. */
    process_set_oom_preference(snapshot->pid, FIRST_TO_GO);
    bool is_host = snapshot->role == ROLE_HOST;
    snprintf(relief.notice, sizeof relief.notice,
             "afresh: memory is short, so the %s was dropped (snapshots held %lld MiB). %s\n",
             is_host ? "host" : "lifeboat", (long long)(held / MIB),
             is_host ? "The next reset may have to import and copy everything."
                     : "A crash in this cell would lose recent variables.");
    return relief;
}

/* A snapshot takes time to die, and a context that ran out meanwhile would have no copy left. */
static void pause_context(struct pressure *pressure, const struct worker *context)
{
    kill(context->pid, SIGSTOP);
    pressure->paused = context->pid;
    pressure->resume_at = clock_now() + PAUSE_LIMIT_MS;
}

/* Whether most of what has gone since the last weighing is copies of the snapshots' pages. */
static bool is_being_rewritten(const struct pressure *pressure, struct headroom room, int64_t held)
{
    int64_t growth = held > pressure->held_when_weighed ? held - pressure->held_when_weighed : 0;
    return growth >= NOTABLE_GROWTH &&
           growth >= (pressure->available_when_weighed - room.available) / 2;
}

/* Nothing is dropped unless the snapshots hold much, or are using up the last of the memory. */
static struct relief choose_relief(struct pressure *pressure, const struct workers *workers,
                                   struct headroom room)
{
    struct worker *context = workers_find(workers, ROLE_CONTEXT);
    struct worker *host = workers_find(workers, ROLE_HOST);
    struct worker *lifeboat = workers_find(workers, ROLE_LIFEBOAT);
    if (!context || (!host && !lifeboat))
        return (struct relief){0};
    /*
     * A dying context leaves its pages to the snapshots, which then look heavy just when they are
     * needed. So it is weighed last, and must be whole. The OOM killer may strip it before it
     * exits.
     */
    struct weight of_host = weigh(host), of_lifeboat = weigh(lifeboat), of_context = weigh(context);
    if (!of_context.resident || count_oom_kills(pressure) > pressure->oom_kills)
        return (struct relief){0};
    /* What the three hold together, less what the context would hold alone. */
    int64_t held = of_host.share + of_lifeboat.share + of_context.share - of_context.resident;
    int64_t much = room.reserve / 4 > 64 * MIB ? room.reserve / 4 : 64 * MIB;
    if (room.available < much && is_being_rewritten(pressure, room, held) && held < much)
        much = held;
    /* A new host grows as it starts, and one starts after a drop. */
    bool may_start_host = held >= much || (host && !host->ready);
    pressure->held_when_weighed = may_start_host ? INT64_MAX : held;
    if (held < much)
        return (struct relief){0};
    pause_context(pressure, context);
    bool lifeboat_helps = lifeboat && (!host || held - of_host.own >= much / 2);
    return drop(lifeboat_helps ? lifeboat : host, held);
}

/* Its memory is about to come back, and until then would be charged to the other snapshot. */
static bool snapshot_is_dying(const struct workers *workers)
{
    for (const struct worker *worker = workers_first(workers); worker; worker = worker->next)
        if (worker->life == LIFE_DOOMED &&
            (worker_is_snapshot(worker) || worker->role == ROLE_STANDBY))
            return true;
    return false;
}

static void resume_context_if_due(struct pressure *pressure, const struct workers *workers)
{
    if (!pressure->paused || (snapshot_is_dying(workers) && !is_due(pressure->resume_at)))
        return;
    if (workers_find_pid(workers, pressure->paused))
        kill(pressure->paused, SIGCONT);
    pressure->paused = 0;
}

/* Weighing walks page tables, so it is repeated only when things have got worse, or seldom. */
static bool is_worth_weighing(const struct pressure *pressure, struct headroom room)
{
    int64_t step = (room.available < room.reserve / 2 ? room.available / 4 : room.reserve / 8);
    step = step > NOTABLE_GROWTH + MIB ? step : NOTABLE_GROWTH + MIB;
    bool is_worse = room.available < pressure->available_when_weighed - step;
    return is_worse || is_due(pressure->weighed_at + REWEIGH_MS);
}

/* No longer than a process would need to use up the memory, down to half of the reserve. */
static instant time_to_next_check(const struct pressure *pressure, struct headroom room)
{
    int64_t wait = (room.available - room.reserve / 2) / BYTES_PER_MS;
    if (wait < CHECK_MIN_MS)
        return room.available < pressure->available - MIB ? CHECK_FALLING_MS : CHECK_MIN_MS;
    return wait < CHECK_MAX_MS ? wait : CHECK_MAX_MS;
}

struct relief pressure_advance(struct pressure *pressure, const struct workers *workers)
{
    struct relief relief = {0};
    resume_context_if_due(pressure, workers);
    if (!is_due(pressure->check_at))
        return relief;
    struct headroom room = pressure_measure(pressure);
    if (headroom_is_ample(room))
        pressure->available_when_weighed = INT64_MAX; /* the next shortage is a new one */
    else
        relief.snapshot = workers_find(workers, ROLE_STANDBY);

    if (!relief.snapshot && room.available < room.reserve && !snapshot_is_dying(workers) &&
        is_worth_weighing(pressure, room)) {
        relief = choose_relief(pressure, workers, room);
        pressure->weighed_at = clock_now();
        pressure->available_when_weighed = relief.snapshot ? INT64_MAX : room.available;
    }
    note_oom_kills(pressure);
    pressure->check_at = clock_now() + time_to_next_check(pressure, room);
    pressure->available = room.available;
    return relief;
}

instant pressure_next_turn(const struct pressure *pressure)
{
    return pressure->check_at;
}
