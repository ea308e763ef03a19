#include "runtime/os/ring_writer.h"

#include "protocol/channel.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* On a page of its own, which Linux zeroes in every fork, whether or not libc made that. */
static struct {
    struct ring *ring;
} * own;

static bool may_be_redirected = true;

static void *map_advised(size_t size, int flags, int file, int advice)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (madvise(memory, size, advice) == 0)
        return memory;
    munmap(memory, size);
    return NULL;
}

/* This and pipes_are_empty are most of what a line costs, so they go round libc's wrappers. */
static long mark_of(int pipe)
{
    return syscall(SYS_fcntl, pipe, F_GETSIG);
}

void ring_writer_adopt(int file, enum stream stream, int pipe)
{
    may_be_redirected = mark_of(pipe) != ring_pipe_mark(stream);
    if (file == NO_DESCRIPTOR)
        return;
    if (!own)
        own = map_advised(sizeof *own, MAP_PRIVATE | MAP_ANONYMOUS, -1, MADV_WIPEONFORK);
    if (own && !own->ring)
        own->ring = map_advised(sizeof *own->ring, MAP_SHARED, file, MADV_DONTFORK);
    close(file);
}

bool ring_writer_is_kernels_pipe(int pipe, enum stream stream)
{
    long mark = mark_of(pipe);
    return mark == ring_pipe_mark(stream) || mark == ring_lent_pipe_mark(stream);
}

void ring_writer_expect_redirection(void)
{
    may_be_redirected = true;
}

void ring_writer_lend(int pipe, enum stream stream)
{
    may_be_redirected = true;
    if (mark_of(pipe) == ring_pipe_mark(stream))
        fcntl(pipe, F_SETSIG, ring_lent_pipe_mark(stream));
}

static bool pipes_are_empty(void)
{
    struct epoll_event unused;
    return syscall(SYS_epoll_pwait, INHERITED_OUTPUT_WATCH, &unused, 1, 0, NULL, 0) == 0;
}

bool ring_writer_append(enum stream stream, int pipe, struct bytes text)
{
    if (!own || !own->ring || (may_be_redirected && !ring_writer_is_kernels_pipe(pipe, stream)))
        return false;
    return pipes_are_empty() && ring_append(own->ring, stream, text);
}
