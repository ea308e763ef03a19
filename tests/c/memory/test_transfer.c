#include "runtime/memory/transfer.h"
#include "runtime/os/hands.h"
#include "tests/c/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SIZE = 3 * STRIPE_SIZE + 5, PIECES = 700, STEP = 1 << 20 };

static struct spans cut_at_random(const char *memory, struct span pieces[PIECES])
{
    uint64_t at = 0;
    for (size_t i = 0; i < PIECES; i++) {
        uint64_t size = random_below(4) ? random_below(3) : random_below(SIZE / PIECES * 4);
        size = i + 1 == PIECES || size > SIZE - at ? SIZE - at : size;
        pieces[i] = (struct span){(uintptr_t)memory + at, size};
        at += size;
    }
    return (struct spans){pieces, PIECES};
}

static void send_in_steps(void *data)
{
    struct transfer *transfer = data;
    while (!transfer_is_done(transfer))
        CHECK(transfer_send(transfer, transfer->sent + STEP) == 0);
}

TEST(bytes_arrive_in_order_however_each_end_cuts_them_and_on_any_number_of_lanes)
{
    char *from = malloc(SIZE), *to = malloc(SIZE);
    CHECK(from && to);
    for (size_t i = 0; i < SIZE; i++)
        from[i] = (char)(i % 251);
    for (size_t pipes = 0; pipes <= 5; pipes++) {
        int readers[MOST_LANES], writers[MOST_LANES], ends[2];
        size_t count = pipes ? pipes : 1;
        for (size_t i = 0; i < count; i++) {
            CHECK(pipes ? transfer_pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
            readers[i] = ends[0];
            writers[i] = ends[1];
        }
        struct span sent[PIECES], received[PIECES];
        struct transfer sending, receiving;
        transfer_begin(&sending, writers, count, cut_at_random(from, sent));
        transfer_begin(&receiving, readers, count, cut_at_random(memset(to, 0, SIZE), received));
        struct hands sender;
        hands_hire(&sender, 1, send_in_steps, &sending);
        CHECK(sender.count == 1 && transfer_receive(&receiving) == 0);
        hands_dismiss(&sender);
        CHECK(sending.sent == SIZE && transfer_is_done(&receiving) && memcmp(from, to, SIZE) == 0);
        for (size_t i = 0; i < count; i++) {
            close(readers[i]);
            close(writers[i]);
        }
    }
    free(from);
    free(to);
}

TEST(an_end_that_has_gone_gives_an_error_and_no_signal)
{
    char text[] = "abc";
    struct span span = {(uintptr_t)text, sizeof text};
    for (int gone = 0; gone < 2; gone++) {
        int ends[2];
        CHECK(transfer_pipe(ends));
        close(ends[gone]);
        struct transfer transfer;
        transfer_begin(&transfer, &ends[!gone], 1, (struct spans){&span, 1});
        CHECK((gone ? transfer_receive(&transfer) : transfer_send(&transfer, STEP)) == EPIPE);
        close(ends[!gone]);
    }
}

TEST(memory_that_cannot_be_read_is_not_sent)
{
    void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int ends[2];
    CHECK(page != MAP_FAILED && transfer_pipe(ends));
    struct transfer transfer;
    transfer_begin(&transfer, &ends[1], 1, (struct spans){&(struct span){(uintptr_t)page, 1}, 1});
    CHECK(transfer_send(&transfer, STEP) == EFAULT);
    close(ends[0]);
    close(ends[1]);
    munmap(page, 1);
}
