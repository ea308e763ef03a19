#include "runtime/snapshot/working_set.h"

#include "protocol/channel.h"
#include "protocol/procfs.h"
#include "runtime/memory/pagemap.h"
#include "runtime/os/clock.h"

#include <string.h>

enum {
    MOST_BYTES = 64 << 20,
    MOST_GROUPS = 4096,
    READ_PAGES = 16 * PAGEMAP_GROUP,
    LEAST_BUSY_US = 100000, /* of the other threads, since the last snapshot */
    PATIENCE = 50,          /* the search may take this part of their time, */
    MOST_SEARCH_US = 50000, /* and no more than this */
    LIFETIME = 16,          /* in snapshots: short cells come between the long ones */
    IDLE_MS = 10,           /* back to back, a snapshot has been replaced by then */
};

static struct page_group groups[MOST_GROUPS];
static size_t group_count;

struct search {
    int pagemap;
    int64_t deadline;
    size_t page_size, room; /* in pages */
};

/* False if there is no room for them. */
static bool add_written(struct search *search, uint64_t first, size_t count, const uint64_t *states)
{
    for (size_t i = 0; i < count; i += PAGEMAP_GROUP) {
        uint64_t written = 0;
        for (size_t k = 0; k < PAGEMAP_GROUP && i + k < count; k++)
            written |= (uint64_t)pagemap_is_private(states[i + k], true) << k;
        size_t pages = (size_t)__builtin_popcountll(written);
        if (pages > search->room || group_count == MOST_GROUPS)
            return false;
        search->room -= pages;
        if (written)
            groups[group_count++] = (struct page_group){first + i, written};
    }
    return true;
}

static void add_mapping(const struct mapping *mapping, void *data)
{
    struct search *search = data;
    if (strncmp(mapping->permissions, "rw-p", 4) != 0)
        return;
    size_t groups_before = group_count, room_before = search->room;
    uint64_t states[READ_PAGES], end = mapping->end / search->page_size;
    for (uint64_t first = mapping->start / search->page_size; first < end; first += READ_PAGES) {
        size_t count = end - first < READ_PAGES ? end - first : READ_PAGES;
        if (now_us() > search->deadline || !pagemap_read(search->pagemap, first, count, states))
            return;
        if (!add_written(search, first, count, states)) {
            group_count = groups_before; /* so much is new data, which will only be read */
            search->room = room_before;
            return;
        }
    }
}

static void search_for(int64_t microseconds)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    struct search search = {.pagemap = pagemap_open(),
                            .deadline = now_us() + microseconds,
                            .page_size = page_size,
                            .room = MOST_BYTES / page_size};
    procfs_each_mapping(add_mapping, &search);
    descriptor_close(&search.pagemap);
}

void working_set_note(void)
{
    static pid_t process; /* a fork's clocks start from zero */
    static int64_t others_before;
    static unsigned age;
    int64_t others = clock_us(CLOCK_PROCESS_CPUTIME_ID) - clock_us(CLOCK_THREAD_CPUTIME_ID);
    int64_t busy = process == getpid() ? others - others_before : 0;
    if (process != getpid() || ++age > LIFETIME || busy >= LEAST_BUSY_US)
        group_count = age = 0;
    if (busy >= LEAST_BUSY_US)
        search_for(busy / PATIENCE < MOST_SEARCH_US ? busy / PATIENCE : MOST_SEARCH_US);
    process = getpid();
    others_before = others;
}

void working_set_ask(int channel)
{
    if (group_count > 0 && channel_stays_quiet(channel, IDLE_MS))
        channel_send(channel, &(struct frame){.type = FRAME_ROOM}, NO_DESCRIPTOR, 0);
}

void working_set_copy(int channel)
{
    int pagemap = pagemap_open();
    for (size_t i = 0; i < group_count && channel_stays_quiet(channel, 0); i++)
        pagemap_unshare(pagemap, groups[i]);
    descriptor_close(&pagemap);
}
