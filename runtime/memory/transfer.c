#include "runtime/memory/transfer.h"

#include "runtime/memory/pagemap.h"
#include "runtime/os/hands.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { VECTOR_LIMIT = 512, PIPE_SIZE = 1 << 20 };

size_t transfer_pipes_for(uint64_t size)
{
    uint64_t stripes = size / STRIPE_SIZE;
    return stripes < MOST_LANES ? (size_t)stripes : MOST_LANES;
}

bool transfer_pipe(int ends[2])
{
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_SIZE); /* if that is refused, it is only slower */
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    return true;
}

void transfer_want_huge_pages(struct spans spans)
{
    for (const struct span *span = spans.items; span != spans.items + spans.count; span++) {
        uint64_t start = (span->address + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
        uint64_t end = (span->address + span->size) / HUGE_PAGE * HUGE_PAGE;
        if (start < end)
            madvise((void *)start, end - start, MADV_HUGEPAGE);
    }
}

static void skip(struct lane *lane, uint64_t size)
{
    lane->offset += size;
    for (; lane->rest.count && lane->offset >= lane->rest.items->size; lane->rest.count--)
        lane->offset -= lane->rest.items++->size;
}

static void advance(const struct transfer *transfer, struct lane *lane, uint64_t size)
{
    skip(lane, size);
    lane->left -= size;
    if (!lane->left) {
        skip(lane, (transfer->lane_count - 1) * STRIPE_SIZE);
        lane->left = STRIPE_SIZE;
    }
}

void transfer_begin(struct transfer *transfer, const int *descriptors, size_t count,
                    struct spans spans)
{
    *transfer = (struct transfer){.lane_count = count};
    for (size_t i = 0; i < count; i++) {
        transfer->lanes[i] = (struct lane){descriptors[i], spans, 0, STRIPE_SIZE};
        skip(&transfer->lanes[i], i * STRIPE_SIZE);
    }
}

bool transfer_is_done(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->lane_count; i++)
        if (transfer->lanes[i].rest.count)
            return false;
    return true;
}

/* What is next in its stripe. Returns how many vectors it has filled. */
static int list_next(const struct lane *lane, struct iovec vectors[VECTOR_LIMIT])
{
    uint64_t offset = lane->offset, left = lane->left;
    size_t count = 0;
    for (; count < VECTOR_LIMIT && count < lane->rest.count && left; count++, offset = 0) {
        struct span span = lane->rest.items[count];
        uint64_t size = span.size - offset < left ? span.size - offset : left;
        vectors[count] = (struct iovec){(void *)(span.address + offset), size};
        left -= size;
    }
    return (int)count;
}

static int send_some(struct transfer *transfer, struct lane *lane)
{
    struct iovec vectors[VECTOR_LIMIT];
    int count = list_next(lane, vectors);
    ssize_t sent = vmsplice(lane->descriptor, vectors, (size_t)count, SPLICE_F_NONBLOCK);
    /* The lane may be a socket, the memory a device's, or the call forbidden by a sandbox. */
    if (sent < 0 && errno != EAGAIN)
        sent = writev(lane->descriptor, vectors, count);
    if (sent < 0)
        return errno == EAGAIN ? 0 : errno;
    advance(transfer, lane, (uint64_t)sent);
    transfer->sent += (uint64_t)sent;
    return 0;
}

static int send_where_there_is_room(struct transfer *transfer)
{
    struct pollfd polled[MOST_LANES];
    for (size_t i = 0; i < transfer->lane_count; i++) {
        const struct lane *lane = &transfer->lanes[i];
        polled[i] = (struct pollfd){lane->rest.count ? lane->descriptor : -1, POLLOUT, 0};
    }
    int error = poll(polled, transfer->lane_count, -1) < 0 ? errno : 0;
    for (size_t i = 0; !error && i < transfer->lane_count; i++)
        if (polled[i].revents)
            error = send_some(transfer, &transfer->lanes[i]);
    return error;
}

int transfer_send(struct transfer *transfer, uint64_t until)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before); /* a pipe has no MSG_NOSIGNAL */
    int error = 0;
    while (!error && transfer->sent < until && !transfer_is_done(transfer))
        error = send_where_there_is_room(transfer);
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

struct reception {
    struct transfer *transfer;
    atomic_size_t next; /* lane */
    atomic_int error;
};

/* The lanes do not wait for each other, so one thread could empty them all in turn. */
static void empty_lanes(void *data)
{
    struct reception *reception = data;
    struct transfer *transfer = reception->transfer;
    for (size_t i; (i = reception->next++) < transfer->lane_count;) {
        for (struct lane *lane = &transfer->lanes[i]; lane->rest.count && !reception->error;) {
            struct iovec vectors[VECTOR_LIMIT];
            ssize_t received = readv(lane->descriptor, vectors, list_next(lane, vectors));
            if (received > 0)
                advance(transfer, lane, (uint64_t)received);
            else
                reception->error = received < 0 ? errno : EPIPE;
        }
    }
}

int transfer_receive(struct transfer *transfer)
{
    struct reception reception = {.transfer = transfer};
    struct hands hands;
    hands_hire(&hands, transfer->lane_count - 1, empty_lanes, &reception);
    empty_lanes(&reception);
    hands_dismiss(&hands);
    return reception.error;
}
