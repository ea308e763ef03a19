/*
 * When a huge page that a snapshot shares is written, Linux copies it in small pages. Each later
 * fork and exit then has 512 entries to go through, where it had one. So data that has been
 * rewritten is put back on huge pages, while no snapshot shares it.
 *
 * Nothing here changes what memory holds. Where Linux cannot do it (before 6.1), nothing is done.
 */
#ifndef AFRESH_HUGE_PAGES_H
#define AFRESH_HUGE_PAGES_H

#include <stdbool.h>
#include <stdint.h>

/* These take the start of a huge page's worth of memory. No fork shares any of it: */
bool huge_page_is_our_own(int pagemap, uintptr_t start);
/* It is private memory, and a fork shares its last piece. */
bool huge_page_is_shared(int pagemap, uintptr_t start);

/* Copies each one that is in pieces into a new huge page. */
bool huge_pages_gather(uintptr_t start, uintptr_t end);

/*
 * Just before a snapshot. It does nothing unless there have been many faults since the last one,
 * takes at most half the time that Linux has spent on the process meanwhile, and stops at a SIGINT.
 */
void huge_pages_mend(void);

#endif
