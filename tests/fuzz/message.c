/*
 * The input is a Jupyter message with '~' between its frames. No fuzzer can guess a signature, so
 * the message goes to a signer with no key, which lets it through to the header's parser, and to
 * one with a key, which must refuse it.
 */
#include "protocol/message.h"
#include "protocol/json.h"
#include "tests/fuzz/target.h"

#include <string.h>

enum { MOST_FRAMES = 32 };

/* Each frame gets an allocation of its own, so that reading past its end is caught. */
static size_t split(const uint8_t *data, size_t size, struct bytes frames[MOST_FRAMES])
{
    size_t count = 0;
    for (size_t at = 0; at <= size && count < MOST_FRAMES; count++) {
        const uint8_t *end = memchr(data + at, '~', size - at);
        size_t length = end ? (size_t)(end - data) - at : size - at;
        frames[count] = (struct bytes){memcpy(malloc(length), data + at, length), length};
        at += length + 1;
    }
    return count;
}

static void check_accepted(const struct message *message, size_t count)
{
    CHECK(message->body_count >= SIGNED_FRAMES);
    CHECK(message->identity_count + 2 + message->body_count == count);
    CHECK(strlen(message->type) <= MESSAGE_TYPE_LIMIT);

    /* Whatever bytes are quoted into a header, a client must be able to read it. */
    struct session session = {.id = "fuzz"};
    struct buffer header = {0};
    session_write_header(&session, message->body[BODY_CONTENT], &header);
    cJSON *parsed = json_parse_object(buffer_bytes(&header));
    CHECK(json_string(parsed, "msg_type"));
    cJSON_Delete(parsed);
    buffer_free(&header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct signer *unkeyed, *keyed;
    if (!keyed) {
        unkeyed = signer_new(bytes_of(""));
        keyed = signer_new(bytes_of("a key"));
    }
    struct bytes frames[MOST_FRAMES];
    size_t count = split(data, size, frames);
    struct message message;
    CHECK(message_parse(&message, keyed, frames, count));
    if (!message_parse(&message, unkeyed, frames, count))
        check_accepted(&message, count);
    for (size_t i = 0; i < count; i++)
        free((void *)frames[i].data);
    return 0;
}
