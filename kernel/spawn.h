/* Running a program as one of the kernel's own processes. */
#ifndef AFRESH_SPAWN_H
#define AFRESH_SPAWN_H

#include <stdint.h>
#include <sys/types.h>

enum { SPAWN_DESCRIPTOR_LIMIT = 8 };

/*
 * Runs `argv` in a group of its own, marked as `kernel_mark`'s and set to die with the kernel.
 * It gets `descriptors[n]` as descriptor n. Returns -1, with errno set, if it could not be run.
 */
pid_t spawn_marked(char *const argv[], const int *descriptors, int count, uint64_t kernel_mark);

#endif
