#include "protocol/ring.h"

#include <string.h>

static uint64_t open_to(enum stream stream)
{
    return UINT64_C(1) << (32 + stream);
}

/* How much of `size` bytes from that count on comes before the text wraps. */
static size_t before_wrap(uint32_t count, size_t size)
{
    size_t left = RING_CAPACITY - count % RING_CAPACITY;
    return size < left ? size : left;
}

bool ring_append(struct ring *ring, enum stream stream, struct bytes text)
{
    uint64_t state = atomic_load(&ring->state);
    uint32_t written = (uint32_t)state, held = written - atomic_load(&ring->taken);
    if (!(state & open_to(stream)) || held + text.size > RING_CAPACITY)
        return false;
    size_t first = before_wrap(written, text.size);
    memcpy(ring->text + written % RING_CAPACITY, text.data, first);
    memcpy(ring->text, text.data + first, text.size - first);
    /* This fails if the ring has just been closed, after which nobody would come for the text. */
    return atomic_compare_exchange_strong(&ring->state, &state,
                                          open_to(stream) | (uint32_t)(written + text.size));
}

void ring_open(struct ring *ring, enum stream stream)
{
    atomic_fetch_or(&ring->state, open_to(stream));
}

void ring_close(struct ring *ring)
{
    atomic_fetch_and(&ring->state, UINT32_MAX);
}

size_t ring_take(struct ring *ring, void (*take)(struct bytes text, void *data), void *data)
{
    uint32_t written = (uint32_t)atomic_load(&ring->state), taken = atomic_load(&ring->taken);
    size_t size = (uint32_t)(written - taken);
    if (size > RING_CAPACITY) /* a stray pointer has been at the counts */
        size = 0;
    size_t first = before_wrap(taken, size);
    if (first > 0)
        take((struct bytes){ring->text + taken % RING_CAPACITY, first}, data);
    if (size > first)
        take((struct bytes){ring->text, size - first}, data);
    atomic_store(&ring->taken, written);
    return size;
}
