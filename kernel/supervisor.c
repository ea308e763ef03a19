#include "kernel/supervisor.h"

#include "kernel/kernel.h"
#include "kernel/process.h"
#include "kernel/spawn.h"
#include "protocol/json.h"
#include "protocol/mark.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    ATEXIT_LIMIT_MS = 2000, /* clients send SIGTERM after 2.5 s */
    LAST_WORDS_MS = 500,
    RESCUE_LIMIT_MS = 300000,
    HOST_ATTEMPTS = 4,
    RESCUE_ATTEMPTS = 16, /* each leaves out the variable that stopped the one before */
    START_ATTEMPTS = 8,
    IDLE_DEATHS = 4,
    FORK_ATTEMPTS = 20,
    FORK_PAUSE_MS = 20,
    /* Copies share the context's pages, so killing one frees little. A helper loses no work. */
    CONTEXT_OOM_PREFERENCE = 20,
    HELPER_OOM_PREFERENCE = 500,
};

/* Returns the kernel's end of the new process's channel through `channel`. */
static pid_t spawn(struct kernel *kernel, char *const *argv, int out, int err, int *channel)
{
    int ends[2], nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing < 0 || !channel_pair(ends))
        fatal("could not make a channel: %s", strerror(errno));
    int descriptors[] = {nothing, out, err, [INHERITED_CHANNEL] = ends[1],
                         kernel->supervisor.crash.log};
    pid_t pid = spawn_marked(argv, descriptors, COUNT_OF(descriptors), kernel->workers.kernel_mark);
    if (pid < 0)
        fatal("could not run \"%s\": %s", argv[0], strerror(errno));
    close(nothing);
    close(ends[1]);
    *channel = ends[0];
    return pid;
}

static struct worker *ensure_host(struct kernel *kernel)
{
    struct worker *host = workers_find(&kernel->workers, ROLE_HOST);
    if (host)
        return host;
    int channel, *pipes = kernel->capture.write_end;
    pid_t pid = spawn(kernel, kernel->supervisor.interpreter, pipes[STREAM_OUT], pipes[STREAM_ERR],
                      &channel);
    return workers_add(&kernel->workers, ROLE_HOST, pid, channel);
}

/* If the copy is dead, the new channel closes unanswered, which reads as the worker's death. */
static struct worker *fork_from(struct kernel *kernel, const struct worker *parked, enum role role)
{
    int ends[2];
    if (!channel_pair(ends))
        fatal("could not make a channel: %s", strerror(errno));
    worker_send(parked, (struct frame){.type = FRAME_FORK}, ends[1]);
    close(ends[1]);
    return workers_add(&kernel->workers, role, 0, ends[0]);
}

static void start_context(struct kernel *kernel)
{
    struct supervisor *supervisor = &kernel->supervisor;
    if (supervisor->failed_starts >= START_ATTEMPTS)
        fatal("giving up: %d contexts in a row died while starting; the last %s", START_ATTEMPTS,
              buffer_bytes(&supervisor->crash.cause).data);
    if (supervisor->failed_forks >= FORK_ATTEMPTS)
        fatal("giving up: the host could not fork a context in %d attempts", FORK_ATTEMPTS);
    if (supervisor->failed_starts == START_ATTEMPTS - 2)
        workers_end(&kernel->workers, workers_find(&kernel->workers, ROLE_HOST));
    if (supervisor->failed_rescues >= RESCUE_ATTEMPTS)
        workers_end(&kernel->workers, workers_find(&kernel->workers, ROLE_LIFEBOAT));

    struct worker *host = ensure_host(kernel);
    struct worker *lifeboat = workers_find(&kernel->workers, ROLE_LIFEBOAT);
    fork_from(kernel, lifeboat ? lifeboat : host, lifeboat ? ROLE_RESCUER : ROLE_CONTEXT);
    supervisor->phase = PHASE_STARTING;
    supervisor->deadline = lifeboat ? now() + RESCUE_LIMIT_MS : NEVER;
}

