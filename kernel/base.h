/* Diagnostics and time, for every part of the kernel. */
#ifndef AFRESH_BASE_H
#define AFRESH_BASE_H

#include <stdbool.h>
#include <stdint.h>

/* One line on the kernel's own stderr, which is the Jupyter server's log. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Logs and exits with status 1. The sweeper ends whatever was running. */
_Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Returns its argument. For small allocations, which the kernel cannot go on without. */
void *must(void *allocation);

/* Milliseconds on the monotonic clock. A deadline of NEVER, the zero value, is not set. */
typedef int64_t instant;
enum { NEVER = 0 };

instant now(void);
instant earlier(instant a, instant b);
bool is_due(instant deadline);

#endif
