#include "protocol/channel.h"
#include "runtime/memory/forked.h"
#include "tests/c/suite.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const size_t size = 8 << 20;

static char *map(int sharing)
{
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED);
    return data;
}

static bool differs(int parent, bool has_forks, const char *start, size_t length)
{
    struct forked *forked = forked_new(parent, has_forks);
    CHECK(forked);
    bool found = forked_differs(forked, (struct span){(uintptr_t)start, length});
    forked_free(forked);
    return found;
}

static void in_fork(void (*check)(int parent, char *data), char *data)
{
    int status, parent = open("/proc/self/mem", O_RDONLY);
    pid_t child = fork();
    if (child == 0) {
        check(parent, data);
        _exit(0);
    }
    CHECK(parent >= 0 && child > 0 && waitpid(child, &status, 0) == child && status == 0);
    close(parent);
    munmap(data, size);
}

static void change_single_bytes(int parent, char *data)
{
    CHECK(!differs(parent, false, data, size));
    memset(data, 1, size / 2);
    CHECK(!differs(parent, false, data + 3, size - 3));
    const size_t places[] = {1, 4095, 4096, 65535, 65536, 65537, size / 2 + 5, size - 2};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        size_t at = places[i];
        data[at] = 2;
        CHECK(differs(parent, false, data + 1, size - 1) && differs(parent, false, data + at, 1));
        CHECK(!differs(parent, false, data, at));
        CHECK(!differs(parent, false, data + at + 1, size - at - 1));
        data[at] = 1;
    }
}

TEST(a_fork_differs_in_just_the_bytes_that_it_has_changed)
{
    in_fork(change_single_bytes, memset(map(MAP_PRIVATE), 1, size));
}

static void write_then_fork(int parent, char *data)
{
    data[size / 2] = 2;
    int gate[2];
    CHECK(pipe(gate) == 0);
    if (fork() == 0) {
        close(gate[1]);
        _exit(read(gate[0], data, 1) != 0);
    }
    CHECK(differs(parent, true, data, size) && !differs(parent, true, data, size / 2));
    close(gate[1]);
    CHECK(wait(NULL) > 0);
}

TEST(a_fork_of_the_fork_hides_no_write)
{
    in_fork(write_then_fork, map(MAP_PRIVATE));
}

static void write_to_shared_and_new_memory(int parent, char *shared)
{
    shared[0] = 2;
    CHECK(!differs(parent, false, shared, size) && !differs(NO_DESCRIPTOR, false, shared, size));
    char *fresh = map(MAP_PRIVATE);
    fresh[0] = 2;
    CHECK(differs(parent, false, fresh, size) && differs(NO_DESCRIPTOR, false, fresh, size));
}

TEST(memory_that_the_parent_lacks_differs_and_shared_memory_does_not)
{
    in_fork(write_to_shared_and_new_memory, map(MAP_SHARED));
}

static void write_and_discard(int parent, char *data)
{
    (void)parent;
    const size_t quarter = size / 4;
    data[quarter] = 1; /* the value that was there */
    CHECK(madvise(data + 2 * quarter, 2 * quarter, MADV_DONTNEED) == 0);
    for (size_t at = 3 * quarter; at < size; at += 1024)
        CHECK(((volatile char *)data)[at] == 0);
    struct forked *forked = forked_new(NO_DESCRIPTOR, false);
    CHECK(forked);
    for (size_t i = 0; i < 4; i++) {
        struct span span = {(uintptr_t)data + i * quarter, i ? quarter : 4096};
        CHECK(forked_shares(forked, span) == (i == 0));
    }
    const size_t page = 4096;
    CHECK(madvise(data + 2 * page, page, MADV_DONTNEED) == 0 && !((volatile char *)data)[2 * page]);
    forked_free(forked);
    CHECK((forked = forked_new(NO_DESCRIPTOR, false)));
    CHECK(!forked_shares(forked, (struct span){(uintptr_t)data + 5, 4 * page}));
    forked_free(forked);
}

TEST(only_pages_that_were_neither_written_nor_discarded_are_shared)
{
    in_fork(write_and_discard, memset(map(MAP_PRIVATE), 1, size));
}

static void write_to_one_huge_page(int parent, char *data)
{
    (void)parent;
    const size_t huge = 2 << 20;
    char *first = data + (huge - (uintptr_t)data % huge);
    first[2 * huge - 1] = 1;
    struct forked *forked = forked_new(NO_DESCRIPTOR, false);
    CHECK(forked);
    CHECK(forked_shares(forked, (struct span){(uintptr_t)first + 5, huge - 5}));
    CHECK(forked_shares(forked, (struct span){(uintptr_t)first + 2 * huge, huge}));
    CHECK(!forked_shares(forked, (struct span){(uintptr_t)first, 3 * huge}));
    /* Linux gives it a new huge page here, which is the fork's alone. */
    CHECK(madvise(first, huge, MADV_DONTNEED) == 0);
    memset(first, 1, huge);
    forked_free(forked);
    CHECK((forked = forked_new(NO_DESCRIPTOR, false)));
    CHECK(!forked_shares(forked, (struct span){(uintptr_t)first + huge / 2, 4096}));
    forked_free(forked);
}

TEST(a_huge_page_is_shared_until_any_part_of_it_is_written)
{
    char *data = map(MAP_PRIVATE);
    madvise(data, size, MADV_HUGEPAGE);
    in_fork(write_to_one_huge_page, memset(data, 1, size));
}
