#include "runtime/feed/block.h"

#include "runtime/memory/pagemap.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256 };
enum { LENT_TO_LEGACY = 1, LENT_ELSEWHERE = 2 };

struct block {
    atomic_size_t references;
    atomic_uint lent;
    enum { RAM, PINNED, DEVICE } place;
    char *data;
    size_t size;
    struct device *device;
    struct CUevent_st *uploaded;
};

struct link {
    struct device *device;
    struct CUstream_st *stream;
    struct CUevent_st *fence;
};

static struct CUstream_st *stream_numbered(intptr_t number)
{
    return (struct CUstream_st *)number;
}

size_t block_align(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static char *ram_allocate(size_t size)
{
    void *data;
    if (posix_memalign(&data, size < HUGE_PAGE ? ALIGNMENT : HUGE_PAGE, size) != 0) {
        failure_out_of_ram();
        return NULL;
    }
    if (size >= HUGE_PAGE)
        madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static struct block *allocate(struct device *device, size_t size, bool pinned)
{
    struct block *block = malloc(sizeof *block);
    if (!block) {
        failure_out_of_ram();
        return NULL;
    }
    size = size ? size : ALIGNMENT;
    *block = (struct block){.references = 1, .size = size, .device = device};
    if (!device) {
        block->place = RAM;
        block->data = ram_allocate(size);
    } else if (pinned) {
        block->place = PINNED;
        block->data = pinned_allocate(device, size);
    } else {
        block->place = DEVICE;
        block->data = device_allocate(device, size);
    }
    if (block->data && device)
        block->uploaded = event_new(device);
    if (block->data && (!device || block->uploaded))
        return block;
    block_release(block);
    return NULL;
}

struct block *block_new(struct device *device, size_t size)
{
    return allocate(device, size, false);
}

struct block *block_new_pinned(struct device *device, size_t size)
{
    return allocate(device, size, true);
}

struct block *block_retain(struct block *block)
{
    atomic_fetch_add(&block->references, 1);
    return block;
}

void block_release(struct block *block)
{
    if (!block || atomic_fetch_sub(&block->references, 1) > 1)
        return;
    struct failure cause = *failure_last(); /* clearing up must not hide what went wrong */
    if (block->place == RAM) {
        free(block->data);
    } else if (block->place == PINNED) {
        block_settle(block);
        pinned_free(block->device, block->data, block->size);
    } else {
        device_free(block->device, block->data);
    }
    if (block->uploaded)
        event_free(block->device, block->uploaded);
    *failure_last() = cause;
    free(block);
}

bool block_is_shared(const struct block *block)
{
    return atomic_load(&block->references) > 1;
}

char *block_data(const struct block *block)
{
    return block->data;
}

struct device *block_device(const struct block *block)
{
    return block->device;
}

bool block_settle(struct block *block)
{
    return !block->uploaded || event_synchronize(block->device, block->uploaded);
}

bool block_lend(struct block *block, intptr_t stream)
{
    atomic_fetch_or(&block->lent, stream == STREAM_LEGACY ? LENT_TO_LEGACY : LENT_ELSEWHERE);
    return stream == STREAM_NO_WAIT ||
           stream_wait(block->device, stream_numbered(stream), block->uploaded);
}

static bool copy_from_device(struct device *device, char *to, const char *from, size_t size,
                             bool to_ram)
{
    /* A consumer may have changed the batch in place, on any stream. */
    if (!device_synchronize(device))
        return false;
    struct CUstream_st *stream = device_stream(device);
    bool is_queued = to_ram ? device_download(device, to, from, size, stream)
                            : device_copy(device, to, from, size, stream);
    return is_queued && stream_synchronize(device, stream);
}

struct block *block_copy(struct block *block, size_t offset, size_t size, bool to_ram)
{
    struct device *device = block->device;
    struct block *copy = block_new(to_ram ? NULL : device, size);
    if (!copy || !size)
        return copy;
    if (!device) {
        memcpy(copy->data, block->data + offset, size);
        return copy;
    }
    if (copy_from_device(device, copy->data, block->data + offset, size, to_ram))
        return copy;
    block_release(copy);
    return NULL;
}

struct link *link_new(struct device *device)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link) {
        failure_out_of_ram();
        return NULL;
    }
    link->device = device;
    link->stream = stream_new(device);
    if (link->stream)
        link->fence = event_new(device);
    if (link->fence)
        return link;
    link_free(link);
    return NULL;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    struct failure cause = *failure_last();
    event_free(link->device, link->fence);
    stream_free(link->device, link->stream);
    *failure_last() = cause;
    free(link);
}

/*
 * Frameworks let go of a tensor while its kernels are still queued. Only the legacy stream is sure
 * to exist still, so only there can an event stand in for waiting.
 */
bool link_reclaim(struct link *link, struct block *block)
{
    unsigned lent = atomic_exchange(&block->lent, 0);
    if (lent & LENT_ELSEWHERE)
        return device_synchronize(link->device);
    return !lent || (event_record(link->device, link->fence, stream_numbered(STREAM_LEGACY)) &&
                     stream_wait(link->device, link->stream, link->fence));
}

bool link_upload(struct link *link, struct block *from, struct block *to, size_t size)
{
    if (!device_upload(link->device, to->data, from->data, size, link->stream))
        return false;
    if (event_record(link->device, from->uploaded, link->stream) &&
        event_record(link->device, to->uploaded, link->stream))
        return true;
    /* With no event to wait on later, the copy must end before its memory can be freed. */
    struct failure cause = *failure_last();
    stream_synchronize(link->device, link->stream);
    *failure_last() = cause;
    return false;
}
