/*
 * How a process is known to be ours after it has detached itself and lost its parent.
 *
 * Linux has ignored RLIMIT_LOCKS since 2.4, yet it still passes through fork, exec, setsid and an
 * emptied environment. So its soft value can carry a mark: random bits that name the kernel, above
 * the pid of the worker that the process descends from.
 */
#ifndef AFRESH_MARK_H
#define AFRESH_MARK_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

enum { MARK_PID_BITS = 22 }; /* pid_max is at most 2^22 */

/* This process's mark. */
static inline uint64_t mark_read(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_LOCKS, &limit) == 0 ? limit.rlim_cur : 0;
}

/* An administrator may have set a hard limit, which no mark fits under. */
static inline bool mark_is_possible(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_LOCKS, &limit) == 0 && limit.rlim_max == RLIM_INFINITY;
}

static inline uint64_t mark_kernel(uint64_t mark)
{
    return mark >> MARK_PID_BITS;
}

static inline pid_t mark_worker(uint64_t mark)
{
    return (pid_t)(mark & ((1U << MARK_PID_BITS) - 1));
}

/* Marks this process, and so all that it starts from now on. */
static inline void mark_write(uint64_t kernel, pid_t worker)
{
    if (mark_is_possible())
        setrlimit(RLIMIT_LOCKS,
                  &(struct rlimit){kernel << MARK_PID_BITS | (uint64_t)worker, RLIM_INFINITY});
}

#endif
