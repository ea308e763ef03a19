#include "runtime/feed/pipeline.h"

#include "runtime/os/clock.h"
#include "runtime/os/hands.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    RAM_SLOTS = 3,
    DEVICE_SLOTS = 2, /* device memory is dear, and the copy engine is a stage of its own */
    PIECE_BYTES = 256 << 10,
    CACHED_BATCH_BYTES = 8 << 20, /* with one in each slot, a processor's cache is full */
    SEEK_MS = 50,
    /* An iterator that is kept but no longer used must not leave the context unclean. */
    IDLE_MS = 200,
};

/* What the pipeline keeps for one array. */
struct lane {
    size_t row_size;
    size_t batch_pitch;
    struct block *blocks[RAM_SLOTS];
    struct block *staging[RAM_SLOTS];
    struct block *spare; /* the loop's variable still holds a chunk when its slot comes round */
};

/* One chunk on its way. Rows are claimed in pieces, and then counted as gathered. */
struct slot {
    size_t first_row, rows, claimed, gathered;
    bool ready;
};

struct worker {
    struct pipeline *pipeline;
    pthread_t thread;
    enum { ABSENT, RUNNING, FINISHED } state;
};

struct pipeline {
    struct plan plan;
    pid_t owner;
    struct link *link; /* NULL without a device */
    size_t rows, chunk_rows, piece_rows, slot_count;
    const int64_t *order;
    size_t next_row; /* the first that no slot has been given */
    bool holding;    /* whether the consumer has the chunk in slot `oldest` */

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t work, done;
    struct slot slots[RAM_SLOTS];
    size_t oldest, in_use;
    bool stopping, failed;
    struct failure failure;
    struct worker workers[FEED_MAX_THREADS];

