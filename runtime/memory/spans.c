#include "runtime/memory/spans.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct spans spans_in(struct bytes packed)
{
    return (struct spans){(const struct span *)packed.data, packed.size / sizeof(struct span)};
}

static uint64_t end_of(struct span span)
{
    return span.address + span.size;
}

/* How many of `sorted` start below `address`. */
static size_t count_below(struct spans sorted, uint64_t address)
{
    size_t low = 0, high = sorted.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted.items[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool spans_cover(struct spans sorted, struct span span)
{
    size_t candidates = count_below(sorted, span.address + 1);
    return candidates > 0 && end_of(span) <= end_of(sorted.items[candidates - 1]);
}

uint64_t spans_size(struct spans spans)
{
    uint64_t total = 0;
    for (size_t i = 0; i < spans.count; i++)
        total += spans.items[i].size;
    return total;
}

void spans_cut(struct spans regions, struct spans unchanged, struct buffer *chunks)
{
    for (size_t i = 0; i < regions.count; i++) {
        struct span region = regions.items[i];
        for (uint64_t at = 0; at < region.size; at += SPAN_CHUNK) {
            uint64_t left = region.size - at;
            struct span chunk = {region.address + at, left < SPAN_CHUNK ? left : SPAN_CHUNK};
            if (!spans_cover(unchanged, chunk))
                buffer_append(chunks, &chunk, sizeof chunk);
        }
    }
}

void spans_hash(struct spans spans, char *digests)
{
    for (size_t i = 0; i < spans.count; i++) {
        XXH128_hash_t digest =
            XXH3_128bits((const void *)spans.items[i].address, spans.items[i].size);
        memcpy(digests + i * DIGEST_SIZE, &digest, DIGEST_SIZE);
    }
}

void spans_compare(struct spans spans, const char *ours, const char *theirs,
                   struct buffer *differing)
{
    for (size_t i = 0; i < spans.count; i++)
        if (memcmp(ours + i * DIGEST_SIZE, theirs + i * DIGEST_SIZE, DIGEST_SIZE) != 0)
            buffer_append(differing, &spans.items[i], sizeof(struct span));
}
