/*
 * A stand-in for NVIDIA's driver with one device, so that resets can be tested without a GPU.
 * Put build/standin on LD_LIBRARY_PATH, and set:
 *
 *     STANDIN_DIR         an empty directory, shared by every process that uses the device
 *     STANDIN_RELEASE_MS  how long memory stays in use after its last reference has gone
 *     STANDIN_PIDS        "foreign": list pids from outside a container; "hidden": refuse to list
 *
 * As with the real driver, memory belongs to an open device file, not to a process. cuInit locks
 * one byte of the file "nvidia0", at its pid, and Linux drops such a lock only when the last
 * descriptor and the last mapping of that open file are gone. Allocations go in a ledger.
 */
#ifndef AFRESH_STANDIN_H
#define AFRESH_STANDIN_H

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define DEVICE_FILE "nvidia0"
#define LEDGER_FILE "ledger"

struct allocation {
    long long pid;
    unsigned long long size;
};

static inline int open_state(const char *name, int flags)
{
    char path[PATH_MAX];
    const char *directory = getenv("STANDIN_DIR");
    if (!directory)
        return -1;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    return open(path, flags | O_CREAT | O_CLOEXEC, 0600);
}

static inline struct flock lock_of(long long pid)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = pid, .l_len = 1};
}

#endif
