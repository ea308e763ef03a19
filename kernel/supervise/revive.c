#include "kernel/supervise/revive.h"

#include "kernel/os/reserve.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static bool is_waiting(const struct worker *worker)
{
    return worker->life == LIFE_FORKING && worker->channel == NO_DESCRIPTOR;
}

/* A rescuer would take its helper's refusal for a fault in the data, so it starts again instead. */
static const char *refuse(struct workers *workers, struct worker *worker, int error,
                          const char *why)
{
    if (worker->owner && worker->owner->role == ROLE_RESCUER)
        worker = worker->owner;
    channel_fail(worker->link, error, why);
    workers_end(workers, worker);
    return worker->role == ROLE_HELPER || worker->role == ROLE_STANDBY ? NULL : why;
}

const char *revive_refuse(struct workers *workers, struct worker *worker, int error)
{
    return refuse(workers, worker, error, strerror(error));
}

const char *revive_refuse_waiting(struct workers *workers, int error, const char *why)
{
    const char *refusal = NULL;
    for (struct worker *worker = workers_first(workers); worker; worker = worker->next)
        if (is_waiting(worker) && refuse(workers, worker, error, why))
            refusal = why;
    return refusal;
}

/* Recovery is what the reserve is for. */
static enum reserve reserve_from(const struct worker *worker)
{
    if (worker->role == ROLE_STANDBY)
        return RESERVE_FROM_HELPERS;
    bool recovers = worker->role != ROLE_HELPER || worker->owner->role == ROLE_RESCUER;
    return recovers ? RESERVE_NONE : RESERVE_FROM_HELPERS;
}

/* A dead snapshot is no failure here: the new channel closes, which reads as the worker's death. */
static bool ask_to_fork(const struct worker *snapshot, int channel)
{
    if (!snapshot || worker_send(snapshot, (struct frame){.type = FRAME_FORK}, channel))
        return true;
    return errno != EAGAIN && !is_shortage(errno);
}

static const char *fork_from(struct workers *workers, const struct worker *snapshot,
                             struct worker *worker)
{
    int ends[2];
    if (!channel_pair(ends))
        return revive_refuse(workers, worker, errno);
    worker->channel = ends[0];
    const char *refusal = NULL;
    if (!reserve_allows(reserve_from(worker), ends[0]) || !ask_to_fork(snapshot, ends[1]))
        refusal = revive_refuse(workers, worker, errno);
    close(ends[1]);
    return refusal;
}

const char *revive_context(struct workers *workers, enum role role)
{
    return workers_add(workers, role, 0, NO_DESCRIPTOR) ? NULL : strerror(ENOMEM);
}

const char *revive_helper(struct workers *workers, struct worker *owner, pid_t pid, int link)
{
    const struct worker *snapshot = pid > 0 ? workers_find_helper(workers, owner, pid) : NULL;
    if (pid > 0 && !snapshot) {
        close(link);
        return NULL;
    }
    struct worker *helper = workers_add(workers, ROLE_HELPER, 0, NO_DESCRIPTOR);
    if (!helper) {
        channel_fail(link, ENOMEM, strerror(ENOMEM));
        close(link);
        return NULL;
    }
    helper->owner = owner;
    helper->link = link;
    helper->wants_standby = pid == FROM_STANDBY;
    if (!reserve_allows(reserve_from(helper), link))
        return revive_refuse(workers, helper, errno);
    return snapshot ? fork_from(workers, snapshot, helper) : NULL;
}

void revive_standby(struct workers *workers, int orders)
{
    const struct worker *parent = workers_find(workers, ROLE_STANDBY);
    if (!parent)
        parent = workers_find(workers, ROLE_HOST);
    struct worker *standby =
        parent && parent->ready ? workers_add(workers, ROLE_STANDBY, 0, NO_DESCRIPTOR) : NULL;
    if (!standby) {
        close(orders);
        return;
    }
    standby->link = orders;
    fork_from(workers, parent, standby);
}

bool revive_awaits_standby(const struct workers *workers)
{
    for (const struct worker *worker = workers_first(workers); worker; worker = worker->next)
        if (is_waiting(worker) && worker->wants_standby)
            return true;
    return false;
}

bool revive_needs_host(const struct workers *workers)
{
    for (const struct worker *worker = workers_first(workers); worker; worker = worker->next)
        if (is_waiting(worker))
            return true;
    return false;
}

/* A rescuer waits too, since the first thing it needs is a fork of the host. */
const char *revive_advance(struct workers *workers)
{
    const struct worker *host = workers_find(workers, ROLE_HOST);
    if (!host || !host->ready)
        return NULL;
    const struct worker *lifeboat = workers_find(workers, ROLE_LIFEBOAT);
    const struct worker *standby = workers_find(workers, ROLE_STANDBY);
    const char *refusal = NULL;
    for (struct worker *worker = workers_first(workers); worker; worker = worker->next) {
        const struct worker *parent = worker->wants_standby && standby ? standby : host;
        if (!is_waiting(worker) || !parent->ready)
            continue;
        const char *why =
            fork_from(workers, worker->role == ROLE_RESCUER ? lifeboat : parent, worker);
        if (why)
            refusal = why;
    }
    return refusal;
}
