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

void ring_writer_adopt(int file)
{
    if (file == NO_DESCRIPTOR)
        return;
    if (!own)
        own = map_advised(sizeof *own, MAP_PRIVATE | MAP_ANONYMOUS, -1, MADV_WIPEONFORK);
    if (own && !own->ring)
        own->ring = map_advised(sizeof *own->ring, MAP_SHARED, file, MADV_DONTFORK);
    close(file);
}

/* These two are most of what a line costs, so they go round libc's wrappers. */
bool ring_writer_is_kernels_pipe(int pipe, enum stream stream)
{
    return syscall(SYS_fcntl, pipe, F_GETSIG) == ring_pipe_mark(stream);
}

static bool pipes_are_empty(void)
{
    struct epoll_event unused;
    return syscall(SYS_epoll_pwait, INHERITED_OUTPUT_WATCH, &unused, 1, 0, NULL, 0) == 0;
}

bool ring_writer_append(enum stream stream, int pipe, struct bytes text)
{
    return own && own->ring && ring_writer_is_kernels_pipe(pipe, stream) && pipes_are_empty() &&
           ring_append(own->ring, stream, text);
}
