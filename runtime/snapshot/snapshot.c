#include "runtime/snapshot/snapshot.h"

#include "protocol/channel.h"
#include "protocol/mark.h"
#include "runtime/memory/dirty_pages.h"
#include "runtime/memory/readable.h"
#include "runtime/os/c_random.h"
#include "runtime/snapshot/clone.h"
#include "runtime/snapshot/copy_ahead.h"
#include "runtime/snapshot/hot_pages.h"
#include "runtime/snapshot/huge_pages.h"
#include "runtime/snapshot/spare.h"
#include "runtime/snapshot/working_set.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LOCK_PROBE_MS = 200, SNAPSHOT_ATTEMPTS = 3 };

static char *logbook;

char *snapshot_logbook(void)
{
    return logbook;
}

static void take_channel(int channel)
{
    dup3(channel, INHERITED_CHANNEL, O_CLOEXEC);
    close(channel);
}

static void mark_as_own(void)
{
    mark_write(mark_kernel(mark_read()), getpid());
}

static void greet_kernel(void)
{
    channel_send(INHERITED_CHANNEL, &(struct frame){.type = FRAME_HELLO, .number = getpid()},
                 NO_DESCRIPTOR, 0);
}

/* Left until a lifeboat is first needed, since most never are. */
static void prepare_for_rescues(void)
{
    readable_fence_gaps();
    void *shared = mmap(NULL, SNAPSHOT_LOGBOOK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared != MAP_FAILED)
        logbook = shared;
}

static void wake_as_worker(int channel)
{
    take_channel(channel);
    descriptors_unshare(true);
    greet_kernel();
    poll(&(struct pollfd){INHERITED_CHANNEL, POLLIN, 0}, 1, -1);
    mark_as_own();
}

/* Sleeps, and forks whenever the kernel asks. Only the forks return. Signals must be blocked. */
static void serve_forks(bool is_lifeboat)
{
    for (;;) {
        struct delivery order;
        enum channel_result result = channel_receive(INHERITED_CHANNEL, &order, 0);
        if (result == CHANNEL_CLOSED)
            _exit(0);
        if (result != CHANNEL_FRAME)
            continue;
        int channel = delivery_take_descriptor(&order);
        bool may_copy = order.frame.type == FRAME_ROOM;
        delivery_free(&order);
        if (may_copy) {
            working_set_copy(INHERITED_CHANNEL);
            continue;
        }
        if (is_lifeboat && !logbook)
            prepare_for_rescues();
        /* A mark must name a worker that the kernel knows, or its bearer is swept as a stray. */
        mark_as_own();
        pid_t worker = channel == NO_DESCRIPTOR ? -1 : clone_sibling();
        if (worker < 0)
            channel_fail(channel, errno, ""); /* strerror may take a lock that a lost thread held */
        if (worker == 0) {
            wake_as_worker(channel);
            return;
        }
        descriptor_close(&channel);
    }
}

void snapshot_become(void)
{
    sigset_t before = clone_block_signals();
    dirty_pages_forget();
    greet_kernel();
    serve_forks(false);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void signal_original(void)
{
    if (write(INHERITED_CHANNEL, "", 1) != 1)
        _exit(1);
}

static bool await_copy(int channel, int timeout_ms)
{
    char sign;
    return poll(&(struct pollfd){channel, POLLIN, 0}, 1, timeout_ms) == 1 &&
           read(channel, &sign, 1) == 1;
}

static int stop_at_once(struct dl_phdr_info *library, size_t size, void *data)
{
    (void)library, (void)size, (void)data;
    return 1;
}

/* Another thread may have been in malloc, rand or the dynamic loader. If so, this never returns. */
static void take_libcs_locks(void)
{
    void *volatile probe = malloc(4096);
    free(probe);
    c_random_read();
    dladdr(&logbook, &(Dl_info){0});
    dl_iterate_phdr(stop_at_once, NULL);
}

static void become_copy(const int ends[2], bool clean, bool awaited,
                        const struct descriptor_set *own)
{
    close(ends[0]);
    take_channel(ends[1]);
    dirty_pages_forget();
    spare_keep(false);
    descriptors_let_go(own);
    if (awaited)
        signal_original();
    if (!clean) {
        take_libcs_locks();
        signal_original();
    }
    working_set_ask(INHERITED_CHANNEL);
    serve_forks(!clean);
}

/* Takes the signs that become_copy gives: it has let go of our files, and libc is not locked. */
static bool copy_is_ready(int channel, bool clean, bool awaited, int patience_ms)
{
    if (awaited && !await_copy(channel, -1))
        return false;
    return clean || await_copy(channel, patience_ms);
}

static bool has_hung_up(int channel)
{
    return poll(&(struct pollfd){channel, 0, 0}, 1, 0) != 0;
}

static bool hand_to_kernel(pid_t copy, int channel, bool clean)
{
    struct frame announcement = {.type = clean ? FRAME_HOST : FRAME_LIFEBOAT, .number = copy};
    return channel_send(INHERITED_CHANNEL, &announcement, channel, 0);
}

static enum snapshot_result try_snapshot(bool clean, bool awaited, const struct descriptor_set *own,
                                         int patience_ms)
{
    int ends[2];
    if (!channel_pair(ends))
        return SNAPSHOT_FAILED;
    pid_t copy = clone_sibling();
    if (copy == 0) {
        become_copy(ends, clean, awaited, own);
        return SNAPSHOT_WOKEN;
    }
    descriptor_close(&ends[1]);
    bool taken = false;
    if (copy > 0) {
        errno = ETIMEDOUT; /* a wait that runs out sets none of its own */
        taken = copy_is_ready(ends[0], clean, awaited, patience_ms) &&
                hand_to_kernel(copy, ends[0], clean);
        if (!taken && errno == ETIMEDOUT && !has_hung_up(ends[0]))
            kill(copy, SIGKILL); /* its channel is still open, so the pid is still its own */
    }
    descriptor_close(&ends[0]);
    return taken ? SNAPSHOT_TAKEN : SNAPSHOT_FAILED;
}

enum snapshot_result snapshot_take(bool clean, const struct descriptor_set *own)
{
    if (clean)
        fflush(NULL); /* or a C library's log would be written again by every revival */
    copy_ahead_stop();
    spare_release();
    hot_pages_observe();
    bool awaited = !clean || descriptors_need_letting_go(own);
    sigset_t before = clone_block_signals();
    huge_pages_mend();
    working_set_note();
    enum snapshot_result result = SNAPSHOT_FAILED;
    for (int attempt = 0; attempt < SNAPSHOT_ATTEMPTS && result == SNAPSHOT_FAILED; attempt++)
        result = try_snapshot(clean, awaited, own, LOCK_PROBE_MS << attempt);
    int error = errno;
    if (result == SNAPSHOT_TAKEN && clean)
        dirty_pages_track();
    spare_restock();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return result;
}
