/*
 * How snapshots and workers are forked.
 *
 * It does not use fork(), for two reasons. A copy must be the kernel's child, or the user's
 * os.wait() would hang on it; CLONE_PARENT gives that in one step. A double fork copies the page
 * tables twice, and is for sandboxes that lack the flag. And at-fork handlers can deadlock the
 * original, or tell a library in the copy that it is a stray child when it is in fact the same
 * program carrying on.
 */
#ifndef AFRESH_SNAPSHOT_CLONE_H
#define AFRESH_SNAPSHOT_CLONE_H

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* Learns how to fork here. Call once, first. False if libc's thread descriptor is unfamiliar. */
bool clone_calibrate(void);

/* Call before clone_sibling. It may leave the parent a child to reap, so that must be the kernel.
 */
void clone_calibrate_siblings(void);

/* Blocks them all in the calling thread. Returns the mask that it had. */
sigset_t clone_block_signals(void);

/*
 * As fork, but the new process is a sibling, leads its own group and dies with the kernel. Signals
 * must be blocked.
 */
pid_t clone_sibling(void);

/* A child of a clean process. It sends no SIGCHLD, so wait for it with __WALL. */
pid_t clone_child(void);

/* The function that a thread of this process was started with, or NULL if that is unknown. */
void *clone_thread_routine(pid_t thread);
/* For a C++ std::thread: the virtual table of what it runs, which lies in its starter's library. */
void *clone_thread_class(pid_t thread);

#endif
