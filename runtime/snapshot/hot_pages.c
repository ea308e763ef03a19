#include "runtime/snapshot/hot_pages.h"

#include "protocol/bytes.h"
#include "protocol/channel.h"
#include "protocol/procfs.h"
#include "runtime/memory/pagemap.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE_LIMIT = 16384,
    BATCH_PAGES = 128,
    BATCH_LIMIT = 512,
    IDLE_MS = 5, /* until then the reply is on its way, and another request may follow it at once */
    /*
     * A page's heat falls by one at each observation. One write makes it warm, and a second while
     * it is warm makes it hot. A hot page is copied ahead, which looks like a write, so it has to
     * cool down before it can show that it is still in use.
     */
    WARM = 4,
    HOT = 64,
    OBSERVE_EVERY = 4, /* after the first few, since it takes about as long as the fork */
};

struct batch {
    uintptr_t start;
    size_t count;
    uint8_t *heat;
};

static struct batch batches[BATCH_LIMIT];
static uint8_t heats[PAGE_LIMIT];
static size_t batch_count, page_count, page_size;
static bool was_idle = true; /* cells that come back to back gain nothing, so they pay nothing */

static uintptr_t end_of(const struct batch *batch)
{
    return batch->start + batch->count * page_size;
}

static bool has_room(void)
{
    return batch_count < BATCH_LIMIT && page_count + BATCH_PAGES <= PAGE_LIMIT;
}

static void add_if_used(uintptr_t start, uintptr_t end)
{
    size_t count = (end - start) / page_size;
    unsigned char resident[BATCH_PAGES];
    if (mincore((void *)start, end - start, resident) == 0 && memchr(resident, 1, count)) {
        batches[batch_count++] = (struct batch){start, count, heats + page_count};
        page_count += count;
    }
}

/* Adds at most one batch, which overlaps no other. Returns where the next may start. */
static uintptr_t add_from(uintptr_t start, uintptr_t end)
{
    if (end - start > BATCH_PAGES * page_size)
        end = start + BATCH_PAGES * page_size;
    for (const struct batch *known = batches; known < batches + batch_count; known++) {
        if (known->start <= start && start < end_of(known))
            return end_of(known);
        if (start < known->start && known->start < end)
            end = known->start;
    }
    add_if_used(start, end);
    return end;
}

static void add_if_private(const struct mapping *mapping, void *unused)
{
    (void)unused;
    if (strncmp(mapping->permissions, "rw-p", 4) != 0)
        return;
    for (uintptr_t at = mapping->start; at < mapping->end && has_room();)
        at = add_from(at, mapping->end);
}

void hot_pages_survey(void)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    procfs_each_mapping(add_if_private, NULL);
}

static bool read_states(int pagemap, const struct batch *batch, uint64_t states[static BATCH_PAGES])
{
    return pagemap_read(pagemap, batch->start / page_size, batch->count, states);
}

static void observe(const struct batch *batch, const uint64_t *states)
{
    for (size_t i = 0; i < batch->count; i++) {
        uint8_t *heat = &batch->heat[i];
        if (*heat <= WARM && pagemap_is_private(states[i], true))
            *heat = (uint8_t)(*heat ? HOT + i % HOT : WARM); /* so that few cool down together */
        else if (*heat > 0)
            --*heat;
    }
}

void hot_pages_observe(void)
{
    static unsigned turn;
    bool is_due = was_idle && (++turn < OBSERVE_EVERY || turn % OBSERVE_EVERY == 0);
    int pagemap = is_due && batch_count > 0 ? pagemap_open() : -1;
    was_idle = false;
    if (pagemap < 0)
        return;
    uint64_t states[BATCH_PAGES];
    for (size_t i = 0; i < batch_count && read_states(pagemap, &batches[i], states); i++)
        observe(&batches[i], states);
    close(pagemap);
}

static void unshare_batch(int pagemap, const struct batch *batch)
{
    for (size_t first = 0; first < batch->count; first += PAGEMAP_GROUP) {
        struct page_group hot = {.first = batch->start / page_size + first};
        for (size_t i = 0; i < PAGEMAP_GROUP && first + i < batch->count; i++)
            hot.members |= (uint64_t)(batch->heat[first + i] > WARM) << i;
        pagemap_unshare(pagemap, hot);
    }
}

void hot_pages_unshare(int channel)
{
    was_idle = channel_stays_quiet(channel, IDLE_MS);
    int pagemap = was_idle ? pagemap_open() : -1;
    if (pagemap < 0)
        return;
    for (size_t i = 0; i < batch_count && channel_stays_quiet(channel, 0); i++)
        unshare_batch(pagemap, &batches[i]);
    close(pagemap);
}
