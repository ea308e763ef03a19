#include "runtime/snapshot/cleanliness.h"

#include "protocol/procfs.h"
#include "runtime/os/cuda_start.h"
#include "runtime/os/symbols.h"
#include "runtime/snapshot/clone.h"
#include "runtime/snapshot/copy_ahead.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BLAS_COPIES = 8,
    NAME_SIZE = 128,
    OMP_PAUSE_HARD = 2,
    POOL_EXIT_POLLS = 2000,
    POOL_EXIT_POLL_US = 100,
};

struct descriptor_walk {
    struct cleanliness *result;
    const struct descriptor_set *own;
};

static void check_descriptor(int descriptor, void *data)
{
    struct descriptor_walk *walk = data;
    struct cleanliness *result = walk->result;
    if (*result->obstacle)
        return;
    enum descriptor_kind kind = descriptor_kind(descriptor, walk->own);
    if (kind == DESCRIPTOR_LOG && result->logs.count < DESCRIPTOR_SET_LIMIT) {
        result->logs.numbers[result->logs.count++] = descriptor;
    } else if (kind == DESCRIPTOR_LIVE || kind == DESCRIPTOR_LOG) {
        char target[200];
        descriptor_target(descriptor, target, sizeof target);
        snprintf(result->obstacle, sizeof result->obstacle, "%s is open", target);
    }
}

/* NumPy's OpenBLAS no longer exports this, and SciPy brings another copy. */
static void *find_blas_shutdown(const Dl_info *library)
{
    static const char name[] = "blas_thread_shutdown_";
    static struct {
        void *base, *function;
    } hidden[BLAS_COPIES];

    void *exported = symbols_exported(library, name);
    if (exported || !strstr(basename(library->dli_fname), "openblas"))
        return exported;
    for (size_t i = 0; i < BLAS_COPIES; i++) {
        if (!hidden[i].base) {
            hidden[i].base = library->dli_fbase;
            hidden[i].function = symbols_hidden(library, name);
        }
        if (hidden[i].base == library->dli_fbase)
            return hidden[i].function;
    }
    return NULL;
}

static void stop_openmp(const Dl_info *library, int (*pause)(int))
{
    /* LLVM's runtime forgets the thread count that the user chose. */
    int (*get_threads)(void) = (int (*)(void))symbols_exported(library, "omp_get_max_threads");
    void (*set_threads)(int) = (void (*)(int))symbols_exported(library, "omp_set_num_threads");
    int threads = get_threads ? get_threads() : 0;
    pause(OMP_PAUSE_HARD);
    if (set_threads && threads > 0 && get_threads() != threads)
        set_threads(threads);
}

/* jemalloc's housekeeper, which Arrow starts on import. A fork does well without it. */
static bool is_expendable(pid_t thread)
{
    char path[64], status[128];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    return !procfs_read_text(path, status, sizeof status) ||
           strstr(status, " (jemalloc_bg_thd) S ");
}

/* Every std::thread has the same routine, in C++'s own library. */
static void name_starter(pid_t thread, Dl_info library, char name[static NAME_SIZE])
{
    const char *file = library.dli_fname ? basename(library.dli_fname) : "unknown code";
    bool is_standard = strstr(file, "libstdc++") && dladdr(clone_thread_class(thread), &library);
    snprintf(name, NAME_SIZE, "%s%s", is_standard ? basename(library.dli_fname) : file,
             is_standard ? " (a std::thread)" : "");
}

struct thread_walk {
    struct cleanliness *result;
    struct tolerance tolerance;
    bool stop_pools;
    void *stopped; /* the library whose pool was stopped last */
    pid_t pool_thread;
};

/* Names say nothing (most threads are called "python"), but the code that started one does. */
static void check_thread(int thread, void *data)
{
    struct thread_walk *walk = data;
    if (*walk->result->obstacle || thread == syscall(SYS_gettid) || is_expendable(thread))
        return;
    Dl_info library = {0};
    void *routine = clone_thread_routine(thread), *stop_blas = NULL, *pause = NULL;
    if (routine && dladdr(routine, &library)) {
        stop_blas = find_blas_shutdown(&library);
        pause = symbols_exported(&library, "omp_pause_resource_all");
    }
    if (!stop_blas && !pause) {
        char file[NAME_SIZE];
        name_starter(thread, library, file);
        if (walk->tolerance.allows && walk->tolerance.allows(file, walk->tolerance.data))
            return;
        if (walk->stopped && !routine) /* a pool's thread on its way out */
            walk->pool_thread = thread;
        else
            snprintf(walk->result->obstacle, sizeof walk->result->obstacle,
                     "a thread is running that was started by %s", file);
        return;
    }
    walk->pool_thread = thread;
    if (!walk->stop_pools || walk->stopped == library.dli_fbase)
        return;
    walk->stopped = library.dli_fbase;
    if (stop_blas)
        ((int (*)(void))stop_blas)();
    else
        stop_openmp(&library, (int (*)(int))pause);
}

static void check_threads(struct cleanliness *result, struct tolerance tolerance)
{
    static pid_t stubborn; /* it survived a stop before, so there is no point in waiting again */

    copy_ahead_stop();
    /* Look first: stopping a pool that another thread is using would deadlock. */
    struct thread_walk walk = {.result = result, .tolerance = tolerance};
    procfs_each_thread(check_thread, &walk);
    if (*result->obstacle || !walk.pool_thread)
        return;
    if (walk.pool_thread != stubborn) {
        walk.stop_pools = true;
        procfs_each_thread(check_thread, &walk);
        walk.stop_pools = false;
        for (int poll = 0; walk.pool_thread && poll < POOL_EXIT_POLLS; poll++) {
            usleep(POOL_EXIT_POLL_US);
            walk.pool_thread = 0;
            procfs_each_thread(check_thread, &walk);
        }
    }
    stubborn = walk.pool_thread;
    if (stubborn)
        snprintf(result->obstacle, sizeof result->obstacle, "a thread pool would not stop");
}

void cleanliness_test_beside(struct cleanliness *result, struct tolerance tolerance)
{
    *result = (struct cleanliness){0};
    if (cuda_is_initialised())
        snprintf(result->obstacle, sizeof result->obstacle, "CUDA is initialised");
    else
        check_threads(result, tolerance);
}

void cleanliness_test(struct cleanliness *result, const struct descriptor_set *own)
{
    *result = (struct cleanliness){0};
    siginfo_t unused;
    if (cuda_is_initialised())
        snprintf(result->obstacle, sizeof result->obstacle, "CUDA is initialised");
    else if (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0)
        snprintf(result->obstacle, sizeof result->obstacle, "it has a child process");
    else
        procfs_each_descriptor(check_descriptor, &(struct descriptor_walk){result, own});
    if (!*result->obstacle)
        check_threads(result, (struct tolerance){0});
    if (!*result->obstacle && cuda_failed_to_start())
        snprintf(result->obstacle, sizeof result->obstacle, "CUDA has failed to start");
}
