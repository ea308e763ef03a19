#include "runtime/snapshot/copy_ahead.h"

#include "protocol/channel.h"
#include "runtime/memory/dirty_pages.h"
#include "runtime/memory/pagemap.h"
#include "runtime/os/clock.h"
#include "runtime/os/hands.h"
#include "runtime/snapshot/huge_pages.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    LEAST_RESIDENT_KIB = 128 << 10,
    LEAST_FAULTS = 256,    /* between two looks. Breaking one huge page takes twice that */
    LEAST_AREA = 16 << 20, /* of huge pages in a row */
    MOST_AREAS = 512,      /* any others are rewritten at Linux's own pace */
    MOST_FRONTS = 64,      /* in one area: one for each thread that writes */
    MOST_AHEAD = 64 << 20, /* what may be copied in vain at the end of a rewrite */
    LEAST_AHEAD = 8 << 20,
    /* Faults are quicker than this. Some virtual machines take far longer to give a huge page. */
    SLOW_PAGE_US = 1500,
    FIRST_PAUSE_US = 5000, /* most statements are over by then */
    LEAST_PAUSE_US = 250,
    MOST_PAUSE_US = 50000,
    PATIENCE = 16, /* a pause is this part of the quiet so far, and this many times the last look */
    CLOSE_RANGE = 436, /* the system call, and its flag, which older headers lack */
    CLOSE_IN_OWN_TABLE = 1 << 1,
};

static struct {
    pid_t process; /* that has the thread. A fork has none */
    struct hands hands;
    sem_t bell;
    atomic_bool is_stopping;
} helper;

/* The memory that was on huge pages at the first look. */
struct areas {
    int pagemap;
    size_t count;
    struct scanned each[MOST_AREAS];
};

/* Runs of huge pages. Moves `within->start` past what it has seen. 0 at the end, or on failure. */
static size_t find_huge(int pagemap, struct scanned *within, struct scanned *found, size_t room)
{
    struct scan scan = {.size = sizeof scan,
                        .start = within->start,
                        .end = within->end,
                        .vector = (uintptr_t)found,
                        .vector_length = room,
                        .all_of = PAGE_HUGE | PAGE_PRESENT,
                        .returned = PAGE_HUGE};
    int count = scan.start < scan.end ? ioctl(pagemap, SCAN_PAGEMAP, &scan) : 0;
    within->start = scan.walk_end;
    return count > 0 ? (size_t)count : 0;
}

/* The cell goes on opening and closing files, and must neither see this thread's nor close them. */
static bool take_own_descriptors(void)
{
    int kept = dirty_pages_descriptor();
    return syscall(CLOSE_RANGE, kept + 1, ~0U, CLOSE_IN_OWN_TABLE) == 0 &&
           (kept <= 0 || syscall(CLOSE_RANGE, 0, kept - 1, 0) == 0);
}

/* False if there is nothing to watch. */
static bool survey(struct areas *areas)
{
    areas->pagemap = take_own_descriptors() ? pagemap_open() : NO_DESCRIPTOR;
    /* That address is on the first thread's stack, and no data lies above. */
    struct scanned all = {.end = getauxval(AT_RANDOM) / HUGE_PAGE * HUGE_PAGE}, found[MOST_FRONTS];
    for (size_t count; (count = find_huge(areas->pagemap, &all, found, COUNT_OF(found)));)
        for (size_t i = 0; i < count && areas->count < MOST_AREAS; i++)
            if (found[i].end - found[i].start >= LEAST_AREA)
                areas->each[areas->count++] = found[i];
    return areas->count > 0;
}

/* Scattered writes break pages too, but copy little of each. Only whole ones count. */
static size_t rewritten_before(int pagemap, uintptr_t end, size_t most)
{
    size_t size = 0;
    while (size < most && huge_page_is_our_own(pagemap, end - size - HUGE_PAGE))
        size += HUGE_PAGE;
    return size;
}

