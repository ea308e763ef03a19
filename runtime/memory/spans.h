/*
 * Bulk memory. A context and a fork of its host have the same data at the same addresses, so a
 * list of address ranges means the same in both: each hashes its own, and only the ranges that
 * differ cross between them.
 */
#ifndef AFRESH_MEMORY_SPANS_H
#define AFRESH_MEMORY_SPANS_H

#include "protocol/bytes.h"

#include <stdint.h>

struct span {
    uint64_t address;
    uint64_t size;
};

struct spans {
    const struct span *items;
    size_t count;
};

enum { SPAN_CHUNK = 1 << 20, DIGEST_SIZE = 16 };

struct spans spans_in(struct bytes packed);

/* Appends `regions` cut into chunks, less those that lie within the sorted `unchanged`. */
void spans_cut(struct spans regions, struct spans unchanged, struct buffer *chunks);

/* Writes DIGEST_SIZE bytes for each span. */
void spans_hash(struct spans spans, char *digests);

/* Appends the spans whose two digests differ. */
void spans_compare(struct spans spans, const char *ours, const char *theirs,
                   struct buffer *differing);

/* True if `span` lies within one of `sorted`. */
bool spans_cover(struct spans sorted, struct span span);

/* The sum of their sizes. */
uint64_t spans_size(struct spans spans);

#endif