    struct lane lanes[];
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static struct timespec in_ms(long ms)
{
    return time_in_us(CLOCK_MONOTONIC, ms * 1000);
}

static bool has_passed(struct timespec time)
{
    struct timespec now = in_ms(0);
    if (now.tv_sec != time.tv_sec)
        return now.tv_sec > time.tv_sec;
    return now.tv_nsec >= time.tv_nsec;
}

/* Where a row of a chunk lies in its block. */
static size_t offset_of(const struct pipeline *pipeline, const struct lane *lane, size_t row)
{
    size_t batch_size = pipeline->plan.batch_size;
    return row / batch_size * lane->batch_pitch + row % batch_size * lane->row_size;
}

static bool fill(struct pipeline *pipeline, size_t slot, size_t from, size_t to)
{
    const int64_t *order = pipeline->order + pipeline->slots[slot].first_row;
    size_t batch_size = pipeline->plan.batch_size;
    for (size_t i = 0; i < pipeline->plan.source_count; i++) {
        struct lane *lane = &pipeline->lanes[i];
        struct block *target = pipeline->link ? lane->staging[slot] : lane->blocks[slot];
        if (!block_settle(target)) /* its last upload may still be reading it */
            return false;
        for (size_t row = from, count; row < to; row += count) {
            count = least(to - row, batch_size - row % batch_size);
            gather_rows(&pipeline->plan.sources[i], order + row, count,
                        block_data(target) + offset_of(pipeline, lane, row),
                        lane->batch_pitch <= CACHED_BATCH_BYTES);
        }
    }
    return true;
}

static bool upload(struct pipeline *pipeline, size_t slot)
{
    for (size_t i = 0; pipeline->link && i < pipeline->plan.source_count; i++) {
        struct lane *lane = &pipeline->lanes[i];
        size_t size = offset_of(pipeline, lane, pipeline->slots[slot].rows);
        if (!link_upload(pipeline->link, lane->staging[slot], lane->blocks[slot], size))
            return false;
    }
    return true;
}

/* Gathers the most urgent piece, if any. Called with the lock, which it lets go meanwhile. */
static bool do_piece(struct pipeline *pipeline)
{
    for (size_t age = 0; age < pipeline->in_use && !pipeline->failed; age++) {
        size_t index = (pipeline->oldest + age) % pipeline->slot_count;
        struct slot *slot = &pipeline->slots[index];
        size_t from = slot->claimed, to = least(from + pipeline->piece_rows, slot->rows);
        if (from == to)
            continue;
        slot->claimed = to;
        pthread_mutex_unlock(&pipeline->lock);
        bool ok = fill(pipeline, index, from, to);
        pthread_mutex_lock(&pipeline->lock);
        if (ok)
            slot->gathered += to - from;
        if (ok && slot->gathered == slot->rows) {
            pthread_mutex_unlock(&pipeline->lock);
            ok = upload(pipeline, index);
            pthread_mutex_lock(&pipeline->lock);
            slot->ready = ok;
        }
        if (!ok && !pipeline->failed) {
            pipeline->failed = true;
            pipeline->failure = *failure_last();
        }
        if (slot->ready || !ok)
            pthread_cond_signal(&pipeline->done);
        return true;
    }
    return false;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pipeline *pipeline = worker->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    for (bool idle = false; !pipeline->stopping;) {
        if (do_piece(pipeline)) {
            idle = false;
        } else if (idle) {
            break;
        } else {
            struct timespec limit = in_ms(IDLE_MS);
            idle = pthread_cond_timedwait(&pipeline->work, &pipeline->lock, &limit) == ETIMEDOUT;
        }
    }
    worker->state = FINISHED;
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

/* Called with the lock. A thread that cannot be had costs only speed: the consumer gathers too. */
static void rouse_workers(struct pipeline *pipeline)
{
    size_t wanted = least(pipeline->plan.threads, (pipeline->rows - 1) / pipeline->piece_rows);
    if (pipeline->rows > pipeline->chunk_rows && pipeline->plan.threads && !wanted)
        wanted = 1;
    for (struct worker *worker = pipeline->workers; worker < pipeline->workers + wanted; worker++) {
        if (worker->state == RUNNING)
            continue;
        if (worker->state == FINISHED)
            pthread_join(worker->thread, NULL);
        worker->pipeline = pipeline;
        worker->state = start_quiet_thread(&worker->thread, work, worker) ? RUNNING : ABSENT;
    }
    pthread_cond_broadcast(&pipeline->work);
}

static void end_workers(struct pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->stopping = true;
    pthread_cond_broadcast(&pipeline->work);
    for (size_t i = 0; i < pipeline->plan.threads; i++) {
        struct worker *worker = &pipeline->workers[i];
        if (worker->state == ABSENT)
            continue;
        pthread_mutex_unlock(&pipeline->lock);
        pthread_join(worker->thread, NULL);
        pthread_mutex_lock(&pipeline->lock);
        worker->state = ABSENT;
    }
    pipeline->stopping = false;
    pthread_mutex_unlock(&pipeline->lock);
}

/* Gives a slot a block that nobody else holds. */
static bool provide(struct pipeline *pipeline, struct lane *lane, size_t slot)
{
    size_t size = lane->batch_pitch * pipeline->plan.chunk_batches;
    struct block **block = &lane->blocks[slot];
    if (*block && block_is_shared(*block)) {
        struct block *held = *block;
        *block = lane->spare;
        lane->spare = held;
    }
    if (*block && block_is_shared(*block)) { /* its holders will free it */
        block_release(*block);
        *block = NULL;
    }
    struct device *device = pipeline->plan.device;
    if (!*block)
        *block = block_new(device, size);
    if (!*block)
        return false;
    if (!pipeline->link)
        return true;
    if (!lane->staging[slot])
        lane->staging[slot] = block_new_pinned(device, size);
    if (!lane->staging[slot])
        return false;
    return link_reclaim(pipeline->link, *block);
}

static bool schedule(struct pipeline *pipeline)
{
    while (pipeline->in_use < pipeline->slot_count && pipeline->next_row < pipeline->rows) {
        size_t index = (pipeline->oldest + pipeline->in_use) % pipeline->slot_count;
        for (size_t i = 0; i < pipeline->plan.source_count; i++)
            if (!provide(pipeline, &pipeline->lanes[i], index))
                return false;
        size_t rows = least(pipeline->chunk_rows, pipeline->rows - pipeline->next_row);
        pthread_mutex_lock(&pipeline->lock);
        pipeline->slots[index] = (struct slot){.first_row = pipeline->next_row, .rows = rows};
        pipeline->in_use++;
        rouse_workers(pipeline);
        pthread_mutex_unlock(&pipeline->lock);
        pipeline->next_row += rows;
    }
    return true;
}

enum progress pipeline_seek(struct pipeline *pipeline)
{
    if (pipeline->holding) {
        pthread_mutex_lock(&pipeline->lock);
        pipeline->oldest = (pipeline->oldest + 1) % pipeline->slot_count;
        pipeline->in_use--;
        pthread_mutex_unlock(&pipeline->lock);
        pipeline->holding = false;
    }
    if (!schedule(pipeline))
        return FEED_FAILED;
    if (!pipeline->in_use) {
        failure_set("the epoch has no more batches");
        return FEED_FAILED;
    }

    const struct slot *slot = &pipeline->slots[pipeline->oldest];
    struct timespec limit = in_ms(SEEK_MS);
    pthread_mutex_lock(&pipeline->lock);
    while (!slot->ready && !pipeline->failed && !has_passed(limit))
        if (!do_piece(pipeline))
            pthread_cond_timedwait(&pipeline->done, &pipeline->lock, &limit);
    bool failed = pipeline->failed;
    if (failed)
        *failure_last() = pipeline->failure;
    pipeline->holding = slot->ready && !failed;
    pthread_mutex_unlock(&pipeline->lock);

    /* Not every consumer asks for the batch after the last. */
    if (pipeline->holding && slot->first_row + slot->rows == pipeline->rows)
        end_workers(pipeline);
    if (failed)
        return FEED_FAILED;
    return pipeline->holding ? FEED_READY : FEED_PENDING;
}

bool pipeline_has(const struct pipeline *pipeline, size_t batch)
{
    const struct slot *slot = &pipeline->slots[pipeline->oldest];
    size_t row = batch * pipeline->plan.batch_size;
    return pipeline->holding && row >= slot->first_row && row < slot->first_row + slot->rows;
}

struct slice pipeline_slice(const struct pipeline *pipeline, size_t batch, size_t source)
{
    const struct slot *slot = &pipeline->slots[pipeline->oldest];
    const struct lane *lane = &pipeline->lanes[source];
    size_t row = batch * pipeline->plan.batch_size - slot->first_row;
    return (struct slice){lane->blocks[pipeline->oldest], offset_of(pipeline, lane, row),
                          least(pipeline->plan.batch_size, slot->rows - row)};
}

void pipeline_stop(struct pipeline *pipeline)
{
    end_workers(pipeline);
    pipeline->holding = false;
    pipeline->oldest = pipeline->in_use = 0;
    pipeline->next_row = pipeline->rows;
    pipeline->failed = false;
}

void pipeline_start(struct pipeline *pipeline, const int64_t *order, size_t first_batch)
{
    pipeline_stop(pipeline);
    pipeline->order = order;
    pipeline->next_row = least(first_batch * pipeline->plan.batch_size, pipeline->rows);
}

bool pipeline_is_ours(const struct pipeline *pipeline)
{
    return pipeline->owner == getpid();
}

struct pipeline *pipeline_new(const struct plan *plan)
{
    struct pipeline *pipeline =
        calloc(1, sizeof *pipeline + plan->source_count * sizeof(struct lane));
    if (!pipeline) {
        failure_out_of_ram();
        return NULL;
    }
    if (plan->device)
        pipeline->link = link_new(plan->device);
    if (plan->device && !pipeline->link) {
        free(pipeline);
        return NULL;
    }
    pipeline->plan = *plan;
    pipeline->plan.threads = least(plan->threads, FEED_MAX_THREADS);
    pipeline->owner = getpid();
    pipeline->next_row = pipeline->rows = (size_t)plan->sources[0].shape[0];
    pipeline->chunk_rows = plan->chunk_batches * plan->batch_size;
    pipeline->slot_count = pipeline->link ? DEVICE_SLOTS : RAM_SLOTS;

    size_t row_bytes = sizeof *pipeline->order;
    for (size_t i = 0; i < plan->source_count; i++) {
        struct lane *lane = &pipeline->lanes[i];
        lane->row_size = gather_row_size(&plan->sources[i]);
        lane->batch_pitch = block_align(lane->row_size * plan->batch_size);
        row_bytes += lane->row_size;
    }
    pipeline->piece_rows = PIECE_BYTES / row_bytes + 1;

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pipeline->work, &monotonic);
    pthread_cond_init(&pipeline->done, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&pipeline->lock, NULL);
    return pipeline;
}

void pipeline_free(struct pipeline *pipeline)
{
    if (pipeline_is_ours(pipeline)) {
        end_workers(pipeline);
        pthread_cond_destroy(&pipeline->work);
        pthread_cond_destroy(&pipeline->done);
        pthread_mutex_destroy(&pipeline->lock);
    }
    for (size_t i = 0; i < pipeline->plan.source_count; i++) {
        struct lane *lane = &pipeline->lanes[i];
        block_release(lane->spare);
        for (size_t slot = 0; slot < pipeline->slot_count; slot++) {
            block_release(lane->blocks[slot]);
            block_release(lane->staging[slot]);
        }
    }
    link_free(pipeline->link);
    free(pipeline);
}
