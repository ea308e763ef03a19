#include "protocol/zmtp.h"

enum {
    SIGNATURE_SIZE = 10, /* 0xFF, eight bytes of padding, then an odd byte; the version follows */
    GREETING_2_SIZE = 12,
    GREETING_3_SIZE = 64,
    FLAG_LONG = 2,
    FLAG_COMMAND = 4,
};

static size_t full_head_size(const struct zmtp_reader *reader)
{
    if (!reader->greeted)
        return SIGNATURE_SIZE + 1;
    return reader->head[0] & FLAG_LONG ? 1 + sizeof(uint64_t) : 2;
}

static bool read_greeting(struct zmtp_reader *reader)
{
    unsigned version = reader->head[SIGNATURE_SIZE]; /* ZMTP 2 calls itself 1 */
    reader->to_skip = (version == 1 ? GREETING_2_SIZE : GREETING_3_SIZE) - reader->head_size;
    reader->greeted = true;
    return reader->head[0] == 0xFF && (reader->head[SIGNATURE_SIZE - 1] & 1) && version != 0;
}

static void read_header(struct zmtp_reader *reader, struct zmtp_load *load)
{
    for (size_t i = 1; i < reader->head_size; i++)
        reader->to_skip = reader->to_skip << 8 | reader->head[i];
    if (reader->head[0] & FLAG_COMMAND)
        return;
    load->frames++;
    if (__builtin_add_overflow(load->bytes, reader->to_skip, &load->bytes))
        load->bytes = UINT64_MAX;
}

bool zmtp_follow(struct zmtp_reader *reader, struct bytes received, struct zmtp_load *load)
{
    for (size_t at = 0; at < received.size;) {
        if (reader->to_skip > 0) {
            size_t left = received.size - at;
            size_t skipped = reader->to_skip < left ? (size_t)reader->to_skip : left;
            reader->to_skip -= skipped;
            at += skipped;
            continue;
        }
        reader->head[reader->head_size++] = (unsigned char)received.data[at++];
        if (reader->head_size < full_head_size(reader))
            continue;
        bool understood = true;
        if (reader->greeted)
            read_header(reader, load);
        else
            understood = read_greeting(reader);
        reader->head_size = 0;
        if (!understood)
            return false;
    }
    return true;
}
