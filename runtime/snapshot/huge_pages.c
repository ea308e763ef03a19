#include "runtime/snapshot/huge_pages.h"

#include "protocol/channel.h"
#include "runtime/memory/pagemap.h"
#include "runtime/os/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    COLLAPSE = 25, /* MADV_COLLAPSE, which older headers lack */
    SMALL_PAGE = 4096,
    PIECES = HUGE_PAGE / SMALL_PAGE,
    /* Reading smaps takes as long as a fork, which is little beside this many faults. */
    LEAST_FAULTS = (128 << 20) / SMALL_PAGE,
    LEAST_BROKEN_KIB = 16 << 10,
    MILLION = 1000000,
};

bool huge_page_is_our_own(int pagemap, uintptr_t start)
{
    uint64_t entries[PIECES], common = PAGEMAP_PRESENT | PAGEMAP_EXCLUSIVE;
    if (!pagemap_read(pagemap, start / SMALL_PAGE, PIECES, entries))
        return false;
    for (size_t i = 0; i < PIECES; i++)
        common &= entries[i];
    return common == (PAGEMAP_PRESENT | PAGEMAP_EXCLUSIVE);
}

bool huge_page_is_shared(int pagemap, uintptr_t start)
{
    uint64_t entry;
    return pagemap_read(pagemap, (start + HUGE_PAGE) / SMALL_PAGE - 1, 1, &entry) &&
           pagemap_is_private(entry, false);
}

bool huge_pages_gather(uintptr_t start, uintptr_t end)
{
    return madvise((void *)start, end - start, COLLAPSE) == 0;
}

static bool is_interrupted(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGINT) == 1;
}

/* False if it is time to stop. */
static bool mend(int pagemap, uintptr_t start, uintptr_t end, int64_t deadline)
{
    start = (start + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    for (uintptr_t at = start; at + HUGE_PAGE <= end; at += HUGE_PAGE) {
        bool has_failed =
            huge_page_is_our_own(pagemap, at) && !huge_pages_gather(at, at + HUGE_PAGE);
        bool has_run_out = has_failed && (errno == ENOMEM || errno == EBUSY);
        if (has_run_out || now_us() > deadline || is_interrupted())
            return false;
    }
    return true;
}

static void read_field(const char *line, const char *name, size_t *number)
{
    if (strncmp(line, name, strlen(name)) == 0)
        *number = strtoull(line + strlen(name), NULL, 10);
}

/* Only where Linux would give huge pages anyway: the program or the machine has asked for them. */
static void mend_mappings(int pagemap, FILE *smaps, int64_t deadline)
{
    struct {
        uintptr_t start, end;
        size_t anonymous_kib, huge_kib;
    } mapping = {0};
    char *line = NULL, *rest;
    for (size_t capacity = 0; getline(&line, &capacity, smaps) > 0;) {
        uintptr_t address = strtoull(line, &rest, 16);
        if (*rest == '-') {
            mapping.start = address;
            mapping.end = strtoull(rest + 1, NULL, 16);
        }
        size_t is_eligible = 0; /* the last of these fields */
        read_field(line, "Anonymous:", &mapping.anonymous_kib);
        read_field(line, "AnonHugePages:", &mapping.huge_kib);
        read_field(line, "THPeligible:", &is_eligible);
        if (is_eligible && mapping.anonymous_kib >= mapping.huge_kib + LEAST_BROKEN_KIB &&
            !mend(pagemap, mapping.start, mapping.end, deadline))
            break;
    }
    free(line);
}

struct effort {
    long faults;
    int64_t system_us;
};

static struct effort effort_so_far(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (struct effort){usage.ru_minflt,
                           usage.ru_stime.tv_sec * MILLION + usage.ru_stime.tv_usec};
}

/* Linux looks at the advice before it sees that the range is empty. */
static bool can_mend(void)
{
    return sysconf(_SC_PAGESIZE) == SMALL_PAGE && madvise(NULL, 0, COLLAPSE) == 0;
}

static void mend_for(int64_t microseconds)
{
    int pagemap = pagemap_open();
    FILE *smaps = pagemap < 0 ? NULL : fopen("/proc/self/smaps", "re");
    if (smaps) {
        mend_mappings(pagemap, smaps, now_us() + microseconds);
        fclose(smaps);
    }
    descriptor_close(&pagemap);
}

void huge_pages_mend(void)
{
    static pid_t process; /* a fork's counts start from zero */
    static struct effort last;
    struct effort now = effort_so_far(), before = process == getpid() ? last : (struct effort){0};
    if (now.faults - before.faults >= LEAST_FAULTS && can_mend()) {
        mend_for((now.system_us - before.system_us) / 2);
        now = effort_so_far();
    }
    process = getpid();
    last = now;
}
