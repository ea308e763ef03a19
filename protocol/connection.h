/* The connection file that a Jupyter client hands to a kernel. */
#ifndef AFRESH_CONNECTION_H
#define AFRESH_CONNECTION_H

#include "protocol/bytes.h"

enum { CONNECTION_FILE_LIMIT = 1 << 20, CURVE_KEY_LENGTH = 40 };

enum port { PORT_SHELL, PORT_CONTROL, PORT_STDIN, PORT_IOPUB, PORT_HEARTBEAT, PORT_COUNT };

struct connection {
    struct buffer endpoints[PORT_COUNT];     /* as zmq_bind takes them */
    struct buffer key;                       /* empty if messages are not signed */
    char curve_secret[CURVE_KEY_LENGTH + 1]; /* empty if they are not encrypted */
};

/* On failure, appends the cause to `error`. Call connection_free either way. */
bool connection_parse(struct connection *connection, struct bytes text, struct buffer *error);

/* Wipes the keys. */
void connection_free(struct connection *connection);

#endif
