#include "kernel/supervise/supervisor.h"

#include "kernel/os/process.h"
#include "kernel/os/reserve.h"
#include "kernel/supervise/revive.h"
#include "protocol/mark.h"
#include "protocol/message.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    RETAKE_LIMIT = 4,
    /* Snapshots share the context's pages, so killing one frees little. A helper loses no work. */
    HOST_OOM_PREFERENCE = 10,
    CONTEXT_OOM_PREFERENCE = 20,
    HELPER_OOM_PREFERENCE = 500,
    STANDBY_OOM_PREFERENCE = 1000,
};

/* Looks the event up and acts on it. An action on one worker is left to the caller, who has it. */
static enum action handle(struct supervisor *supervisor, enum event event);

static struct news take_news(struct supervisor *supervisor)
{
    struct news news = supervisor->news;
    supervisor->news = (struct news){0};
    return news;
}

/* Recovering. */

static void bury(struct supervisor *supervisor)
{
    descriptor_close(&supervisor->take_over_call);
    buffer_free(&supervisor->family);
    supervisor->news.context_lost = true;
}

/* Recovery never gives up, since the cause may pass, but nobody is kept waiting for that. */
static void on_setback(struct supervisor *supervisor, const char *why)
{
    handle(supervisor, EVENT_SETBACK);
    if (!lifecycle_is_stuck(&supervisor->lifecycle))
        return;
    if (!lifecycle_has_served(&supervisor->lifecycle))
        fatal("could not start a context: %s", why);
    const struct ending *ending = crash_ending(&supervisor->crash);
    struct ending_words cause = ending ? ending_words(*ending) : (struct ending_words){"was lost"};
    snprintf(supervisor->failure, sizeof supervisor->failure,
             "the context %s, and a new one cannot be started yet (%s). The snapshots are kept, "
             "and the next cell tries again",
             cause.text, why);
    supervisor->news.failure = supervisor->failure;
}

/* `refusal` is why the context or the rescuer could not be started, or NULL if nothing failed. */
static void recover_if_refused(struct supervisor *supervisor, const char *refusal)
{
    if (refusal && handle(supervisor, EVENT_REFUSAL) == ACTION_BURY)
        on_setback(supervisor, refusal);
}

static void record_death(struct supervisor *supervisor, const struct worker *dead)
{
    struct death death = {.ending = dead->ending,
                          .of_rescuer = dead->role == ROLE_RESCUER,
                          .was_ready = dead->ready,
                          .after_oom_kill = pressure_saw_oom_kill(supervisor->pressure)};
    bool is_setback = blame_on_death(&supervisor->blame, death);
    if (!crash_ending(&supervisor->crash)) /* failed attempts at recovery are no generations */
        supervisor->generation++;
    crash_record(&supervisor->crash, death.ending, death.after_oom_kill);
    bury(supervisor);
    if (is_setback) {
        char why[REASON_SIZE];
        snprintf(why, sizeof why, "the last %s", ending_words(death.ending).text);
        on_setback(supervisor, why);
    }
}

static void on_context_death(struct supervisor *supervisor, const struct worker *dead)
{
    if (handle(supervisor, EVENT_DEATH) == ACTION_RECORD_DEATH)
        record_death(supervisor, dead);
}

static void kill_overdue(struct supervisor *supervisor, enum role role)
{
    struct worker *overdue = workers_find(supervisor->workers, role);
    if (!overdue)
        return;
    workers_end(supervisor->workers, overdue);
    overdue->ending = (struct ending){.signal = SIGKILL};
    on_context_death(supervisor, overdue);
}

/* Starting. */

static void on_host_failure(struct supervisor *supervisor, const struct host_failure *failure)
{
    if (!lifecycle_has_served(&supervisor->lifecycle))
        fatal("%s", failure->why);
    host_retry_later(&supervisor->host, failure);
    recover_if_refused(supervisor,
                       revive_refuse_waiting(supervisor->workers, failure->error, failure->why));
}

static void ensure_host(struct supervisor *supervisor)
{
    if (workers_find(supervisor->workers, ROLE_HOST) || lifecycle_is_ending(&supervisor->lifecycle))
        return;
    struct host_failure failure;
    if (!host_start(&supervisor->host, supervisor->workers, &failure))
        on_host_failure(supervisor, &failure);
}

static void start_context(struct supervisor *supervisor)
{
    struct workers *workers = supervisor->workers;
    struct attempt attempt = blame_plan_attempt(&supervisor->blame);
    if (attempt.without_host)
        workers_end(workers, workers_find(workers, ROLE_HOST));
    if (attempt.without_lifeboat)
        workers_end(workers, workers_find(workers, ROLE_LIFEBOAT));
    enum role role = workers_find(workers, ROLE_LIFEBOAT) ? ROLE_RESCUER : ROLE_CONTEXT;
    recover_if_refused(supervisor, revive_context(workers, role));
    if (revive_needs_host(workers))
        ensure_host(supervisor);
}

