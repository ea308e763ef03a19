/*
 * The input's first byte says how the rest is sent over a real channel. A frame that arrives must
 * encode to the bytes sent; the next frame must be unharmed; and no descriptor may be left open.
 */
#include "protocol/channel.h"
#include "tests/c/datagrams.h"
#include "tests/fuzz/target.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { IN_MEMFD = 1, UNSEALED = 2, EXTRA_DESCRIPTORS_SHIFT = 2 };

static void send_as_told(int channel, unsigned how, struct bytes sent)
{
    int descriptors[] = {STDERR_FILENO, STDERR_FILENO, STDERR_FILENO, STDERR_FILENO};
    size_t extra = how >> EXTRA_DESCRIPTORS_SHIFT & 3;
    if (how & IN_MEMFD) {
        descriptors[0] = memfd_holding(sent, !(how & UNSEALED));
        send_raw(channel, bytes_of("*"), descriptors, 1 + extra);
        close(descriptors[0]);
    } else {
        send_raw(channel, sent, descriptors, extra);
    }
}

static void check_encodes_to(const struct frame *frame, struct bytes sent)
{
    CHECK(frame->type < FRAME_TYPE_COUNT && frame_size(frame) == sent.size);
    char *encoded = malloc(sent.size);
    frame_encode(frame, encoded);
    CHECK(memcmp(encoded, sent.data, sent.size) == 0);
    free(encoded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct bytes sent = {(const char *)data + 1, size - 1};
    uint64_t open_before = open_descriptors();
    int ends[2];
    CHECK(channel_pair(ends));
    send_as_told(ends[0], data[0], sent);
    CHECK(channel_send(ends[0], &(struct frame){.type = FRAME_SYNC}, NO_DESCRIPTOR, 0));

    struct delivery delivery;
    enum channel_result result = channel_receive(ends[1], &delivery, 0);
    CHECK(result == CHANNEL_FRAME || result == CHANNEL_GARBAGE);
    if (result == CHANNEL_FRAME) {
        check_encodes_to(&delivery.frame, sent);
        delivery_free(&delivery);
    }
    CHECK(channel_receive(ends[1], &delivery, 0) == CHANNEL_FRAME);
    CHECK(delivery.frame.type == FRAME_SYNC && delivery.descriptor == NO_DESCRIPTOR);
    delivery_free(&delivery);
    close(ends[0]);
    close(ends[1]);
    CHECK(open_descriptors() == open_before);
    return 0;
}
