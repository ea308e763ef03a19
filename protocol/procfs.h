/*
 * Reading this process's own /proc entries. Nothing here allocates, because a fresh copy uses it
 * while a thread that it lacks may still hold malloc's lock.
 */
#ifndef AFRESH_PROCFS_H
#define AFRESH_PROCFS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapping {
    uintptr_t start, end;
    uint64_t offset, inode;
    const char *permissions; /* as in "rw-p" */
    const char *path;        /* "" for anonymous memory */
};

void procfs_each_mapping(void (*visit)(const struct mapping *mapping, void *data), void *data);
void procfs_each_descriptor(void (*visit)(int descriptor, void *data), void *data);
void procfs_each_thread(void (*visit)(int thread, void *data), void *data);
/* This one is of all that /proc shows. */
void procfs_each_process(void (*visit)(int pid, void *data), void *data);

/* Reads a short file as a string. False if it could not. */
bool procfs_read_text(const char *path, char *text, size_t capacity);

#endif
