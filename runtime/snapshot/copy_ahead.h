/*
 * When a cell rewrites an array that a snapshot shares, Linux breaks each huge page and copies it
 * in 512 faults. So while a cell runs, a thread looks for such a rewrite and copies the pages that
 * lie just ahead of it, each in one piece. That is several times quicker, and they stay huge.
 *
 * Nothing here changes what memory holds. Where Linux cannot do it (before 6.7), nothing is done.
 */
#ifndef AFRESH_SNAPSHOT_COPY_AHEAD_H
#define AFRESH_SNAPSHOT_COPY_AHEAD_H

/* Does nothing if the thread is there already, or the process is too small to need it. */
void copy_ahead_start(void);

/* Returns once the thread has gone, so that it is no obstacle to a fork. */
void copy_ahead_stop(void);

#endif
