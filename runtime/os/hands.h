/* Threads that help with one job, and leave the process as clean as they found it. */
#ifndef AFRESH_OS_HANDS_H
#define AFRESH_OS_HANDS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum { MOST_HANDS = 32 };

struct hands {
    void (*work)(void *data);
    void *data;
    size_t count;
    struct hand {
        const struct hands *all;
        pthread_t thread;
        long id;
    } each[MOST_HANDS];
};

/* Those that this process may use. At least 1. */
size_t count_cores(void);

/* As pthread_create, but signals are left to the caller's thread. False on failure. */
bool start_quiet_thread(pthread_t *thread, void *(*run)(void *data), void *data);

/* Starts as many quiet threads as can be had, which may be none. */
void hands_hire(struct hands *hands, size_t wanted, void (*work)(void *data), void *data);

/* Returns once Linux has let go of them all. */
void hands_dismiss(struct hands *hands);

#endif
