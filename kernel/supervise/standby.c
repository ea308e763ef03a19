#include "kernel/supervise/standby.h"

#include "kernel/supervise/revive.h"

#include <signal.h>

/*
 * Without privileges a low priority cannot be raised again, and the next context would inherit it.
 * So the standby is stopped while cells run, but for a slice in which to let go of any file lock.
 */
enum { QUIET_MS = 250, PERIOD_MS = 1000, SLICE_MS = 20 };

static pid_t pid_of(const struct workers *workers, enum role role)
{
    const struct worker *worker = workers_find(workers, role);
    return worker ? worker->pid : 0;
}

static void end_both(struct workers *workers)
{
    for (struct worker *worker; (worker = workers_find(workers, ROLE_STANDBY));)
        workers_end(workers, worker);
}

static struct worker *find_importer(const struct workers *workers)
{
    struct worker *newest = workers_find(workers, ROLE_STANDBY);
    return newest && !newest->ready ? newest : NULL;
}

static void end_if_stale(struct standby *standby, struct workers *workers)
{
    pid_t host = pid_of(workers, ROLE_HOST), context = pid_of(workers, ROLE_CONTEXT);
    if (host != standby->host || context != standby->context)
        end_both(workers);
    standby->host = host;
    standby->context = context;
}

void standby_order(struct standby *standby, struct workers *workers,
                   const struct pressure *pressure, int orders, bool extends)
{
    end_if_stale(standby, workers);
    if (extends)
        workers_end(workers, find_importer(workers));
    else
        end_both(workers);
    if (orders != NO_DESCRIPTOR && headroom_is_ample(pressure_measure(pressure)))
        revive_standby(workers, orders);
    else
        descriptor_close(&orders);
}

void standby_on_asleep(struct workers *workers, struct worker *sleeper)
{
    sleeper->ready = true;
    for (struct worker *older = sleeper->next; older; older = older->next)
        if (older->role == ROLE_STANDBY)
            workers_end(workers, older);
}

static void set_running(struct standby *standby, const struct worker *worker, bool runs)
{
    if (worker->life == LIFE_RUNNING && runs == (standby->stopped == worker->pid)) {
        kill(worker->pid, runs ? SIGCONT : SIGSTOP);
        standby->stopped = runs ? 0 : worker->pid;
    }
}

/* Returns when to call it again. */
static instant run_in_slices(struct standby *standby, const struct worker *importer, instant now)
{
    instant start = now - now % PERIOD_MS;
    bool runs = now < start + SLICE_MS;
    set_running(standby, importer, runs);
    return start + (runs ? SLICE_MS : PERIOD_MS);
}

/* With no lifeboat, the host has all that the context has, or snapshots are off. */
static bool has_to_ask(const struct standby *standby, const struct workers *workers)
{
    return !standby->has_asked && workers_find(workers, ROLE_LIFEBOAT);
}

void standby_advance(struct standby *standby, struct workers *workers, const struct worker *idle)
{
    instant now = clock_now();
    end_if_stale(standby, workers);
    if (!idle) {
        standby->quiet_at = NEVER;
        standby->has_asked = false;
    } else if (standby->quiet_at == NEVER) {
        standby->quiet_at = now + QUIET_MS;
    }
    bool is_quiet = idle && is_due_at(standby->quiet_at, now);
    const struct worker *newest = workers_find(workers, ROLE_STANDBY);
    bool is_importing = newest && !newest->ready;
    standby->next_turn = NEVER;
    if (is_importing && !is_quiet && !revive_awaits_standby(workers))
        standby->next_turn = earlier(run_in_slices(standby, newest, now), standby->quiet_at);
    else if (newest) /* it may have been stopped just as it fell asleep */
        set_running(standby, newest, true);

    if (is_importing || !has_to_ask(standby, workers))
        return;
    if (is_quiet) {
        worker_send(idle, (struct frame){.type = FRAME_LEISURE}, NO_DESCRIPTOR);
        standby->has_asked = true;
    } else {
        standby->next_turn = standby->quiet_at;
    }
}

instant standby_next_turn(const struct standby *standby)
{
    return standby->next_turn;
}
