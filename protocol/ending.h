/*
 * How a process ended. Programs pass the facts, and only ending_words turns them into words.
 * Between processes it is a JSON object with the same members.
 */
#ifndef AFRESH_ENDING_H
#define AFRESH_ENDING_H

#include <stdbool.h>

struct ending {
    int signal; /* 0 if it exited */
    int code;
    bool oom;  /* the OOM killer sent the signal */
    bool hang; /* the kernel ended it, because it did not answer an interrupt */
};

struct ending ending_of_status(int wait_status);

/* Words that follow "the context", such as "exited with code 3". They need no allocation. */
struct ending_words {
    char text[128];
};
struct ending_words ending_words(struct ending ending);

#endif
