#include "runtime/snapshot/postponed.h"

#include "runtime/os/imports.h"

#include <pthread.h>
#include <stdatomic.h>

typedef void *routine_function(void *);

static _Thread_local bool is_postponing;
static _Atomic(routine_function *) postponed_routine;
static void *postponed_argument;

static void *do_nothing(void *unused)
{
    return unused;
}

void postponed_start(void)
{
    routine_function *routine = atomic_exchange(&postponed_routine, NULL);
    if (!routine)
        return;
    pthread_t thread;
    if (pthread_create(&thread, NULL, routine, postponed_argument) == 0)
        pthread_detach(thread);
    else
        postponed_routine = routine; /* for the next time */
}

static int create_or_postpone(pthread_t *thread, const pthread_attr_t *attributes,
                              routine_function *routine, void *argument)
{
    if (!is_postponing) {
        postponed_start();
        return pthread_create(thread, attributes, routine, argument);
    }
    is_postponing = false;
    int error = pthread_create(thread, attributes, do_nothing, NULL); /* for it to detach */
    if (!error) {
        postponed_argument = argument;
        postponed_routine = routine;
    }
    return error;
}

bool postpone_begin(const char *path)
{
    is_postponing =
        !postponed_routine && imports_replace(path, "pthread_create", (void *)create_or_postpone);
    return is_postponing;
}

void postpone_end(void)
{
    is_postponing = false;
}