static cJSON *describe_job(const struct supervisor *supervisor, int64_t execution_count)
{
    const struct ending *ending = crash_ending(&supervisor->crash);
    return JSON_OBJECT(
        {"count", json_integer(execution_count)},
        {"failed_starts", json_integer(blame_failed_starts(&supervisor->blame))},
        {"failed_rescues", json_integer(blame_failed_rescues(&supervisor->blame))},
        {"available", json_integer(pressure_measure(supervisor->pressure).available)},
        {"ending", ending ? process_describe_ending(*ending) : cJSON_CreateNull()});
}

/* Parts: JSON facts, the dead context's traceback, then the header and content of its request. */
static bool send_job(const struct supervisor *supervisor, const struct worker *worker,
                     struct handover handover)
{
    struct buffer facts = {0};
    json_write(&facts, describe_job(supervisor, handover.execution_count));
    struct bytes parts[4] = {buffer_bytes(&facts), crash_trace(&supervisor->crash)};
    struct frame job = {.type = worker->role == ROLE_RESCUER ? FRAME_RESCUE : FRAME_START,
                        .parts = parts,
                        .part_count = 2};
    if (handover.request) {
        parts[job.part_count++] = handover.request[BODY_HEADER];
        parts[job.part_count++] = handover.request[BODY_CONTENT];
    }
    bool sent = !facts.failed && worker_send(worker, job, NO_DESCRIPTOR);
    int error = facts.failed ? ENOMEM : errno;
    buffer_free(&facts);
    errno = error;
    return sent;
}

/* Swapping. */

/* A newer snapshot makes the lifeboat stale, and a clean one the host as well. */
static void put_in_use(struct supervisor *supervisor, struct worker *snapshot)
{
    struct workers *workers = supervisor->workers;
    if (process_was_killed(snapshot->pid)) {
        workers_end(workers, snapshot);
        supervisor->snapshot_lost = true;
        return;
    }
    workers_end(workers, workers_find(workers, ROLE_LIFEBOAT));
    if (snapshot->role == ROLE_HOST)
        workers_end(workers, workers_find(workers, ROLE_HOST));
    snapshot->owner = NULL;
}

static void swap(struct supervisor *supervisor, struct worker *successor)
{
    struct workers *workers = supervisor->workers;
    struct worker *old = successor->owner;
    json_write(&supervisor->family, workers_describe_family(workers, old));
    if (old->role == ROLE_CONTEXT) /* a recovery was counted at the death */
        supervisor->generation++;
    successor->owner = NULL;
    workers_end(workers, old);
    /* If it has no snapshot, the old ones stay: they are all that a crash could fall back on. */
    for (struct worker *owned = workers_first(workers); owned; owned = owned->next)
        if (owned->owner == successor && worker_is_alive(owned))
            put_in_use(supervisor, owned);
    /* If memory is short, the next statement may need what the old snapshots give back. */
    workers->is_in_a_hurry = headroom_is_ample(pressure_measure(supervisor->pressure));
    successor->role = ROLE_CONTEXT;
    process_set_oom_preference(successor->pid, CONTEXT_OOM_PREFERENCE);
}

static void finish_swap(struct supervisor *supervisor)
{
    /* The list is only shown to the user, so the reset does not fail for want of it. */
    struct bytes ended =
        supervisor->family.failed ? bytes_of("[]") : buffer_bytes(&supervisor->family);
    channel_answer(supervisor->take_over_call, supervisor->generation, ended);
    supervisor->take_over_call = NO_DESCRIPTOR;
    buffer_free(&supervisor->family);
}

/* Stopping. */

static void ask_to_leave(struct supervisor *supervisor)
{
    const struct worker *context = workers_find(supervisor->workers, ROLE_CONTEXT);
    if (!context || !worker_send(context, (struct frame){.type = FRAME_SHUTDOWN}, NO_DESCRIPTOR))
        handle(supervisor, EVENT_STOP);
}

static enum action handle(struct supervisor *supervisor, enum event event)
{
    enum action action = lifecycle_step(&supervisor->lifecycle, event, clock_now());
    switch (action) {
    case ACTION_IGNORE:
    case ACTION_WAIT:
    case ACTION_SWAP:
    case ACTION_ASK_LAST_WORDS:
    case ACTION_RECORD_DEATH:
        break;
    case ACTION_START:
        start_context(supervisor);
        break;
    case ACTION_SERVE:
        blame_on_ready(&supervisor->blame);
        crash_forget(&supervisor->crash);
        break;
    case ACTION_FINISH_SWAP:
        finish_swap(supervisor);
        break;
    case ACTION_KILL_CONTEXT:
        kill_overdue(supervisor, ROLE_CONTEXT);
        break;
    case ACTION_KILL_RESCUER:
        blame_on_overdue_rescue(&supervisor->blame);
        kill_overdue(supervisor, ROLE_RESCUER);
        break;
    case ACTION_BURY:
        bury(supervisor);
        break;
    case ACTION_ASK_TO_LEAVE:
        ask_to_leave(supervisor);
        break;
    case ACTION_KILL_ALL:
        workers_end_all(supervisor->workers);
        break;
    }
    return action;
}

