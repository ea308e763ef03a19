#include "runtime/device/failure.h"

#include <stdarg.h>
#include <stdio.h>

struct failure *last_failure(void)
{
    static _Thread_local struct failure failure;
    return &failure;
}

bool fail(const char *format, ...)
{
    /* Written aside, because an argument may be the previous message. */
    struct failure failure = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    *last_failure() = failure;
    return false;
}

bool fail_host_memory(void)
{
    fail("out of host memory");
    last_failure()->out_of_memory = true;
    return false;
}
