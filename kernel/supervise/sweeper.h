/*
 * A tiny process that outlives the kernel by a moment. However the kernel ends, SIGKILL included,
 * the sweeper then kills every process that bears the kernel's mark.
 */
#ifndef AFRESH_SWEEPER_H
#define AFRESH_SWEEPER_H

#include <stdint.h>
#include <sys/types.h>

/* Call before any thread exists: the sweeper is a fork. */
pid_t sweeper_start(uint64_t kernel_mark);

#endif
