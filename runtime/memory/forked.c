#include "runtime/memory/forked.h"

#include "protocol/channel.h"
#include "runtime/memory/pagemap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NO_WINDOW UINT64_MAX

enum { WINDOW_PAGES = 512, LEAST_HUGE_PAGES = 512, PIECE_SIZE = 1 << 16 };

struct forked {
    int parent, own, pagemap;
    bool has_forks;
    uint64_t page_size;
    uint64_t window; /* which run of pages `entries` describes */
    uint64_t entries[WINDOW_PAGES];
    char ours[PIECE_SIZE], theirs[PIECE_SIZE];
};

/* Where the map cannot be read, all pages are as if written. */
static uint64_t entry_of(struct forked *forked, uint64_t page)
{
    uint64_t window = page / WINDOW_PAGES;
    if (window != forked->window) {
        if (!pagemap_read(forked->pagemap, window * WINDOW_PAGES, WINDOW_PAGES, forked->entries)) {
            forked->window = NO_WINDOW;
            return PAGEMAP_PRESENT | PAGEMAP_EXCLUSIVE;
        }
        forked->window = window;
    }
    return forked->entries[page % WINDOW_PAGES];
}

static bool may_be_written(struct forked *forked, uint64_t page)
{
    uint64_t entry = entry_of(forked, page);
    if (entry & PAGEMAP_FILE_OR_SHARED)
        return false;
    bool is_own = (entry & PAGEMAP_EXCLUSIVE) || forked->has_forks;
    return (entry & PAGEMAP_SWAPPED) || ((entry & PAGEMAP_PRESENT) && is_own);
}

struct forked *forked_new(int parent, bool has_forks)
{
    struct forked *forked = malloc(sizeof *forked);
    if (!forked)
        return NULL;
    forked->parent = parent;
    forked->own = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    forked->pagemap = pagemap_open();
    forked->has_forks = has_forks;
    forked->page_size = (uint64_t)sysconf(_SC_PAGESIZE);
    forked->window = NO_WINDOW;
    /* The self-test: that page has just been written. Without the map, all pages are compared. */
    if (!may_be_written(forked, (uintptr_t)&forked->window / forked->page_size)) {
        descriptor_close(&forked->pagemap);
        forked->window = NO_WINDOW;
    }
    return forked;
}

void forked_free(struct forked *forked)
{
    if (!forked)
        return;
    descriptor_close(&forked->own);
    descriptor_close(&forked->pagemap);
    free(forked);
}

/* Our own side is read through a descriptor too, since its array may have been freed. */
static bool piece_differs(struct forked *forked, uint64_t address, size_t size)
{
    if (forked->parent == NO_DESCRIPTOR)
        return true;
    ssize_t theirs = pread(forked->parent, forked->theirs, size, (off_t)address);
    if (theirs == 0)
        return false;
    return theirs != (ssize_t)size ||
           pread(forked->own, forked->ours, size, (off_t)address) != (ssize_t)size ||
           memcmp(forked->ours, forked->theirs, size) != 0;
}

bool forked_differs(struct forked *forked, struct span span)
{
    uint64_t end = span.address + span.size, page_size = forked->page_size;
    for (uint64_t at = span.address; at < end;) {
        uint64_t stop = (at / page_size + 1) * page_size;
        if (may_be_written(forked, at / page_size)) {
            while (stop < end && stop - at < PIECE_SIZE && may_be_written(forked, stop / page_size))
                stop += page_size;
            if (stop > end)
                stop = end;
            if (stop - at > PIECE_SIZE)
                stop = at + PIECE_SIZE;
            if (piece_differs(forked, at, stop - at))
                return true;
        }
        at = stop;
    }
    return false;
}

static bool is_blank(const char *page, size_t size)
{
    return !*page && memcmp(page, page + 1, size - 1) == 0;
}

/* Linux maps its page of zeros where a discarded one is read. Some versions miss the huge one. */
static bool lacks_small_page_of_zeros(const struct forked *forked, struct span span)
{
    struct scanned found;
    struct scan scan = {.size = sizeof scan,
                        .start = span.address - span.address % forked->page_size,
                        .end = span.address + span.size,
                        .vector = (uintptr_t)&found,
                        .vector_length = 1,
                        .all_of = PAGE_OF_ZEROS,
                        .returned = PAGE_OF_ZEROS};
    return ioctl(forked->pagemap, SCAN_PAGEMAP, &scan) == 0 && scan.walk_end >= scan.end;
}

static bool shares_page(struct forked *forked, uint64_t page, uint64_t entry, bool is_to_be_read)
{
    /* One that is absent, a file's or blank may have been discarded. */
    uint64_t telling = PAGEMAP_PRESENT | PAGEMAP_FILE_OR_SHARED | PAGEMAP_EXCLUSIVE;
    uint64_t size = forked->page_size;
    return (entry & telling) == PAGEMAP_PRESENT && !forked->has_forks &&
           !(is_to_be_read && is_blank((const char *)(page * size), size));
}

/* The next run of huge pages, by the numbers of small ones. It is at `end` if there is none. */
static struct scanned next_huge_run(const struct forked *forked, uint64_t page, uint64_t end)
{
    uint64_t size = forked->page_size;
    struct scanned found;
    struct scan scan = {.size = sizeof scan,
                        .start = page * size,
                        .end = end * size,
                        .vector = (uintptr_t)&found,
                        .vector_length = 1,
                        .all_of = PAGE_HUGE | PAGE_PRESENT,
                        .returned = PAGE_HUGE};
    if (ioctl(forked->pagemap, SCAN_PAGEMAP, &scan) != 1)
        return (struct scanned){end, end, 0};
    return (struct scanned){found.start / size, found.end / size, 0};
}

bool forked_shares(struct forked *forked, struct span span)
{
    uint64_t size = forked->page_size, first = span.address / size;
    uint64_t end = (span.address + span.size + size - 1) / size;
    bool reads_each = !lacks_small_page_of_zeros(forked, span);
    for (uint64_t page = first, entry; page < end;) {
        struct scanned huge = next_huge_run(forked, page, end);
        for (; page < huge.start; page++)
            if (!shares_page(forked, page, entry_of(forked, page),
                             reads_each || page == first || page % LEAST_HUGE_PAGES == 0))
                return false;
        /* A write would have split a huge page that is shared, so one part answers for all. */
        for (; page < huge.end; page = (page / LEAST_HUGE_PAGES + 1) * LEAST_HUGE_PAGES)
            if (!pagemap_read(forked->pagemap, page, 1, &entry) ||
                !shares_page(forked, page, entry, true))
                return false;
    }
    return true;
}