void supervisor_start(struct kernel *kernel, char *const *interpreter, char *monitor)
{
    struct supervisor *supervisor = &kernel->supervisor;
    *supervisor = (struct supervisor){.interpreter = interpreter, .take_over_call = NO_DESCRIPTOR};
    crash_open(&supervisor->crash);
    if (!mark_is_possible())
        log_line("the hard limit on file locks (ulimit -Hx) is finite, so what cells start will "
                 "outlive the kernel if it is killed with SIGKILL");
    start_context(kernel);
    pid_t pid = spawn(kernel, (char *[]){monitor, NULL}, STDERR_FILENO, STDERR_FILENO,
                      &supervisor->monitor_channel);
    workers_add(&kernel->workers, ROLE_SERVICE, pid, NO_DESCRIPTOR);
}

struct worker *supervisor_context(struct kernel *kernel)
{
    bool serving = kernel->supervisor.phase == PHASE_SERVING;
    return serving ? workers_find(&kernel->workers, ROLE_CONTEXT) : NULL;
}

/* Parts: JSON facts, the dead context's traceback, then the header and content of its request. */
static void send_job(struct kernel *kernel, const struct worker *worker, enum frame_type type)
{
    struct supervisor *supervisor = &kernel->supervisor;
    struct buffer facts = {0};
    buffer_printf(&facts, "{\"count\":%lld,\"failed_starts\":%d,\"failed_rescues\":%d,",
                  (long long)kernel->shell.execution_count, supervisor->failed_starts,
                  supervisor->failed_rescues);
    buffer_printf(&facts, "\"available\":%lld,\"cause\":",
                  (long long)pressure_measure(&kernel->pressure).available);
    json_quote(&facts, buffer_bytes(&supervisor->crash.cause));
    buffer_append(&facts, "}", 1);

    struct bytes parts[4] = {buffer_bytes(&facts), buffer_bytes(&supervisor->crash.trace)};
    const struct request *request =
        kernel->shell.progress == PROGRESS_PASSING ? kernel->shell.running : NULL;
    if (request) {
        parts[2] = request->message.body[BODY_HEADER];
        parts[3] = request->message.body[BODY_CONTENT];
    }
    worker_send(worker, (struct frame){type, 0, parts, request ? 4 : 2}, NO_DESCRIPTOR);
    buffer_free(&facts);
}

void supervisor_on_hello(struct kernel *kernel, struct worker *worker, pid_t pid)
{
    if (worker->role == ROLE_HOST) {
        worker->ready = true;
        kernel->supervisor.failed_hosts = 0;
    }
    if (worker->life != LIFE_FORKING)
        return;
    worker->pid = pid;
    worker->life = LIFE_RUNNING;
    if (worker->role == ROLE_HELPER) {
        process_set_oom_preference(pid, HELPER_OOM_PREFERENCE);
        worker_send(worker, (struct frame){.type = FRAME_LINK}, worker->link);
        descriptor_close(&worker->link);
    } else {
        process_set_oom_preference(pid, CONTEXT_OOM_PREFERENCE);
        send_job(kernel, worker, worker->role == ROLE_RESCUER ? FRAME_RESCUE : FRAME_START);
    }
}

void supervisor_on_ready(struct kernel *kernel, struct worker *worker)
{
    struct supervisor *supervisor = &kernel->supervisor;
    worker->ready = true;
    if (supervisor->phase != PHASE_STARTING)
        return;
    supervisor->phase = PHASE_SERVING;
    supervisor->has_served = true;
    supervisor->failed_rescues = supervisor->failed_starts = supervisor->failed_forks = 0;
    crash_forget(&supervisor->crash);
}

void supervisor_on_begin(struct kernel *kernel)
{
    if (kernel->shell.running)
        kernel->supervisor.idle_deaths = 0;
    crash_empty_log(&kernel->supervisor.crash);
}

/* A newer snapshot makes the lifeboat stale, and a clean one the host as well. */
static void put_in_use(struct workers *workers, struct worker *copy)
{
    workers_end(workers, workers_find(workers, ROLE_LIFEBOAT));
    if (copy->role == ROLE_HOST)
        workers_end(workers, workers_find(workers, ROLE_HOST));
    copy->owner = NULL;
}

