/*
 * The stand-in's checkpoint calls, which work only if STANDIN_CHECKPOINT is set. A checkpoint takes
 * the process's memory off the ledger, and a restore needs room to put it back. Unlike the real
 * driver, it does not block other calls meanwhile.
 */
#include "tests/standin/standin.h"

#include <stdbool.h>
#include <unistd.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, ILLEGAL_STATE = 401, NOT_SUPPORTED = 801, UNKNOWN = 999 };

int cuCheckpointProcessLock(int pid, void *arguments);
int cuCheckpointProcessCheckpoint(int pid, void *arguments);
int cuCheckpointProcessRestore(int pid, void *arguments);
int cuCheckpointProcessUnlock(int pid, void *arguments);

static const unsigned long long total_memory = 16ULL << 30;

static enum state { RUNNING, LOCKED, CHECKPOINTED } state;
static unsigned long long saved;

static bool holds_device(long long pid)
{
    struct flock lock = lock_of(pid);
    int device = open_state(DEVICE_FILE, O_RDWR);
    bool held = fcntl(device, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(device);
    return held;
}

/* By one process, or by all for 0. */
static unsigned long long memory_in_use(int pid)
{
    unsigned long long sum = 0;
    int ledger = open_state(LEDGER_FILE, O_RDONLY);
    for (struct allocation entry; read(ledger, &entry, sizeof entry) == sizeof entry;)
        if (pid ? entry.pid == pid : holds_device(entry.pid))
            sum += entry.size;
    close(ledger);
    return sum;
}

static int record(int pid, unsigned long long size, enum state next)
{
    int ledger = open_state(LEDGER_FILE, O_WRONLY | O_APPEND);
    bool recorded = write(ledger, &(struct allocation){pid, size}, sizeof(struct allocation)) > 0;
    close(ledger);
    state = recorded ? next : state;
    return recorded ? SUCCESS : UNKNOWN;
}

int cuCheckpointProcessLock(int pid, void *arguments)
{
    if (!getenv("STANDIN_CHECKPOINT"))
        return NOT_SUPPORTED;
    return state == RUNNING ? record(pid, 0, LOCKED) : ILLEGAL_STATE;
}

int cuCheckpointProcessCheckpoint(int pid, void *arguments)
{
    if (state != LOCKED)
        return ILLEGAL_STATE;
    saved = memory_in_use(pid);
    return record(pid, -saved, CHECKPOINTED);
}

int cuCheckpointProcessRestore(int pid, void *arguments)
{
    if (state != CHECKPOINTED)
        return ILLEGAL_STATE;
    return memory_in_use(0) + saved > total_memory ? OUT_OF_MEMORY : record(pid, saved, LOCKED);
}

int cuCheckpointProcessUnlock(int pid, void *arguments)
{
    return state == LOCKED ? record(pid, 0, RUNNING) : ILLEGAL_STATE;
}
