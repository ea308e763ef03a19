/* Copying chosen rows of a strided array into dense, native-endian memory. */
#ifndef AFRESH_FEED_GATHER_H
#define AFRESH_FEED_GATHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FEED_MAX_RANK = 32 };

struct source {
    const char *data;
    size_t item_size;
    size_t swap_size; /* the bytes of each number to reverse, or 0 if the order is native */
    int rank;         /* at least 1: the first axis is the rows */
    int64_t shape[FEED_MAX_RANK];
    int64_t strides[FEED_MAX_RANK]; /* in bytes, of any sign */
};

size_t gather_row_size(const struct source *source);

/* `fits_cache` is whether `out` could still be in the processor's cache when it is read. */
void gather_rows(const struct source *source, const int64_t *rows, size_t count, char *out,
                 bool fits_cache);

#endif
