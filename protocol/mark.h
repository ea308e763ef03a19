/*
 * How a process is known to be ours after it has detached itself and lost its parent.
 *
 * Linux has ignored RLIMIT_LOCKS since 2.4, yet it still passes through fork, exec, setsid and an
 * emptied environment. So its soft value can carry a mark: random bits that name the kernel, above
 * the pid of the worker that the process descends from.
 */
#ifndef AFRESH_MARK_H
#define AFRESH_MARK_H

#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

enum { MARK_PID_BITS = 22 }; /* pid_max is at most 2^22 */

/* The mark of process `pid`, or of this one for 0. 0 if it cannot be read. */
static inline uint64_t mark_read(pid_t pid)
{
    struct rlimit limit;
    return prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 ? limit.rlim_cur : 0;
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
    struct rlimit limit;
    if (getrlimit(RLIMIT_LOCKS, &limit) == 0) {
        limit.rlim_cur = kernel << MARK_PID_BITS | (uint64_t)worker;
        setrlimit(RLIMIT_LOCKS, &limit);
    }
}

#endif
