#include "runtime/os/hands.h"

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { EXIT_POLLS = 2000, EXIT_POLL_US = 100 };

size_t count_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

bool start_quiet_thread(pthread_t *thread, void *(*run)(void *data), void *data)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* a fault that is blocked kills without a traceback */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, data);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error == 0;
}

static void *begin(void *data)
{
    struct hand *hand = data;
    hand->id = syscall(SYS_gettid);
    hand->all->work(hand->all->data);
    return NULL;
}

void hands_hire(struct hands *hands, size_t wanted, void (*work)(void *data), void *data)
{
    *hands = (struct hands){.work = work, .data = data};
    for (; hands->count < wanted && hands->count < MOST_HANDS; hands->count++) {
        struct hand *hand = &hands->each[hands->count];
        hand->all = hands;
        if (!start_quiet_thread(&hand->thread, begin, hand))
            break;
    }
}

void hands_dismiss(struct hands *hands)
{
    for (const struct hand *hand = hands->each; hand != hands->each + hands->count; hand++) {
        pthread_join(hand->thread, NULL); /* which returns a moment before the thread has gone */
        for (int poll = 0; poll < EXIT_POLLS && syscall(SYS_tgkill, getpid(), hand->id, 0) == 0;
             poll++)
            usleep(EXIT_POLL_US);
    }
}
