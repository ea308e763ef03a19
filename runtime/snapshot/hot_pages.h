/*
 * Running any cell writes to about a thousand of the pages that Python filled as it started, if
 * only to count references. After a snapshot each such write stops to copy its page, which takes
 * longer than all the rest of a short cell. So the context makes those copies while it is idle.
 *
 * Nothing here changes what memory holds. Where Linux cannot do it (before 5.14), nothing is done.
 */
#ifndef AFRESH_HOT_PAGES_H
#define AFRESH_HOT_PAGES_H

/* Notes the memory that the process has now, up to 64 MiB in all. No other is ever looked at. */
void hot_pages_survey(void);
/* Just before a snapshot: learns which pages have been written since the last one. */
void hot_pages_observe(void);
/* After a snapshot: copies those that are written again and again, until `channel` has input. */
void hot_pages_unshare(int channel);

#endif
