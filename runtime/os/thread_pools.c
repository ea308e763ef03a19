#include "runtime/os/thread_pools.h"

#include "protocol/bytes.h"
#include "runtime/os/symbols.h"

#include <link.h>
#include <stdint.h>
#include <string.h>

static const struct {
    const char *get, *set;
} FUNCTIONS[] = {
    {"omp_get_max_threads", "omp_set_num_threads"},
    {"openblas_get_num_threads", "openblas_set_num_threads"},
    {"openblas_get_num_threads64_", "openblas_set_num_threads64_"},
    {"scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"},
    {"scipy_openblas_get_num_threads64_", "scipy_openblas_set_num_threads64_"},
};

struct candidates {
    Dl_info libraries[THREAD_POOL_LIMIT];
    size_t count;
};

/* The loader is locked meanwhile, so symbols are looked up afterwards. */
static int note_candidate(struct dl_phdr_info *library, size_t size, void *data)
{
    (void)size;
    struct candidates *found = data;
    const char *name = basename(library->dlpi_name);
    if (!strncmp(name, "lib", 3) && (strstr(name, "omp") || strstr(name, "blas")))
        found->libraries[found->count++] =
            (Dl_info){.dli_fname = library->dlpi_name, .dli_fbase = (void *)library->dlpi_addr};
    return found->count == THREAD_POOL_LIMIT;
}

static bool is_llvms(const Dl_info *library)
{
    return symbols_exported(library, "__kmpc_fork_call");
}

static bool find_functions(const Dl_info *library, struct thread_pool *pool)
{
    for (size_t i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        *pool = (struct thread_pool){library->dli_fname,
                                     (int (*)(void))symbols_exported(library, FUNCTIONS[i].get),
                                     (void (*)(int))symbols_exported(library, FUNCTIONS[i].set)};
        if (pool->get_threads && pool->set_threads)
            return true;
    }
    return false;
}

static size_t search(struct thread_pool pools[THREAD_POOL_LIMIT])
{
    struct candidates found = {0};
    dl_iterate_phdr(note_candidate, &found);
    size_t llvms = 0, count = 0;
    for (size_t i = 0; i < found.count; i++)
        llvms += is_llvms(&found.libraries[i]);
    for (size_t i = 0; i < found.count; i++) {
        /* A question starts LLVM's runtime, which ends the process if another such has started. */
        if (llvms < 2 || !is_llvms(&found.libraries[i]))
            count += find_functions(&found.libraries[i], &pools[count]);
    }
    return count;
}

static int count_changes(struct dl_phdr_info *library, size_t size, void *changes)
{
    (void)size;
    *(uint64_t *)changes = library->dlpi_adds + library->dlpi_subs;
    return 1;
}

/* A search takes milliseconds among a framework's libraries, and each carry asks twice. */
size_t thread_pools_find(struct thread_pool pools[THREAD_POOL_LIMIT])
{
    static struct thread_pool known[THREAD_POOL_LIMIT];
    static size_t count;
    static uint64_t searched_at;
    uint64_t changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    if (changes != searched_at)
        count = search(known);
    searched_at = changes;
    memcpy(pools, known, sizeof known);
    return count;
}
