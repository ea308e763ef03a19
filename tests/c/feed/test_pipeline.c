/* Random plans through the pipeline, with batches that are held and released by another thread. */
#include "runtime/feed/pipeline.h"
#include "tests/c/check.h"

#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { CASES = 60, SOURCES = 2, MAX_ROWS = 700, MAX_ITEMS = 4000, MAX_HELD = 16 };

static size_t below(size_t limit)
{
    static uint64_t state = 1;
    assert(limit > 0);
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % limit;
}

static uint32_t item_at(int64_t row, int64_t column)
{
    return (uint32_t)(row * MAX_ITEMS + column);
}

/* Two axes of 32-bit items, reversed, spaced or byte-swapped at random. Returns the memory. */
static void *make_source(struct source *source, size_t rows, size_t columns)
{
    size_t spacing = 1 + below(2);
    bool reversed = below(2), swapped = below(4) == 0;
    char *memory = malloc(rows * columns * spacing * 4 + 1);
    int64_t pitch = (int64_t)(columns * spacing * 4);
    char *first = reversed ? memory + (int64_t)(rows - 1) * pitch : memory;
    *source = (struct source){
        .data = first,
        .item_size = 4,
        .swap_size = swapped ? 4 : 0,
        .rank = 2,
        .shape = {(int64_t)rows, (int64_t)columns},
        .strides = {reversed ? -pitch : pitch, (int64_t)spacing * 4},
    };
    for (int64_t row = 0; row < source->shape[0]; row++) {
        for (int64_t column = 0; column < source->shape[1]; column++) {
            uint32_t item = item_at(row, column);
            item = swapped ? __builtin_bswap32(item) : item;
            memcpy(first + row * source->strides[0] + column * source->strides[1], &item, 4);
        }
    }
    return memory;
}

struct held {
    struct slice slice;
    const int64_t *rows;
    size_t columns;
};

static void check_contents(const struct held *held)
{
    struct slice slice = held->slice;
    CHECK((uintptr_t)(block_data(slice.block) + slice.offset) % 256 == 0);
    struct block *copy =
        block_copy(slice.block, slice.offset, slice.rows * held->columns * 4, true);
    CHECK(copy);
    const uint32_t *item = (const uint32_t *)block_data(copy);
    for (size_t row = 0; row < slice.rows; row++)
        for (size_t column = 0; column < held->columns; column++)
            CHECK(*item++ == item_at(held->rows[row], (int64_t)column));
    block_release(copy);
}

static void *check_and_release(void *argument)
{
    struct held *held = argument;
    check_contents(held);
    block_release(held->slice.block);
    return NULL;
}

