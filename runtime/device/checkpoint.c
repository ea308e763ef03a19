/* The calls are declared here, because the headers of older toolkits lack them. */
#include "runtime/device/checkpoint.h"

#include "runtime/os/clock.h"
#include "runtime/os/cuda_start.h"
#include "runtime/os/hands.h"
#include "runtime/os/library.h"
#include "runtime/os/vendor.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { LOCK_TIMEOUT_MS = 10000, POLL_US = 20000 };
enum step { LOCK, CHECKPOINT, RESTORE, UNLOCK, STEP_COUNT };

/* The arguments of every step are 64 bytes of zeros, but for the lock's timeout. */
struct arguments {
    uint32_t timeout_ms;
    uint64_t reserved[7];
};

static int (*steps[STEP_COUNT])(int pid, struct arguments *);
static int (*name_error)(int, const char **);

static const struct symbol symbols[] = {
    [LOCK] = {"cuCheckpointProcessLock", &steps[LOCK]},
    [CHECKPOINT] = {"cuCheckpointProcessCheckpoint", &steps[CHECKPOINT]},
    [RESTORE] = {"cuCheckpointProcessRestore", &steps[RESTORE]},
    [UNLOCK] = {"cuCheckpointProcessUnlock", &steps[UNLOCK]},
    {"cuGetErrorName", &name_error},
    {0},
};

/* Not on the stack, since the thread may outlast the wait for it. */
static struct call {
    enum step step;
    int status;
} call;

static bool find_steps(void)
{
    void *driver = library_open(VENDOR_DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD, symbols).handle;
    if (!driver)
        return false;
    dlclose(driver); /* whoever started CUDA keeps it loaded */
    return true;
}

static void *make_call(void *unused)
{
    struct arguments arguments = {.timeout_ms = call.step == LOCK ? LOCK_TIMEOUT_MS : 0};
    call.status = steps[call.step](getpid(), &arguments);
    return unused;
}

static bool joins_soon(pthread_t thread)
{
    struct timespec soon = time_in_us(CLOCK_REALTIME, POLL_US);
    return pthread_timedjoin_np(thread, NULL, &soon) != ETIMEDOUT;
}

/* CHECKPOINT_DONE once the call has returned, whatever its status. */
static enum checkpoint_result await_call(pthread_t thread, struct patience patience)
{
    for (long polls = 1; !joins_soon(thread); polls++) {
        if (patience.is_interrupted())
            return CHECKPOINT_INTERRUPTED;
        if ((double)(polls * POLL_US) > patience.seconds * 1e6) {
            failure_set("%s did not return", symbols[call.step].name);
            return CHECKPOINT_FAILED;
        }
    }
    return CHECKPOINT_DONE;
}

static void explain_status(void)
{
    const char *function = symbols[call.step].name, *error = NULL;
    if (name_error(call.status, &error) == 0 && error)
        failure_set("%s gave %s", function, error);
    else
        failure_set("%s gave error %d", function, call.status);
}

static enum checkpoint_result take_step(enum step step, struct patience patience)
{
    call = (struct call){.step = step};
    pthread_t thread;
    if (start_quiet_thread(&thread, make_call, NULL)) {
        enum checkpoint_result result = await_call(thread, patience);
        if (result != CHECKPOINT_DONE)
            return result;
    } else {
        make_call(NULL); /* with no thread to be had, it cannot be interrupted */
    }
    if (call.status == 0)
        return CHECKPOINT_DONE;
    explain_status();
    return step == LOCK ? CHECKPOINT_DECLINED : CHECKPOINT_FAILED;
}

enum checkpoint_result checkpoint_take(struct patience patience)
{
    if (!cuda_is_initialised()) {
        failure_set("CUDA has not been started");
        return CHECKPOINT_DECLINED;
    }
    if (!find_steps()) {
        failure_set("checkpoints need driver 570 or later");
        return CHECKPOINT_DECLINED;
    }
    enum checkpoint_result result = take_step(LOCK, patience);
    if (result != CHECKPOINT_DONE)
        return result;
    return take_step(CHECKPOINT, patience);
}

enum checkpoint_result checkpoint_restore(struct patience patience)
{
    if (!steps[RESTORE]) {
        failure_set("there is no checkpoint");
        return CHECKPOINT_FAILED;
    }
    enum checkpoint_result result = take_step(RESTORE, patience);
    if (result != CHECKPOINT_DONE)
        return result;
    return take_step(UNLOCK, patience);
}
