/*
 * Follows the framing of a ZeroMQ connection (ZMTP 2 and 3), to learn how large each frame is
 * before its contents arrive. Encryption hides what a frame holds, but not its length.
 */
#ifndef AFRESH_ZMTP_H
#define AFRESH_ZMTP_H

#include "protocol/bytes.h"

#include <stdint.h>

/* Frames that have been announced, and their contents' bytes. Commands are not counted. */
struct zmtp_load {
    uint64_t frames, bytes;
};

/* Zero-initialised is the start of a connection. */
struct zmtp_reader {
    bool greeted;
    unsigned char head[11]; /* as much of the greeting, or of a frame's header, as has come */
    size_t head_size;
    uint64_t to_skip;
};

/* Takes the next bytes, and adds to `load`. False if the peer speaks anything else. */
bool zmtp_follow(struct zmtp_reader *reader, struct bytes received, struct zmtp_load *load);

#endif