/* What the rest of the kernel calls. */

void supervisor_start(struct supervisor *supervisor, struct workers *workers,
                      struct pressure *pressure, struct interpreter interpreter)
{
    *supervisor = (struct supervisor){
        .workers = workers, .pressure = pressure, .take_over_call = NO_DESCRIPTOR};
    host_open(&supervisor->host, interpreter, crash_open(&supervisor->crash));
    if (!mark_is_possible())
        log_line("the hard limit on file locks (ulimit -Hx) is finite, so what cells start will "
                 "outlive the kernel if it is killed with SIGKILL");
    start_context(supervisor);
}

struct worker *supervisor_context(const struct supervisor *supervisor)
{
    bool serving = lifecycle_phase(&supervisor->lifecycle) == PHASE_SERVING;
    return serving ? workers_find(supervisor->workers, ROLE_CONTEXT) : NULL;
}

int supervisor_generation(const struct supervisor *supervisor)
{
    return supervisor->generation;
}

bool supervisor_has_stopped(const struct supervisor *supervisor)
{
    return lifecycle_phase(&supervisor->lifecycle) == PHASE_STOPPED;
}

void supervisor_on_host_ready(struct supervisor *supervisor, struct worker *host,
                              struct buffer *warnings)
{
    host->ready = true;
    host_on_ready(&supervisor->host);
    if (!lifecycle_has_served(&supervisor->lifecycle)) /* later hosts would only repeat them */
        host_read_log(&supervisor->host, warnings);
}

struct news supervisor_on_hello(struct supervisor *supervisor, struct worker *worker, pid_t pid,
                                struct handover handover)
{
    if (worker->life != LIFE_FORKING)
        return take_news(supervisor);
    worker->pid = pid;
    worker->life = LIFE_RUNNING;
    if (worker->role == ROLE_RESCUER)
        handle(supervisor, EVENT_RESCUER_BORN);
    bool sent;
    if (worker->role == ROLE_HELPER) {
        process_set_oom_preference(pid, HELPER_OOM_PREFERENCE);
        sent = worker_send(worker, (struct frame){.type = FRAME_LINK}, worker->link);
    } else if (worker->role == ROLE_STANDBY) {
        process_set_oom_preference(pid, STANDBY_OOM_PREFERENCE);
        sent = worker_send(worker, (struct frame){.type = FRAME_ERRAND}, worker->link);
    } else {
        process_set_oom_preference(pid, CONTEXT_OOM_PREFERENCE);
        sent = send_job(supervisor, worker, handover);
    }
    if (!sent && is_shortage(errno))
        recover_if_refused(supervisor, revive_refuse(supervisor->workers, worker, errno));
    descriptor_close(&worker->link);
    return take_news(supervisor);
}

struct news supervisor_on_failed_birth(struct supervisor *supervisor, struct worker *worker,
                                       int error)
{
    recover_if_refused(supervisor, revive_refuse(supervisor->workers, worker, error));
    return take_news(supervisor);
}

void supervisor_on_ready(struct supervisor *supervisor, struct worker *context)
{
    context->ready = true;
    handle(supervisor, EVENT_READY);
}

void supervisor_on_begin(struct supervisor *supervisor, bool has_request)
{
    if (has_request)
        blame_on_request_begun(&supervisor->blame);
    crash_empty_log(&supervisor->crash);
}

void supervisor_on_snapshot(struct supervisor *supervisor, struct worker *worker, enum role role,
                            pid_t pid, int channel)
{
    struct worker *snapshot = workers_add(supervisor->workers, role, pid, channel);
    if (!snapshot) {
        close(channel); /* which makes it exit; the earlier snapshots still stand */
        return;
    }
    snapshot->ready = true;
    snapshot->owner = worker;
    /* Linux may kill again before the context's memory is back. The lifeboat has the newer data. */
    process_set_oom_preference(pid, role == ROLE_HOST ? HOST_OOM_PREFERENCE : 0);
    if (worker->role == ROLE_CONTEXT)
        put_in_use(supervisor, snapshot);
}

