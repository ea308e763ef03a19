/* Why the calling thread's last device call failed. */
#ifndef AFRESH_FAILURE_H
#define AFRESH_FAILURE_H

#include <stdbool.h>

struct failure {
    bool out_of_memory;
    char message[512];
};

struct failure *last_failure(void);

/* Records the cause and returns false. */
__attribute__((format(printf, 1, 2))) bool fail(const char *format, ...);
bool fail_host_memory(void);

#endif
