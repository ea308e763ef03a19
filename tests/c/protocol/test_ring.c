#include "protocol/ring.h"
#include "tests/c/suite.h"

static void collect(struct bytes text, void *buffer)
{
    buffer_append(buffer, text.data, text.size);
}

TEST(a_ring_gives_back_what_it_accepted_while_its_counts_wrap)
{
    static struct ring ring = {.state = UINT32_MAX - 5000, .taken = UINT32_MAX - 5000};
    struct buffer accepted = {0}, taken = {0};
    bool is_open = false;
    for (int step = 0; step < 1000; step++) {
        char text[20000];
        struct bytes piece = {text, random_below(sizeof text)};
        random_fill(text, piece.size);
        bool fits = accepted.size - taken.size + piece.size <= RING_CAPACITY;
        CHECK(!ring_append(&ring, STREAM_OUT, piece));
        CHECK(ring_append(&ring, STREAM_ERR, piece) == (is_open && fits));
        if (is_open && fits)
            collect(piece, &accepted);
        if (random_below(30) == 0)
            ring_take(&ring, collect, &taken);
        is_open = random_below(10) != 0;
        if (is_open)
            ring_open(&ring, STREAM_ERR);
        else
            ring_close(&ring);
    }
    ring_take(&ring, collect, &taken);
    CHECK(taken.size > 4 * (size_t)RING_CAPACITY);
    CHECK(same_bytes(buffer_bytes(&accepted), buffer_bytes(&taken)));
    buffer_free(&accepted);
    buffer_free(&taken);
}

TEST(a_ring_with_impossible_counts_gives_nothing_and_then_works)
{
    static struct ring ring = {.state = RING_CAPACITY + 1};
    struct buffer taken = {0};
    CHECK(ring_take(&ring, collect, &taken) == 0);
    ring_open(&ring, STREAM_OUT);
    CHECK(ring_append(&ring, STREAM_OUT, LITERAL("text")));
    CHECK(ring_take(&ring, collect, &taken) == 4 && bytes_equal(buffer_bytes(&taken), "text"));
    buffer_free(&taken);
}
