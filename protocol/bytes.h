/* Borrowed byte ranges, and a buffer that grows. */
#ifndef AFRESH_BYTES_H
#define AFRESH_BYTES_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* A view of memory that someone else owns. */
struct bytes {
    const char *data;
    size_t size;
};

struct bytes bytes_of(const char *text);
bool bytes_equal(struct bytes bytes, const char *text);

/*
 * Zero-initialised is empty. Once an allocation fails, `failed` stays set and appends do nothing,
 * so a caller checks once, at the end. The contents are always followed by a NUL.
 */
struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Appends a file's contents. False, with errno set, if it is unreadable or longer than `limit`. */
bool buffer_read_file(struct buffer *buffer, const char *path, size_t limit);
/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Valid until the buffer next changes. */
struct bytes buffer_bytes(const struct buffer *buffer);
/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);

#endif
