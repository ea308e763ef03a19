/* The context's end of the ring (protocol/ring.h). A fork has none, so there is one writer. */
#ifndef AFRESH_RING_WRITER_H
#define AFRESH_RING_WRITER_H

#include "protocol/ring.h"

/* Takes the ring's file, or NO_DESCRIPTOR. If it cannot be mapped, nothing is ever appended. */
void ring_writer_adopt(int file);
/* False once the stream's descriptor has been redirected. */
bool ring_writer_is_kernels_pipe(int pipe, enum stream stream);
/* False if the text has to go to `pipe`, the descriptor that the stream writes to. */
bool ring_writer_append(enum stream stream, int pipe, struct bytes text);

#endif