void supervisor_on_snapshot(struct kernel *kernel, struct worker *worker, enum role role, pid_t pid,
                            int channel)
{
    struct worker *copy = workers_add(&kernel->workers, role, pid, channel);
    copy->ready = true;
    copy->owner = worker;
    process_set_oom_preference(pid, 0);
    if (worker->role == ROLE_CONTEXT)
        put_in_use(&kernel->workers, copy);
}

void supervisor_revive(struct kernel *kernel, struct worker *owner, pid_t pid, int link)
{
    const struct worker *parked =
        pid ? workers_find_helper(&kernel->workers, owner, pid) : ensure_host(kernel);
    if (!parked || kernel->supervisor.phase >= PHASE_STOPPING) {
        descriptor_close(&link);
        return;
    }
    struct worker *helper = fork_from(kernel, parked, ROLE_HELPER);
    helper->owner = owner;
    helper->link = link;
}

void supervisor_take_over(struct kernel *kernel, struct worker *successor, int call)
{
    struct supervisor *supervisor = &kernel->supervisor;
    struct workers *workers = &kernel->workers;
    struct worker *old = successor->owner;
    if (!old || old->role == ROLE_HELPER || supervisor->phase > PHASE_SERVING) {
        descriptor_close(&call);
        return;
    }
    workers_describe_family(workers, old, &supervisor->family);
    supervisor->generation += old->role == ROLE_CONTEXT; /* a recovery was counted at the death */
    successor->owner = NULL;
    workers_end(workers, old);
    workers_end(workers, workers_find(workers, ROLE_LIFEBOAT));
    for (struct worker *copy = workers->first; copy; copy = copy->next)
        if (copy->owner == successor && worker_is_alive(copy))
            put_in_use(workers, copy);

    successor->role = ROLE_CONTEXT;
    process_set_oom_preference(successor->pid, CONTEXT_OOM_PREFERENCE);
    supervisor->phase = PHASE_SWAPPING;
    supervisor->deadline = NEVER;
    supervisor->take_over_call = call;
    shell_on_take_over(kernel, successor);
}

static void finish_take_over(struct supervisor *supervisor)
{
    struct buffer ended = {0};
    buffer_printf(&ended, "[%s]", buffer_bytes(&supervisor->family).data);
    channel_answer(supervisor->take_over_call, supervisor->generation, buffer_bytes(&ended));
    supervisor->take_over_call = NO_DESCRIPTOR;
    supervisor->phase = PHASE_STARTING;
    buffer_free(&ended);
    buffer_free(&supervisor->family);
}

/* A set-up may also kill its context a moment after it has started, from a thread or a timer. */
static void count_failure(struct supervisor *supervisor, const struct worker *context)
{
    if (context->role == ROLE_RESCUER)
        supervisor->failed_rescues++;
    else if (!context->pid)
        supervisor->failed_forks++;
    else if (!context->ready || ++supervisor->idle_deaths >= IDLE_DEATHS)
        supervisor->failed_starts++;
}

static void on_context_death(struct kernel *kernel, const struct worker *context, int status)
{
    struct supervisor *supervisor = &kernel->supervisor;
    if (supervisor->phase == PHASE_STOPPING) {
        supervisor_stop(kernel);
        return;
    }
    count_failure(supervisor, context);
    if (context->pid) {
        supervisor->generation += supervisor->crash.cause.size == 0;
        crash_record(&supervisor->crash, status, pressure_saw_oom_kill(&kernel->pressure));
    }
    descriptor_close(&supervisor->take_over_call);
    buffer_free(&supervisor->family);
    supervisor->phase = PHASE_BURYING;
    /* One that was never born had a dying parent, or there was no memory. Both take a moment. */
    int tries = supervisor->failed_forks + supervisor->failed_rescues;
    supervisor->deadline = context->pid ? NEVER : now() + (instant)tries * FORK_PAUSE_MS;
    shell_on_context_death(kernel);
}

