/*
 * Proof that pages have not been written since the host was taken, so they need not be hashed.
 *
 * It uses userfaultfd's asynchronous write-protection (Linux 6.7), in which Linux itself clears a
 * page's protection at the first write. It is trusted only after a self-test. Where it is missing
 * or forbidden nothing is ever reported unchanged, and everything is hashed.
 */
#ifndef AFRESH_MEMORY_DIRTY_PAGES_H
#define AFRESH_MEMORY_DIRTY_PAGES_H

#include "protocol/bytes.h"
#include "runtime/memory/spans.h"

/* Starts a new period. Call as the host is taken, before anything else can write. */
void dirty_pages_track(void);

/* These pages count as written from now on, so a write to one costs no fault. */
void dirty_pages_give_up(struct span span);

/* Appends a `struct span` for each range that is proven unchanged, in order of address. */
void dirty_pages_unchanged(struct buffer *spans);

/* Tracking is not inherited: call this in a fork. */
void dirty_pages_forget(void);

/* -1 if there is none. */
int dirty_pages_descriptor(void);

#endif
