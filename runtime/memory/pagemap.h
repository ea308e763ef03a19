/* /proc/self/pagemap, which has a word for each page of this process's. */
#ifndef AFRESH_MEMORY_PAGEMAP_H
#define AFRESH_MEMORY_PAGEMAP_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PAGEMAP_EXCLUSIVE (UINT64_C(1) << 56)
#define PAGEMAP_FILE_OR_SHARED (UINT64_C(1) << 61)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

enum { HUGE_PAGE = 2 << 20 };
enum { POPULATE_WRITE = 23 }; /* for madvise, since Linux 5.14 */

/* Its ioctl, from Linux 6.7. It is spelled out because a build machine's headers may be older. */
struct scan {
    uint64_t size, flags, start, end, walk_end, vector, vector_length, max_pages;
    uint64_t inverted, all_of, any_of, returned;
};
struct scanned {
    uint64_t start, end, categories;
};
#define SCAN_PAGEMAP _IOWR('f', 16, struct scan)
enum { SCAN_PROTECT_MATCHING = 1 };
enum {
    PAGE_TRACKED = 1 << 0,
    PAGE_WRITTEN = 1 << 1,
    PAGE_PRESENT = 1 << 3,
    PAGE_OF_ZEROS = 1 << 5,
    PAGE_HUGE = 1 << 6
};

static inline int pagemap_open(void)
{
    return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

/* Pages go by their numbers. False unless all were read. */
static inline bool pagemap_read(int pagemap, uint64_t first, size_t count, uint64_t *entries)
{
    size_t size = count * sizeof *entries;
    return pread(pagemap, entries, size, (off_t)(first * sizeof *entries)) == (ssize_t)size;
}

/* In memory and no file's. It is held `exclusively` if it has been written since the last fork. */
static inline bool pagemap_is_private(uint64_t entry, bool exclusively)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_FILE_OR_SHARED | PAGEMAP_EXCLUSIVE)) ==
           (PAGEMAP_PRESENT | (exclusively ? PAGEMAP_EXCLUSIVE : 0));
}

enum { PAGEMAP_GROUP = 64 };
struct page_group {
    uint64_t first, members; /* a page's number, and a bit for it and each that follows */
};

/* Copies those that a fork shares. A file that has been mapped in their place is not made dirty. */
void pagemap_unshare(int pagemap, struct page_group group);

#endif
