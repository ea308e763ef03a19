#include "runtime/snapshot/clone.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DESCRIPTOR_SIZE = 4096, UNKNOWN = -1, ADOPTION_POLL_US = 50, PROBE_STACK_SIZE = 4096 };

/* Offsets from a pthread_t. They are private to libc, so they are measured on a known thread. */
static struct {
    ptrdiff_t id;
    ptrdiff_t start_routine, argument;
    ptrdiff_t robust_list; /* the one address in the descriptor that Linux will tell us */
} layout = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};

static bool has_clone_parent;

/* Through /proc, so that memory that has just been unmapped is an error and not a crash. */
static size_t peek(uintptr_t address, void *out, size_t size)
{
    int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return 0;
    ssize_t copied = pread(memory, out, size, (off_t)address);
    close(memory);
    return copied > 0 ? (size_t)copied : 0;
}

static ptrdiff_t find_in_own_descriptor(const void *value, size_t size)
{
    char descriptor[DESCRIPTOR_SIZE];
    size_t readable = peek((uintptr_t)pthread_self(), descriptor, sizeof descriptor);
    for (size_t at = 0; at + size <= readable; at += size)
        if (memcmp(descriptor + at, value, size) == 0)
            return (ptrdiff_t)at;
    return UNKNOWN;
}

struct robust_list {
    uintptr_t head;
    size_t size;
};

static struct robust_list robust_list_of(pid_t thread)
{
    struct robust_list list = {0};
    syscall(SYS_get_robust_list, thread, &list.head, &list.size);
    return list;
}

static pid_t *own_id_field(void)
{
    return (pid_t *)((char *)pthread_self() + layout.id);
}

struct known_thread {
    pthread_t descriptor;
    pid_t id;
};

/* An id may equal half of an address, so another thread must have its own in the same place. */
static ptrdiff_t find_id(const struct known_thread *other)
{
    pid_t id = (pid_t)syscall(SYS_gettid);
    pid_t ours[DESCRIPTOR_SIZE / sizeof id] = {0}, theirs[DESCRIPTOR_SIZE / sizeof id] = {0};
    peek((uintptr_t)pthread_self(), ours, sizeof ours);
    peek((uintptr_t)other->descriptor, theirs, sizeof theirs);
    for (size_t i = 0; i < DESCRIPTOR_SIZE / sizeof id; i++)
        if (ours[i] == id && theirs[i] == other->id)
            return (ptrdiff_t)(i * sizeof id);
    return UNKNOWN;
}

static void *measure(void *argument)
{
    void *(*self)(void *) = measure;
    layout.id = find_id(argument);
    layout.start_routine = find_in_own_descriptor(&self, sizeof self);
    layout.argument = find_in_own_descriptor(&argument, sizeof argument);
    uintptr_t head = robust_list_of(0).head;
    if (head)
        layout.robust_list = (ptrdiff_t)(head - (uintptr_t)pthread_self());
    return NULL;
}

static pid_t bare_clone(unsigned long flags)
{
    return (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
}

sigset_t clone_block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static int end_at_once(void *unused)
{
    (void)unused;
    return 0;
}

/*
 * A seccomp profile may refuse the flag, and gVisor may accept it and ignore it. The probe sends no
 * SIGCHLD, which might be ignored and reap it. It borrows our memory, since after a fork each page
 * would fault again, so no handler may run in it.
 */
static bool try_clone_parent(void)
{
    _Alignas(max_align_t) char stack[PROBE_STACK_SIZE];
    sigset_t before = clone_block_signals();
    pid_t pid =
        clone(end_at_once, stack + sizeof stack, CLONE_PARENT | CLONE_VM | CLONE_VFORK, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid > 0 && waitpid(pid, NULL, (int)__WALL) < 0 && errno == ECHILD;
}

void clone_calibrate_siblings(void)
{
    has_clone_parent = try_clone_parent();
}

bool clone_calibrate(void)
{
    pthread_t probe;
    struct known_thread caller = {pthread_self(), (pid_t)syscall(SYS_gettid)};
    return pthread_create(&probe, NULL, measure, &caller) == 0 && pthread_join(probe, NULL) == 0 &&
           layout.id != UNKNOWN;
}

/* Returns only in the copy, once that has a new parent. `report` is its pid, or minus an errno. */
static void go_between(pid_t *report)
{
    pid_t self = getpid(), copy = bare_clone(SIGCHLD);
    if (copy != 0) {
        *report = copy > 0 ? copy : -errno;
        _exit(0);
    }
    while (getppid() == self)
        usleep(ADOPTION_POLL_US);
}

/*
 * The kernel, a subreaper, adopts the child of a go-between that exits. That one sends no SIGCHLD,
 * which hides it from the user's handlers and waits. It is not a vfork, whose children lose the
 * thread's rseq registration.
 */
static pid_t clone_orphan(void)
{
    pid_t *report =
        mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return -1;
    *report = -ECHILD; /* in case the go-between is killed */
    int adopts = 0;    /* a library may have made this process a subreaper too */
    prctl(PR_GET_CHILD_SUBREAPER, &adopts);
    prctl(PR_SET_CHILD_SUBREAPER, 0);

    pid_t middle = bare_clone(0);
    if (middle == 0) {
        go_between(report);
        munmap(report, sizeof *report);
        return 0;
    }
    if (middle < 0)
        *report = -errno;
    else
        waitpid(middle, NULL, (int)__WALL);
    pid_t copy = *report;
    prctl(PR_SET_CHILD_SUBREAPER, adopts);
    munmap(report, sizeof *report);
    if (copy < 0) {
        errno = -copy;
        return -1;
    }
    return copy;
}

/* What libc's fork would have done for the one thread that remains. */
static void adopt_thread(struct robust_list robust)
{
    *own_id_field() = getpid();
    syscall(SYS_set_robust_list, robust.head, robust.size);
}

pid_t clone_child(void)
{
    struct robust_list robust = robust_list_of(0);
    pid_t pid = bare_clone(0);
    if (pid == 0)
        adopt_thread(robust);
    return pid;
}

pid_t clone_sibling(void)
{
    pid_t kernel = getppid();
    struct robust_list robust = robust_list_of(0);
    pid_t pid = has_clone_parent ? bare_clone(CLONE_PARENT | SIGCHLD) : clone_orphan();
    if (pid != 0)
        return pid;
    adopt_thread(robust);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != kernel)
        _exit(1);
    return 0;
}

static void *field_of(pid_t thread, ptrdiff_t offset)
{
    uintptr_t head = robust_list_of(thread).head;
    void *field = NULL;
    if (head && layout.robust_list != UNKNOWN && offset != UNKNOWN)
        peek(head + (uintptr_t)(offset - layout.robust_list), &field, sizeof field);
    return field;
}

void *clone_thread_routine(pid_t thread)
{
    return field_of(thread, layout.start_routine);
}

void *clone_thread_class(pid_t thread)
{
    void *table = NULL;
    peek((uintptr_t)field_of(thread, layout.argument), &table, sizeof table);
    return table;
}
