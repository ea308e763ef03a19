/* Why and where a context died, kept until the one that replaces it has told the user. */
#ifndef AFRESH_CRASH_H
#define AFRESH_CRASH_H

#include "protocol/bytes.h"
#include "protocol/ending.h"

struct crash {
    int log;            /* a memfd that workers write their traceback to as they die */
    bool expects_hang;  /* the kernel itself is ending the context */
    bool is_unreported; /* `ending` and `trace` hold a crash */
    struct ending ending;
    struct buffer trace;
};

/* Returns the log, for workers to inherit. */
int crash_open(struct crash *crash);
/* The next death is that of a context which did not answer an interrupt. */
void crash_expect_hang(struct crash *crash);
/* Keeps an earlier crash that has not been reported: a failed recovery is not the user's news. */
void crash_record(struct crash *crash, struct ending ending, bool after_oom_kill);
/* NULL if there is no crash to report. */
const struct ending *crash_ending(const struct crash *crash);
struct bytes crash_trace(const struct crash *crash);
/* Trials and forked children write to the log too, and their last words are not the context's. */
void crash_empty_log(const struct crash *crash);
void crash_forget(struct crash *crash);

#endif
