/* The context's end of the ring (protocol/ring.h). A fork has none, so there is one writer. */
#ifndef AFRESH_RING_WRITER_H
#define AFRESH_RING_WRITER_H

#include "protocol/ring.h"

/*
 * Each time that the kernel has opened the ring to a stream. Takes the ring's file, or
 * NO_DESCRIPTOR. If it cannot be mapped, nothing is ever appended.
 */
void ring_writer_adopt(int file, enum stream stream, int pipe);
/* Before the descriptor's number is given out. Until then, no cell can redirect it. */
void ring_writer_lend(int pipe, enum stream stream);
/* Before afresh itself redirects the streams. */
void ring_writer_expect_redirection(void);
/* False once the stream's descriptor has been redirected. */
bool ring_writer_is_kernels_pipe(int pipe, enum stream stream);
/* False if the text has to go to `pipe`, the descriptor that the stream writes to. */
bool ring_writer_append(enum stream stream, int pipe, struct bytes text);

#endif
