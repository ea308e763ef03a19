#include "runtime/memory/readable.h"
#include "runtime/memory/spans.h"
#include "tests/c/suite.h"

#include <sys/mman.h>
#include <unistd.h>

static struct spans one(const struct span *span)
{
    return (struct spans){span, 1};
}

TEST(covering_agrees_with_a_plain_search)
{
    for (int round = 0; round < 2000; round++) {
        struct span sorted[8], wanted = {random_below(100), 1 + random_below(8)};
        size_t count = random_below(COUNT_OF(sorted) + 1);
        bool covered = false;
        for (uint64_t i = 0, end = 0; i < count; i++) {
            sorted[i] = (struct span){end + random_below(4), 1 + random_below(16)};
            end = sorted[i].address + sorted[i].size;
            covered |= sorted[i].address <= wanted.address && wanted.address + wanted.size <= end;
        }
        CHECK(spans_cover((struct spans){sorted, count}, wanted) == covered);
    }
}

TEST(sizes_add_up_beyond_32_bits_and_nothing_adds_up_to_zero)
{
    const uint64_t large = UINT64_C(3) << 40;
    struct span spans[] = {{2 * large, large}, {0, large}, {large, 1}};
    CHECK(spans_size((struct spans){spans, 3}) == 2 * large + 1);
    CHECK(spans_size((struct spans){0}) == 0);
}

TEST(cutting_leaves_out_only_chunks_that_are_wholly_unchanged)
{
    const uint64_t chunk = SPAN_CHUNK;
    struct span regions[] = {{7, 0}, {100, 3 * chunk + 5}}, unchanged = {101, 3 * chunk - 2};
    struct span expected[] = {{100, chunk}, {100 + 2 * chunk, chunk}, {100 + 3 * chunk, 5}};
    struct buffer chunks = {0};
    spans_cut((struct spans){regions, 2}, one(&unchanged), &chunks);
    CHECK(chunks.size == sizeof expected && !memcmp(chunks.data, expected, sizeof expected));
    buffer_free(&chunks);
}

TEST(one_changed_bit_is_found_in_its_own_chunk)
{
    size_t size = 3 * (size_t)SPAN_CHUNK + 17;
    char *data = malloc(size), before[4 * DIGEST_SIZE], after[4 * DIGEST_SIZE];
    CHECK(data);
    random_fill(data, size);
    struct buffer cut = {0};
    spans_cut(one(&(struct span){(uintptr_t)data, size}), (struct spans){0}, &cut);
    struct spans chunks = spans_in(buffer_bytes(&cut));
    CHECK(chunks.count == 4);
    size_t places[] = {0, SPAN_CHUNK - 1, SPAN_CHUNK, size - 1, random_below(size)};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        spans_hash(chunks, before);
        data[places[i]] ^= 1;
        spans_hash(chunks, after);
        struct buffer differing = {0};
        spans_compare(chunks, before, after, &differing);
        CHECK(differing.size == sizeof(struct span));
        CHECK(!memcmp(differing.data, &chunks.items[places[i] / SPAN_CHUNK], differing.size));
        buffer_free(&differing);
    }
    buffer_free(&cut);
    free(data);
}

TEST(memory_that_cannot_be_read_is_not_listed)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages, page, PROT_READ | PROT_WRITE) == 0);
    CHECK(mprotect(pages + 2 * page, page, PROT_NONE) == 0);
    struct buffer listed = {0};
    readable_list(&listed);
    struct spans readable = spans_in(buffer_bytes(&listed));
    CHECK(spans_cover(readable, (struct span){(uintptr_t)pages, 2 * page}));
    CHECK(!spans_cover(readable, (struct span){(uintptr_t)pages, 2 * page + 1}));
    buffer_free(&listed);
    CHECK(munmap(pages + page, page) == 0 && readable_is_gap((uintptr_t)pages + page + 1));
    CHECK(!readable_is_gap((uintptr_t)pages + page - 1));
    munmap(pages, 3 * page);
}
