#include "runtime/memory/readable.h"

#include "protocol/procfs.h"
#include "runtime/os/cuda_start.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * The driver's pinned memory is an anonymous shared mapping, which /proc shows under this name. A
 * fork shares it instead of getting a copy, so it may have changed since the snapshot.
 */
static bool may_be_pinned(const struct mapping *mapping)
{
    return mapping->permissions[3] == 's' && strcmp(mapping->path, "/dev/zero (deleted)") == 0 &&
           cuda_is_initialised();
}

static void add_if_readable(const struct mapping *mapping, void *data)
{
    struct buffer *readable = data;
    if (mapping->permissions[0] != 'r' || may_be_pinned(mapping))
        return;
    struct span span = {mapping->start, mapping->end - mapping->start};
    struct span *last =
        readable->size ? (struct span *)(readable->data + readable->size) - 1 : NULL;
    if (last && last->address + last->size == span.address)
        last->size += span.size;
    else
        buffer_append(readable, &span, sizeof span);
}

void readable_list(struct buffer *readable)
{
    procfs_each_mapping(add_if_readable, readable);
}

bool readable_is_gap(uintptr_t address)
{
    uintptr_t page = address - address % (uintptr_t)sysconf(_SC_PAGESIZE);
    return msync((void *)page, 1, MS_ASYNC) < 0 && errno == ENOMEM;
}

static void fence_gap_below(const struct mapping *mapping, void *data)
{
    uintptr_t *last_end = data, stack = (uintptr_t)__builtin_frame_address(0);
    size_t gap = mapping->start - *last_end;
    *last_end = mapping->end;
    size_t size = gap;
    /* Linux maps from the top down, so the lower half of a vast gap was never in use. */
    bool is_vast = gap > stack / 16;
    if (is_vast)
        size = gap / 2 / SPAN_CHUNK * SPAN_CHUNK;
    if (size && size < mapping->start && mapping->end <= stack) /* the stack needs room to grow */
        (void)mmap((void *)(mapping->start - size), size, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
}

void readable_fence_gaps(void)
{
    procfs_each_mapping(fence_gap_below, &(uintptr_t){0});
}
