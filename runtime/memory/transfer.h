/*
 * Moving bulk memory from one address space straight into another.
 *
 * The bytes are dealt in stripes to some lanes. A lane that is a pipe is lent the pages themselves,
 * so only the receiver copies them, with a thread for each lane. The memory must therefore stay as
 * it is until it has been received. An address that is not mapped gives EFAULT, not a crash.
 */
#ifndef AFRESH_MEMORY_TRANSFER_H
#define AFRESH_MEMORY_TRANSFER_H

#include "runtime/memory/spans.h"

enum {
    STRIPE_SIZE = 8 << 20,
    /* Even on two cores: with fewer, the sender spins on the lock of a pipe that is being read. */
    MOST_LANES = 8,
};

/* The two ends may cut the same bytes into different spans. */
struct transfer {
    size_t lane_count;
    uint64_t sent;
    struct lane {
        int descriptor;
        struct spans rest;
        uint64_t offset; /* into the first of those */
        uint64_t left;   /* of its present stripe */
    } lanes[MOST_LANES];
};

/* How many pipes are worth making for so many bytes. With none, any socket will do as the lane. */
size_t transfer_pipes_for(uint64_t size);

/* A pipe for a lane, whose writing end does not block. False if there is none to be had. */
bool transfer_pipe(int ends[2]);

/*
 * For new memory that is about to be filled, so that none of a huge page is wasted. It is filled
 * sooner, and each later fork has one entry to copy where it would have had 512.
 */
void transfer_want_huge_pages(struct spans spans);

void transfer_begin(struct transfer *transfer, const int *descriptors, size_t count,
                    struct spans spans);

bool transfer_is_done(const struct transfer *transfer);

/*
 * These return 0 or an errno, which is EPIPE if the other end has gone. After EINTR either can be
 * called again. The first stops once `sent` has reached `until`.
 */
int transfer_send(struct transfer *transfer, uint64_t until);
int transfer_receive(struct transfer *transfer);

#endif
