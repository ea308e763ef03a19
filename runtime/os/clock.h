/* The time, for deadlines and for measuring how long things take. */
#ifndef AFRESH_OS_CLOCK_H
#define AFRESH_OS_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline int64_t now_us(void)
{
    return clock_us(CLOCK_MONOTONIC);
}

static inline struct timespec time_in_us(clockid_t clock, int64_t microseconds)
{
    struct timespec now;
    clock_gettime(clock, &now);
    int64_t nanoseconds = now.tv_nsec + microseconds * 1000;
    return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

#endif
