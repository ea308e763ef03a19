#include "kernel/supervise/workers.h"

#include "kernel/os/log.h"
#include "kernel/os/process.h"
#include "protocol/mark.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process that is stuck in a driver cannot be killed, and must not hold up the notebook. */
enum { SWEEP_LIMIT_MS = 30000 };

void workers_open(struct workers *workers, uint64_t kernel_mark)
{
    *workers = (struct workers){.kernel_mark = kernel_mark};
}

uint64_t workers_kernel_mark(const struct workers *workers)
{
    return workers->kernel_mark;
}

struct worker *workers_first(const struct workers *workers)
{
    return workers->first;
}

struct worker *workers_add(struct workers *workers, enum role role, pid_t pid, int channel)
{
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return NULL;
    *worker = (struct worker){
        .next = workers->first,
        .role = role,
        .life = pid ? LIFE_RUNNING : LIFE_FORKING,
        .pid = pid,
        .channel = channel,
        .born = clock_now(),
        .link = NO_DESCRIPTOR,
        .end_call = NO_DESCRIPTOR,
    };
    workers->first = worker;
    return worker;
}

bool worker_is_alive(const struct worker *worker)
{
    return worker->life == LIFE_FORKING || worker->life == LIFE_RUNNING;
}

bool worker_is_snapshot(const struct worker *worker)
{
    return worker->role == ROLE_HOST || worker->role == ROLE_LIFEBOAT;
}

struct worker *workers_find(const struct workers *workers, enum role role)
{
    struct worker *worker = workers->first;
    while (worker && !(worker->role == role && !worker->owner && worker_is_alive(worker)))
        worker = worker->next;
    return worker;
}

struct worker *workers_find_helper(const struct workers *workers, const struct worker *owner,
                                   pid_t pid)
{
    struct worker *worker = workers->first;
    while (worker && !(worker->role == ROLE_HELPER && worker->owner == owner && worker->pid == pid))
        worker = worker->next;
    return worker;
}

struct worker *workers_find_pid(const struct workers *workers, pid_t pid)
{
    struct worker *worker = workers->first;
    while (worker && !(pid > 0 && worker->pid == pid && worker->life != LIFE_REAPED))
        worker = worker->next;
    return worker;
}

bool workers_is_new_child(const struct workers *workers, pid_t pid)
{
    siginfo_t unused;
    bool is_child = pid > 0 && waitid(P_PID, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
    return is_child && !workers_find_pid(workers, pid);
}

bool worker_send(const struct worker *worker, struct frame frame, int descriptor)
{
    return channel_send(worker->channel, &frame, descriptor, MSG_DONTWAIT);
}

void worker_interrupt(const struct worker *worker)
{
    if (worker->life == LIFE_RUNNING) /* with no pid yet, this would be the kernel's own group */
        kill(-worker->pid, SIGINT);
}

void workers_end(struct workers *workers, struct worker *worker)
{
    if (!worker)
        return;
    if (worker->life == LIFE_RUNNING) {
        kill(worker->pid, SIGKILL);
        worker->life = LIFE_DOOMED;
    } else if (worker->life == LIFE_FORKING) {
        worker->life = LIFE_REAPED; /* if it is ever born, it finds its channel closed and exits */
    }
    descriptor_close(&worker->channel);
    descriptor_close(&worker->link);
    /* A snapshot starts nothing, and one is ended after every cell: no sweep for those. */
    if (!worker_is_snapshot(worker))
        workers->sweep_deadline = clock_now() + SWEEP_LIMIT_MS;
    if (worker->role == ROLE_CONTEXT)
        workers->sweeping_context = true;

    for (struct worker *owned = workers->first; owned; owned = owned->next)
        if (owned->owner == worker) {
            owned->owner = NULL;
            workers_end(workers, owned);
        }
}

void workers_end_all(struct workers *workers)
{
    workers->is_in_a_hurry = false;
    for (struct worker *worker = workers->first; worker; worker = worker->next)
        workers_end(workers, worker);
}

void workers_end_helper(struct workers *workers, struct worker *helper, int call)
{
    descriptor_close(&helper->end_call);
    helper->end_call = call;
    workers_end(workers, helper);
}

/* The worker that an orphan descends from. One that has lost its mark counts as the context's. */
static const struct worker *ancestor_of(const struct workers *workers, pid_t orphan)
{
    uint64_t mark = process_mark(orphan);
    if (mark_kernel(mark) == workers->kernel_mark)
        return workers_find_pid(workers, mark_worker(mark));
    return workers->sweeping_context ? NULL : workers_find(workers, ROLE_CONTEXT);
}

struct walk {
    const struct workers *workers;
    const struct worker *context;
    cJSON *family;
    int remaining;
};

static void describe_child(pid_t child, void *data)
{
    struct walk *walk = data;
    process_describe_tree(child, &walk->family);
}

static void describe_orphan(pid_t child, void *data)
{
    struct walk *walk = data;
    if (!workers_find_pid(walk->workers, child) &&
        ancestor_of(walk->workers, child) == walk->context)
        process_describe_tree(child, &walk->family);
}

cJSON *workers_describe_family(const struct workers *workers, const struct worker *context)
{
    struct walk walk = {.workers = workers, .context = context, .family = cJSON_CreateArray()};
    process_each_child(context->pid, describe_child, &walk);
    process_each_child(getpid(), describe_orphan, &walk);
    return walk.family;
}

static void kill_if_stray(pid_t child, void *data)
{
    struct walk *walk = data;
    const struct worker *worker = workers_find_pid(walk->workers, child);
    if (worker && worker_is_snapshot(worker) && walk->workers->is_in_a_hurry)
        return;
    if (!worker)
        worker = ancestor_of(walk->workers, child);
    bool is_stray = !worker || !worker_is_alive(worker);
    if (is_stray && kill(child, SIGKILL) == 0)
        walk->remaining++;
}

static void free_spent(struct workers *workers, bool settled)
{
    for (struct worker **link = &workers->first, *worker; (worker = *link);) {
        if (settled && worker->end_call != NO_DESCRIPTOR) {
            struct buffer json = {0};
            json_write(&json, process_describe_ending(worker->ending));
            channel_answer(worker->end_call, 0, buffer_bytes(&json));
            buffer_free(&json);
            worker->end_call = NO_DESCRIPTOR;
            worker->owner = NULL;
        }
        bool awaited = worker->role == ROLE_HELPER && worker->owner && worker->pid;
        if (worker->life == LIFE_REAPED && !awaited && worker->end_call == NO_DESCRIPTOR) {
            *link = worker->next;
            free(worker);
        } else {
            link = &worker->next;
        }
    }
}

bool workers_sweep(struct workers *workers)
{
    struct walk walk = {.workers = workers};
    if (workers->sweep_deadline != NEVER)
        process_each_child(getpid(), kill_if_stray, &walk);
    if (walk.remaining > 0 && is_due(workers->sweep_deadline)) {
        log_line("%d killed processes have not ended; going on without them", walk.remaining);
        walk.remaining = 0;
    }
    if (walk.remaining == 0) {
        workers->sweep_deadline = NEVER;
        workers->sweeping_context = workers->is_in_a_hurry = false;
    }
    free_spent(workers, walk.remaining == 0);
    return walk.remaining == 0;
}

instant workers_next_turn(const struct workers *workers)
{
    return workers->sweep_deadline;
}
