/*
 * Every worker's stdout and stderr is one of two pipes that the kernel reads, so Python, C
 * libraries and child processes all write to the same place, in order, and a crash loses nothing.
 * A context that prints much also gets a ring (protocol/ring.h).
 * Text is gathered into few messages, because servers discard output that comes in too many.
 */
#ifndef AFRESH_CAPTURE_H
#define AFRESH_CAPTURE_H

#include "kernel/jupyter/iopub.h"
#include "protocol/ring.h"

struct capture {
    struct iopub *iopub;
    int read_end[STREAM_COUNT], write_end[STREAM_COUNT];
    bool is_wide[STREAM_COUNT];
    int watch;         /* an epoll set of the read ends */
    struct ring *ring; /* NULL until it is first asked for */
    int ring_file;
    enum stream ring_stream;
    instant ring_due; /* NEVER while it is closed */
    struct buffer text[STREAM_COUNT];
    struct buffer parent; /* the header of the request that output belongs to */
    enum stream latest;
    instant flush_at;
    instant resting_until;
    instant switches_paid_until;
};

void capture_open(struct capture *capture, struct iopub *iopub);
/* The two ends of a stream's pipe: for the loop to watch, and for workers to inherit. */
int capture_read_end(const struct capture *capture, enum stream stream);
int capture_write_end(const struct capture *capture, enum stream stream);
/* For workers to inherit, so that they can see whether both pipes are empty. */
int capture_watch(const struct capture *capture);
/* Reads, then opens the ring. Returns its file, which stays the capture's, or NO_DESCRIPTOR. */
int capture_open_ring(struct capture *capture, enum stream stream);

/* False just after a small read: a reader that wakes for every line slows the writer tenfold. */
bool capture_wants_input(const struct capture *capture);
/* Takes in all that has been written so far. */
void capture_read(struct capture *capture);
/* Reads and publishes, so that whatever is published next comes after it. */
void capture_flush(struct capture *capture);
/* Flushes, and leaves no part of a character for the next cell. */
void capture_end_cell(struct capture *capture);
/* Flushes, then gives later output to the request with this header. */
void capture_set_parent(struct capture *capture, struct bytes header);
/* That header, valid until it is next set. */
struct bytes capture_parent(const struct capture *capture);
/* As if a worker had just written it. */
void capture_add(struct capture *capture, enum stream stream, struct bytes text);
/* Adds a line of the kernel's own to the cell's stderr. */
void capture_say(struct capture *capture, const char *line);

/* Publishes what is due. Returns when it next needs a turn. */
instant capture_advance(struct capture *capture);

#endif
