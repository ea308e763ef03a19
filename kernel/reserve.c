#include "kernel/reserve.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { MEMORY_RESERVE = 16 << 20 };

bool reserve_allows(enum reserve reserve, int descriptor)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)descriptor + reserve < limit.rlim_cur)
        return true;
    errno = EMFILE;
    return false;
}

/* An untouched mapping costs nothing, yet counts against every limit that can make malloc fail. */
bool reserve_has_memory(void)
{
    void *probe =
        mmap(NULL, MEMORY_RESERVE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && munmap(probe, MEMORY_RESERVE) == 0;
}

bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ETOOMANYREFS || error == ENOMEM ||
           error == ENOBUFS || error == EFBIG;
}
