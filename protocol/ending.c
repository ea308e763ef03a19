#include "protocol/ending.h"

#include "protocol/bytes.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

struct ending ending_of_status(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        return (struct ending){.signal = WTERMSIG(wait_status)};
    return (struct ending){.code = WEXITSTATUS(wait_status)};
}

struct ending_words ending_words(struct ending ending)
{
    static const char *const names[] = {
        [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGQUIT] = "SIGQUIT", [SIGILL] = "SIGILL",
        [SIGTRAP] = "SIGTRAP", [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS",   [SIGFPE] = "SIGFPE",
        [SIGKILL] = "SIGKILL", [SIGUSR1] = "SIGUSR1", [SIGSEGV] = "SIGSEGV", [SIGUSR2] = "SIGUSR2",
        [SIGPIPE] = "SIGPIPE", [SIGALRM] = "SIGALRM", [SIGTERM] = "SIGTERM", [SIGXCPU] = "SIGXCPU",
        [SIGXFSZ] = "SIGXFSZ", [SIGSYS] = "SIGSYS",
    };
    struct ending_words words;
    int number = ending.signal;
    if (ending.hang)
        snprintf(words.text, sizeof words.text, "was ended because it did not answer an interrupt");
    else if (ending.oom)
        snprintf(words.text, sizeof words.text,
                 "ran out of memory and was killed by SIGKILL (signal 9)");
    else if (number == 0)
        snprintf(words.text, sizeof words.text, "exited with code %d", ending.code);
    else if ((size_t)number < COUNT_OF(names) && names[number])
        snprintf(words.text, sizeof words.text, "was killed by %s (signal %d, %s)", names[number],
                 number, strsignal(number));
    else
        snprintf(words.text, sizeof words.text, "was killed by signal %d", number);
    return words;
}
