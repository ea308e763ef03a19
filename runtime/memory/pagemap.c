#include "runtime/memory/pagemap.h"

#include <sys/mman.h>

void pagemap_unshare(int pagemap, struct page_group group)
{
    uint64_t states[PAGEMAP_GROUP];
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    if (!group.members || !pagemap_read(pagemap, group.first, PAGEMAP_GROUP, states))
        return;
    for (size_t start = 0, end; start < PAGEMAP_GROUP; start = end + 1) {
        for (end = start; end < PAGEMAP_GROUP; end++)
            if (!(group.members >> end & 1) || !pagemap_is_private(states[end], false))
                break;
        if (end > start)
            madvise((void *)((group.first + start) * page_size), (end - start) * page_size,
                    POPULATE_WRITE);
    }
}