struct news supervisor_on_revive(struct supervisor *supervisor, struct worker *owner, pid_t pid,
                                 int link)
{
    if (lifecycle_is_ending(&supervisor->lifecycle)) {
        close(link);
        return take_news(supervisor);
    }
    recover_if_refused(supervisor, revive_helper(supervisor->workers, owner, pid, link));
    if (revive_needs_host(supervisor->workers))
        ensure_host(supervisor);
    return take_news(supervisor);
}

bool supervisor_take_over(struct supervisor *supervisor, struct worker *successor, int call)
{
    const struct worker *old = successor->owner;
    if (old && old->role != ROLE_HELPER && handle(supervisor, EVENT_TAKE_OVER) == ACTION_SWAP) {
        swap(supervisor, successor);
        supervisor->take_over_call = call;
        return true;
    }
    descriptor_close(&call);
    return false;
}

/* A running worker that has closed its channel is of no more use. Its death is handled as any. */
struct news supervisor_on_closed_channel(struct supervisor *supervisor, struct worker *worker)
{
    descriptor_close(&worker->channel);
    if (worker->life == LIFE_FORKING)
        return supervisor_on_death(supervisor, worker, (struct ending){0});
    if (worker->life == LIFE_RUNNING && worker->ready)
        kill(worker->pid, SIGKILL);
    return take_news(supervisor);
}

static void on_host_death(struct supervisor *supervisor, const struct worker *host)
{
    if (host->ready) {
        ensure_host(supervisor);
        return;
    }
    struct host_failure failure = host_explain_death(&supervisor->host, host->ending);
    on_host_failure(supervisor, &failure);
}

static void on_unexpected_death(struct supervisor *supervisor, struct worker *dead)
{
    switch (dead->role) {
    case ROLE_CONTEXT:
    case ROLE_RESCUER:
        if (dead->pid)
            on_context_death(supervisor, dead);
        else
            recover_if_refused(supervisor, "the copy that was to fork it has gone");
        break;
    case ROLE_HOST:
        on_host_death(supervisor, dead);
        supervisor->snapshot_lost = true;
        break;
    case ROLE_LIFEBOAT:
        supervisor->snapshot_lost = true;
        break;
    case ROLE_HELPER:
    case ROLE_STANDBY:
    case ROLE_SERVICE:
        break;
    }
}

struct news supervisor_on_death(struct supervisor *supervisor, struct worker *worker,
                                struct ending ending)
{
    bool expected = worker->life == LIFE_DOOMED;
    worker->life = LIFE_REAPED;
    worker->ending = ending;
    workers_end(supervisor->workers, worker);
    if (!expected && !worker->owner)
        on_unexpected_death(supervisor, worker);
    return take_news(supervisor);
}

void supervisor_replace_lost_snapshot(struct supervisor *supervisor, const struct worker *context)
{
    if (supervisor->snapshot_lost && supervisor->retakes < RETAKE_LIMIT) {
        supervisor->retakes++;
        worker_send(context, (struct frame){.type = FRAME_RETAKE}, NO_DESCRIPTOR);
    }
    supervisor->snapshot_lost = false;
}

void supervisor_on_new_request(struct supervisor *supervisor)
{
    supervisor->retakes = 0;
}

struct news supervisor_drop(struct supervisor *supervisor, struct worker *snapshot)
{
    workers_end(supervisor->workers, snapshot);
    ensure_host(supervisor);
    return take_news(supervisor);
}

void supervisor_end_hang(struct supervisor *supervisor)
{
    struct worker *context = workers_find(supervisor->workers, ROLE_CONTEXT);
    if (!context || !context->pid || handle(supervisor, EVENT_HANG) != ACTION_ASK_LAST_WORDS)
        return;
    kill(context->pid, SIGRTMAX); /* the runtime writes its traceback, then dies of it */
    crash_expect_hang(&supervisor->crash);
}

void supervisor_stop(struct supervisor *supervisor)
{
    handle(supervisor, EVENT_STOP);
}

void supervisor_stay_until(struct supervisor *supervisor, instant moment)
{
    lifecycle_stay_until(&supervisor->lifecycle, moment);
}

struct news supervisor_advance(struct supervisor *supervisor, bool requests_wait)
{
    handle(supervisor, lifecycle_due_event(&supervisor->lifecycle, requests_wait, clock_now()));
    if (workers_sweep(supervisor->workers))
        handle(supervisor, EVENT_ALL_GONE);
    if (host_take_retry(&supervisor->host))
        ensure_host(supervisor);
    recover_if_refused(supervisor, revive_advance(supervisor->workers));
    return take_news(supervisor);
}

instant supervisor_next_turn(const struct supervisor *supervisor)
{
    instant next = lifecycle_next_deadline(&supervisor->lifecycle);
    next = earlier(next, host_next_retry(&supervisor->host));
    return earlier(next, workers_next_turn(supervisor->workers));
}
