#include "runtime/state/crew.h"

#include "runtime/os/hands.h"

#include <stdatomic.h>

enum { FEWEST_HANDS = 4 }; /* so that some work while others wait for the disk */

struct crew {
    const struct manifest *manifest;
    piece_job job;
    void *data;
    atomic_size_t next;
    _Atomic uint64_t done;
    atomic_bool has_failed;
    struct trouble *trouble; /* written by whoever fails first */
};

bool progress_report(struct progress progress, uint64_t done, uint64_t total,
                     struct trouble *trouble)
{
    return !progress.report || progress.report(progress.data, done, total) ||
           trouble_set(trouble, TROUBLE_CANCELLED, "it was interrupted");
}

static void fail(struct crew *crew, const struct trouble *trouble)
{
    if (!atomic_exchange(&crew->has_failed, true))
        *crew->trouble = *trouble;
}

/* False when there is no more to do. */
static bool do_one(struct crew *crew)
{
    size_t piece = crew->next++;
    if (crew->has_failed || piece >= crew->manifest->piece_count)
        return false;
    struct trouble trouble;
    if (!crew->job(crew->data, piece, &trouble))
        fail(crew, &trouble);
    crew->done += crew->manifest->pieces[piece].size;
    return true;
}

static void work(void *crew)
{
    while (do_one(crew))
        continue;
}

/* Besides the caller's own thread. */
static size_t hands_for(const struct manifest *manifest)
{
    size_t count = count_cores() < FEWEST_HANDS ? FEWEST_HANDS : count_cores();
    count = count < manifest->piece_count ? count : manifest->piece_count;
    return count ? count - 1 : 0;
}

bool crew_run(const struct manifest *manifest, piece_job job, void *data, struct progress progress,
              struct trouble *trouble)
{
    struct crew crew = {.manifest = manifest, .job = job, .data = data, .trouble = trouble};
    struct hands hands;
    uint64_t total = manifest_size(manifest);
    hands_hire(&hands, hands_for(manifest), work, &crew);
    do {
        struct trouble cancelled;
        if (total && !progress_report(progress, crew.done, total, &cancelled))
            fail(&crew, &cancelled);
    } while (do_one(&crew));
    hands_dismiss(&hands);
    return !crew.has_failed;
}
