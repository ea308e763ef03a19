#include "protocol/frame.h"

#include <stdlib.h>
#include <string.h>

/* This header, a uint32_t length for each part, then the parts. Both ends share a CPU. */
struct header {
    uint32_t type;
    uint32_t part_count;
    int64_t number;
};

static size_t payload_offset(size_t part_count)
{
    return sizeof(struct header) + part_count * sizeof(uint32_t);
}

size_t frame_size(const struct frame *frame)
{
    if (frame->part_count > FRAME_PART_LIMIT)
        return 0;
    size_t size = payload_offset(frame->part_count);
    for (size_t i = 0; i < frame->part_count; i++) {
        if (frame->parts[i].size > FRAME_SIZE_LIMIT - size)
            return 0;
        size += frame->parts[i].size;
    }
    return size;
}

size_t frame_head_size(const struct frame *frame)
{
    return payload_offset(frame->part_count);
}

void frame_encode_head(const struct frame *frame, char *out)
{
    struct header header = {frame->type, (uint32_t)frame->part_count, frame->number};
    memcpy(out, &header, sizeof header);
    for (size_t i = 0; i < frame->part_count; i++) {
        uint32_t size = (uint32_t)frame->parts[i].size;
        memcpy(out + payload_offset(i), &size, sizeof size);
    }
}

void frame_encode(const struct frame *frame, char *out)
{
    frame_encode_head(frame, out);
    out += frame_head_size(frame);
    for (size_t i = 0; i < frame->part_count; i++)
        if (frame->parts[i].size > 0)
            out = mempcpy(out, frame->parts[i].data, frame->parts[i].size);
}

enum frame_type frame_peek_type(struct bytes encoded)
{
    struct header header = {.type = FRAME_TYPE_COUNT};
    if (encoded.size >= sizeof header)
        memcpy(&header, encoded.data, sizeof header);
    return header.type < FRAME_TYPE_COUNT ? header.type : FRAME_TYPE_COUNT;
}

bool frame_decode(struct frame *frame, struct bytes encoded)
{
    struct header header;
    if (encoded.size < sizeof header || encoded.size > FRAME_SIZE_LIMIT)
        return false;
    memcpy(&header, encoded.data, sizeof header);
    size_t at = payload_offset(header.part_count);
    if (header.type >= FRAME_TYPE_COUNT || header.part_count > FRAME_PART_LIMIT ||
        at > encoded.size)
        return false;

    struct bytes *parts = calloc(header.part_count + 1, sizeof *parts);
    size_t decoded = 0;
    for (; parts && decoded < header.part_count; decoded++) {
        uint32_t size;
        memcpy(&size, encoded.data + payload_offset(decoded), sizeof size);
        if (size > encoded.size - at)
            break;
        parts[decoded] = (struct bytes){encoded.data + at, size};
        at += size;
    }
    if (!parts || decoded < header.part_count || at != encoded.size) {
        free(parts);
        return false;
    }
    *frame = (struct frame){header.type, header.number, parts, header.part_count};
    return true;
}

void frame_free(struct frame *frame)
{
    free((void *)frame->parts);
    frame->parts = NULL;
}
