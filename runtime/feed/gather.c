#include "runtime/feed/gather.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { PREFETCH_ROWS = 8, CACHE_LINE = 64, LONG_ROW = 4096 };

/* A row as dense runs of `size` bytes, one for each index of the axes from 1 to `last_axis`. */
struct runs {
    const struct source *source;
    int last_axis;
    size_t size;
};

size_t gather_row_size(const struct source *source)
{
    size_t size = source->item_size;
    for (int axis = 1; axis < source->rank; axis++)
        size *= (size_t)source->shape[axis];
    return size;
}

static struct runs runs_of(const struct source *source)
{
    struct runs runs = {source, source->rank - 1, source->item_size};
    while (runs.last_axis > 0 && (source->shape[runs.last_axis] == 1 ||
                                  source->strides[runs.last_axis] == (int64_t)runs.size))
        runs.size *= (size_t)source->shape[runs.last_axis--];
    return runs;
}

static inline char *copy_spaced(char *out, const char *in, int64_t count, int64_t stride,
                                size_t size)
{
    for (int64_t i = 0; i < count; i++, out += size)
        memcpy(out, in + i * stride, size);
    return out;
}

static char *copy_axis(const struct runs *runs, int axis, const char *in, char *out)
{
    int64_t count = runs->source->shape[axis], stride = runs->source->strides[axis];
    if (axis < runs->last_axis) {
        for (int64_t i = 0; i < count; i++)
            out = copy_axis(runs, axis + 1, in + i * stride, out);
        return out;
    }
    switch (runs->size) { /* a constant size makes each memcpy one move */
    case 1:
        return copy_spaced(out, in, count, stride, 1);
    case 2:
        return copy_spaced(out, in, count, stride, 2);
    case 4:
        return copy_spaced(out, in, count, stride, 4);
    case 8:
        return copy_spaced(out, in, count, stride, 8);
    default:
        return copy_spaced(out, in, count, stride, runs->size);
    }
}

/* An ordinary store first reads its cache line, which is a third of a large copy's traffic. */
static void copy_past_cache(char *out, const char *in, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    done = -(uintptr_t)out % CACHE_LINE;
    memcpy(out, in, done);
    for (size_t end = size - (size - done) % CACHE_LINE; done < end; done += sizeof(__m128i))
        _mm_stream_si128((void *)(out + done), _mm_loadu_si128((const void *)(in + done)));
    _mm_sfence(); /* a lock does not order these stores */
#endif
    memcpy(out + done, in + done, size - done);
}

static void swap_bytes(char *data, size_t size, size_t number_size)
{
    for (char *number = data; number < data + size; number += number_size) {
        for (char *low = number, *high = number + number_size - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
    }
}

void gather_rows(const struct source *source, const int64_t *rows, size_t count, char *out,
                 bool fits_cache)
{
    size_t row_size = gather_row_size(source);
    if (row_size == 0)
        return;
    struct runs runs = runs_of(source);
    bool skips_cache = !fits_cache && row_size >= LONG_ROW && !source->swap_size;
    for (size_t i = 0; i < count; i++, out += row_size) {
        if (i + PREFETCH_ROWS < count)
            __builtin_prefetch(source->data + rows[i + PREFETCH_ROWS] * source->strides[0]);
        const char *row = source->data + rows[i] * source->strides[0];
        if (runs.last_axis > 0)
            copy_axis(&runs, 1, row, out);
        else if (skips_cache)
            copy_past_cache(out, row, row_size);
        else
            memcpy(out, row, row_size);
        if (source->swap_size)
            swap_bytes(out, row_size, source->swap_size);
    }
}
