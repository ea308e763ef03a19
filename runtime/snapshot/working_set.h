/*
 * A fault that copies a page has to interrupt every core that runs a thread of the process, which
 * takes ten times as long as the copy. So when several threads have been at work, the snapshot
 * copies the pages that they wrote. The context is then their only owner, and writes in place.
 *
 * Nothing here changes what memory holds. Where Linux cannot do it (before 5.14), nothing is done.
 */
#ifndef AFRESH_WORKING_SET_H
#define AFRESH_WORKING_SET_H

/* Just before a snapshot: notes the pages written since the last, up to 64 MiB in all. */
void working_set_note(void);
/* In the snapshot: if there are any, asks the kernel whether there is room for a copy. */
void working_set_ask(int channel);
/* Copies them, until `channel` has input. */
void working_set_copy(int channel);

#endif
