/* The five ZeroMQ sockets: signed messages in, signed messages out. Nothing here blocks. */
#ifndef AFRESH_SOCKETS_H
#define AFRESH_SOCKETS_H

#include "protocol/connection.h"
#include "protocol/message.h"

#include <pthread.h>
#include <sys/queue.h>
#include <zmq.h>

/* A constant, since it is needed when nothing can be allocated. */
#define OUT_OF_MEMORY_CONTENT                                                                      \
    "{\"status\":\"error\",\"ename\":\"MemoryError\",\"traceback\":[],"                            \
    "\"evalue\":\"the kernel had no memory for this reply\"}"

struct sockets {
    void *context;
    void *at[PORT_COUNT];
    pthread_t heartbeat;
    struct signer *signer;
    struct session session;
};

/* A verified message from a client. A plain record, like the two below. */
struct request {
    TAILQ_ENTRY(request) in_queue;
    enum port port;
    struct message message;
    size_t size;
    size_t frame_count;
    zmq_msg_t **frames;
    struct bytes *views;
};

/* What a message says. Empty `parent` and `metadata` are sent as {}. */
struct draft {
    struct bytes type, parent, metadata, content;
    const struct bytes *buffers;
    size_t buffer_count;
};

/* A signed message. Sending it empties its frames. */
struct outgoing {
    STAILQ_ENTRY(outgoing) in_queue;
    size_t size;
    size_t frame_count;
    zmq_msg_t frames[];
};

/* Exits with the cause if a socket cannot be bound. */
void sockets_open(struct sockets *sockets, const struct connection *connection);
void sockets_close(struct sockets *sockets);
/* Closes the connections whose unfinished message can never be taken. */
void sockets_advance(struct sockets *sockets, bool holds_requests);

/* Readable when the socket may have changed since sockets_have_input last looked at it. */
int sockets_descriptor(struct sockets *sockets, enum port port);
bool sockets_have_input(struct sockets *sockets, enum port port);
/* Takes one message. NULL if there is none, or if it was refused, which is logged. */
struct request *sockets_receive(struct sockets *sockets, enum port port);
/* Takes one of iopub's subscription events into `event`. False if there is none. */
bool sockets_receive_subscription(struct sockets *sockets, zmq_msg_t *event);
/* An execute_request with a copy of this body. Its reply goes to nobody. NULL if memory ran out. */
struct request *request_without_client(const struct bytes body[BODY_BUFFERS]);
bool request_is(const struct request *request, const char *type);
/* Accepts NULL. */
void request_free(struct request *request);

/* `route` is the identities, or iopub's topic. NULL, logged, if memory ran out. */
struct outgoing *sockets_compose(struct sockets *sockets, const struct bytes *route,
                                 size_t route_length, const struct draft *draft);
/* Accepts NULL. */
void outgoing_free(struct outgoing *message);
/* False if the socket would not take it. */
bool sockets_send(struct sockets *sockets, enum port port, struct outgoing *message);
/* Sends on iopub to the subscribers that have room. The others miss messages until they read. */
void sockets_send_past_stalled(struct sockets *sockets, struct outgoing *message);
/* Sends to the client that made `request`, with it as the parent. */
bool sockets_send_to(struct sockets *sockets, enum port port, const struct request *request,
                     struct draft draft);
/* Answers an x_request with an x_reply. */
void sockets_reply(struct sockets *sockets, const struct request *request, struct bytes metadata,
                   struct bytes content);

#endif