static size_t count_threads(void)
{
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void await_threads(size_t count)
{
    for (int polls = 0; count_threads() > count; polls++) {
        CHECK(polls < 60000);
        usleep(1000);
    }
}

static enum progress reach(struct pipeline *pipeline, size_t batch)
{
    while (!pipeline_has(pipeline, batch))
        if (pipeline_seek(pipeline) == FEED_FAILED)
            return FEED_FAILED;
    return FEED_READY;
}

static void run_epoch(struct pipeline *pipeline, const struct plan *plan)
{
    size_t rows = (size_t)plan->sources[0].shape[0];
    size_t batches = (rows + plan->batch_size - 1) / plan->batch_size;
    int64_t order[MAX_ROWS];
    for (size_t i = 0; i < rows; i++) {
        size_t other = below(i + 1);
        order[i] = other < i ? order[other] : 0;
        order[other] = (int64_t)i;
    }
    size_t first = below(3) ? 0 : below(batches);
    size_t end = below(3) ? batches : first + below(batches - first);
    struct held held[MAX_HELD];
    pthread_t releasers[MAX_HELD];
    size_t held_count = 0, released = 0;

    pipeline_start(pipeline, order, first);
    for (size_t batch = first; batch < end; batch++) {
        CHECK(reach(pipeline, batch) == FEED_READY);
        size_t row = batch * plan->batch_size;
        for (size_t i = 0; i < SOURCES; i++) {
            struct held part = {pipeline_slice(pipeline, batch, i), order + row,
                                (size_t)plan->sources[i].shape[1]};
            CHECK(part.slice.rows == (batch + 1 < batches ? plan->batch_size : rows - row));
            check_contents(&part);
            if (held_count < MAX_HELD && below(8) == 0) {
                CHECK(!plan->device || block_lend(part.slice.block, STREAM_LEGACY));
                block_retain(part.slice.block);
                held[held_count++] = part;
            }
        }
        if (released < held_count && below(8) == 0) {
            CHECK(!pthread_create(&releasers[released], NULL, check_and_release, &held[released]));
            released++;
        }
    }
    CHECK(end < batches || pipeline_seek(pipeline) == FEED_FAILED);
    pipeline_stop(pipeline);
    for (size_t i = 0; i < held_count; i++) {
        if (i < released)
            pthread_join(releasers[i], NULL);
        else
            check_and_release(&held[i]);
    }
}

static void random_plans(struct device *device)
{
    for (int number = 0; number < CASES; number++) {
        size_t rows = 1 + below(MAX_ROWS);
        struct source sources[SOURCES];
        void *wide = make_source(&sources[0], rows, below(number % 4 ? 50 : MAX_ITEMS));
        void *narrow = make_source(&sources[1], rows, below(3));
        struct plan plan = {sources, SOURCES, 1 + below(40), 1 + below(9), below(5), device};
        struct pipeline *pipeline = pipeline_new(&plan);
        CHECK(pipeline);
        for (int epoch = 0; epoch < 3; epoch++)
            run_epoch(pipeline, &plan);
        pipeline_free(pipeline);
        free(wide);
        free(narrow);
    }
}

/* A consumer that stalls is left with no threads, and gets them back when it goes on. */
static void idle_threads_leave(void)
{
    struct source source;
    void *memory = make_source(&source, MAX_ROWS, MAX_ITEMS);
    int64_t order[MAX_ROWS];
    for (int64_t row = 0; row < MAX_ROWS; row++)
        order[row] = row;
    size_t before = count_threads();
    struct pipeline *pipeline = pipeline_new(&(struct plan){&source, 1, 10, 5, 3, NULL});
    pipeline_start(pipeline, order, 0);
    for (size_t batch = 0; batch < MAX_ROWS / 10; batch++) {
        CHECK(reach(pipeline, batch) == FEED_READY);
        check_contents(
            &(struct held){pipeline_slice(pipeline, batch, 0), order + batch * 10, MAX_ITEMS});
        if (batch == 20)
            await_threads(before);
    }
    pipeline_free(pipeline);
    free(memory);
}

/* Rows of each length in a cache line's worth, so that they start and end at every offset. */
static void rows_that_skip_the_cache(void)
{
    const int64_t order[] = {2, 0, 1};
    for (size_t size = 4096; size < 4096 + 64; size++) {
        char *in = malloc(3 * size), *out = malloc(3 * size);
        CHECK(in && out);
        for (size_t i = 0; i < 3 * size; i++)
            in[i] = (char)below(128);
        struct source source = {in, 1, 0, 2, {3, (int64_t)size}, {(int64_t)size, 1}};
        gather_rows(&source, order, 3, out, false);
        for (size_t row = 0; row < 3; row++)
            CHECK(memcmp(out + row * size, in + (size_t)order[row] * size, size) == 0);
        free(in);
        free(out);
    }
}

int main(void)
{
    rows_that_skip_the_cache();
    random_plans(NULL);
    idle_threads_leave();
    struct device *device = device_open(0);
    if (!device)
        fprintf(stderr, "%s\n", failure_last()->message);
    CHECK(device);
    random_plans(device);
    CHECK(device_allocated(device) == 0);
    puts("feeder: ok");
    return 0;
}