static void on_host_death(struct kernel *kernel, const struct worker *host)
{
    struct supervisor *supervisor = &kernel->supervisor;
    if (!host->ready && (!supervisor->has_served || ++supervisor->failed_hosts >= HOST_ATTEMPTS)) {
        const char *error = capture_last_error(&kernel->capture);
        fatal("could not start Python: \"%s\" %s%s%s", supervisor->interpreter[0],
              buffer_bytes(&host->ending).data, *error ? ": " : "", error);
    }
    if (supervisor->phase < PHASE_STOPPING)
        ensure_host(kernel);
}

void supervisor_on_death(struct kernel *kernel, struct worker *worker, int status, bool expected)
{
    worker->life = LIFE_REAPED;
    process_describe_end(status, &worker->ending);
    workers_end(&kernel->workers, worker);
    if (expected || worker->owner)
        return;
    if (worker->role == ROLE_CONTEXT || worker->role == ROLE_RESCUER)
        on_context_death(kernel, worker, status);
    else if (worker->role == ROLE_HOST)
        on_host_death(kernel, worker);
    if (worker->role == ROLE_HOST || worker->role == ROLE_LIFEBOAT)
        kernel->shell.snapshot_lost = true;
}

void supervisor_drop(struct kernel *kernel, struct worker *copy)
{
    workers_end(&kernel->workers, copy);
    ensure_host(kernel);
}

static struct worker *context_or_rescuer(struct kernel *kernel)
{
    struct worker *context = workers_find(&kernel->workers, ROLE_CONTEXT);
    return context ? context : workers_find(&kernel->workers, ROLE_RESCUER);
}

void supervisor_end_hang(struct kernel *kernel)
{
    struct worker *context = workers_find(&kernel->workers, ROLE_CONTEXT);
    if (!context || !context->pid || kernel->supervisor.phase >= PHASE_STOPPING)
        return;
    kill(context->pid, SIGRTMAX); /* the runtime writes its traceback, then dies of it */
    kernel->supervisor.crash.ending_hang = true;
    kernel->supervisor.deadline = now() + LAST_WORDS_MS;
}

void supervisor_stop(struct kernel *kernel)
{
    struct supervisor *supervisor = &kernel->supervisor;
    struct worker *context = supervisor_context(kernel);
    if (context && worker_send(context, (struct frame){.type = FRAME_SHUTDOWN}, NO_DESCRIPTOR)) {
        shell_interrupt(kernel);
        supervisor->phase = PHASE_STOPPING;
        supervisor->deadline = now() + ATEXIT_LIMIT_MS;
    } else if (supervisor->phase < PHASE_CLEARING) {
        for (struct worker *worker = kernel->workers.first; worker; worker = worker->next)
            workers_end(&kernel->workers, worker);
        supervisor->phase = PHASE_CLEARING;
        supervisor->deadline = NEVER;
    }
}

static void on_deadline(struct kernel *kernel)
{
    struct supervisor *supervisor = &kernel->supervisor;
    struct worker *late = context_or_rescuer(kernel);
    supervisor->deadline = NEVER;
    if (supervisor->phase == PHASE_STOPPING) {
        supervisor_stop(kernel);
    } else if (late) {
        if (late->role == ROLE_RESCUER)
            supervisor->failed_rescues = RESCUE_ATTEMPTS;
        workers_end(&kernel->workers, late);
        on_context_death(kernel, late, SIGKILL);
    }
}

instant supervisor_advance(struct kernel *kernel)
{
    struct supervisor *supervisor = &kernel->supervisor;
    if (is_due(supervisor->deadline))
        on_deadline(kernel);
    if (is_due(supervisor->stay_until))
        supervisor->stay_until = NEVER;
    if (workers_sweep(&kernel->workers)) {
        if (supervisor->phase == PHASE_SWAPPING)
            finish_take_over(supervisor);
        else if (supervisor->phase == PHASE_BURYING && supervisor->deadline == NEVER)
            start_context(kernel);
        else if (supervisor->phase == PHASE_CLEARING && supervisor->stay_until == NEVER)
            supervisor->phase = PHASE_STOPPED;
    }
    return earlier(earlier(supervisor->deadline, supervisor->stay_until),
                   kernel->workers.sweep_deadline);
}
