/*
 * Jupyter's wire format:
 *
 *     identities... "<IDS|MSG>" signature header parent metadata content buffers...
 *
 * Only the header is parsed. Everything else stays the bytes that were sent, because a round trip
 * through cJSON changes numbers and cuts strings.
 */
#ifndef AFRESH_MESSAGE_H
#define AFRESH_MESSAGE_H

#include "protocol/bytes.h"
#include "protocol/signer.h"

#include <stdint.h>

#define MESSAGE_DELIMITER "<IDS|MSG>"
#define PROTOCOL_VERSION "5.4"

enum {
    MESSAGE_SIZE_LIMIT = 256 << 20,
    MESSAGE_FRAME_LIMIT = 16384,
    MESSAGE_HEADER_LIMIT = 64 << 10,
    MESSAGE_TYPE_LIMIT = 63,
};

/* Indexes into a message's body. */
enum { BODY_HEADER, BODY_PARENT, BODY_METADATA, BODY_CONTENT, BODY_BUFFERS };

/* Borrows from the frames that it was parsed from. */
struct message {
    const struct bytes *identities;
    size_t identity_count;
    const struct bytes *body;
    size_t body_count;
    char type[MESSAGE_TYPE_LIMIT + 1];
};

/* NULL if the message is authentic, new and well-formed; otherwise a static text saying why not. */
const char *message_parse(struct message *message, struct signer *signer,
                          const struct bytes *frames, size_t count);

/* Appends the content of an error reply, which also serves for the error on iopub. */
void message_write_error(const char *name, const char *text, int64_t execution_count,
                         struct buffer *out);

/* The sender's identity. Clients take a new session id for a restart, so it outlives workers. */
struct session {
    char id[33];
    uint64_t sent;
};

/* Needs libsodium initialised, which signer_new does. */
void session_init(struct session *session);
void session_write_header(struct session *session, struct bytes type, struct buffer *out);

#endif
