#include "runtime/memory/dirty_pages.h"

#include "protocol/channel.h"
#include "protocol/procfs.h"
#include "runtime/memory/pagemap.h"
#include "runtime/memory/spans.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { USER_MODE_ONLY = 1, FEATURE_ASYNC = 1 << 15 };

/* UFFDIO_WRITEPROTECT, which older headers lack. */
struct protection {
    uint64_t start, size, is_on;
};
#define SET_PROTECTION _IOWR(UFFDIO, 6, struct protection)

enum {
    /* Below this, hashing at a reset costs less than protecting the pages after each cell. */
    LEAST_RESIDENT = 256 << 20,
    LEAST_MAPPING = 4 << 20,
};

static int faults = NO_DESCRIPTOR;
static bool unusable;
static struct span armed; /* from the lowest tracked address to the highest */

int dirty_pages_descriptor(void)
{
    return faults;
}

void dirty_pages_forget(void)
{
    descriptor_close(&faults);
    armed = (struct span){0};
}

static void protect(int pagemap, struct span span)
{
    struct uffdio_register range = {.range = {span.address, span.size},
                                    .mode = UFFDIO_REGISTER_MODE_WP};
    /* Only pages that exist: protecting the others would stop them from becoming huge pages. */
    struct scanned found[64];
    struct scan scan = {.size = sizeof scan,
                        .flags = SCAN_PROTECT_MATCHING,
                        .start = span.address,
                        .end = span.address + span.size,
                        .vector = (uintptr_t)found,
                        .vector_length = COUNT_OF(found),
                        .all_of = PAGE_PRESENT | PAGE_WRITTEN,
                        .returned = PAGE_WRITTEN};
    if (ioctl(faults, UFFDIO_REGISTER, &range) == 0)
        while (scan.start < scan.end && ioctl(pagemap, SCAN_PAGEMAP, &scan) >= 0)
            scan.start = scan.walk_end;
}

static void find_unchanged(int pagemap, struct span within, struct buffer *spans)
{
    struct scanned found[256];
    struct scan scan = {.size = sizeof scan,
                        .start = within.address,
                        .end = within.address + within.size,
                        .vector = (uintptr_t)found,
                        .vector_length = COUNT_OF(found),
                        .inverted = PAGE_WRITTEN,
                        .all_of = PAGE_TRACKED | PAGE_PRESENT | PAGE_WRITTEN,
                        .returned = PAGE_TRACKED};
    while (scan.start < scan.end) {
        int count = ioctl(pagemap, SCAN_PAGEMAP, &scan);
        if (count < 0)
            return;
        for (int i = 0; i < count; i++) {
            struct span span = {found[i].start, found[i].end - found[i].start};
            buffer_append(spans, &span, sizeof span);
        }
        scan.start = scan.walk_end;
    }
}

/* Of four pages, one is left alone, one written, one filled by a system call and one discarded. */
static bool passes_self_test(int pagemap)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    memset(pages, 1, 4 * page);
    struct span all = {(uintptr_t)pages, 4 * page};
    protect(pagemap, all);
    *(volatile char *)(pages + page) = 2;
    bool passed = procfs_read_text("/proc/self/stat", pages + 2 * page, page) &&
                  madvise(pages + 3 * page, page, MADV_DONTNEED) == 0 &&
                  *(volatile char *)(pages + 3 * page) == 0;

    struct buffer unchanged = {0};
    find_unchanged(pagemap, all, &unchanged);
    struct span expected = {all.address, page};
    if (unchanged.size != sizeof expected ||
        memcmp(unchanged.data, &expected, sizeof expected) != 0)
        passed = false;
    buffer_free(&unchanged);
    munmap(pages, 4 * page);
    return passed;
}

static void start(int pagemap)
{
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_ASYNC};
    faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
    unusable = faults < 0 || ioctl(faults, UFFDIO_API, &api) != 0 || !passes_self_test(pagemap);
    if (unusable)
        dirty_pages_forget();
}

static void protect_if_data(const struct mapping *mapping, void *pagemap)
{
    bool anonymous = mapping->path[0] == '\0' || strcmp(mapping->path, "[heap]") == 0 ||
                     strncmp(mapping->path, "[anon:", 6) == 0;
    if (!anonymous || strncmp(mapping->permissions, "rw-p", 4) != 0 ||
        mapping->end - mapping->start < LEAST_MAPPING)
        return;
    protect(*(int *)pagemap, (struct span){mapping->start, mapping->end - mapping->start});
    if (armed.size == 0)
        armed.address = mapping->start;
    armed.size = mapping->end - armed.address;
}

/* From statm, whose second and third numbers are the resident pages and those backed by files. */
static long anonymous_bytes(void)
{
    char statm[128], *at = statm;
    if (!procfs_read_text("/proc/self/statm", statm, sizeof statm))
        return 0;
    strtol(at, &at, 10);
    long resident = strtol(at, &at, 10);
    long file_backed = strtol(at, NULL, 10);
    return (resident - file_backed) * sysconf(_SC_PAGESIZE);
}

void dirty_pages_track(void)
{
    armed = (struct span){0};
    if (unusable || anonymous_bytes() < LEAST_RESIDENT)
        return;
    int pagemap = pagemap_open();
    if (pagemap < 0)
        return;
    if (faults == NO_DESCRIPTOR)
        start(pagemap);
    if (!unusable)
        procfs_each_mapping(protect_if_data, &pagemap);
    descriptor_close(&pagemap);
}

void dirty_pages_give_up(struct span span)
{
    if (faults != NO_DESCRIPTOR)
        ioctl(faults, SET_PROTECTION, &(struct protection){span.address, span.size, false});
}

void dirty_pages_unchanged(struct buffer *spans)
{
    int pagemap = armed.size ? pagemap_open() : NO_DESCRIPTOR;
    find_unchanged(pagemap, armed, spans);
    descriptor_close(&pagemap);
}