/*
 * The page before this run has been broken. If a rewrite is there, it copies as much again, up to
 * `reach`. Returns the number of pages.
 */
static int64_t copy_start_of(int pagemap, struct scanned run, size_t reach)
{
    if (!huge_page_is_shared(pagemap, run.start))
        return 0;
    uintptr_t at = run.start, limit = at + rewritten_before(pagemap, at - HUGE_PAGE, reach);
    for (; at < limit && at < run.end && huge_page_is_shared(pagemap, at); at += HUGE_PAGE) {
        dirty_pages_give_up((struct span){at, HUGE_PAGE});
        madvise((void *)at, 1, POPULATE_WRITE); /* Linux gathers only a page that is in pieces */
    }
    /* In one call, since each waits for the other cores. It passes over the writer's own page. */
    bool has_copied = at > run.start && (huge_pages_gather(run.start, at) || errno == EAGAIN);
    return has_copied ? (int64_t)(at - run.start) / HUGE_PAGE : 0;
}

/* Returns how many pages it has copied. */
static int64_t look(const struct areas *areas, size_t reach)
{
    int64_t copied = 0;
    for (size_t i = 0; i < areas->count; i++) {
        struct scanned rest = areas->each[i], found[MOST_FRONTS];
        size_t count = find_huge(areas->pagemap, &rest, found, COUNT_OF(found));
        for (size_t k = 0; k < count && !helper.is_stopping; k++)
            if (found[k].start > areas->each[i].start)
                copied += copy_start_of(areas->pagemap, found[k], reach);
    }
    return copied;
}

/* False if it is time to stop. */
static bool pause_for(int64_t microseconds)
{
    struct timespec until = time_in_us(CLOCK_REALTIME, microseconds);
    sem_timedwait(&helper.bell, &until);
    return !helper.is_stopping;
}

static struct rusage usage(void)
{
    struct rusage so_far = {0};
    getrusage(RUSAGE_SELF, &so_far);
    return so_far;
}

static void watch(void *unused)
{
    (void)unused;
    struct areas areas = {.pagemap = NO_DESCRIPTOR};
    size_t reach = LEAST_AHEAD;
    long faults = usage().ru_minflt;
    int64_t quiet_since = now_us() - FIRST_PAUSE_US * PATIENCE, rest = 0;
    for (;;) {
        int64_t pause = (now_us() - quiet_since) / PATIENCE;
        pause = pause < MOST_PAUSE_US ? pause : MOST_PAUSE_US;
        if (!pause_for(pause > rest ? pause : rest))
            return;
        rest = LEAST_PAUSE_US;
        long faults_now = usage().ru_minflt;
        if (faults_now - faults < LEAST_FAULTS)
            continue;
        faults = faults_now;
        if (!areas.count && !survey(&areas))
            return;
        int64_t began = clock_us(CLOCK_THREAD_CPUTIME_ID), copied = look(&areas, reach);
        int64_t spent = clock_us(CLOCK_THREAD_CPUTIME_ID) - began;
        if (spent < copied * SLOW_PAGE_US) {
            quiet_since = now_us();
            reach = reach < MOST_AHEAD ? 2 * reach : reach;
        } else {
            rest += spent * PATIENCE;
            reach = copied ? LEAST_AHEAD : reach;
        }
    }
}

void copy_ahead_start(void)
{
    if (helper.process == getpid() || usage().ru_maxrss < LEAST_RESIDENT_KIB)
        return;
    helper.process = getpid();
    helper.is_stopping = false;
    sem_init(&helper.bell, 0, 0);
    hands_hire(&helper.hands, 1, watch, NULL);
}

void copy_ahead_stop(void)
{
    if (helper.process != getpid())
        return;
    helper.process = 0;
    helper.is_stopping = true;
    sem_post(&helper.bell);
    hands_dismiss(&helper.hands);
}
